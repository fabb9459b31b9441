//! The recorder's cgroup. It lies beside the job's, so that the recorder takes none of the job's memory, and outlives a
//! cancellation, which signals all that is in the step.

use memprofile_core::kernel::cgroup::Cgroup;
use memprofile_core::kernel::hierarchy::{StepCgroups, other_roots_above_job};
use memprofile_core::units::Bytes;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The most memory that a recorder may take from the node.
pub const CAP: Bytes = Bytes::mib(256);

const PREFIX: &str = "memprofile_";

pub struct RecorderCgroup {
    cgroup: Cgroup,
    /// For a process that does not die.
    refuge: Cgroup,
    /// Tells other steps that this one's slurmstepd still lives.
    _lock: File,
    kills: u64,
}

impl RecorderCgroup {
    pub fn make(cgroups: &StepCgroups) -> io::Result<Self> {
        let parent = cgroups.above_jobs().ok_or(io::ErrorKind::NotFound)?;
        remove_abandoned(&parent);
        let cgroup = parent.child(format!("{PREFIX}{}_{}", cgroups.job.name(), cgroups.step.name()));
        // Until it is locked, another step that starts can take it for abandoned.
        for _ in 0..10 {
            DirBuilder::new().recursive(true).mode(0o700).create(&cgroup.path)?;
            if let Ok(lock) = File::open(&cgroup.path)
                && lock.lock().is_ok()
                && cgroup.path.exists()
            {
                return Ok(Self { cgroup, refuge: cgroups.lasting(), _lock: lock, kills: 0 });
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// Sets the cap. A process enters by writing 0 to what is returned.
    pub fn entrance(&self) -> io::Result<File> {
        self.cgroup.set_limit(CAP)?;
        entrance_of(&self.cgroup)
    }

    /// Whether the kernel has killed a process here since the last call.
    pub fn has_met_its_cap(&mut self) -> bool {
        let kills = self.cgroup.oom_kills().unwrap_or_default();
        std::mem::replace(&mut self.kills, kills) < kills
    }

    /// A process that is exiting cannot be moved, and may wait long for a CPU. So a late one moves before it is killed.
    pub fn evacuate(&self) {
        for pid in self.cgroup.processes() {
            drop(self.refuge.adopt(pid));
        }
    }

    pub fn path(&self) -> &Path {
        &self.cgroup.path
    }

    /// On v1 the recorder is still in the job's other cgroups, which Slurm is about to remove.
    pub fn leave_the_job(&self) {
        for root in other_roots_above_job() {
            for pid in self.cgroup.processes() {
                drop(root.adopt(pid));
            }
        }
    }

    /// By writing 0 to each, a process leaves the job for places that last.
    pub fn exits(&self) -> io::Result<Vec<File>> {
        other_roots_above_job().iter().chain([&self.refuge]).map(entrance_of).collect()
    }

    /// Once its processes have been killed.
    pub fn remove(self, deadline: Instant) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let waited = began.elapsed();
            // One that is stuck in the kernel would never leave.
            if waited > Duration::from_millis(150) {
                self.evacuate();
            }
            match fs::remove_dir(&self.cgroup.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                Err(_) if began + waited < deadline => sleep(Duration::from_millis(1).max(waited / 50)),
                outcome => return outcome,
            }
        }
    }
}

fn entrance_of(cgroup: &Cgroup) -> io::Result<File> {
    File::options().write(true).open(cgroup.path.join("cgroup.procs"))
}

/// Those whose slurmstepd was killed. One that still holds a process stays.
fn remove_abandoned(parent: &Cgroup) {
    for cgroup in parent.children().iter().filter(|cgroup| cgroup.name().starts_with(PREFIX)) {
        if let Ok(lock) = File::open(&cgroup.path)
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir(&cgroup.path);
        }
    }
}
