//! Lays the steps of one node over each other in time. Whoever adds up steps does it through here.

/// One step's values. Each holds from the end of the one before, or from the step's beginning, until its time.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer<T> {
    /// Seconds since the job began.
    pub began: f64,
    /// Times are seconds since the step began.
    pub values: Vec<(f64, T)>,
}

/// Visits each stretch of time in which nothing changes: its ends, and each running layer's index and value.
pub fn each_stretch<T: Copy>(layers: &[Layer<T>], mut visit: impl FnMut(f64, f64, &[(usize, T)])) {
    let mut changes: Vec<(f64, usize, Option<T>)> = Vec::new();
    for (index, Layer { began, values }) in layers.iter().enumerate() {
        let beginnings = [0.0].into_iter().chain(values.iter().map(|(t, _)| *t));
        let values = values.iter().map(|(_, value)| Some(*value)).chain([None]);
        changes.extend(beginnings.zip(values).map(|(t, value)| (began + t, index, value)));
    }
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut running: Vec<(usize, T)> = Vec::new();
    for pair in changes.windows(2) {
        let ((from, index, value), (to, ..)) = (pair[0], pair[1]);
        running.retain(|(other, _)| *other != index);
        running.extend(value.map(|value| (index, value)));
        if to > from {
            visit(from, to, &running);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_add_up_only_while_both_run() {
        let first = Layer { began: 0.0, values: vec![(1.0, 5), (2.0, 7)] };
        let layers = [
            first,
            Layer { began: 1.5, values: vec![(1.0, 10)] },
            Layer { began: 2.5, values: vec![(1.0, 1)] },
        ];
        let mut sums = Vec::new();
        each_stretch(&layers, |from, _, running| {
            sums.push((from, running.iter().map(|it| it.1).sum::<i32>()))
        });
        assert_eq!(sums, [(0.0, 5), (1.0, 7), (1.5, 17), (2.0, 10), (2.5, 1)]);
    }
}
