//! The thread that asks the drivers. It reads every device's total often, and lists processes as its budget allows.

use super::child::DriverProcess;
use super::driver::{self, Device, Found, Identity};
use super::members::{self, Owner};
use super::news::{Clock, News};
use super::share::{Entry, Reason, Share};
use super::{drm, given};
use crate::processes::Processes;
use memprofile_core::gpu_grant::GpuGrant;
use memprofile_core::records::{GpuRow, MOST_GPUS, raise_largest};
use memprofile_core::sampler::budget::{Budget, thread_time};
use memprofile_core::units::{Bytes, Pid};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

const SHARE_OF_A_CORE: f64 = 0.0025;
const BURST: Duration = Duration::from_millis(120);

/// A command that ends sooner is spared the driver's start.
const DELAY_OUTSIDE_SLURM: Duration = Duration::from_millis(50);

/// A longer pause between two rounds was not watched.
const LONGEST_ROUND: f64 = 1.0;
const MOST_PROCESSES: usize = 256;

pub enum Order {
    /// See whether this process has opened a GPU that the step was not given.
    Check(Pid),
    /// Take a last look, and answer.
    Finish(SyncSender<()>),
}

pub struct Setting {
    pub grant: GpuGrant,
    pub clock: Clock,
    pub period: Duration,
    pub processes: Processes,
    pub news: News,
}

pub fn run(setting: Setting, requests: &Receiver<Order>) {
    if !is_wanted(&setting.grant, requests) {
        return;
    }
    let nvidia = match DriverProcess::start() {
        Ok(nvidia) => nvidia,
        Err(why) if setting.grant.has_any() => {
            return setting.news.note(format!("no process could be started for the driver ({why})"));
        }
        Err(_) => return,
    };
    setting.news.lock().asked_t = Some(setting.clock.now());
    let mut watch = Watch::open(setting, nvidia);
    while !watch.devices.is_empty() {
        watch.round(false);
        if watch.nvidia.has_crashed() {
            watch.setting.news.lock().has_crashed = true;
            watch.setting.news.note("the driver crashed".into());
            break;
        }
        let mut request = requests.recv_timeout(watch.setting.period);
        while let Ok(Order::Check(pid)) = request {
            watch.widen_if_needed(pid);
            request = requests.recv_timeout(watch.setting.period);
        }
        match request {
            Ok(Order::Finish(done)) => {
                watch.round(true);
                return drop(done);
            }
            Err(RecvTimeoutError::Disconnected) => return,
            _ => {}
        }
    }
    watch.setting.news.lock().asked_t = None;
}

fn is_wanted(grant: &GpuGrant, requests: &Receiver<Order>) -> bool {
    if grant.may_use_any() {
        let delay = if grant.has_any() { Duration::ZERO } else { DELAY_OUTSIDE_SLURM };
        return matches!(requests.recv_timeout(delay), Err(RecvTimeoutError::Timeout));
    }
    let pids = requests.iter().map_while(|it| if let Order::Check(pid) = it { Some(pid) } else { None });
    pids.into_iter().any(|pid| !members::open_devices(Path::new("/proc"), pid).is_empty())
}

struct Watched {
    device: Box<dyn Device>,
    share: Share,
    /// Each process's maximum by the driver's accounts, as far as it has been recorded.
    accounted: HashMap<Pid, Bytes>,
    problem: Option<String>,
}

struct Watch {
    setting: Setting,
    nvidia: Rc<DriverProcess>,
    devices: Vec<Watched>,
    /// Indices into `devices`, in the order of the records.
    recorded: Vec<usize>,
    budget: Budget,
    last_round_t: Option<f64>,
    /// The files in /dev of the NVIDIA GPUs that were given, until a process of the step opens another.
    given_files: Option<Vec<String>>,
}

impl Watch {
    fn open(setting: Setting, nvidia: Rc<DriverProcess>) -> Self {
        let grant = &setting.grant;
        let Found { devices: mut all, problem } = nvidia.find(grant, false);
        let files = all.iter().map(|(identity, _)| Some(format!("nvidia{}", identity.minor?)));
        let given_files =
            files.collect::<Option<Vec<_>>>().filter(|files| !files.is_empty() && grant.has_any());
        let of_nvidia = all.len();
        all.extend(drm::find(Path::new("/"), setting.processes.clone()).devices);
        all.truncate(MOST_GPUS);
        // Beside NVIDIA's, even if they fail, another GPU is likely only to drive a screen.
        let numbered = if of_nvidia > 0 || problem.is_some() { of_nvidia } else { all.len() };
        let identities: Vec<&Identity> = all.iter().take(numbered).map(|(identity, _)| identity).collect();
        let given = given::among(&identities, grant);
        match problem {
            Some(why) if grant.has_any() => setting.news.note(format!("NVIDIA's driver failed ({why})")),
            None if grant.has_any() && all.is_empty() => {
                setting.news.note("no driver for a GPU of NVIDIA, AMD or Intel was found".into());
            }
            _ => {}
        }
        let has_foreign_pids = members::is_in_pid_namespace();
        let watched = |(index, (identity, device)): (usize, (Identity, _))| Watched {
            device,
            share: Share::new(&identity, given.contains(&index), has_foreign_pids),
            accounted: HashMap::new(),
            problem: None,
        };
        let devices = all.into_iter().enumerate().map(watched).collect();
        let budget = Budget::new(SHARE_OF_A_CORE, BURST, 0);
        Self { setting, nvidia, devices, recorded: Vec::new(), budget, last_round_t: None, given_files }
    }

    fn widen_if_needed(&mut self, pid: Pid) {
        let Some(given) = &self.given_files else { return };
        let is_other = |file: &String| {
            file.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok())
                && !given.contains(file)
        };
        if !members::open_devices(Path::new("/proc"), pid).iter().any(|(_, file)| is_other(file)) {
            return;
        }
        self.given_files = None;
        for (identity, device) in self.nvidia.find(&self.setting.grant, true).devices {
            if self.devices.len() < MOST_GPUS
                && self.devices.iter().all(|known| known.share.gpu.uuid != identity.uuid)
            {
                let share = Share::new(&identity, false, members::is_in_pid_namespace());
                self.devices.push(Watched { device, share, accounted: HashMap::new(), problem: None });
            }
        }
    }

    fn round(&mut self, is_last: bool) {
        let t = self.setting.clock.now();
        for Watched { device, share, .. } in &mut self.devices {
            share.take_total(device.in_use());
            // The sampler tells of an orphan only after a while.
            for entry in share.entries.iter_mut().flatten().filter(|entry| entry.owner == Owner::Other) {
                if self.setting.processes.lock().living(entry.pid).is_some() {
                    entry.owner = members::owner(&self.setting.processes, entry.pid);
                }
            }
        }
        let maxima = self.list_those_due(t, is_last);
        self.publish(t, &maxima);
    }

    /// Returns the new maxima that the drivers' accounts gave, each with its device.
    fn list_those_due(&mut self, t: f64, is_last: bool) -> Vec<(usize, Pid, Bytes)> {
        let due = self.devices.iter().enumerate().filter_map(|(index, Watched { share, .. })| {
            let last = (is_last && share.own().next().is_some()).then_some(Reason::NewHigh);
            Some((last.or(share.reason_to_list(t))?, share.listed_t, index))
        });
        let mut due: Vec<(Reason, f64, usize)> = due.collect();
        due.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut maxima = Vec::new();
        for (reason, _, index) in due {
            // So much is kept for more pressing lists.
            let kept = match reason {
                Reason::NewHigh => 0.0,
                Reason::Moved => 0.6,
                Reason::MovedAgain => 0.9,
                Reason::Stale => 0.95,
            };
            if self.budget.credit() <= BURST.mul_f64(kept) {
                break;
            }
            let start = thread_time();
            let drivers_start = self.nvidia.cpu_time();
            let risen = self.devices[index].list(t, reason, &self.setting.processes);
            maxima.extend(risen.into_iter().map(|(pid, bytes)| (index, pid, bytes)));
            self.budget.charge_since(start);
            self.budget.charge(self.nvidia.cpu_time().saturating_sub(drivers_start));
        }
        maxima
    }

    fn publish(&mut self, t: f64, maxima: &[(usize, Pid, Bytes)]) {
        let (mut held, mut by_process) = (Vec::new(), BTreeMap::<Pid, Bytes>::new());
        for (index, Watched { share, problem, .. }) in self.devices.iter_mut().enumerate() {
            held.push(share.measure(maxima.iter().filter(|it| it.0 == index).map(|it| it.2).max()));
            for (pid, size) in share.own().filter_map(|entry| Some((entry.pid, entry.size?))) {
                *by_process.entry(pid).or_default() += size;
            }
            if share.is_the_steps() && !self.recorded.contains(&index) {
                self.recorded.push(index);
            }
            // Where it is not known which devices were given, any may be.
            let may_matter = share.is_the_steps() || self.recorded.is_empty() && self.setting.grant.has_any();
            if let Some(why) = problem.take().filter(|_| may_matter) {
                self.setting.news.note(format!("the driver did not list a GPU's processes ({why})"));
            }
        }
        let sizes: Vec<_> = by_process.into_iter().chain(maxima.iter().map(|it| (it.1, it.2))).collect();
        let mut row = GpuRow::default();
        row.absorb(&GpuRow {
            bytes: self.recorded.iter().map(|index| held[*index]).collect(),
            top: sizes.clone(),
        });

        let now = self.setting.clock.now();
        let mut news = self.setting.news.lock();
        news.asked_t = Some(now);
        news.gpus.devices =
            self.recorded.iter().map(|index| self.devices[*index].share.gpu.clone()).collect();
        news.gpus.watched_seconds +=
            self.last_round_t.replace(t).map_or(0.0, |last| (t - last).min(LONGEST_ROUND));
        raise_largest(&mut news.gpus.processes, sizes, MOST_PROCESSES);
        if !self.recorded.is_empty() {
            news.add_sample(now, row);
        }
    }
}

impl Watched {
    /// Returns the processes whose maximum has risen above all that was listed.
    fn list(&mut self, t: f64, reason: Reason, processes: &Processes) -> Vec<(Pid, Bytes)> {
        let owned = |listing: &driver::Listing| -> Vec<Entry> {
            listing
                .iter()
                .map(|&(pid, size)| Entry { pid, size, owner: members::owner(processes, pid) })
                .collect()
        };
        let entries = self.device.processes().map(|mut listing| {
            let entries = owned(&listing);
            if reason != Reason::Stale && self.share.is_explained_by(&entries) {
                return entries;
            }
            driver::merge(&mut listing, self.device.rarer_processes());
            owned(&listing)
        });
        self.problem = entries.as_ref().err().cloned();
        // The accounts outlast a process, so one that has just left is asked after once more.
        let mut pids: Vec<Pid> = self.share.own().map(|entry| entry.pid).collect();
        self.share.take_list(t, entries.ok());
        pids.extend(self.share.own().map(|entry| entry.pid));
        pids.sort_unstable();
        pids.dedup();
        let maxima = pids.into_iter().filter_map(|pid| Some((pid, self.device.most_held_by(pid)?)));
        let before = std::mem::replace(&mut self.accounted, maxima.collect());
        self.accounted
            .iter()
            .filter(|(pid, most)| before.get(pid) < Some(most))
            .map(|(pid, most)| (*pid, *most))
            .collect()
    }
}
