//! The table of an array, or of several jobs.

use super::Room;
use super::steps::peak_cell;
use crate::summary::{Comparison, JobReport};
use crate::views::content::{Cell, Section, Table, most_telling};
use crate::views::words;

pub fn of_comparison(comparison: &Comparison, room: Room) -> Vec<Section> {
    let jobs = &comparison.jobs;
    let is_outlier = |job: &JobReport| {
        comparison.spread.zip(job.figures.peak_bytes).is_some_and(|(spread, peak)| spread.is_outlier(peak))
    };
    let names_differ = jobs.windows(2).any(|pair| pair[0].job_name != pair[1].job_name);
    let limits_differ =
        jobs.windows(2).any(|pair| pair[0].figures.limit_bytes != pair[1].figures.limit_bytes);
    let row = |job: &JobReport| {
        [
            Cell::text(job.component.as_ref().unwrap_or(&job.job)),
            Cell::text(job.job_name.as_deref().filter(|_| names_differ).unwrap_or_default()),
            Cell::text(job.peak_node.as_deref().unwrap_or_default()),
            Cell::seconds(job.figures.elapsed_seconds),
            peak_cell(&job.figures),
            Cell::size(job.figures.limit_bytes.filter(|_| limits_differ)),
            Cell::text(words::ending(&job.figures)),
            Cell::text(if is_outlier(job) { "outlier" } else { "" }),
        ]
    };
    let chosen =
        most_telling(jobs, room.rows, |job| (job.figures.ran_out(), is_outlier(job), job.figures.peak_bytes));
    let titles = ["Job", "Name", "Node", "Elapsed", "Peak", "Limit", "Ended", "Note"];
    let table = Table::new(titles, chosen.into_iter().map(row));
    Vec::from_iter(Section::new(
        "Jobs",
        [table.out_of(jobs.len(), "those that ran out, the outliers and the largest")],
    ))
}
