//! Lays out the flame graph: callers above their callees, each as wide as the memory held under it.

use crate::summary::{CodeView, JobReport};
use crate::views::code::{self, Level};
use crate::views::words::percent;
use memprofile_core::units::Bytes;

/// A narrower box would be under two pixels wide.
const SMALLEST_SHARE: f64 = 0.002;
const MOST_BOXES: usize = 1500;

pub struct Flame {
    pub moment: String,
    pub depth: usize,
    pub boxes: Vec<FlameBox>,
}

pub struct FlameBox {
    pub depth: usize,
    /// In hundredths of the whole.
    pub left: f64,
    pub width: f64,
    pub name: String,
    pub size: String,
    pub is_own: bool,
}

type Stack<'a> = (&'a [Level], Bytes);

impl Flame {
    pub fn of(job: &JobReport) -> Option<Self> {
        let view = CodeView::of(job).filter(|view| !view.profile.stacks.is_empty())?;
        let mut stacks = code::stacks(&view);
        stacks.sort();
        let total: Bytes = stacks.iter().map(|(_, bytes)| *bytes).sum();
        let mut boxes = Vec::new();
        // One level after the other, so that a graph that is cut short loses its deepest boxes.
        let mut level: Vec<(Bytes, Vec<Stack>)> =
            vec![(Bytes::ZERO, stacks.iter().map(|(levels, bytes)| (&levels[..], *bytes)).collect())];
        let mut depth = 0;
        while !level.is_empty() && boxes.len() < MOST_BOXES {
            let mut next = Vec::new();
            for (mut left, stacks) in level {
                let size = |group: &[Stack]| group.iter().map(|(_, bytes)| *bytes).sum::<Bytes>();
                let mut groups: Vec<_> = stacks.chunk_by(|a, b| a.0[0] == b.0[0]).collect();
                groups.sort_by_key(|group| std::cmp::Reverse(size(group)));
                for group in
                    groups.into_iter().filter(|group| size(group).fraction_of(total) >= SMALLEST_SHARE)
                {
                    let (Level { name, is_own }, share) =
                        (group[0].0[0].clone(), size(group).fraction_of(total));
                    let label = format!("{}, {}", size(group), percent(share));
                    boxes.push(FlameBox {
                        depth,
                        left: 100.0 * left.fraction_of(total),
                        width: 100.0 * share,
                        name,
                        size: label,
                        is_own,
                    });
                    let callees = group.iter().filter(|(levels, _)| levels.len() > 1);
                    next.push((
                        left,
                        callees.map(|(levels, bytes)| (&levels[1..], *bytes)).collect::<Vec<_>>(),
                    ));
                    left += size(group);
                }
            }
            next.retain(|(_, stacks)| !stacks.is_empty());
            (level, depth) = (next, depth + 1);
        }
        Some(Self { moment: code::moment_and_part(job, &view), depth, boxes })
    }
}
