//! NVIDIA's devices, through NVML. The library is loaded at run time, and any of its calls may be missing.

use super::driver::{self, Device, Found, Identity, Listing};
use memprofile_core::gpu_grant::{GpuGrant, is_uuid};
use memprofile_core::records::MOST_GPUS;
use memprofile_core::units::{Bytes, Pid};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{NVML_DEVICE_MIG_ENABLE, nvmlDevice_t, nvmlMemory_t, nvmlReturn_t};
use std::error::Error;
use std::path::Path;

const LIBRARY: &str = "libnvidia-ml.so.1";
const NOT_AVAILABLE: u64 = u64::MAX;
const MOST_PROCESSES: u32 = 4096;

type Handle = nvml_wrapper::Device<'static>;

/// Nothing, and no problem, where the library is not installed.
///
/// Taking a handle wakes a GPU, and can slow the job that has it. So without `wants_all`, it takes only the step's.
pub fn find(grant: &GpuGrant, wants_all: bool) -> Found {
    let mut found = Found::default();
    match load(grant) {
        Ok(nvml) => match given_devices(nvml, grant).filter(|_| !wants_all) {
            Some(given) => given.into_iter().for_each(|(handle, index)| add(handle, index, &mut found)),
            None => add_devices(nvml, grant, &mut found),
        },
        Err(error @ NvmlError::LibloadingError(_)) => {
            found.problem =
                Some(reason(&error)).filter(|why| !why.starts_with(&format!("{LIBRARY}: cannot open")));
        }
        Err(error) => found.problem = Some(reason(&error)),
    }
    found
}

/// It is never shut down or unloaded: that could hang too, and the process's end does the same.
fn load(grant: &GpuGrant) -> Result<&'static Nvml, NvmlError> {
    let folders = grant.library_path.iter().flat_map(|path| path.split(':')).map(Path::new);
    let mut of_site = folders.map(|folder| folder.join(LIBRARY)).filter(|path| path.is_absolute());
    let path = of_site.find(|path| path.exists()).unwrap_or_else(|| LIBRARY.into());
    Ok(Box::leak(Box::new(Nvml::builder().lib_path(path.as_os_str()).init()?)))
}

fn reason(error: &NvmlError) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// `None` where they cannot be told without a look at all devices.
fn given_devices(nvml: &'static Nvml, grant: &GpuGrant) -> Option<Vec<(Handle, Option<usize>)>> {
    let uuids: Vec<&String> = grant.visible.iter().flatten().filter(|entry| is_uuid(entry)).collect();
    if !uuids.is_empty() {
        return uuids.iter().map(|uuid| Some((nvml.device_by_uuid(uuid.as_str()).ok()?, None))).collect();
    }
    // Slurm's number is a place on the bus or among the files in /dev, so both must agree.
    let by_number = |number: &usize| {
        let gpu = nvml.device_by_index(*number as u32).ok()?;
        let has_instances = gpu.mig_mode().is_ok_and(|mode| mode.current == NVML_DEVICE_MIG_ENABLE);
        (!has_instances && gpu.minor_number().ok()? as usize == *number).then_some((gpu, Some(*number)))
    };
    let has_others = !grant.slurm_numbers.is_empty() && nvml.device_count().ok()? > grant.count;
    has_others.then(|| grant.slurm_numbers.iter().map(by_number).collect())?
}

fn add_devices(nvml: &'static Nvml, grant: &GpuGrant, found: &mut Found) {
    let count = nvml.device_count().unwrap_or_else(|error| {
        found.problem = Some(reason(&error));
        0
    });
    for index in 0..count.min(MOST_GPUS as u32) {
        match nvml.device_by_index(index) {
            Ok(gpu) if gpu.mig_mode().is_ok_and(|mode| mode.current == NVML_DEVICE_MIG_ENABLE) => {
                let slots = 0..gpu.mig_device_count().unwrap_or(0).min(MOST_GPUS as u32);
                slots
                    .filter_map(|slot| gpu.mig_device_by_index(slot).ok())
                    .for_each(|it| add(it, None, found));
            }
            Ok(gpu) => add(gpu, Some(index as usize), found),
            // A device cgroup keeps it from us, so it is not the step's.
            Err(NvmlError::NoPermission) => {}
            Err(error) => found.problem = Some(reason(&error)),
        }
    }
    for uuid in grant.visible.iter().flatten().filter(|entry| is_uuid(entry)) {
        if found.devices.iter().all(|(known, _)| !known.uuid.starts_with(uuid))
            && let Ok(device) = nvml.device_by_uuid(uuid.as_str())
        {
            add(device, None, found);
        }
    }
}

fn add(handle: Handle, index: Option<usize>, found: &mut Found) {
    match handle.uuid() {
        Ok(uuid) if found.devices.iter().any(|(known, _)| known.uuid == uuid) => {}
        Ok(uuid) => {
            let name = handle.name().unwrap_or_else(|_| "NVIDIA GPU".into());
            let minor = handle.minor_number().ok();
            let has_longer_entries =
                handle.nvml().sys_driver_version().is_ok_and(|it| has_longer_entries(&it));
            let device = Nvidia { handle, has_longer_entries, may_keep_accounts: true };
            let total = device.memory().and_then(|(total, _)| size(total)).filter(|total| total.0 > 0);
            found.devices.push((Identity { uuid, name, total, index, minor }, Box::new(device)));
        }
        Err(error) => found.problem = Some(reason(&error)),
    }
}

fn size(bytes: u64) -> Option<Bytes> {
    (bytes != NOT_AVAILABLE).then_some(Bytes(bytes))
}

struct Nvidia {
    handle: Handle,
    has_longer_entries: bool,
    may_keep_accounts: bool,
}

/// The first drivers of the 535 series added a field to the entries of each list's third version, under the same name.
fn has_longer_entries(version: &str) -> bool {
    let minor = version.strip_prefix("535.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| minor < 98)
}

/// The first of a list's three versions that the library has.
macro_rules! list {
    ($device:expr, $third:ident, $second:ident, $first:ident) => {{
        let (device, library) = ($device, $device.handle.nvml().lib());
        let is_missing = |error: &NvmlError| {
            matches!(error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
        };
        let third = match device.has_longer_entries {
            true => Err(NvmlError::FunctionNotFound),
            false => nvml_sym(library.$third.as_ref()),
        };
        let mut listing = third.and_then(|call| device.list(*call, |it| (it.pid, it.usedGpuMemory)));
        if listing.as_ref().is_err_and(is_missing) {
            let second = nvml_sym(library.$second.as_ref());
            listing = second.and_then(|call| device.list(*call, |it| (it.pid, it.usedGpuMemory)));
        }
        if listing.as_ref().is_err_and(is_missing) {
            let first = nvml_sym(library.$first.as_ref());
            listing = first.and_then(|call| device.list(*call, |it| (it.pid, it.usedGpuMemory)));
        }
        listing
    }};
}

impl Nvidia {
    /// Its size, and how much is in use. The wrapper has only the call of newer drivers.
    fn memory(&self) -> Option<(u64, u64)> {
        self.handle.memory_info().ok().map(|memory| (memory.total, memory.used)).or_else(|| {
            let call = self.handle.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
            let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
            // SAFETY: the handle is this library's, and the call fills in the struct.
            nvml_try(unsafe { call(self.handle.handle(), &mut memory) }).ok()?;
            Some((memory.total, memory.used))
        })
    }

    /// The wrapper's lists first ask for their length, which doubles the cost.
    fn list<Entry: Copy>(
        &self,
        call: unsafe extern "C" fn(nvmlDevice_t, *mut u32, *mut Entry) -> nvmlReturn_t,
        read: impl Fn(&Entry) -> (u32, u64),
    ) -> Result<Listing, NvmlError> {
        let mut room = 64;
        loop {
            let mut count = room;
            // SAFETY: NVML's entries are plain numbers, and it writes at most `count` of them.
            let (outcome, entries) = unsafe {
                let mut entries = vec![std::mem::zeroed::<Entry>(); room as usize];
                (nvml_try(call(self.handle.handle(), &mut count, entries.as_mut_ptr())), entries)
            };
            if matches!(outcome, Err(NvmlError::InsufficientSize(_))) && room < MOST_PROCESSES {
                room = count.max(room).saturating_mul(2).min(MOST_PROCESSES);
                continue;
            }
            outcome?;
            let entries = entries.iter().take(count as usize).map(read);
            let mut listing = Listing::new();
            driver::merge(&mut listing, entries.map(|(pid, bytes)| (Pid(pid as i32), size(bytes))).collect());
            return Ok(listing);
        }
    }
}

impl Device for Nvidia {
    fn in_use(&mut self) -> Option<Bytes> {
        size(self.memory()?.1)
    }

    fn processes(&mut self) -> Result<Listing, String> {
        let listing = list!(
            &*self,
            nvmlDeviceGetComputeRunningProcesses_v3,
            nvmlDeviceGetComputeRunningProcesses_v2,
            nvmlDeviceGetComputeRunningProcesses
        );
        listing.map_err(|error| reason(&error))
    }

    fn rarer_processes(&mut self) -> Listing {
        let of_mps = list!(
            &*self,
            nvmlDeviceGetMPSComputeRunningProcesses_v3,
            nvmlDeviceGetMPSComputeRunningProcesses_v2,
            nvmlDeviceGetMPSComputeRunningProcesses
        );
        let of_graphics = list!(
            &*self,
            nvmlDeviceGetGraphicsRunningProcesses_v3,
            nvmlDeviceGetGraphicsRunningProcesses_v2,
            nvmlDeviceGetGraphicsRunningProcesses
        );
        [of_mps, of_graphics].into_iter().flatten().flatten().collect()
    }

    fn most_held_by(&mut self, pid: Pid) -> Option<Bytes> {
        let stats = self.may_keep_accounts.then(|| self.handle.accounting_stats_for(pid.0 as u32))?;
        self.may_keep_accounts = matches!(stats, Ok(_) | Err(NvmlError::NotFound));
        size(stats.ok()?.max_memory_usage?)
    }
}
