//! One process that is large enough to matter: its samples and stacks go in, and what each site holds comes out.

use super::clock::{self, MILLISECOND};
use super::faults::access::Access;
use super::faults::record::Sample;
use super::faults::sweeps::{Fault, Pages, Sweeps};
use super::held::census::{Census, Space};
use super::held::claims::scatter;
use super::held::ledger::Ledger;
use super::held::pagemap::Pagemap;
use super::naming::Origin;
use super::native::unwind::{self, CodeMap};
use super::picture::Portrait;
use super::proc::{self, Identity, Size, SizeFile};
use super::python::interpreter::{Interpreter, Runtime};
use super::python::join::{AT_ONCE, Join};
use super::python::polling::{LONGEST_GAP, Polling};
use super::sites::{Site, Sites};
use super::{Notes, wording};
use crate::maps::{self, Mapping};
use memprofile_core::faults::events::SHALLOW_STACK;
use memprofile_core::kernel::process::{Stat, threads};
use memprofile_core::units::Pid;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MOST_THREADS: usize = 512;
const MOST_THREADS_POLLED: usize = 160;

/// For so long, the outer frames of a deep sample are taken for those of shallow ones with the same top.
const SAME_CALL: u64 = 10 * MILLISECOND;

/// A process that is killed shrinks for a while before it is gone.
const LONGEST_FALL: u64 = 300 * MILLISECOND;

/// What all processes share.
pub struct Tools {
    pub access: Access,
    pub sites: Sites,
    pub unwinding: unwind::Shared,
    pub notes: Notes,
    pub pages: Pages,
}

pub struct Process {
    pub identity: Identity,
    pub ledger: Ledger,
    origin: Arc<Origin>,
    family: u64,
    size_file: SizeFile,
    pagemap: Pagemap,
    code: CodeMap,
    next_look_at_maps: u64,
    python: Python,
    threads: FxHashMap<i32, Thread>,
    polling: Polling,
    /// The thread that polling follows, and when all threads' faults were counted.
    polled: (i32, u64),
    /// The site of its latest fault, and the time.
    latest: Option<(Site, u64)>,
    has_new_samples: bool,
    before_fall: Option<(Portrait, u64)>,
}

enum Python {
    NotFound,
    Unreadable,
    Found(Box<Interpreter>),
}

#[derive(Default)]
struct Thread {
    sweeps: Sweeps,
    join: Join,
    deep: Option<Deep>,
    /// In a process that has an interpreter.
    runs_no_python: bool,
    faults: u64,
}

struct Deep {
    cut: Site,
    full: Site,
    sp: u64,
    time: u64,
}

impl Process {
    pub fn open(pid: Pid, tools: &mut Tools) -> Option<Self> {
        let (size_file, pagemap, stat) = (SizeFile::open(pid)?, Pagemap::open(pid)?, proc::living(pid)?);
        let mut process = Self {
            identity: Identity::new(pid, &stat),
            ledger: Ledger::new(size_file.read()?.resident, stat.is_fork),
            origin: Arc::new(Origin::of(pid, &stat.name)),
            family: stat.stack_address,
            size_file,
            pagemap,
            code: CodeMap::default(),
            next_look_at_maps: 0,
            python: Python::NotFound,
            threads: FxHashMap::default(),
            polling: Polling::default(),
            polled: (pid.0, 0),
            latest: None,
            has_new_samples: false,
            before_fall: None,
        };
        process.read_maps(tools)?;
        Some(process)
    }

    /// False after an exec or an exit.
    pub fn is_same_program(&self) -> bool {
        self.pagemap.page(0).is_some()
    }

    pub fn has_new_samples(&self) -> bool {
        self.has_new_samples
    }

    pub fn is_python(&self) -> bool {
        matches!(self.python, Python::Found(_))
    }

    /// Whether it needs another round soon, even without a sample.
    pub fn is_unsettled(&self) -> bool {
        self.polling.is_active() || self.threads.values().any(|thread| thread.join.is_waiting())
    }

    fn read_maps(&mut self, tools: &mut Tools) -> Option<Vec<Mapping>> {
        let (pid, began) = (self.origin.pid, clock::now());
        let mappings = maps::read(pid)?;
        self.next_look_at_maps = began + 5 * (clock::now() - began);
        if self.code.update(&mappings)
            && matches!(self.python, Python::NotFound)
            && let Some(runtime) =
                Runtime::find(&mappings, &self.origin, &mut tools.unwinding.binaries, &mut tools.sites)
        {
            let opened = tools.access.memory_of(pid).map_err(|_| wording::memory_is_denied());
            let opened = opened.and_then(|memory| {
                Interpreter::open(pid, memory, runtime).ok_or_else(wording::unknown_python)
            });
            self.python = match opened {
                Ok(interpreter) => Python::Found(Box::new(interpreter)),
                Err(_) if !self.is_same_program() => return None,
                Err(why) => {
                    tools.notes.add(why);
                    Python::Unreadable
                }
            };
        }
        Some(mappings)
    }

    pub fn take(&mut self, sample: &Sample, weight: u64, tools: &mut Tools) {
        if self.threads.len() > MOST_THREADS {
            self.threads.retain(|_, thread| thread.join.is_waiting());
        }
        let is_native =
            !self.is_python() || self.threads.get(&sample.tid).is_some_and(|thread| thread.runs_no_python);
        let shallow = &sample.stack[..sample.stack.len().min(SHALLOW_STACK)];
        let cut = is_native.then(|| self.unwind(sample, shallow, tools));
        if sample.is_deep {
            if let Some(cut) = cut {
                let (full, sp, time) =
                    (self.unwind(sample, sample.stack, tools), sample.registers.sp, sample.time);
                tools.sites.complete(cut, full);
                self.threads.entry(sample.tid).or_default().deep = Some(Deep { cut, full, sp, time });
            }
            return;
        }
        let (is_python, thread) = (self.is_python(), self.threads.entry(sample.tid).or_default());
        let Sample { time, address, page_size, registers, .. } = *sample;
        let touch =
            thread.sweeps.follow(Fault { time, address, ip: registers.ip, page_size, weight }, tools.pages);
        self.ledger.notice(&touch);
        self.has_new_samples = true;
        let Some(cut) = cut else { return thread.join.touched(touch) };
        if is_python {
            thread.join.passed(touch.clone());
        }
        let deep = thread
            .deep
            .as_ref()
            .filter(|deep| (deep.cut, deep.sp) == (cut, registers.sp) && time < deep.time + SAME_CALL);
        let site = deep.map_or(cut, |deep| deep.full);
        self.ledger.place(&touch, site);
        tools.sites.count(site, touch.bytes);
        self.latest = Some((site, time));
    }

    fn unwind(&mut self, sample: &Sample, stack: &[u8], tools: &mut Tools) -> Site {
        if !self.code.has(sample.registers.ip) && clock::now() >= self.next_look_at_maps {
            self.read_maps(tools);
        }
        let spots =
            self.code.unwind((sample.registers, stack), &self.origin, &mut tools.unwinding, &mut tools.sites);
        tools.sites.site(&self.origin, &spots)
    }

    /// Of each Python thread that has just faulted. Says whether all came too late to be trusted as they are.
    pub fn read_stacks(&mut self, sites: &mut Sites) -> bool {
        let Python::Found(interpreter) = &mut self.python else { return false };
        let mut were_late = None;
        for (tid, thread) in &mut self.threads {
            let Some(fault) = thread.join.unread_since() else { continue };
            let now = clock::now();
            let spots = interpreter.stack(*tid, now, sites).or_else(|| interpreter.stack(*tid, now, sites));
            thread.runs_no_python = spots.as_ref().is_some_and(Vec::is_empty);
            thread.join.read(now, sites.site(&self.origin, &spots.unwrap_or_default()));
            were_late = Some(were_late.unwrap_or(true) && now > fault + AT_ONCE);
        }
        were_late == Some(true)
    }

    pub fn settle(&mut self, now: u64, is_hurried: bool, sites: &mut Sites) {
        for thread in self.threads.values_mut() {
            thread.join.settle(now, is_hurried, |touch, site| {
                self.ledger.place(touch, site);
                sites.count(site, touch.bytes);
                if site.is_known() && self.latest.is_none_or(|(_, time)| time < touch.time) {
                    self.latest = Some((site, touch.time));
                }
            });
        }
    }

    /// `None` once it has ended.
    pub fn read_size(&self) -> Option<Size> {
        self.size_file.read()
    }

    pub fn is_fall(&self, Size { resident, .. }: Size) -> bool {
        resident + (resident / 50).max(1 << 20) < self.ledger.resident()
    }

    pub fn resize(&mut self, now: u64, size: Size, sites: &mut Sites) {
        let grown = size.resident.saturating_sub(self.ledger.resident());
        if self.is_fall(size) {
            self.before_fall = Some((self.last_portrait(now), now));
        } else if grown > 0 {
            self.before_fall = None;
        }
        let has_samples = std::mem::take(&mut self.has_new_samples);
        self.ledger.resize(size.resident);
        self.ledger.share(size.shared);
        let is_unseen = !has_samples && (self.polling.is_active() || grown > 0 && self.ledger.is_unsampled());
        let stack = is_unseen.then(|| self.poll_stack(now, grown, sites)).flatten();
        self.polling.poll(now, if has_samples { 0 } else { grown }, stack, |site, bytes| {
            self.ledger.place_polled(site, bytes);
            sites.count(site, bytes);
            self.latest = Some((site, now));
        });
    }

    /// Of a thread that has faulted since the poll before, drawn in proportion to its faults.
    fn poll_stack(&mut self, now: u64, grown: u64, sites: &mut Sites) -> Option<(i32, Site)> {
        let (Python::Found(interpreter), pid) = (&mut self.python, self.origin.pid) else { return None };
        if grown > 0 {
            let count = |tid| {
                let faults = Stat::of_thread(pid, Pid(tid))?.faults;
                Some((
                    tid,
                    faults.saturating_sub(std::mem::replace(
                        &mut self.threads.entry(tid).or_default().faults,
                        faults,
                    )),
                ))
            };
            let counts: Vec<_> =
                threads(pid).map(|thread| thread.0).take(MOST_THREADS_POLLED).filter_map(count).collect();
            let is_stale = now > std::mem::replace(&mut self.polled.1, now) + LONGEST_GAP;
            if is_stale && counts.len() > 1 && !self.polling.is_active() {
                return None;
            }
            let mut lot = scatter(now) % counts.iter().map(|(_, faults)| faults).sum::<u64>().max(1);
            let drawn =
                counts.iter().find(|(_, faults)| lot.checked_sub(*faults).map(|rest| lot = rest).is_none());
            // A fault is counted a moment after its pages are.
            self.polled.0 = drawn.or(counts.first().filter(|_| counts.len() == 1))?.0;
        }
        let spots = interpreter.stack(self.polled.0, now, sites)?;
        Some((self.polled.0, sites.site(&self.origin, &spots))).filter(|(_, site)| site.is_known())
    }

    pub fn take_census(&mut self, census: &mut Census, tools: &mut Tools) -> Option<()> {
        let mappings = self.read_maps(tools)?;
        let space = Space { mappings: &mappings, family: self.family, resident: self.ledger.resident() };
        let count = census.count(&space, &mut self.ledger.claims, |address| self.pagemap.page(address))?;
        // One that saw the process shrink shows neither what was nor what is.
        self.read_size().filter(|size| !self.is_fall(*size))?;
        self.ledger.take_census(count);
        Some(())
    }

    pub fn portrait(&self) -> Portrait {
        let ledger = &self.ledger;
        let (pid, held) = (self.origin.pid, ledger.held().collect());
        Portrait { pid, size: ledger.size(), doubt: ledger.doubt(), held, latest: self.latest }
    }

    /// As it was before it began to shrink, if it just has.
    pub fn last_portrait(&self, now: u64) -> Portrait {
        let falling = self.before_fall.as_ref().filter(|(_, time)| now < time + LONGEST_FALL);
        falling.map_or_else(|| self.portrait(), |(portrait, _)| portrait.clone())
    }
}
