//! Which processes belong to the step.

use crate::gpu_grant::DRIVER_PROCESS;
use crate::kernel::cgroup::Cgroup;
use crate::kernel::node::{self, Births};
use crate::kernel::process::{self, Stat};
use crate::units::Pid;
use std::collections::HashSet;

const INIT: Pid = Pid(1);

pub enum Scope {
    Cgroup(Cgroup),
    /// The tasks' descendants, and the orphans in their session.
    Session(Pid),
    /// This process's descendants, but for one. It adopts their orphans.
    Children {
        companion: Option<Pid>,
    },
}

pub struct Members {
    scope: Scope,
    births: Births,
    kernel_lists_children: bool,
    /// Children of init that were looked at and belong to someone else.
    strangers: HashSet<Pid>,
    /// A list can miss a process while others exit, so each is made twice.
    list_again: bool,
    /// The node's newest pid at the last two lists, the earlier first.
    listed_up_to: [Option<Pid>; 2],
}

impl Members {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            births: Births::watch(),
            kernel_lists_children: process::kernel_lists_children(),
            strangers: HashSet::new(),
            list_again: true,
            listed_up_to: [None; 2],
        }
    }

    /// Members that may be new, with their task if the cgroup names it.
    ///
    /// `ran` are the known members that ran since the last call, and whether each has threads.
    pub fn candidates(
        &mut self,
        ran: &[(Pid, bool)],
        any_ended: bool,
        is_known: impl Fn(Pid) -> bool,
    ) -> Vec<(Pid, Option<u32>)> {
        let had_births = self.births.any_since_last_asked();
        let may_have_forked = had_births && (any_ended || !ran.is_empty());
        if !std::mem::replace(&mut self.list_again, may_have_forked) && !may_have_forked {
            return Vec::new();
        }
        let mut found = match &self.scope {
            Scope::Cgroup(cgroup) => return in_cgroup(cgroup),
            _ if !self.kernel_lists_children => self.by_scanning(&is_known),
            Scope::Session(session) => self.orphans_in(*session, &is_known),
            Scope::Children { .. } => process::children(Pid::own(), false),
        };
        found.extend(self.children_of(ran, &is_known));
        found.retain(|pid| {
            !is_known(*pid) && !matches!(self.scope, Scope::Children { companion } if companion == Some(*pid))
        });
        let mut next = 0;
        while let Some(pid) = found.get(next) {
            found.extend(process::children(*pid, false).into_iter().filter(|pid| !is_known(*pid)));
            next += 1;
        }
        found.into_iter().map(|pid| (pid, None)).collect()
    }

    /// Asks the node's new pids for their parent, where they are fewer than the members that would be asked.
    fn children_of(&mut self, ran: &[(Pid, bool)], is_known: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let ([since, previous], newest) = (self.listed_up_to, self.births.last_pid());
        self.listed_up_to = [previous, newest];
        match since.zip(newest) {
            Some((Pid(since), Pid(newest))) if (0..ran.len() as i32).contains(&(newest - since)) => {
                let is_child = |pid: &Pid| Stat::read(*pid).is_some_and(|stat| is_known(stat.parent));
                (since + 1..=newest).map(Pid).filter(|pid| !is_known(*pid)).filter(is_child).collect()
            }
            _ => ran.iter().flat_map(|(pid, has_threads)| process::children(*pid, *has_threads)).collect(),
        }
    }

    /// All that are in the step's cgroup now, where it has one.
    pub fn in_cgroup_now(&self) -> Option<HashSet<Pid>> {
        let Scope::Cgroup(cgroup) = &self.scope else { return None };
        Some(in_cgroup(cgroup).into_iter().map(|(pid, _)| pid).collect())
    }

    fn orphans_in(&mut self, session: Pid, is_known: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let is_member = |pid: &Pid| {
            let is_candidate = !self.strangers.contains(pid) && *pid != Pid::own();
            is_known(*pid) || is_candidate && Stat::read(*pid).is_some_and(|stat| stat.session == session)
        };
        let (members, strangers): (Vec<Pid>, _) =
            process::children(INIT, false).into_iter().partition(is_member);
        self.strangers = strangers.into_iter().collect();
        members
    }

    fn by_scanning(&self, is_known: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let mut members = HashSet::new();
        for pid in node::all_processes().into_iter().filter(|pid| !is_known(*pid) && *pid != Pid::own()) {
            let Some(stat) = Stat::read(pid) else { continue };
            let is_adopted = match self.scope {
                Scope::Session(session) => stat.session == session && stat.parent == INIT,
                _ => stat.parent == Pid::own() && stat.name != DRIVER_PROCESS,
            };
            if is_adopted || is_known(stat.parent) || members.contains(&stat.parent) {
                members.insert(pid);
            }
        }
        members.into_iter().collect()
    }
}

fn in_cgroup(cgroup: &Cgroup) -> Vec<(Pid, Option<u32>)> {
    let listed = |cgroup: Cgroup| {
        let task = cgroup.name().strip_prefix("task_").and_then(|number| number.parse().ok());
        cgroup.processes().into_iter().map(move |pid| (pid, task))
    };
    // On v1, slurmstepd itself is in the step's cgroup.
    cgroup.subtree().into_iter().flat_map(listed).filter(|(pid, _)| *pid != Pid::own()).collect()
}
