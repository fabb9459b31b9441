//! Starts the recorder, replaces it once, and sees that it is gone at the end. Runs on the sampling thread.

use crate::job::text;
use crate::{log, site_log};
use memprofile_core::destination::Destination;
use memprofile_core::kernel::cgroup::{Cgroup, Version};
use memprofile_core::kernel::hierarchy::StepCgroups;
use memprofile_core::kernel::process::Stat;
use memprofile_core::records::End;
use memprofile_core::sampler::{Host, Loss, Signal};
use memprofile_core::settings::only_root_can_change;
use memprofile_core::step_info::StepInfo;
use memprofile_core::units::{Bytes, Pid};
use rustix::process::{self, kill_process, kill_process_group};
use slurm_spank::{SpankError, SpankHandle};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs, io};

const INSTALLED_RECORDER: &str = match option_env!("MEMPROFILE_RECORDER") {
    Some(path) => path,
    None => "/usr/bin/memprofile",
};

/// For `memprofile doctor`, which reads them from the file: this release, and the default recorder.
#[unsafe(export_name = "memprofile_version")]
static VERSION_TEXT: [u8; 32] = padded(memprofile_core::VERSION);
#[unsafe(export_name = "memprofile_recorder")]
static RECORDER_TEXT: [u8; 1024] = padded(INSTALLED_RECORDER);

const fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    bytes
}

const TIME_TO_DIE: Duration = Duration::from_millis(300);

/// Makes the recorder look 8 MiB larger to the OOM killer. If it ever causes a kill, it is then the victim itself,
/// rather than the job's shell; a process that really filled the limit is still larger.
fn oom_score_adj(limit: Option<Bytes>) -> u32 {
    limit.map_or(0.0, |limit| (1000.0 * Bytes::mib(8).fraction_of(limit)).round().min(200.0)) as u32
}

pub struct Supervisor {
    program: PathBuf,
    identity: Vec<String>,
    names: site_log::Names,
    /// Closed when no recorder will answer, so that the job's requests fail at once.
    requests: Option<UnixDatagram>,
    destination_pipe: Option<OwnedFd>,
    /// The process that was started. The recorder is its child, and has its pid as the process group's.
    started: Option<(Pid, u64)>,
    starts: u32,
    /// The recorder's own cgroup, and one under no job's limit.
    cgroups: Option<(Cgroup, Cgroup)>,
    is_outside: bool,
    /// For the recorder's work at the step's end.
    deadline: Option<Instant>,
    problem: Option<String>,
    heard: Vec<Signal>,
    should_panic: bool,
}

impl Supervisor {
    pub fn new(
        spank: &SpankHandle,
        info: &StepInfo,
        requests: UnixDatagram,
        destination_pipe: OwnedFd,
    ) -> Result<Self, SpankError> {
        let mut identity = vec![format!("--uid={}", info.uid), format!("--gid={}", spank.job_gid()?)];
        identity.push(format!("--oom-score-adj={}", oom_score_adj(info.header.limits.job_bytes)));
        identity.extend(spank.job_supplementary_gids()?.iter().map(|gid| format!("--groups={gid}")));
        Ok(Self {
            program: info.settings.recorder.clone().unwrap_or_else(|| INSTALLED_RECORDER.into()),
            identity,
            names: site_log::Names {
                user: text(spank, "SLURM_JOB_USER").or_else(|| text(spank, "USER")),
                account: text(spank, "SLURM_JOB_ACCOUNT"),
            },
            requests: Some(requests),
            destination_pipe: Some(destination_pipe),
            started: None,
            starts: 0,
            cgroups: None,
            is_outside: false,
            deadline: None,
            problem: None,
            heard: Vec::new(),
            should_panic: crate::fault(spank).as_deref() == Some("thread"),
        })
    }

    fn spawn(&mut self, cgroup: Option<&Cgroup>) -> io::Result<UnixStream> {
        let program = only_root_can_change(&self.program).map_err(io::Error::other)?;
        let (ours, theirs) = UnixStream::pair()?;
        let requests = self.requests.as_ref().ok_or(io::ErrorKind::NotFound)?.try_clone()?;
        let mut command = Command::new(program);
        command.args(["record", "--plugin-version", memprofile_core::VERSION]).args(&self.identity);
        command.args((self.starts > 1).then_some("--replaces"));
        if let Some(cgroup) = cgroup {
            command.arg("--cgroup").arg(&cgroup.path);
        }
        // Slurm's commands are in the bin beside slurmstepd's sbin.
        let slurms = env::current_exe()
            .ok()
            .and_then(|stepd| Some(format!("{}/bin:", stepd.parent()?.parent()?.to_str()?)));
        command.env_clear().env("PATH", slurms.unwrap_or_default() + "/usr/bin:/bin:/usr/local/bin");
        command.envs(env::var_os("SLURM_CONF").map(|conf| ("SLURM_CONF", conf)));
        // slurmstepd waits for any child, and so reaps this one.
        let pid = Pid(command
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(OwnedFd::from(requests))
            .spawn()?
            .id() as i32);
        // It also moves itself. Until then it would count as the step's on v1, or take
        // memory of which the job may have none left.
        cgroup
            .filter(|cgroup| cgroup.version == Version::V1 || self.is_outside)
            .map(|cgroup| cgroup.adopt(pid));
        self.started = Some((pid, Stat::read(pid).map_or(0, |stat| stat.start_ticks)));
        Ok(ours)
    }

    fn signal(&self, signal: process::Signal) {
        let Some((pid, start_ticks)) = self.started else { return };
        let Some(target) = process::Pid::from_raw(pid.0) else { return };
        match Stat::read(pid) {
            // While the group has a member, its id cannot become a new process's.
            Some(stat) if stat.start_ticks != start_ticks => return,
            Some(_) => drop(kill_process(target, signal)),
            None => {}
        }
        let _ = kill_process_group(target, signal);
    }

    fn move_outside(&self) {
        if let Some((own, outside)) = &self.cgroups {
            own.processes().into_iter().for_each(|pid| drop(outside.adopt(pid)));
        }
    }

    /// Slurm cannot remove the job's cgroup while the recorder's is in it. A process that is exiting cannot be moved,
    /// and may wait long for a CPU: so one that is late moves before it is killed, and any has all the time that is left.
    fn end_recorder(&mut self, is_done: bool) -> io::Result<()> {
        let began = Instant::now();
        let deadline = self.deadline.unwrap_or(began).max(began) + TIME_TO_DIE;
        if !is_done {
            self.move_outside();
        }
        self.signal(process::Signal::KILL);
        (self.started, self.requests) = (None, None);
        let Some((own, _)) = &self.cgroups else { return Ok(()) };
        loop {
            let waited = began.elapsed();
            // One that is stuck in the kernel would never leave.
            if waited > TIME_TO_DIE / 2 {
                self.move_outside();
            }
            match fs::remove_dir(&own.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                Err(_) if began + waited < deadline => sleep(Duration::from_millis(1).max(waited / 50)),
                outcome => return outcome,
            }
        }
    }

    fn give_up(&mut self, why: String) -> Option<UnixStream> {
        self.problem = Some(why);
        (self.started, self.requests) = (None, None);
        None
    }
}

impl Host for Supervisor {
    fn recorder(&mut self, loss: Loss, cgroups: Option<&StepCgroups>) -> Option<UnixStream> {
        self.signal(process::Signal::KILL);
        self.starts += 1;
        let (program, version) = (self.program.display(), memprofile_core::VERSION);
        if self.heard.contains(&Signal::OtherVersion) {
            return self.give_up(format!("the recorder {program} is not of the plugin's release, {version}"));
        } else if self.starts > 2 {
            return self
                .give_up(format!("the recorder {program} died twice, or is not memprofile {version}"));
        } else if loss == Loss::NotStarted {
            let pair = cgroups.map(|cgroups| (cgroups.for_recorder(), cgroups.outside_the_job()));
            self.cgroups = pair.filter(|(own, _)| fs::create_dir_all(&own.path).is_ok());
        }
        self.is_outside |= self.cgroups.as_ref().is_some_and(|(own, _)| own.oom_kills() > Some(0));
        let cgroup = self.cgroups.clone().map(|(own, outside)| if self.is_outside { outside } else { own });
        self.spawn(cgroup.as_ref())
            .map_or_else(|error| self.give_up(format!("cannot start the recorder: {error}")), Some)
    }

    /// In a full cgroup, any page that the recorder takes can cost the job a process.
    fn make_room(&mut self) {
        if !std::mem::replace(&mut self.is_outside, true) {
            self.move_outside();
        }
    }

    fn destination_is_ready(&self) -> Option<BorrowedFd<'_>> {
        self.destination_pipe.as_ref().map(AsFd::as_fd)
    }

    fn destination(&mut self) -> Option<Destination> {
        let mut json = vec![0; 64 << 10];
        let length = rustix::io::read(self.destination_pipe.as_ref()?, &mut json).ok()?;
        self.destination_pipe = None;
        assert!(!self.should_panic, "a fault was injected");
        serde_json::from_slice(&json[..length]).ok()
    }

    /// The user may have stopped it.
    fn rouse_recorder(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
        self.signal(process::Signal::CONT);
    }

    fn heard(&mut self, signal: Signal) {
        if !self.heard.contains(&signal) {
            self.heard.push(signal);
        }
    }

    fn finish(&mut self, info: &StepInfo, end: Option<&End>, is_done: bool) {
        let step = format!("step {}.{}", info.header.job, info.header.step);
        if let Err(error) = self.end_recorder(is_done) {
            log::to_slurmd(&format!("cannot remove the recorder's cgroup of {step}: {error}"));
        }
        for (signal, what) in
            [(Signal::FilesFailed, "write its files"), (Signal::SlurmFailed, "set the job's comment")]
        {
            if self.heard.contains(&signal) {
                log::to_slurmd(&format!("the recorder of {step} could not {what}"));
            }
        }
        let Some(end) = end else {
            return log::problem(&format!("sampling of {step} failed: {}", log::last_panic()));
        };
        if self.starts == 0 {
            return;
        }
        let append = |path: &Path| {
            site_log::append(path, info, &self.names, end)
                .map_err(|error| format!("{}: {error}", path.display()))
        };
        if let Some(Err(why)) = info.settings.log.as_deref().map(append) {
            log::to_slurmd(&format!("cannot log {step} to {why}"));
        }
        match &self.problem {
            Some(why) if info.is_first_node => log::problem(&format!("{step} has no full report: {why}")),
            Some(why) => log::to_slurmd(&format!("{step} has no full report: {why}")),
            // What held the recorder up may well be the user's stderr.
            None if !is_done => log::to_slurmd(&format!("the recorder of {step} did not finish in time")),
            None => {}
        }
    }
}
