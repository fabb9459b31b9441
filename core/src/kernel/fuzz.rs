//! Mangles real text from the kernel. `PROPTEST_CASES` makes it a longer fuzz run.

use super::cgroup::Version;
use super::hierarchy::Position;
use super::kmsg::Parser;
use super::memory_stat::MemoryStat;
use super::process::{Stat, Status};
use crate::units::{Bytes, Pid};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LOG: &str = "6,1,5,-;oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/j,task_memcg=/j/t,task=a,pid=4\n\
    3,2,6,-;Out of memory: Killed process 4 (a\\x0a) total-vm:9kB, anon-rss:2kB, shmem-rss:8kB, UID:1\n";
const MEMORY_STAT: &str =
    "anon 9\nfile 7\nshmem 2\nkernel 5\nslab_reclaimable 3\ntotal_rss 4\nswapcached 1\n";

fn mangled(text: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let pieces =
        [&b"99999999999999999999"[..], b"18446744073709551615", b")", b"(", b"\\x", b"\n", b" ", b"-"];
    let piece = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..4),
        prop::sample::select(pieces.map(<[u8]>::to_vec).to_vec())
    ];
    prop::collection::vec((any::<prop::sample::Index>(), 0..40usize, piece), 0..6).prop_map(move |edits| {
        let mut text = text.clone();
        for (place, length, piece) in edits {
            let from = place.index(text.len() + 1);
            text.splice(from..(from + length).min(text.len()), piece);
        }
        text
    })
}

fn own(file: &str) -> Vec<u8> {
    std::fs::read(format!("/proc/self/{file}")).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn mangled_files_of_proc_give_no_panic(stat in mangled(own("stat")), status in mangled(own("status")), mounts in mangled(own("mountinfo"))) {
        prop_assert!(Stat::parse(&stat).is_none_or(|parsed| parsed.name.len() <= stat.len() * 4));
        prop_assert!(Status::parse(&status).is_none() || status.windows(5).any(|word| word == b"VmHWM"));
        let position = Position::parse("0::/a\n1:memory:/b", &String::from_utf8_lossy(&mounts));
        prop_assert!(position.is_none_or(|position| position.cgroup.path.starts_with(position.root.path)));
    }

    #[test]
    fn a_mangled_memory_stat_gives_no_panic(text in mangled(MEMORY_STAT.into())) {
        for version in [Version::V1, Version::V2] {
            let kinds = MemoryStat::parse(&text, version).map(|stat| stat.kinds(version, Some(Bytes(5)), Bytes(1)));
            prop_assert!(kinds.is_none_or(|kinds| kinds.needed() >= kinds.anon_bytes));
        }
    }

    #[test]
    fn a_mangled_log_does_not_spoil_the_next_kill(text in mangled(LOG.into())) {
        let mut parser = Parser::default();
        let mut feed = |text: &[u8]| text.split(|byte| *byte == b'\n').filter_map(|record| parser.feed(record)).last();
        feed(&text);
        prop_assert_eq!(feed(LOG.as_bytes()).map(|kill| (kill.pid, kill.scene.is_some())), Some((Pid(4), true)));
    }

    #[test]
    fn no_name_changes_a_victims_size(name in prop::collection::vec(any::<u8>(), 0..16), bait in "(\\) total-vm:)?(anon-rss:7)?") {
        let escaped: String = name.iter().map(|byte| format!("\\x{byte:02x}")).collect();
        let record = format!("3,2,6,-;Out of memory: Killed process 4 ({bait}{escaped}) total-vm:9kB, anon-rss:2kB");
        prop_assert_eq!(Parser::default().feed(record.as_bytes()).map(|kill| kill.anon), Some(Bytes::kib(2)));
    }
}
