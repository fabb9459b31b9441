//! `report --env`: assignments that are safe to `eval`. What is not known is empty.

use crate::summary::{Figures, JobReport};
use memprofile_core::text::shell_word;
use memprofile_core::units::{Bytes, StepId};

pub fn render(job: &JobReport) -> String {
    let figures = &job.figures;
    let (step, ending) = ending(job);
    let mib = |size: Option<Bytes>| size.map(|size| size.whole_mib().to_string());
    let bytes = |size: Option<Bytes>| size.map(|size| size.0.to_string());
    let requested = job.request.map(|request| request.total()).or(figures.limit_bytes);
    let assignments = [
        ("JOB", Some(job.job.clone())),
        ("COMPLETE", Some(u8::from(figures.complete).to_string())),
        ("REQUESTED_MB", mib(requested)),
        ("LIMIT_BYTES", bytes(figures.limit_bytes)),
        ("PEAK_MB", mib(figures.peak_bytes)),
        ("PEAK_BYTES", bytes(figures.peak_bytes)),
        ("GPU_PEAK_MB", mib(job.gpu_peak_bytes)),
        ("INPUT_BYTES", bytes(job.input_bytes)),
        ("OOM_KILLS", figures.oom_kills.map(|kills| kills.to_string())),
        ("STEP", step.map(|step| step.to_string())),
        ("EXIT_CODE", ending.exit_code.map(|code| code.to_string())),
        ("END_REASON", Some(ending.end_reason.word().to_owned())),
        ("SUGGESTED_MB", mib(figures.suggested_mem_bytes)),
        ("SUGGESTED_OPTION", figures.suggested_option.clone()),
        ("DIAGNOSIS", Some(job.diagnosis.iter().map(|it| it.kind.word()).collect::<Vec<_>>().join(","))),
        ("OUTPUT_FILE", job.output_file.clone()),
        ("DIR", job.folder.clone()),
    ];
    let line = |(name, value): (&str, Option<String>)| {
        format!("MEMPROFILE_{name}={}\n", shell_word(&value.unwrap_or_default().replace('\0', "")))
    };
    assignments.into_iter().map(line).collect()
}

/// A running batch script has no exit status yet, and asks after the step that it ran last.
/// A step's own epilog asks after that step.
fn ending(job: &JobReport) -> (Option<StepId>, &Figures) {
    let is_running_script = job.steps.iter().any(|step| step.step == StepId::Batch && !step.figures.complete);
    let inside = std::env::var("SLURM_MEMPROFILE_STEP").ok().and_then(|step| step.parse().ok());
    let sruns = job.steps.iter().filter(|step| step.step != StepId::Batch);
    let own = sruns.clone().find(|step| Some(step.step) == inside && !step.figures.complete);
    let latest =
        sruns.max_by(|a, b| a.figures.started.total_cmp(&b.figures.started)).filter(|_| is_running_script);
    own.or(latest).map_or((None, &job.figures), |step| (Some(step.step), &step.figures))
}
