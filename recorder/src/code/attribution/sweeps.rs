//! Which addresses a sample stands for. Pure.
//!
//! A thread that fills memory in order sweeps over it. All between two samples of a sweep is new, whoever had it before.

use crate::code::clock::MILLISECOND;
use memprofile_core::faults::events::PERIOD;
use std::ops::Range;

/// So many arrays can be filled in one loop.
const MOST_SWEEPS: usize = 8;

/// A sweep's number begins with its thread's.
const THREAD_SHIFT: u32 = 40;

/// An instruction this near is taken for the same loop.
const LOOP_BYTES: u64 = 512;

/// A loop's first store to a page is this near to the edge from which it comes.
const EDGE_BYTES: u64 = 128;

/// Between two samples of a sweep. A loop that computes as it goes can take long over 26 MiB of huge pages.
pub const LONGEST_BREAK: u64 = 5000 * MILLISECOND;
const LONGEST_BREAK_ON_SMALL_PAGES: u64 = 150 * MILLISECOND;

#[derive(Clone, Copy)]
pub struct Pages {
    pub small: u64,
    pub huge: u64,
}

impl Pages {
    pub fn here() -> Self {
        let small = rustix::param::page_size() as u64;
        Self { small, huge: small * small / 8 }
    }

    /// A sweep meets a huge page at its first bytes, which tells them apart where the kernel does not.
    pub fn is_huge(self, address: u64, page_size: Option<u64>) -> bool {
        page_size.map_or(address % self.huge < EDGE_BYTES, |size| size >= self.huge)
    }

    /// A copy that runs backwards, as `memcpy` does on some CPUs, meets a huge page at its last bytes.
    fn is_descent(self, fault: &Fault) -> bool {
        fault.page_size >= Some(self.huge) && fault.address % self.huge >= self.huge - EDGE_BYTES
    }

    pub fn size_at(self, address: u64, page_size: Option<u64>) -> u64 {
        if self.is_huge(address, page_size) { self.huge } else { self.small }
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Fault {
    pub time: u64,
    pub address: u64,
    pub ip: u64,
    pub sp: u64,
    pub page_size: Option<u64>,
    /// 1, and one more for each sample that was lost just before it.
    pub weight: u64,
}

/// Memory that was touched for the first time.
#[derive(Clone, Debug, Default)]
pub struct Touch {
    pub time: u64,
    pub ip: u64,
    pub sp: u64,
    pub range: Range<u64>,
    /// More than the range, where the other faults that it stands for could not be placed.
    pub bytes: u64,
    pub is_huge: bool,
    /// The same for touches that one loop made without a break.
    pub sweep: u64,
    /// All that its sweep has touched so far.
    pub swept: u64,
}

impl Touch {
    pub fn thread(&self) -> u64 {
        self.sweep >> THREAD_SHIFT
    }
}

/// The ends of one thread's latest sweeps, the newest first.
#[derive(Default)]
pub struct Sweeps {
    ends: Vec<End>,
    count: u64,
}

struct End {
    page: Range<u64>,
    ip: u64,
    time: u64,
    is_huge: bool,
    is_descent: bool,
    sweep: u64,
    swept: u64,
}

pub fn is_same_loop(ip: u64, other: u64) -> bool {
    ip.abs_diff(other) <= LOOP_BYTES
}

impl Sweeps {
    /// Its sweeps get numbers that no other thread's have.
    pub fn of_thread(tid: i32) -> Self {
        Self { ends: Vec::new(), count: (tid as u64) << THREAD_SHIFT }
    }
    pub fn follow(&mut self, fault: Fault, pages: Pages) -> Touch {
        let is_huge = pages.is_huge(fault.address, fault.page_size);
        let size = if is_huge { pages.huge } else { pages.small };
        let page = fault.address / size * size..(fault.address / size * size).saturating_add(size);
        let bridges = self.ends.iter().enumerate().filter_map(|(index, end)| {
            Some((end.bridge(&page, is_huge, &fault, pages).filter(|range| !range.is_empty())?, index))
        });
        let (range, bytes, earlier) = match bridges.min_by_key(|(range, _)| range.end - range.start) {
            Some((range, index)) => (range.clone(), range.end - range.start, Some(self.ends.remove(index))),
            None if fault.page_size.is_some() => (page.clone(), PERIOD * size, None),
            None => (page.clone(), size + (PERIOD - 1) * pages.small, None),
        };
        let longest = if bytes > pages.huge { LONGEST_BREAK } else { LONGEST_BREAK_ON_SMALL_PAGES };
        let goes_on = |end: &End| {
            is_same_loop(end.ip, fault.ip)
                && fault.time < end.time + if end.is_huge { LONGEST_BREAK } else { longest }
        };
        self.count += 1;
        let (sweep, swept) =
            earlier.filter(goes_on).map_or((self.count, bytes), |end| (end.sweep, end.swept + bytes));
        self.ends.truncate(MOST_SWEEPS - 1);
        let is_descent = pages.is_descent(&fault);
        self.ends.insert(0, End { page, ip: fault.ip, time: fault.time, is_huge, is_descent, sweep, swept });
        Touch { time: fault.time, ip: fault.ip, sp: fault.sp, range, bytes, is_huge, sweep, swept }
    }
}

impl End {
    /// What lies between this end and the page, if as many faults as a sample stands for can have covered it.
    fn bridge(&self, page: &Range<u64>, is_huge: bool, fault: &Fault, pages: Pages) -> Option<Range<u64>> {
        // Each CPU counts for itself, so a thread that moves can go two periods without a sample.
        let near = 3 * PERIOD * pages.small;
        if page.end <= self.page.start {
            return (self.page.start - page.start <= near).then_some(page.start..self.page.start);
        }
        let gap = page.start.checked_sub(self.page.end)?;
        let to_boundary = self.page.end.wrapping_neg() % pages.huge;
        let skips_huge_pages = to_boundary + page.start % pages.huge <= 2 * PERIOD * pages.small;
        let size = if is_huge || self.is_huge || skips_huge_pages { pages.huge } else { pages.small };
        let far = (fault.weight + 1).saturating_mul(PERIOD * size);
        let has_climbed = is_same_loop(self.ip, fault.ip) && !self.is_descent && !pages.is_descent(fault);
        (gap <= near || gap <= far && has_climbed).then_some(self.page.end..page.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::MIB;

    const PAGES: Pages = Pages { small: 4096, huge: 2 * MIB };

    /// Takes the address, page size and weight of each fault, and gives the size of each touch's range.
    fn ranges(faults: &[(u64, u64, u64)]) -> Vec<u64> {
        let mut sweeps = Sweeps::default();
        let follow = |&(address, size, weight): &(u64, u64, u64)| {
            let range = sweeps
                .follow(Fault { time: 0, address, ip: 0, sp: 0, page_size: Some(size), weight }, PAGES)
                .range;
            range.end - range.start
        };
        faults.iter().map(follow).collect()
    }

    #[test]
    fn a_sweep_over_huge_pages_covers_all_between_its_samples() {
        assert_eq!(ranges(&[(100 * MIB, 2 * MIB, 1), (126 * MIB, 2 * MIB, 1)]), [2 * MIB, 26 * MIB]);
    }

    #[test]
    fn huge_pages_between_two_small_edges_are_covered_without_a_sample() {
        assert_eq!(ranges(&[(100 * MIB - 8192, 4096, 1), (118 * MIB + 4096, 4096, 1)])[1], 18 * MIB + 12288);
    }

    #[test]
    fn what_a_backward_copy_left_behind_is_not_covered_by_a_later_fault_above_it() {
        assert_eq!(ranges(&[(102 * MIB - 32, 2 * MIB, 1), (125 * MIB, 4096, 1)]), [2 * MIB, 4096]);
    }

    #[test]
    fn scattered_small_pages_cover_only_themselves() {
        assert_eq!(ranges(&[(101 * MIB, 4096, 1), (105 * MIB, 4096, 1), (103 * MIB, 4096, 1)]), [4096; 3]);
    }

    #[test]
    fn lost_samples_let_a_sweep_go_further() {
        assert_eq!(ranges(&[(101 * MIB, 4096, 1), (105 * MIB, 4096, 90)])[1], 4 * MIB);
    }

    #[test]
    fn two_arrays_in_one_loop_are_two_sweeps() {
        let step = PERIOD * 4096;
        let faults = [MIB, 901 * MIB, MIB + step, 901 * MIB + step].map(|address| (address, 4096, 1));
        assert_eq!(ranges(&faults), [4096, 4096, step, step]);
    }
}
