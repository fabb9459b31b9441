//! OOM kills in the kernel's log, which all jobs on the node share.

use super::file::number;
use crate::text;
use crate::units::{Bytes, Pid};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

/// The level at which the kernel logs a kill.
const ERROR: u64 = 3;

/// A flood of messages must not keep the sampler from its other work.
const MOST_RECORDS_AT_ONCE: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoggedKill {
    pub pid: Pid,
    pub name: String,
    pub anon: Bytes,
    pub shmem: Bytes,
    pub uid: Option<u32>,
    /// Missing when the kernel's rate limit let only the last line through.
    pub scene: Option<Scene>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scene {
    pub victims_cgroup: String,
    pub exhausted: Exhausted,
    pub held: Held,
}

/// What ran out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exhausted {
    Cgroup(String),
    /// Those that a memory policy or a cpuset confined the allocation to, as a list such as `0-1`.
    NumaNodes(String),
    Node,
}

impl LoggedKill {
    pub fn size(&self) -> Bytes {
        self.anon + self.shmem
    }
}

/// What the exhausted cgroup held at that moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub anon: Bytes,
    pub shmem: Bytes,
}

impl Held {
    /// Older kernels log the whole of `memory.stat` as one record.
    fn note(&mut self, text: &str) {
        for (key, value) in text.split("\\x0a").filter_map(|line| line.split_once(' ')) {
            match (key, value.parse().map(Bytes)) {
                ("anon" | "total_rss", Ok(bytes)) => self.anon = bytes,
                ("shmem" | "total_shmem", Ok(bytes)) => self.shmem = bytes,
                _ => {}
            }
        }
    }
}

#[derive(Default)]
pub struct Parser {
    summary: Option<Scene>,
    /// The report's table of tasks, whose names are the users', ends the cgroup's figures.
    is_in_figures: bool,
    held: Held,
}

impl Parser {
    /// Takes one record: `priority,sequence,time,flags;text`.
    pub fn feed(&mut self, record: &[u8]) -> Option<LoggedKill> {
        let record = std::str::from_utf8(record).ok()?;
        // Only the kernel can write with facility 0.
        let priority = number(record.as_bytes()).filter(|priority| *priority < 8)?;
        let text = record.split_once(';')?.1.lines().next()?;
        if text.starts_with("Memory cgroup stats for ") {
            self.is_in_figures = true;
            self.held = Held::default();
        } else if text.starts_with("Tasks state") {
            self.is_in_figures = false;
        } else if let Some(summary) = text.strip_prefix("oom-kill:constraint=") {
            self.summary = scene(summary, std::mem::take(&mut self.held));
            self.is_in_figures = false;
            return None;
        } else if after_reason(text).is_some_and(|rest| rest.starts_with("OOM victim ")) {
            self.summary = None;
        } else if self.is_in_figures {
            self.held.note(text);
        }
        // Old kernels give the reason on a line of its own.
        let rest = after_reason(text)
            .unwrap_or(text)
            .strip_prefix("Killed process ")
            .filter(|_| priority == ERROR)?;
        // The name is the user's, so the figures are taken from after its last possible end.
        let (who, figures) = rest.rsplit_once(") total-vm:")?;
        let (pid, name) = who.split_once(" (")?;
        let figure = |key: &str| number(figures.split_once(key)?.1.as_bytes());
        Some(LoggedKill {
            pid: Pid(pid.parse().ok()?),
            name: text::from_bytes(&unescape(name)),
            anon: Bytes::kib(figure("anon-rss:")?),
            shmem: Bytes::kib(figure("shmem-rss:").unwrap_or_default()),
            uid: figure("UID:").map(|uid| uid as u32),
            scene: self.summary.take(),
        })
    }
}

/// Many of the kernel's lines begin with a process's name. None of these fits into its 15 bytes and what follows them.
fn after_reason(text: &str) -> Option<&str> {
    let reasons =
        ["Out of memory: ", "Memory cgroup out of memory: ", "Out of memory (oom_kill_allocating_task): "];
    reasons.iter().find_map(|reason| text.strip_prefix(reason))
}

fn scene(summary: &str, held: Held) -> Option<Scene> {
    let (before, after) = summary.split_once(",task_memcg=")?;
    let between = |key: &str, end: &str| Some(before.split_once(key)?.1.split_once(end)?.0.to_owned());
    let exhausted = match before.split_once(",oom_memcg=") {
        Some((_, path)) => Exhausted::Cgroup(path.to_owned()),
        None if before.starts_with("CONSTRAINT_MEMORY_POLICY") => {
            Exhausted::NumaNodes(between(",nodemask=", ",cpuset=")?)
        }
        None if before.starts_with("CONSTRAINT_CPUSET") => {
            Exhausted::NumaNodes(between(",mems_allowed=", ",global_oom")?)
        }
        None => Exhausted::Node,
    };
    Some(Scene { victims_cgroup: after.split_once(",task=")?.0.to_owned(), exhausted, held })
}

fn unescape(text: &str) -> Vec<u8> {
    let mut parts = text.split("\\x");
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&part.as_bytes()[2..])),
            None => bytes.extend(b"\\x".iter().chain(part.as_bytes())),
        }
    }
    bytes
}

pub struct KernelLog {
    file: File,
    parser: Parser,
}

impl KernelLog {
    /// From now on.
    pub fn open() -> io::Result<Self> {
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
        // Some containers put a terminal or /dev/null here, which would poll as ready for ever.
        if std::os::unix::fs::MetadataExt::rdev(&file.metadata()?) != rustix::fs::makedev(1, 11) {
            return Err(io::Error::other("it is not the kernel's log"));
        }
        file.seek(SeekFrom::End(0))?;
        Ok(Self { file, parser: Parser::default() })
    }

    /// Also says whether records were overwritten before they were read.
    pub fn new_kills(&mut self) -> (Vec<LoggedKill>, bool) {
        let (mut kills, mut has_gap) = (Vec::new(), false);
        let mut record = [0; 8192];
        for _ in 0..MOST_RECORDS_AT_ONCE {
            match self.file.read(&mut record) {
                Ok(length) => kills.extend(self.parser.feed(&record[..length])),
                // The kill that the last summary was about may be among what is lost.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    self.parser = Parser::default();
                    has_gap = true;
                }
                Err(_) => break,
            }
        }
        (kills, has_gap)
    }
}

impl AsFd for KernelLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KILL: &str = "Memory cgroup out of memory: Killed process 41 (a) total-vm:\\x0a\\xff) total-vm:9kB, \
        anon-rss:2048kB, file-rss:4kB, shmem-rss:8kB, UID:1000 pgtables:1kB oom_score_adj:0\n";

    #[test]
    fn a_kill_takes_the_summary_before_it_and_the_next_does_not() {
        let mut parser = Parser::default();
        parser.feed(
            b"6,1,5,-;oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/job,task_memcg=/job/t,task=a,pid=41\n",
        );
        let kill = parser.feed(format!("3,2,6,-;{KILL}").as_bytes()).unwrap();
        assert_eq!((kill.pid, kill.name.as_str()), (Pid(41), "a) total-vm:\n\\xff"));
        assert_eq!((kill.anon, kill.shmem, kill.uid), (Bytes::mib(2), Bytes::kib(8), Some(1000)));
        assert_eq!(
            kill.scene,
            Some(Scene {
                victims_cgroup: "/job/t".into(),
                exhausted: Exhausted::Cgroup("/job".into()),
                held: Held::default()
            })
        );
        assert_eq!(parser.feed(format!("3,3,7,-;{KILL}").as_bytes()).unwrap().scene, None);
    }

    #[test]
    fn the_summary_of_a_victim_that_was_spared_is_not_the_next_kills() {
        let mut parser = Parser::default();
        parser.feed(
            b"6,1,5,-;oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/job,task_memcg=/job/t,task=b,pid=40\n",
        );
        parser.feed(b"6,2,5,-;Out of memory: OOM victim 40 (b) is already exiting. Skip killing the task\n");
        assert_eq!(parser.feed(format!("3,3,6,-;{KILL}").as_bytes()).unwrap().scene, None);
    }

    #[test]
    fn the_cgroups_figures_are_read_in_each_kernels_form_and_not_from_a_tasks_name() {
        for figures in [
            "anon 7|file 9|shmem 8|anon_thp 1",
            "anon 7\\x0afile 9\\x0ashmem 8\\x0aanon_thp 1",
            "rss 1|shmem 2|total_rss 7|total_shmem 8",
        ] {
            let report = format!(
                "Memory cgroup stats for /j:|{figures}|Tasks state (in pages):|[1] a\\x0ashmem 99|\
                oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/j,task_memcg=/j,task=a,pid=41|{KILL}"
            );
            let mut parser = Parser::default();
            let kill = report.split('|').find_map(|text| parser.feed(format!("3,1,5,-;{text}").as_bytes()));
            assert_eq!(kill.unwrap().scene.unwrap().held, Held { anon: Bytes(7), shmem: Bytes(8) });
        }
    }

    #[test]
    fn a_line_from_user_space_or_inside_another_is_no_kill() {
        assert_eq!(Parser::default().feed(format!("11,2,6,-;{KILL}").as_bytes()), None);
        assert_eq!(Parser::default().feed(format!("3,2,6,-;segfault in {KILL}").as_bytes()), None);
    }

    #[test]
    fn a_line_that_begins_with_a_processes_name_is_neither_a_kill_nor_its_summary() {
        let forged = "Killed process 41 (a) total-vm:9kB, anon-rss:2kB";
        for name in ["Out of memory", "Out of memory: ", "Killed process "] {
            let line = format!("3,2,6,-;{name}[7]: segfault at 0 ip 1 sp 2 error 4 in {forged}");
            assert_eq!(Parser::default().feed(line.as_bytes()), None, "{name}");
        }
        let mut parser = Parser::default();
        assert_eq!(parser.feed(format!("6,2,6,-;Out of memory: {forged}").as_bytes()), None);
        parser.feed(b"6,1,5,-;oom-kill:[7]: segfault in ,oom_memcg=/job,task_memcg=/job/t,task=a");
        assert_eq!(parser.feed(format!("3,3,6,-;{KILL}").as_bytes()).unwrap().scene, None);
    }

    #[test]
    fn a_binding_to_numa_nodes_is_told_from_the_whole_node() {
        for (constraint, exhausted) in [
            ("MEMORY_POLICY,nodemask=1,3", Exhausted::NumaNodes("1,3".into())),
            ("CPUSET,nodemask=(null)", Exhausted::NumaNodes("0-1".into())),
            ("NONE,nodemask=(null)", Exhausted::Node),
        ] {
            let summary =
                format!("CONSTRAINT_{constraint},cpuset=/,mems_allowed=0-1,global_oom,task_memcg=/j,task=a");
            assert_eq!(scene(&summary, Held::default()).unwrap().exhausted, exhausted);
        }
    }

    #[test]
    fn the_short_line_of_old_kernels_is_a_kill() {
        let line = b"3,2,6,-;Killed process 9 (x) total-vm:9kB, anon-rss:4kB, file-rss:0kB, shmem-rss:0kB\n";
        assert_eq!(Parser::default().feed(line).map(|kill| (kill.pid, kill.uid)), Some((Pid(9), None)));
    }
}
