//! The job's record at the controller. These run as the job's user, so they can change nothing of anyone else's.

use memprofile_core::records::Stop;
use memprofile_core::units::{Bytes, StepId};
use memprofile_report::store::open_regular;
use memprofile_slurm::accounting;
use memprofile_slurm::comment::Token;
use memprofile_slurm::conf::Conf;
use memprofile_slurm::{Failure, Refusal, command};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Waiting,
    /// Its steps are being ended, and Slurm does not say why.
    Completing,
    Cancelled,
    TimedOut,
    /// Its script came to an end.
    Ended,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    raw_id: u32,
    /// `123_4` or `123+1`. A plain id can stand for a whole array or all components.
    pub exact_id: String,
    pub state: State,
    /// Why it waits.
    pub reason: String,
    /// The controller changes no job of scrontab's.
    pub is_from_scrontab: bool,
    pub time_limit_seconds: Option<f64>,
    pub may_requeue: bool,
    pub restarts: u32,
    pub nodes: String,
    pub user: String,
    pub account: String,
    pub qos: String,
    pub partitions: String,
    /// Unix time.
    pub started: f64,
    /// One character for each byte, because it need not be UTF-8.
    pub comment: String,
}

impl JobRecord {
    /// `id` is a raw id, or an element's `123_4`.
    pub fn ask(id: &str, deadline: Instant) -> Result<Self, Failure> {
        let arguments = [
            "--noheader",
            "--states=all",
            // Without this it first asks whether there is a federation.
            "--local",
            // Slurm 22.05 does not know CronJob, and prints only the separator for it.
            "--Format=JobID:\x1f,JobArrayID:\x1f,State:\x1f,Reason:\x1f,CronJob:\x1f,TimeLimit:\x1f,\
            Requeue:\x1f,RestartCnt:\x1f,NodeList:\x1f,UserName:\x1f,Account:\x1f,QOS:\x1f,\
            Partition:\x1f,StartTime:\x1f,Comment:\x1e",
            "--array",
            "--jobs",
            id,
        ];
        let text: String =
            command::output("squeue", &arguments, deadline)?.into_iter().map(char::from).collect();
        Self::parse(&text, id)
            .ok_or_else(|| Failure::Refused(Refusal::NoSuchJob, "squeue does not know the job".into()))
    }

    fn parse(text: &str, wanted: &str) -> Option<Self> {
        text.split("\x1e\n").find_map(|line| {
            let fields: Vec<&str> = line.splitn(15, '\x1f').collect();
            let (&[id, exact_id, state, reason, cron, time_limit], rest) = fields.split_first_chunk()?;
            let [requeue, restarts, nodes, user, account, qos, partitions, start, comment] = *rest else {
                return None;
            };
            let state = match (state, reason) {
                ("TIMEOUT" | "DEADLINE", _) | ("COMPLETING", "TimeLimit" | "DeadLine") => State::TimedOut,
                ("COMPLETING", _) => State::Completing,
                ("CANCELLED" | "PREEMPTED" | "NODE_FAIL", _) => State::Cancelled,
                ("REQUEUED" | "PENDING", _) => State::Waiting,
                ("COMPLETED" | "FAILED" | "OUT_OF_MEMORY", _) => State::Ended,
                _ => State::Running,
            };
            let raw_id = id.parse().ok()?;
            [id, exact_id].contains(&wanted).then(|| Self {
                raw_id,
                exact_id: exact_id.to_owned(),
                state,
                reason: reason.to_owned(),
                partitions: partitions.to_owned(),
                started: accounting::unix_time(start),
                is_from_scrontab: cron == "Yes",
                time_limit_seconds: seconds(time_limit),
                may_requeue: requeue != "0",
                restarts: restarts.parse().unwrap_or(u32::MAX),
                nodes: nodes.to_owned(),
                user: user.to_owned(),
                account: account.to_owned(),
                qos: qos.to_owned(),
                comment: if comment == "(null)" { String::new() } else { comment.to_owned() },
            })
        })
    }

    /// For one who asks while a task still runs, when only Slurm can have ended the job.
    pub fn stopped(&self) -> Option<Stop> {
        match self.state {
            State::Running | State::Ended => None,
            State::TimedOut => Some(Stop::Timeout),
            State::Waiting | State::Completing | State::Cancelled => Some(Stop::Cancelled),
        }
    }

    pub fn is_requeued_after(&self, attempt: u32) -> bool {
        self.restarts >= attempt && matches!(self.state, State::Waiting | State::Completing)
    }

    pub fn set_comment(&self, token: Token, deadline: Instant) -> Result<(), String> {
        let Some(comment) = self.changed_comment(token)? else { return Ok(()) };
        let comment = OsString::from_vec(format!("Comment={comment}").chars().map(|c| c as u8).collect());
        let arguments =
            ["--local".into(), "update".into(), format!("JobId={}", self.exact_id).into(), comment];
        match command::output("scontrol", &arguments, deadline) {
            Err(why) if !why.is(Refusal::Unchangeable) => Err(why.to_string()),
            _ => Ok(()),
        }
    }

    /// For a job that has ended, in the accounting database alone.
    pub fn set_stored_comment(&self, token: Token, deadline: Instant) -> Result<(), String> {
        let Some(comment) = self.changed_comment(token)? else { return Ok(()) };
        if !comment.chars().all(|c| (' '..='~').contains(&c) && !"'\"\\`".contains(c)) {
            return Err("sacctmgr would not keep the comment's own text as it is".into());
        }
        let (job, comment) = (format!("jobid={}", self.raw_id), format!("comment=\"{comment}\""));
        // The controller's word of the job's end reaches the database a little later, and brings the old comment.
        let question = ["--noheader", "--allocations", "--format=end", "--jobs", &self.raw_id.to_string()];
        let ask = |program, arguments: &[&str]| {
            command::output(program, arguments, deadline).map_err(|why| why.to_string())
        };
        while !ask("sacct", &question)?.iter().any(u8::is_ascii_digit) {
            std::thread::sleep(Duration::from_millis(300));
        }
        ask("sacctmgr", &["--immediate", "modify", "job", "where", &job, "set", &comment]).map(drop)
    }

    fn changed_comment(&self, token: Token) -> Result<Option<String>, String> {
        let comment = token.written_into(&self.comment).ok_or("its own text leaves no room")?;
        Ok(Some(comment).filter(|comment| *comment != self.comment))
    }
}

/// From `1-02:03:04`, `2:03:04` or `3:04`.
fn seconds(text: &str) -> Option<f64> {
    let parts = text.rsplit([':', '-']).zip([1.0, 60.0, 3600.0, 86_400.0]);
    parts.map(|(count, unit)| Some(f64::from(count.parse::<u32>().ok()?) * unit)).sum()
}

/// Whether the end of this file has slurmstepd's notice of a cancellation or of the time limit.
pub fn has_announced_a_stop(messages: &Path) -> bool {
    tail(messages).contains(" CANCELLED AT ")
}

/// Likewise, that `OverMemoryKill` is ending this step. The limit tells it from the notice of an earlier attempt.
pub fn has_announced_a_polled_kill(messages: &Path, job_id: u32, step: StepId, limit: Bytes) -> bool {
    let notice = format!("StepId={job_id}.{step} exceeded memory limit");
    let this_limit = format!("> {})", limit.0);
    tail(messages).lines().any(|line| line.contains(&notice) && line.contains(&this_limit))
}

/// Where slurmstepd's own messages go. It must be asked on the main thread, as a worker has no stderr.
pub fn file_of_messages() -> Option<PathBuf> {
    std::fs::read_link("/proc/self/fd/2").ok().filter(|path| path.is_absolute())
}

fn tail(messages: &Path) -> String {
    let mut tail = vec![0; 64 << 10];
    let read = open_regular(messages)
        .and_then(|file| file.read_at(&mut tail, file.metadata()?.len().saturating_sub(64 << 10)));
    String::from_utf8_lossy(&tail[..read.unwrap_or(0)]).into_owned()
}

/// `job` is as users write it, since an array's own id would reach all its elements.
pub fn signal_step(job: &str, step: StepId, signal: i32, deadline: Instant) -> Result<(), Failure> {
    let target = match step {
        StepId::Batch => vec!["--batch".to_owned(), job.to_owned()],
        step => vec![format!("{job}.{step}")],
    };
    command::output("scancel", &[vec![format!("--signal={signal}")], target].concat(), deadline).map(drop)
}

/// slurm.conf, with the partitions as the controller has them now.
pub fn live_conf(deadline: Instant) -> Result<Conf, Failure> {
    let mut conf = Conf::find().unwrap_or_default();
    conf.replace_partitions(&command::text(
        "scontrol",
        &["--local", "--all", "--oneliner", "show", "partition"],
        deadline,
    )?);
    Ok(conf)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_element_that_has_the_arrays_own_id_is_told_from_the_others() {
        let text =
            "8;7_1;RUNNING;None;No;UNLIMITED;1;0;n1;u;a;q;p;N/A;(null)$\n7;7_2;COMPLETING;TimeLimit;;1-00:02:00;0;2;n[1-2];u;a;q;p;N/A;two\nlines$\n"
                .replace(';', "\x1f")
                .replace('$', "\x1e");
        let record = JobRecord::parse(&text, "7").unwrap();
        assert_eq!(
            (&*record.exact_id, record.stopped(), &*record.comment),
            ("7_2", Some(Stop::Timeout), "two\nlines")
        );
        assert_eq!((record.time_limit_seconds, seconds("UNLIMITED")), (Some(86_520.0), None));
        assert_eq!((record.may_requeue, record.restarts, &*record.nodes), (false, 2, "n[1-2]"));
        assert_eq!(JobRecord::parse(&text, "7_1").map(|record| record.comment), Some(String::new()));
    }
}
