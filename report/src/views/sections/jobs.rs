//! The table of an array, or of several jobs.

use super::Room;
use super::steps::peak_cell;
use crate::summary::{Comparison, JobReport};
use crate::views::content::{Block, Cell, Section, Table, most_telling};
use crate::views::inputs::Inputs;
use crate::views::words;

pub fn of_comparison(comparison: &Comparison, room: Room) -> Vec<Section> {
    let jobs = &comparison.jobs;
    let is_outlier = |job: &JobReport| {
        comparison.spread.zip(job.figures.peak_bytes).is_some_and(|(spread, peak)| spread.is_outlier(peak))
    };
    let names_differ = jobs.windows(2).any(|pair| pair[0].job_name != pair[1].job_name);
    let limits_differ =
        jobs.windows(2).any(|pair| pair[0].figures.limit_bytes != pair[1].figures.limit_bytes);
    let nodes_differ = jobs.windows(2).any(|pair| pair[0].peak_node != pair[1].peak_node);
    let inputs = Inputs::among(jobs.iter().filter_map(|job| job.command.as_deref()));
    let row = |job: &JobReport| {
        [
            Cell::text(job.component.as_ref().unwrap_or(&job.job)),
            Cell::text(job.job_name.as_deref().filter(|_| names_differ).unwrap_or_default()),
            Cell::text(job.peak_node.as_deref().filter(|_| nodes_differ).unwrap_or_default()),
            Cell::seconds(job.figures.elapsed_seconds),
            peak_cell(&job.figures),
            Cell::size(job.input_bytes),
            Cell::size(job.figures.limit_bytes.filter(|_| limits_differ)),
            Cell::size(job.gpu_peak_bytes),
            Cell::text(words::ending(&job.figures)),
            Cell::text(if is_outlier(job) { "outlier" } else { "" }),
            Cell::code(job.command.as_deref().map(|command| inputs.of(command)).unwrap_or_default()),
        ]
    };
    let chosen =
        most_telling(jobs, room.rows, |job| (job.figures.ran_out(), is_outlier(job), job.figures.peak_bytes));
    let titles =
        ["Job", "Name", "Node", "Elapsed", "Peak", "Input size", "Limit", "GPU", "Ended", "Note", "Input"];
    let table = Table::new(titles, chosen.into_iter().map(row))
        .explaining(&[("Input", "what differs in the command of its victim or its largest process")]);
    let table = table.out_of(jobs.len(), "those that ran out, the outliers and the largest");
    let rerun = &comparison.rerun_words;
    let doubt = rerun.doubt.map(Block::sentence);
    let rerun = Section::new(
        "To run again those that ran out",
        [Block::command(&rerun.words)].into_iter().chain(doubt),
    );
    Section::new("Jobs", [table]).into_iter().chain(rerun).collect()
}
