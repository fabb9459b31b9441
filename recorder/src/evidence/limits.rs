//! Limits other than the job's, and how near each process came to them.

use super::proc;
use crate::maps::{self, Backing};
use memprofile_core::kernel::file::field;
use memprofile_core::kernel::node;
use memprofile_core::records::{AddressSpace, Evidence, Extent};
use memprofile_core::text::from_bytes;
use memprofile_core::units::{Bytes, Pid};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

const MOST_ADDRESS_SPACES: usize = 4;
const MOST_EXTENTS: usize = 12;
const MOST_DESCRIPTORS: usize = 1024;

/// Ordinary programs stay far below these.
const DEEP_STACK: Bytes = Bytes::kib(512);
const MANY_MAPPINGS: u32 = 5000;
const MUCH_UNLINKED: Bytes = Bytes::mib(8);
const SHARE_OF_THE_NODE: f64 = 0.045;

/// One system call, which cannot block.
fn limit(pid: Pid, resource: libc::__rlimit_resource_t) -> Option<Bytes> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: without a new limit it changes nothing, and writes only to `limit`.
    let is_read = unsafe { libc::prlimit(pid.0, resource, std::ptr::null(), &mut limit) } == 0;
    (is_read && limit.rlim_cur != libc::RLIM_INFINITY).then_some(Bytes(limit.rlim_cur))
}

pub fn on_address_space(pid: Pid) -> Option<Bytes> {
    limit(pid, libc::RLIMIT_AS)
}

pub fn on_stack(pid: Pid) -> Option<Bytes> {
    limit(pid, libc::RLIMIT_STACK)
}

pub fn extent_without_mappings(pid: Pid) -> Extent {
    let name = from_bytes(proc::read(pid, "comm").trim_ascii_end());
    Extent { pid, name, stack_limit_bytes: on_stack(pid), ..Extent::default() }
}

pub struct Limits {
    node_bytes: Bytes,
    /// Each process's address space when its mappings were last listed.
    listed_at: HashMap<Pid, u64>,
}

impl Limits {
    pub fn new() -> Self {
        Self { node_bytes: node::memory().unwrap_or_default(), listed_at: HashMap::new() }
    }

    pub fn forget(&mut self, pid: Pid) {
        self.listed_at.remove(&pid);
    }

    pub fn measure(&mut self, pid: Pid, may_share: bool) -> Option<(Option<AddressSpace>, Option<Extent>)> {
        let status = proc::read(pid, "status");
        let size = |key| field(&status, key).map(Bytes::kib);
        let mut extent = Extent { stack_bytes: size("VmStk")?, ..extent_without_mappings(pid) };
        let space = on_address_space(pid).map(|limit_bytes| AddressSpace {
            pid,
            name: extent.name.clone(),
            limit_bytes,
            peak_bytes: size("VmPeak").unwrap_or_default(),
            threads: field(&status, "Threads").unwrap_or(1) as u32,
            thread_stack_bytes: extent.stack_limit_bytes,
        });
        // Each mapping takes a page or more, so a list is worth reading only after the address space has grown.
        let reserved = size("VmSize")?.0;
        let listed_at = self.listed_at.entry(pid).or_default();
        if reserved > *listed_at + Bytes::pages(MANY_MAPPINGS.into()).0 {
            *listed_at = reserved;
            take_mappings(&mut extent);
        }
        if may_share {
            extent.unlinked_bytes = unlinked_files(pid);
        }
        let is_notable = extent.stack_bytes >= DEEP_STACK
            || extent.mappings >= MANY_MAPPINGS
            || extent.reserved_bytes >= self.node_bytes.times(SHARE_OF_THE_NODE)
            || extent.unlinked_bytes >= MUCH_UNLINKED;
        Some((space, is_notable.then_some(extent)))
    }
}

fn take_mappings(extent: &mut Extent) {
    let mappings = maps::read(extent.pid).unwrap_or_default();
    let private = mappings.iter().filter(|mapping| mapping.backing == Backing::Private);
    let sizes = private.map(|mapping| Bytes(mapping.range.end - mapping.range.start));
    extent.mappings = mappings.len() as u32;
    extent.reserved_bytes = sizes.clone().max().unwrap_or_default();
    extent.otherwise_reserved_bytes = sizes.sum::<Bytes>() - extent.reserved_bytes;
}

fn unlinked_files(pid: Pid) -> Bytes {
    let mut sizes = HashMap::new();
    for entry in
        std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().take(MOST_DESCRIPTORS)
    {
        let target = std::fs::read_link(entry.path()).unwrap_or_default();
        let is_in_ram =
            target.starts_with("/dev/shm") || target.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        if is_in_ram
            && let Ok(about) = entry.path().metadata()
            && about.nlink() == 0
        {
            sizes.insert(about.ino(), Bytes(about.blocks().saturating_mul(512)));
        }
    }
    sizes.into_values().sum()
}

pub fn keep_address_space(evidence: &mut Evidence, new: AddressSpace) {
    let kept = &mut evidence.address_spaces;
    kept.retain(|known| known.pid != new.pid);
    kept.push(new);
    let nearness = |space: &AddressSpace| space.peak_bytes.fraction_of(space.limit_bytes);
    kept.sort_by(|a, b| nearness(b).total_cmp(&nearness(a)));
    kept.truncate(MOST_ADDRESS_SPACES);
}

/// The latest are kept, as they are the likeliest to have ended the job.
pub fn keep_extent(evidence: &mut Evidence, mut new: Extent) {
    let kept = &mut evidence.extents;
    if let Some(place) = kept.iter().position(|known| known.pid == new.pid) {
        let known = kept.remove(place);
        new.stack_bytes = new.stack_bytes.max(known.stack_bytes);
        new.stack_limit_bytes = new.stack_limit_bytes.or(known.stack_limit_bytes);
        new.mappings = new.mappings.max(known.mappings);
        new.unlinked_bytes = new.unlinked_bytes.max(known.unlinked_bytes);
        if known.reserved_bytes > new.reserved_bytes {
            new.reserved_bytes = known.reserved_bytes;
            new.otherwise_reserved_bytes = known.otherwise_reserved_bytes;
        }
        if new.pool_threads == 0 {
            new.pool_threads = known.pool_threads;
            new.outside_pool_bytes = known.outside_pool_bytes;
        }
        if new.name.is_empty() {
            new.name = known.name;
        }
    }
    kept.truncate(MOST_EXTENTS - 1);
    kept.insert(0, new);
}
