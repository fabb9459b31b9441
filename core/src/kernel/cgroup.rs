//! One memory cgroup, of either version.

use super::file::{self, Counter, field, read_all};
use super::memory_stat::MemoryStat;
use crate::records::Kinds;
use crate::units::{Bytes, Pid};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Tasks may make cgroups of their own, as containers do, but a walk must end.
const MOST_DESCENDANTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup {
    pub version: Version,
    pub path: PathBuf,
}

impl Cgroup {
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        Self { version: self.version, path: self.path.join(name) }
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self { version: self.version, path: self.path.parent()?.to_owned() })
    }

    pub fn children(&self) -> Vec<Self> {
        let folders =
            file::entries(&self.path).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|entry| Self { version: self.version, path: entry.path() }).collect()
    }

    /// This one first.
    pub fn subtree(&self) -> Vec<Self> {
        let mut all = vec![self.clone()];
        let mut next = 0;
        while next < all.len() && all.len() < MOST_DESCENDANTS {
            let children = all[next].children();
            all.extend(children);
            next += 1;
        }
        all
    }

    pub fn accounts_memory(&self) -> bool {
        self.path.join("memory.stat").exists()
    }

    /// Those directly in it.
    pub fn processes(&self) -> Vec<Pid> {
        file::pids(&read_all(self.path.join("cgroup.procs")).unwrap_or_default()).collect()
    }

    pub fn adopt(&self, pid: Pid) -> io::Result<()> {
        self.set("cgroup.procs", &pid.to_string())
    }

    /// Makes the kernel's first OOM kill here take every process.
    pub fn kill_as_a_group(&self) -> io::Result<()> {
        self.set("memory.oom.group", "1")
    }

    pub fn kills_as_a_group(&self) -> bool {
        self.number("memory.oom.group") == Some(1)
    }

    pub fn limit(&self) -> Option<Bytes> {
        // v1 writes "no limit" as a huge number.
        self.number(self.either("memory.limit_in_bytes", "memory.max")).filter(|n| *n < 1 << 60).map(Bytes)
    }

    /// In the whole subtree. v1 does not pass the count upwards.
    pub fn oom_kills(&self) -> Option<u64> {
        match self.version {
            Version::V2 if !counts_events_locally() => self.own_oom_kills(),
            _ => self.subtree().iter().filter_map(Self::own_oom_kills).reduce(u64::saturating_add),
        }
    }

    /// Rises when this cgroup's own limit runs out; on v1 also when it is only reached.
    pub fn times_exhausted(&self) -> u64 {
        match self.version {
            Version::V1 => {
                ["memory.failcnt", "memory.memsw.failcnt"].iter().filter_map(|name| self.number(name)).sum()
            }
            Version::V2 => self.field("memory.events.local", "oom").unwrap_or_default(),
        }
    }

    pub fn stalled_seconds(&self) -> Option<f64> {
        let text = String::from_utf8(read_all(self.path.join("memory.pressure"))?).ok()?;
        let microseconds = file::number(text.lines().next()?.split_once("total=")?.1.as_bytes())?;
        Some((microseconds / 1000) as f64 / 1000.0)
    }

    pub fn needed(&self) -> Option<Bytes> {
        Some(self.stat()?.kinds(self.version, None, Bytes::ZERO).needed())
    }

    fn stat(&self) -> Option<MemoryStat> {
        self.counter("memory.stat")?.parse(|text| MemoryStat::parse(text, self.version))
    }

    pub(super) fn own_oom_kills(&self) -> Option<u64> {
        self.field(self.either("memory.oom_control", "memory.events"), "oom_kill")
    }

    fn either(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.version == Version::V1 { v1 } else { v2 }
    }

    fn counter(&self, name: &str) -> Option<Counter> {
        Counter::open(self.path.join(name))
    }

    fn charge_counter(&self) -> Option<Counter> {
        self.counter(self.either("memory.usage_in_bytes", "memory.current"))
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.counter(name)?.number()
    }

    fn field(&self, name: &str, key: &str) -> Option<u64> {
        self.counter(name)?.parse(|text| field(text, key))
    }

    fn set(&self, name: &str, value: &str) -> io::Result<()> {
        io::Write::write_all(
            &mut fs::File::options().write(true).open(self.path.join(name))?,
            value.as_bytes(),
        )
    }
}

fn counts_events_locally() -> bool {
    static LOCAL: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    *LOCAL.get_or_init(|| {
        String::from_utf8_lossy(&read_all("/proc/self/mounts").unwrap_or_default())
            .contains("memory_localevents")
    })
}

/// How far a cgroup is from running out. Reading it allocates nothing.
pub struct RoomGauge {
    version: Version,
    limit: Bytes,
    charged: Counter,
    stat: Counter,
}

impl RoomGauge {
    pub fn open(cgroup: &Cgroup, limit: Bytes) -> Option<Self> {
        let charged = cgroup.charge_counter()?;
        let gauge = Self { version: cgroup.version, limit, charged, stat: cgroup.counter("memory.stat")? };
        // The first read of each file makes its buffer.
        gauge.room(Bytes(u64::MAX)).map(|_| gauge)
    }

    /// Cache is room too, but dearer to read, so it counts only where less than `enough` is free.
    pub fn room(&self, enough: Bytes) -> Option<Bytes> {
        let free = self.limit - Bytes(self.charged.number()?);
        if free >= enough {
            return Some(free);
        }
        let stat = self.stat.parse(|text| MemoryStat::parse(text, self.version))?;
        Some(free + stat.kinds(self.version, None, Bytes::ZERO).cache_bytes?)
    }
}

/// The files that are read at every sample.
pub struct Gauges {
    cgroup: Cgroup,
    stat: Counter,
    charged: Counter,
    watermark: Option<Counter>,
    recent_watermark: Option<Counter>,
    swap: Option<Counter>,
    v1_kernel: Option<Counter>,
    v1_failures: Option<Counter>,
    /// The part of the last charge that the breakdown did not explain.
    unaccounted: Bytes,
}

pub struct GaugeReading {
    pub kinds: Kinds,
    pub stat: MemoryStat,
    pub charged: Bytes,
    pub watermark: Option<Bytes>,
    /// Since the reading before.
    pub recent_watermark: Option<Bytes>,
    /// Rises whenever cache is reclaimed.
    pub reclaims: u64,
}

impl Gauges {
    pub fn open(cgroup: &Cgroup) -> Option<Self> {
        let is_v1 = cgroup.version == Version::V1;
        Some(Self {
            stat: cgroup.counter("memory.stat")?,
            charged: cgroup.charge_counter()?,
            watermark: cgroup.counter(cgroup.either("memory.max_usage_in_bytes", "memory.peak")),
            // v1's watermark could only be reset for everyone, and Slurm reads it.
            recent_watermark: (!is_v1)
                .then(|| Counter::open_resettable(cgroup.path.join("memory.peak")))
                .flatten(),
            swap: cgroup.counter("memory.swap.current"),
            v1_kernel: cgroup.counter("memory.kmem.usage_in_bytes"),
            v1_failures: cgroup.counter("memory.failcnt"),
            cgroup: cgroup.clone(),
            unaccounted: Bytes::ZERO,
        })
    }

    pub fn has_watermark(&self) -> bool {
        self.watermark.is_some()
    }

    /// Far cheaper than a reading.
    pub fn charged(&self) -> Option<Bytes> {
        self.charged.number().map(Bytes)
    }

    /// On recent kernels, a read that races with an allocation can freeze a parent's breakdown for up to 2 s.
    /// Its leaves stay current, and reading every level thaws it for the next time.
    fn breakdown(&mut self, charged: Bytes) -> Option<MemoryStat> {
        let version = self.cgroup.version;
        let mut stat = self.stat.parse(|text| MemoryStat::parse(text, version))?;
        if version == Version::V2 && charged - stat.resident() > self.unaccounted + Bytes::mib(4) {
            let all = self.cgroup.subtree();
            let parents: HashSet<&Path> = all.iter().filter_map(|cgroup| cgroup.path.parent()).collect();
            let of_leaf = |cgroup: &Cgroup| cgroup.stat().filter(|_| !parents.contains(&*cgroup.path));
            stat.catch_up_with(&all[1..].iter().filter_map(of_leaf).collect::<Vec<_>>());
        }
        self.unaccounted = charged - stat.resident();
        Some(stat)
    }

    pub fn read(&mut self) -> Option<GaugeReading> {
        let size = |counter: &Option<Counter>| counter.as_ref()?.number().map(Bytes);
        // The watermarks come first, so that they cover nothing that the breakdown has not seen yet.
        let (watermark, recent_watermark) = (size(&self.watermark), size(&self.recent_watermark));
        self.recent_watermark.as_ref().map(Counter::reset);
        let version = self.cgroup.version;
        let charged_before = self.charged()?;
        let stat = self.breakdown(charged_before)?;
        let charged = self.charged()?;
        let mut kinds =
            stat.kinds(version, size(&self.swap).or(stat.swap), size(&self.v1_kernel).unwrap_or_default());
        // The breakdown is gathered CPU by CPU, and can count one process's growth before another's end. The charge is exact.
        let excess = kinds.needed() - kinds.swap_bytes.unwrap_or_default() - charged.max(charged_before);
        kinds.anon_bytes = kinds.anon_bytes - excess;
        Some(GaugeReading {
            kinds,
            charged,
            watermark,
            recent_watermark,
            reclaims: self.v1_failures.as_ref().and_then(Counter::number).unwrap_or(stat.stolen_pages),
            stat,
        })
    }

    /// What memory and swap together cannot have exceeded. `may_have_swapped` speaks for the whole node.
    pub fn ceiling(&self, may_have_swapped: impl FnOnce() -> bool) -> Option<Bytes> {
        let resident = Bytes(self.watermark.as_ref()?.number()?);
        if let Some(both) = self.cgroup.number("memory.memsw.max_usage_in_bytes") {
            return Some(resident.max(Bytes(both)));
        }
        let swap = self.cgroup.number("memory.swap.peak").or_else(|| (!may_have_swapped()).then_some(0));
        Some(resident + Bytes(swap.or_else(|| self.cgroup.number("memory.swap.max"))?))
    }
}
