//! Sorts the elements of an array into a few classes of size, as one submission has one request.

use memprofile_core::units::Bytes;

const MOST_CLASSES: usize = 6;

/// A further class is not worth a submission once so little is lost to sharing a request.
const ACCEPTABLE_LOSS: f64 = 0.05;

/// Finer differences do not decide a class, and so a million elements take no longer than a hundred.
const MOST_LEVELS: usize = 200;

/// The request of each class, the smallest first. Each element belongs to the first that covers its need.
pub fn classes(needs: &[Bytes]) -> Vec<Bytes> {
    let mut needs = needs.to_vec();
    needs.sort_unstable();
    let total: Bytes = needs.iter().copied().sum();
    // Each level has the most that its elements need, and the number of elements up to it.
    let size = needs.len().div_ceil(MOST_LEVELS).max(1);
    let ends = (size..needs.len()).step_by(size).chain([needs.len()]);
    let levels: Vec<(Bytes, usize)> =
        ends.filter_map(|end| Some((*needs.get(end.checked_sub(1)?)?, end))).collect();

    // For the elements up to each level: the least that they can be given, and the requests that do it.
    let mut best: Vec<(Bytes, Vec<Bytes>)> =
        levels.iter().map(|(need, count)| (need.times(*count as f64), vec![*need])).collect();
    for _ in 1..MOST_CLASSES {
        if best.last().is_none_or(|(given, _)| *given <= total.times(1.0 + ACCEPTABLE_LOSS)) {
            break;
        }
        for last in (1..levels.len()).rev() {
            let (need, count) = levels[last];
            let split_after =
                |level: usize| (best[level].0 + need.times((count - levels[level].1) as f64), level);
            if let Some((given, level)) =
                (0..last).map(split_after).min().filter(|(given, _)| *given < best[last].0)
            {
                best[last] = (given, [&best[level].1[..], &[need]].concat());
            }
        }
    }
    best.pop().map(|(_, requests)| requests).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_are_no_more_classes_than_pay() {
        let of = |needs: &[u64]| {
            Vec::from_iter(
                classes(&Vec::from_iter(needs.iter().copied().map(Bytes::mib)))
                    .iter()
                    .map(|it| it.whole_mib()),
            )
        };
        assert_eq!(of(&[100, 101, 102]), [102]);
        assert_eq!(of(&[900, 100, 101, 100, 400, 410]), [101, 410, 900]);
        assert_eq!(of(&Vec::from_iter(1..100_000)).len(), MOST_CLASSES);
    }
}
