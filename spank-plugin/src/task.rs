//! In a task, as the user, just before its exec: only here is its real stdout known.
//!
//! This is a fork of a process with threads, so it takes no lock, and it touches no filesystem, which might hang.

use crate::job::{from_earlier_step, job_label, step_id, text};
use crate::opener::OpenerSocket;
use crate::options::{self, Options};
use crate::step::Step;
use crate::{Outcome, log};
use memprofile_core::destination::{self, Destination};
use memprofile_core::records::{Per, json_line};
use memprofile_core::units::StepId;
use memprofile_core::variable;
use slurm_spank::SpankHandle;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// An unprofiled batch step also says where the job's output is, for the sake of a later profiled srun.
pub fn prepare(spank: &SpankHandle, profiled: Option<&Step>) -> Outcome {
    let Some(step) = step_id(spank).filter(|step| profiled.is_some() || *step == StepId::Batch) else {
        return Ok(());
    };
    let is_batch = step == StepId::Batch;
    let job_id = spank.job_id()?;
    let (job, raw_id) = (job_label(spank, job_id), job_id.to_string());
    let asked_dir = Options::of(spank, &options::settings(spank).0).unwrap_or_default().dir;
    let inherited = |name| from_earlier_step(spank, name);

    let own_output = destination::own_output_file();
    let output = inherited(variable::OUTPUT).map(PathBuf::from).or(own_output.clone());
    let jobs_base = inherited(variable::BASE)
        .filter(|_| asked_dir.is_none() || asked_dir == inherited(variable::ASKED_DIR));
    let here = std::env::current_dir().unwrap_or_default();
    let base = match (&jobs_base, &asked_dir, output.as_deref().and_then(Path::parent)) {
        (Some(base), ..) => base.into(),
        (_, Some(dir), _) => here.join(dir),
        (.., Some(beside_output)) => beside_output.to_owned(),
        _ => here.clone(),
    };
    let mut destination = Destination {
        was_asked_for: asked_dir.is_some(),
        work_directory: Some(here.into()),
        step_output_file: own_output.map(Into::into),
        is_under_profiled_script: jobs_base.is_some()
            && inherited(variable::SCRIPT).is_some_and(|id| id == *raw_id),
        ..Destination::new(&base, &job, destination::attempt(text(spank, "SLURM_RESTART_COUNT")), output)
    };
    let jobs_start = inherited(variable::OUTPUT_START).and_then(|bytes| bytes.to_str()?.parse().ok());
    let has_own_file =
        destination.step_output_file.is_some() && destination.step_output_file != destination.output_file;
    if !has_own_file {
        destination.output_start = jobs_start.unwrap_or(destination.output_start);
    }
    let jobs_start = jobs_start.unwrap_or(destination.output_start).to_string();

    let (folder, tie, step) = (destination.folder(), format!("{job_id}:{job}"), step.to_string());
    let has_script = destination.is_under_profiled_script || is_batch && profiled.is_some();
    let values: [(&str, Option<&OsStr>); 9] = [
        (variable::BASE, Some(base.as_ref())),
        (variable::OUTPUT, destination.output_file.as_deref()),
        (variable::OUTPUT_START, destination.output_file.is_some().then_some(jobs_start.as_ref())),
        (variable::ASKED_DIR, asked_dir.as_deref()),
        (variable::JOB, Some(tie.as_ref())),
        (variable::SCRIPT, has_script.then_some(raw_id.as_ref())),
        (variable::DIR, profiled.map(|_| folder.as_ref())),
        (variable::STEP, profiled.map(|_| step.as_ref())),
        (variable::SOCKET, profiled.map(|step| step.socket_name.as_ref())),
    ];
    let export = |name: &str, value: Option<&OsStr>| match value {
        Some(value) => spank.setenv(name, value, true),
        None => spank.unsetenv(name),
    };
    let export_with_spare =
        |name, value: Option<&OsStr>| export(name, value).and(export(&variable::spare(name), value));
    for (name, value) in values {
        export_with_spare(name, value)?;
    }
    if is_batch {
        let socket = profiled.map(|step| format!("{}:{}", step.node, step.socket_name));
        export_with_spare(variable::SCRIPT_SOCKET, socket.as_deref().map(OsStr::new))?;
        export_with_spare(variable::RETRY, profiled.filter(|step| step.retries).map(|_| "1".as_ref()))?;
        export_with_spare(
            variable::TYPED,
            profiled.map(|step| step.typed.to_json()).as_deref().map(OsStr::new),
        )?;
        // Each srun asks for what this says, and Slurm leaves it as it was when a retry changes the job's memory.
        let per_gpu = profiled.and_then(|step| step.request).filter(|request| request.per == Per::Gpu);
        if let Some(request) = per_gpu.filter(|_| destination.attempt > 1) {
            export("SLURM_MEM_PER_GPU", Some(request.each_bytes.whole_mib().to_string().as_ref()))?;
        }
        // Likewise the CPUs, on Slurm 23.11, 24.05 and 25.05. srun is fatal if these two variables differ.
        let cpus = text(spank, "SLURM_CPUS_PER_TASK").filter(|_| destination.attempt > 1);
        if let Some((tres, cpus)) = text(spank, "SLURM_TRES_PER_TASK").zip(cpus) {
            export("SLURM_TRES_PER_TASK", Some(with_cpus(&tres, &cpus).as_ref()))?;
        }
        options::for_later_steps(spank)
            .try_for_each(|(name, value)| export(&variable::spare(&name), value.as_deref()))?;
    }
    if profiled.is_some_and(|step| step.samples_faults) && text(spank, variable::JULIA_LISTS_CODE).is_none() {
        let _ = spank.setenv(variable::JULIA_LISTS_CODE, "1", false);
    }
    if let Some(step) = profiled.filter(|_| spank.task_id().is_ok_and(|local| local == 0)) {
        rustix::io::write(&step.destination_pipe, &serde_json::to_vec(&destination)?)?;
    }
    // Without events the step only has fewer lines.
    let _ = profiled.and_then(|step| step.opener_socket.as_ref()).map(OpenerSocket::wait_for_events);
    Ok(())
}

/// In place of the destination, which a task that has failed does not send.
pub fn pass_problems_up(step: &Step) {
    let problems: Vec<String> =
        log::take_untold().into_iter().filter(|it| it.starts_with("task_init")).collect();
    if !problems.is_empty() {
        let _ = rustix::io::write(&step.destination_pipe, &json_line(&problems));
    }
}

/// `tres` is like `cpu=1,gres/gpu=2`, or on 23.11 `cpu:1`.
fn with_cpus(tres: &str, cpus: &str) -> String {
    let renew = |part: &str| match part.get(..4) {
        Some(start @ ("cpu=" | "cpu:")) => format!("{start}{cpus}"),
        _ => part.to_owned(),
    };
    tres.split(',').map(renew).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_cpus_of_a_task_are_renewed() {
        assert_eq!(super::with_cpus("cpu=1,gres/gpu=1", "2"), "cpu=2,gres/gpu=1");
        assert_eq!(super::with_cpus("gres/gpu:1,cpu:12", "24"), "gres/gpu:1,cpu:24");
    }
}
