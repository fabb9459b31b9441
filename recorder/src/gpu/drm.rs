//! AMD's and Intel's devices, through the kernel's files: each process's `fdinfo`, and for ROCm its folder under KFD.

use super::driver::{self, Device, Found, Identity, Listing};
use super::members::open_devices;
use crate::processes::Processes;
use memprofile_core::units::{Bytes, Pid};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Where Intel's integrated GPU always is. Its memory is the host's.
const INTEGRATED: &str = "0000:00:02.0";

const KFD: &str = "sys/class/kfd/kfd";
const LONGEST_BETWEEN_SCANS: Duration = Duration::from_secs(5);

/// `root` is `/`, but for tests.
pub fn find(root: &Path, processes: Processes) -> Found {
    let clients =
        Rc::new(RefCell::new(Clients { proc: root.join("proc"), processes, open: BTreeMap::new() }));
    let minor = |name: &str| name.strip_prefix("renderD")?.parse::<u32>().ok();
    let renderers = entries(&root.join("sys/class/drm")).filter_map(|(name, path)| {
        let (minor, folder) = (minor(&name)?, fs::canonicalize(path.join("device")).ok()?);
        Some((last_name(&folder)?, (minor, folder)))
    });
    let mut found = Found::default();
    for (address, (minor, folder)) in renderers.collect::<BTreeMap<_, _>>() {
        let vendor = match fs::read_link(folder.join("driver")).ok().and_then(|it| last_name(&it)).as_deref()
        {
            Some("amdgpu") => "AMD",
            Some("i915" | "xe") if address != INTEGRATED => "Intel",
            _ => continue,
        };
        let (kfd, kfd_ids) = (root.join(KFD), kfd_ids(root, &address));
        let identity = Identity {
            uuid: text(&folder.join("unique_id")).map_or(format!("PCI-{address}"), |id| format!("GPU-{id}")),
            name: text(&folder.join("product_name")).unwrap_or(format!("{vendor} GPU")),
            total: size(&folder.join("mem_info_vram_total")),
            // Slurm numbers the partitions of a GPU that has several.
            index: (kfd_ids.len() <= 1).then_some(found.devices.len()),
            minor: Some(minor),
        };
        let files = entries(&folder.join("drm")).map(|(name, _)| format!("dri/{name}")).collect();
        found
            .devices
            .push((identity, Box::new(Drm { folder, files, kfd, kfd_ids, clients: clients.clone() })));
    }
    found
}

/// KFD's ids for the GPU at a PCI address: one for each of its partitions, which differ in the function's bits.
fn kfd_ids(root: &Path, address: &str) -> Vec<String> {
    let id = |(_, node): (String, PathBuf)| {
        let properties = text(&node.join("properties"))?;
        let property = |key: &str| {
            properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u32>().ok())
        };
        let (domain, location) = (property("domain").unwrap_or(0), property("location_id")?);
        let slot = format!("{domain:04x}:{:02x}:{:02x}.", location >> 8 & 0xff, location >> 3 & 0x1f);
        let at = |function: u32| format!("{slot}{function}");
        let is_own_function = root.join("sys/bus/pci/devices").join(at(location & 7)).join("drm").exists();
        let is_here = address == at(if is_own_function { location & 7 } else { 0 });
        text(&node.join("gpu_id")).filter(|id| is_here && id != "0")
    };
    entries(&root.join(KFD).join("topology/nodes")).filter_map(id).collect()
}

struct Drm {
    folder: PathBuf,
    /// Its files under `/dev`.
    files: Vec<String>,
    kfd: PathBuf,
    kfd_ids: Vec<String>,
    clients: Rc<RefCell<Clients>>,
}

impl Device for Drm {
    fn in_use(&mut self) -> Option<Bytes> {
        size(&self.folder.join("mem_info_vram_used"))
    }

    fn processes(&mut self) -> Result<Listing, String> {
        let mut listing = self.clients.borrow_mut().on(&self.files);
        let of_rocm = |(pid, folder): (String, PathBuf)| {
            let sizes = self.kfd_ids.iter().filter_map(|id| size(&folder.join(format!("vram_{id}"))));
            Some((Pid(pid.parse().ok()?), Some(sizes.reduce(|a, b| a + b)?)))
        };
        // Newer kernels count ROCm's memory in both places.
        driver::merge(&mut listing, entries(&self.kfd.join("proc")).filter_map(of_rocm).collect());
        // A runtime opens every device that it can see.
        listing.retain(|(_, size)| *size != Some(Bytes::ZERO));
        Ok(listing)
    }
}

/// Which descriptors of the step's processes are GPUs. All devices share it, as finding them is dear.
struct Clients {
    proc: PathBuf,
    processes: Processes,
    open: BTreeMap<Pid, Descriptors>,
}

struct Descriptors {
    /// Each number, with its file under `/dev`.
    files: Vec<(String, String)>,
    first_scan: Instant,
    next_scan: Instant,
}

impl Clients {
    fn on(&mut self, files: &[String]) -> Listing {
        self.scan();
        // A descriptor that was duplicated or inherited is one client.
        let (mut seen, mut listing) = (HashSet::new(), Listing::new());
        for (pid, descriptors) in &self.open {
            let own = descriptors.files.iter().filter(|(_, file)| files.contains(file));
            let infos = own.filter_map(|(number, _)| text(&self.proc.join(format!("{pid}/fdinfo/{number}"))));
            let clients =
                infos.filter(|info| value(info, "drm-client-id").is_none_or(|id| seen.insert(id.to_owned())));
            let sum = |a: Option<Bytes>, b: Option<Bytes>| [a, b].into_iter().flatten().reduce(|a, b| a + b);
            listing.extend(clients.map(|info| resident(&info)).reduce(sum).map(|size| (*pid, size)));
        }
        listing
    }

    /// The longer a process has lived, the more seldom.
    fn scan(&mut self) {
        let pids = self.processes.lock().living_pids();
        let now = Instant::now();
        self.open.retain(|pid, _| pids.contains(pid));
        for pid in pids {
            let known = self.open.entry(pid).or_insert(Descriptors {
                files: Vec::new(),
                first_scan: now,
                next_scan: now,
            });
            if known.next_scan <= now {
                known.files = open_devices(&self.proc, pid);
                known.next_scan = now + ((now - known.first_scan) / 4).min(LONGEST_BETWEEN_SCANS);
            }
        }
    }
}

/// In the device's own memory, which amdgpu and xe call `vram` and i915 `local`. Old kernels give none.
fn resident(info: &str) -> Option<Bytes> {
    let under = |prefix: &str| {
        let of_line = |line: &str| {
            let (region, value) = line.strip_prefix(prefix)?.split_once(':')?;
            let is_local = matches!(region.trim_end_matches(|c: char| c.is_ascii_digit()), "vram" | "local");
            let mut words = value.split_whitespace().filter(|_| is_local);
            match (words.next()?.parse().ok()?, words.next()) {
                (count, None) => Some(Bytes(count)),
                (count, Some("KiB")) => Some(Bytes::kib(count)),
                (count, Some("MiB")) => Some(Bytes::mib(count)),
                _ => None,
            }
        };
        info.lines().filter_map(of_line).reduce(|a, b| a + b)
    };
    under("drm-resident-").or_else(|| under("drm-memory-"))
}

fn value<'a>(info: &'a str, key: &str) -> Option<&'a str> {
    info.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

fn last_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_str()?.to_owned())
}

fn text(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn size(path: &Path) -> Option<Bytes> {
    text(path)?.parse().ok().map(Bytes)
}

#[cfg(test)]
#[path = "drm_tests.rs"]
mod tests;
