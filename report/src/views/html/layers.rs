//! Which processes get a layer of the chart, and under what name.

use super::history::{History, Member};
use crate::views::labels::labels;
use crate::views::words::clip;
use memprofile_core::units::Bytes;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

/// Beside the victims. `page.css` has a colour for each of these and of the leftovers.
const MOST_LAYERS: usize = 12;
const MOST_LEFTOVERS: usize = 3;

/// Of the largest layer. Less could not be seen.
const SMALLEST_SHARE: f64 = 0.01;

/// Indices in [`History::members`], in ascending order.
type Members = Vec<usize>;

pub struct Group {
    pub name: String,
    pub members: Members,
}

pub fn by_process(history: &History) -> Vec<Group> {
    layers(history, (0..history.members.len()).map(|index| vec![index]).collect())
}

/// `None` when no two processes have the same command.
pub fn by_command(history: &History) -> Option<Vec<Group>> {
    let members = &history.members;
    let groups = grouped(0..members.len(), |index| {
        let Member { command, was_killed, .. } = &members[index];
        (command, (*was_killed || command.is_empty()).then_some(index))
    });
    (groups.len() < members.len()).then(|| layers(history, groups))
}

fn grouped<K: Ord>(members: impl Iterator<Item = usize>, key: impl Fn(usize) -> K) -> Vec<Members> {
    let mut groups: BTreeMap<K, Members> = BTreeMap::new();
    members.for_each(|index| groups.entry(key(index)).or_default().push(index));
    groups.values_mut().for_each(|group| group.sort_unstable());
    groups.into_values().collect()
}

/// From the bottom of the chart up: the victims, the largest groups, and what is left of each program.
fn layers(history: &History, groups: Vec<Members>) -> Vec<Group> {
    let first = |group: &Members| &history.members[group[0]];
    let ranked = largest_first(history, groups);
    let visible = ranked.first().map_or(Bytes::ZERO, |(peak, _)| peak.times(SMALLEST_SHARE));
    let (victims, others): (Vec<_>, Vec<_>) = ranked.into_iter().partition(|(_, it)| first(it).was_killed);
    let mut others: Vec<Members> = others.into_iter().filter(|it| it.0 > visible).map(|it| it.1).collect();
    let left = others.split_off(others.len().min(MOST_LAYERS));
    // Where all ranks are shown, they read best in their own order.
    if left.is_empty() {
        others.sort_by_key(|group| first(group).rank.map(|rank| (first(group).step, rank)));
    }

    let programs = grouped(left.into_iter().flatten(), |index| program(&history.members[index]));
    let leftovers = largest_first(history, programs).into_iter().take(MOST_LEFTOVERS).map(|(_, members)| {
        Group { name: format!("More of {}", clip(program(first(&members)), 40)), members }
    });
    let own_layers = victims.into_iter().map(|(_, group)| group).chain(others).collect();
    named(&history.members, own_layers).into_iter().chain(leftovers).collect()
}

/// Each with the most that its members held together in one step.
fn largest_first(history: &History, groups: Vec<Members>) -> Vec<(Bytes, Members)> {
    let group_of: HashMap<usize, usize> =
        groups.iter().enumerate().flat_map(|(at, group)| group.iter().map(move |it| (*it, at))).collect();
    let mut ranked: Vec<_> = groups.into_iter().map(|group| (Bytes::ZERO, group)).collect();
    let mut sums = vec![Bytes::ZERO; ranked.len()];
    let mut held = Vec::new();
    for sample in history.steps.iter().flat_map(|step| &step.samples) {
        held.extend(sample.held.iter().filter_map(|(member, size)| Some((*group_of.get(member)?, *size))));
        for (at, size) in &held {
            sums[*at] += *size;
        }
        for (at, _) in held.drain(..) {
            ranked[at].0 = ranked[at].0.max(std::mem::take(&mut sums[at]));
        }
    }
    ranked.sort_by_key(|(peak, _)| Reverse(*peak));
    ranked
}

fn program(member: &Member) -> &str {
    let path = member.command.split(' ').next().unwrap_or_default();
    path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("unnamed programs")
}

fn named(members: &[Member], groups: Vec<Members>) -> Vec<Group> {
    let commands: Vec<&str> = groups.iter().map(|group| members[group[0]].command.as_str()).collect();
    let plain = |(group, label): (&Members, String)| match (group.len(), &members[group[0]]) {
        (1, member) if label.is_empty() => format!("pid {}", member.pid),
        (1, Member { rank: Some(rank), .. }) => format!("rank {rank}: {}", clip(&label, 60)),
        (1, _) => clip(&label, 60),
        _ => format!("{} (its largest processes)", clip(&label, 40)),
    };
    let plain: Vec<String> = groups.iter().zip(labels(&commands)).map(plain).collect();
    let group = |(group, name): (Members, &String)| {
        let first = &members[group[0]];
        let is_ambiguous = plain.iter().filter(|other| *other == name).count() > 1;
        let mut remarks = Vec::from_iter(is_ambiguous.then(|| format!("pid {}", first.pid)));
        remarks.extend(first.was_killed.then(|| "killed".to_owned()));
        let name = if remarks.is_empty() { name.clone() } else { format!("{name} ({})", remarks.join(", ")) };
        Group { name, members: group }
    };
    groups.into_iter().zip(&plain).map(group).collect()
}
