//! What slurmstepd knows of a step. Ids and sizes are Slurm's; names come from the job's environment.

use crate::job::{job_label, text};
use crate::options::{Oom, Options};
use memprofile_core::gpu_grant::GpuGrant;
use memprofile_core::kernel::node;
use memprofile_core::records::{FORMAT, Header, Limits, Request};
use memprofile_core::settings::Settings;
use memprofile_core::step_info::{StepInfo, request};
use memprofile_core::text::command_line;
use memprofile_core::units::{Bytes, StepId};
use memprofile_core::variable;
use slurm_spank::{SpankError, SpankHandle};

pub fn gather(
    spank: &SpankHandle,
    step: StepId,
    options: &Options,
    settings: Settings,
) -> Result<StepInfo, SpankError> {
    let job_id = spank.job_id()?;
    let number = |name: &str| text(spank, name)?.parse::<u32>().ok();
    let offset = (0..number("SLURM_HET_SIZE").unwrap_or(0).min(128)).find(|offset| {
        *offset <= job_id && number(&format!("SLURM_JOB_ID_HET_GROUP_{offset}")) == Some(job_id)
    });
    let of_component = |name: &str| match offset {
        Some(offset) => text(spank, &format!("{name}_HET_GROUP_{offset}")),
        None => text(spank, name),
    };
    let allocated = |mib: Result<u64, _>| mib.ok().filter(|mib| (1..1 << 40).contains(mib)).map(Bytes::mib);
    let (job_bytes, step_bytes) = (allocated(spank.job_alloc_mem()), allocated(spank.step_alloc_mem()));
    let is_batch = step == StepId::Batch;
    let sruns_own = text(spank, variable::SRUN_MEMORY).filter(|_| !is_batch);
    let typed = |name: &str| Some(sruns_own.as_ref()?.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    let site_default = sruns_own.as_deref() == Some("");
    let of_job =
        |bytes| Request { site_default, ..request(bytes, |name| of_component(name).or_else(|| typed(name))) };
    let of_step =
        |bytes| if sruns_own.is_some() && !site_default { request(bytes, typed) } else { of_job(bytes) };
    let step_nodes = if is_batch { 1 } else { spank.job_nnodes()? };
    let numbered_by = if is_batch { "SLURM_JOB_GPUS" } else { "SLURM_STEP_GPUS" };
    let gpus = GpuGrant {
        library_path: std::env::var("LD_LIBRARY_PATH").ok(),
        ..GpuGrant::read(true, &[numbered_by], |name| text(spank, name))
    };
    let arguments = spank.job_argv_os().ok().filter(|_| !is_batch);
    let header = Header {
        format: FORMAT,
        cluster: text(spank, "SLURM_CLUSTER_NAME"),
        job: job_label(spank, job_id),
        component: offset.map(|offset| format!("{}+{offset}", job_id - offset)),
        job_name: text(spank, "SLURM_JOB_NAME"),
        step,
        node: std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| node::host_name()),
        interval_seconds: options.interval.unwrap_or(settings.interval).as_secs_f64(),
        by_default: options.by_default,
        command: arguments
            .map(|arguments| command_line(arguments.iter().map(|word| word.as_encoded_bytes()))),
        step_nodes,
        job_nodes: of_component("SLURM_JOB_NUM_NODES")
            .and_then(|nodes| nodes.parse().ok())
            .unwrap_or(0)
            .max(step_nodes),
        cpus: spank.job_ncpus().ok().map(u32::from).filter(|cpus| *cpus > 0),
        gpus: gpus.count,
        limits: Limits { step_bytes, job_bytes, ..Limits::default() },
        job_request: job_bytes.map(of_job),
        step_request: step_bytes.map(of_step),
        version: memprofile_core::VERSION.to_owned(),
        ..Header::default()
    };
    Ok(StepInfo {
        header,
        settings,
        job_id: Some(job_id),
        uid: spank.job_uid()?,
        is_first_node: is_batch || spank.job_nodeid()? == 0,
        partition: of_component("SLURM_JOB_PARTITION"),
        aborts: options.oom != Oom::Report,
        retries: options.oom == Oom::Retry && is_batch,
        retry_max: options.max,
        code: options.code,
        gpus,
    })
}
