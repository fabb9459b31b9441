//! Starts the recorder, replaces it once, and sees that it is gone at the end. Runs on the sampling thread.

use crate::job::text;
use crate::lab::{self, Tape};
use crate::recorder_cgroup::{CAP, RecorderCgroup};
use crate::{log, site_log};
use memprofile_core::destination::Destination;
use memprofile_core::faults::link::DESCRIPTOR;
use memprofile_core::kernel::hierarchy::StepCgroups;
use memprofile_core::kernel::process::{Stat, signal};
use memprofile_core::records::{Conclusion, End};
use memprofile_core::sampler::{Host, Loss, Signal};
use memprofile_core::settings::only_root_can_change;
use memprofile_core::step_info::StepInfo;
use memprofile_core::track::sample::{Opening, Sample};
use memprofile_core::units::{Bytes, Pid};
use rustix::process::{self, Resource, Rlimit, kill_process_group, setrlimit};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use serde_json::Value;
use slurm_spank::{SpankError, SpankHandle};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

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

const TIME_TO_DETACH: Duration = Duration::from_millis(20);
const TIME_TO_DIE: Duration = Duration::from_millis(300);

/// Deaths at its cap are not held against the recorder, up to so many.
const MOST_DEATHS_AT_CAP: u32 = 3;

pub struct Supervisor {
    program: PathBuf,
    identity: Vec<String>,
    names: site_log::Names,
    /// Closed when no recorder will answer, so that the job's requests fail at once.
    requests: Option<UnixDatagram>,
    destination_pipe: Option<OwnedFd>,
    /// The first recorder's link to the opener.
    opener: Option<OwnedFd>,
    /// The process that was started. The recorder is its child, and has its pid as the process group's.
    started: Option<(Pid, u64)>,
    has_started: bool,
    deaths: u32,
    deaths_at_cap: u32,
    has_other_nodes: bool,
    cgroup: Option<RecorderCgroup>,
    /// For the recorder's work at the step's end.
    deadline: Option<Instant>,
    problem: Option<String>,
    heard: Vec<Signal>,
    digits: Vec<u8>,
    should_panic: bool,
    tape: Option<Tape>,
}

impl Supervisor {
    pub fn new(
        spank: &SpankHandle,
        info: &StepInfo,
        requests: UnixDatagram,
        destination_pipe: OwnedFd,
        opener: Option<OwnedFd>,
    ) -> Result<Self, SpankError> {
        let mut identity = vec![format!("--uid={}", info.uid), format!("--gid={}", spank.job_gid()?)];
        identity.extend(spank.job_supplementary_gids()?.iter().map(|gid| format!("--groups={gid}")));
        Ok(Self {
            program: info.settings.recorder.clone().unwrap_or_else(|| INSTALLED_RECORDER.into()),
            identity,
            names: site_log::Names {
                user: text(spank, "SLURM_JOB_USER").or_else(|| text(spank, "USER")),
                account: text(spank, "SLURM_JOB_ACCOUNT"),
                attempt: None,
            },
            requests: Some(requests),
            destination_pipe: Some(destination_pipe),
            opener,
            started: None,
            has_started: false,
            deaths: 0,
            deaths_at_cap: 0,
            has_other_nodes: info.header.step_nodes > 1,
            cgroup: None,
            deadline: None,
            problem: None,
            heard: Vec::new(),
            digits: Vec::new(),
            should_panic: lab::fault(spank).as_deref() == Some("thread"),
            tape: Tape::if_asked_for(spank),
        })
    }

    fn spawn(&mut self, role: &str) -> io::Result<UnixStream> {
        let program = only_root_can_change(&self.program).map_err(io::Error::other)?;
        let (ours, theirs) = UnixStream::pair()?;
        let requests = self.requests.as_ref().ok_or(io::ErrorKind::NotFound)?.try_clone()?;
        let mut command = Command::new(program);
        command.args(["record", "--plugin-version", memprofile_core::VERSION]).args(&self.identity);
        command.args(["--role", role]);
        self.confine(&mut command)?;
        if let Some(opener) = self.opener.take() {
            pass_opener(&mut command, opener);
        }
        // Slurm's commands are in the bin beside slurmstepd's sbin.
        let slurms = env::current_exe()
            .ok()
            .and_then(|stepd| Some(format!("{}/bin:", stepd.parent()?.parent()?.to_str()?)));
        command.env_clear().env("PATH", slurms.unwrap_or_default() + "/usr/bin:/bin:/usr/local/bin");
        command.envs(env::var_os("SLURM_CONF").map(|conf| ("SLURM_CONF", conf)));
        command.current_dir("/").stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(requests));
        let starter = command.spawn()?;
        let pid = Pid(starter.id() as i32);
        self.started = Some((pid, Stat::read(pid).map_or(0, |stat| stat.start_ticks)));
        reap(starter);
        Ok(ours)
    }

    /// Before its exec, so that no page of the recorder's is ever charged to the job.
    fn confine(&self, command: &mut Command) -> io::Result<()> {
        let entrance = self.cgroup.as_ref().map(RecorderCgroup::entrance).transpose()?;
        // slurmstepd is on the job's CPUs, but leaving the job's cgroup would free its child from them.
        let cpus = sched_getaffinity(None).ok();
        let confine = move || {
            match &entrance {
                Some(entrance) => _ = rustix::io::write(entrance, b"0")?,
                None => setrlimit(Resource::Data, Rlimit { current: Some(CAP.0), maximum: Some(CAP.0) })?,
            }
            cpus.as_ref().map(|cpus| sched_setaffinity(None, cpus));
            Ok(())
        };
        // SAFETY: it makes only system calls, which are allowed after a fork.
        unsafe { command.pre_exec(confine) };
        Ok(())
    }

    fn signal(&self, number: process::Signal) {
        let Some((pid, start_ticks)) = self.started else { return };
        signal(pid, start_ticks, number);
        // While the group has a member, its id cannot become a new process's.
        if Stat::read(pid).is_none_or(|stat| stat.start_ticks == start_ticks) {
            process::Pid::from_raw(pid.0).map(|group| kill_process_group(group, number));
        }
    }

    /// Leaves the recorder to a small process of root's, which ends it in time and removes its cgroup.
    fn leave_to_reaper(&mut self, link: UnixStream) -> io::Result<()> {
        let (group, _) = self.started.ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(only_root_can_change(&self.program).map_err(io::Error::other)?);
        command.args(["reap", "--group", &group.to_string()]).env_clear().current_dir("/");
        command.stdin(OwnedFd::from(link)).stdout(Stdio::null()).stderr(Stdio::piped());
        if let Some(cgroup) = &self.cgroup {
            cgroup.leave_the_job();
            let exits = cgroup.exits()?;
            let leave =
                move || Ok(exits.iter().try_for_each(|exit| rustix::io::write(exit, b"0").map(drop))?);
            // SAFETY: it makes only system calls, which are allowed after a fork.
            unsafe { command.arg("--cgroup").arg(cgroup.path()).pre_exec(leave) };
        }
        // It closes its stderr once it is no descendant of ours any more, which Slurm would kill with the step.
        let mut complaint = String::new();
        command.spawn()?.stderr.take().ok_or(io::ErrorKind::NotFound)?.read_to_string(&mut complaint)?;
        if !complaint.is_empty() {
            return Err(io::Error::other(complaint));
        }
        self.started = None;
        self.cgroup = None;
        Ok(())
    }

    fn end_recorder(&mut self, is_done: bool) -> io::Result<()> {
        let deadline = self.deadline.into_iter().fold(Instant::now(), Instant::max) + TIME_TO_DIE;
        self.cgroup.iter().filter(|_| !is_done).for_each(RecorderCgroup::evacuate);
        self.signal(process::Signal::KILL);
        self.started = None;
        self.requests = None;
        self.cgroup.take().map_or(Ok(()), |cgroup| cgroup.remove(deadline))
    }

    fn clean_up_and_log(&mut self, info: &StepInfo, end: Option<&End>, is_done: bool) {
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
            return log::problem(format!("sampling of {step} failed: {}", log::last_panic()));
        };
        if !self.has_started {
            return;
        }
        let append = |path: &Path| {
            site_log::append(path, info, &self.names, end, Conclusion::from_digits(&self.digits))
                .map_err(|error| format!("{}: {error}", path.display()))
        };
        if let Some(Err(why)) = info.settings.log.as_deref().map(append) {
            log::to_slurmd(&format!("cannot log {step} to {why}"));
        }
        match &self.problem {
            Some(why) if info.is_first_node => log::problem(format!("{step} has no full report: {why}")),
            Some(why) => log::to_slurmd(&format!("{step} has no full report: {why}")),
            // What held the recorder up may well be the user's stderr.
            None if !is_done => log::to_slurmd(&format!("the recorder of {step} did not finish in time")),
            None => {}
        }
    }

    fn give_up(&mut self, why: String) -> Option<UnixStream> {
        self.problem.get_or_insert(why);
        self.started = None;
        self.requests = None;
        None
    }
}

/// slurmstepd reaps any child that is left to it, but then sleeps for 100 ms before it looks for its tasks again.
fn reap(mut starter: Child) {
    let deadline = Instant::now() + TIME_TO_DETACH;
    while matches!(starter.try_wait(), Ok(None)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(250));
    }
}

fn pass_opener(command: &mut Command, opener: OwnedFd) {
    // SAFETY: both are system calls, which are allowed after a fork, and nothing else is to be at that number.
    unsafe {
        command.arg("--opener").pre_exec(move || {
            let is_passed = libc::dup2(opener.as_raw_fd(), DESCRIPTOR) >= 0
                && libc::fcntl(DESCRIPTOR, libc::F_SETFD, 0) == 0;
            if is_passed { Ok(()) } else { Err(io::Error::last_os_error()) }
        })
    };
}

impl Host for Supervisor {
    fn recorder(&mut self, loss: Loss, cgroups: Option<&StepCgroups>) -> Option<UnixStream> {
        self.signal(process::Signal::KILL);
        self.has_started = true;
        let met_its_cap = self.cgroup.as_mut().is_some_and(RecorderCgroup::has_met_its_cap);
        match loss {
            Loss::NotStarted => match cgroups.map(RecorderCgroup::make).transpose() {
                Ok(cgroup) => self.cgroup = cgroup,
                Err(error) => return self.give_up(format!("cannot make the recorder's cgroup: {error}")),
            },
            Loss::Died if met_its_cap && self.deaths_at_cap < MOST_DEATHS_AT_CAP => self.deaths_at_cap += 1,
            Loss::Died => self.deaths += 1,
        }
        let (program, version) = (self.program.display(), memprofile_core::VERSION);
        let died_twice = format!("the recorder {program} died twice, or is not memprofile {version}");
        let role = match (loss, self.deaths) {
            _ if self.heard.contains(&Signal::OtherVersion) => {
                return self
                    .give_up(format!("the recorder {program} is not of the plugin's release, {version}"));
            }
            (Loss::NotStarted, _) => "first",
            (_, 0 | 1) => "replacement",
            // The other nodes must learn that this one will never finish.
            (_, 2) if self.has_other_nodes => "closer",
            _ => return self.give_up(died_twice),
        };
        self.problem = (role == "closer").then_some(died_twice);
        self.spawn(role)
            .map_or_else(|error| self.give_up(format!("cannot start the recorder: {error}")), Some)
    }

    fn sampled(&mut self, opening: &Opening, sample: &Sample, _: Option<Bytes>) {
        if let Some(tape) = &mut self.tape {
            tape.add(opening, sample);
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
        let said =
            serde_json::Deserializer::from_slice(&json[..length]).into_iter::<Value>().map_while(Result::ok);
        let (problems, destinations): (Vec<Value>, _) = said.partition(Value::is_array);
        log::keep_for_the_user(
            problems
                .into_iter()
                .flat_map(|list| serde_json::from_value::<Vec<String>>(list).unwrap_or_default()),
        );
        let destination: Destination = serde_json::from_value(destinations.into_iter().next()?).ok()?;
        self.names.attempt = Some(destination.attempt);
        Some(destination)
    }

    /// The user may have stopped it.
    fn rouse_recorder(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
        self.signal(process::Signal::CONT);
    }

    fn heard(&mut self, signal: Signal) {
        match signal {
            Signal::Digit(digit) if self.digits.len() < Conclusion::DIGITS => self.digits.push(digit),
            Signal::Digit(_) => {}
            _ if self.heard.contains(&signal) => {}
            _ => self.heard.push(signal),
        }
    }

    fn finish(&mut self, info: &StepInfo, end: Option<&End>, link: Option<UnixStream>) {
        // On a busy node, the step's time can be up before the recorder has even begun its retry.
        let is_late = end.is_some() && link.is_some() && !self.heard.contains(&Signal::Done);
        let lingers = info.retries() && (is_late || self.heard.contains(&Signal::Lingers));
        let is_done = lingers || self.heard.contains(&Signal::Done);
        if let Some(Err(error)) = link.filter(|_| lingers).map(|link| self.leave_to_reaper(link)) {
            log::to_slurmd(&format!("cannot let the retry of job {} go on: {error}", info.header.job));
        }
        self.clean_up_and_log(info, end, is_done);
        log::tell_the_user();
    }
}
