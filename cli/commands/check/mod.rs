use crate::args::JobArg;
use anyhow::{Result, bail};
use memprofile_core::kernel::hierarchy::Position;
use memprofile_core::text::count;
use memprofile_core::units::Pid;
use memprofile_core::variable;
use memprofile_report::requests::Request;
use memprofile_report::{output, store};
use std::env;
use std::process::ExitCode;

const KILLED: u8 = 137;

pub fn run(args: JobArg) -> Result<ExitCode> {
    let own_job = env::var_os("SLURM_JOB_ID");
    let is_inside = args.job.is_none() || args.job == own_job;
    let is_profiled = env::var_os(variable::DIR).is_some();
    // The files may lag behind a kill, or be missing; the counters cannot.
    let counted_now = is_inside
        .then(|| kills_in_own_cgroups(is_profiled).max(Request::Flush.send().and_then(Result::ok)))
        .flatten();
    if let Some(kills @ 1..) = counted_now {
        return Ok(killed("this job", kills));
    }
    if counted_now.is_some() && !is_profiled {
        return Ok(ExitCode::SUCCESS);
    }
    let jobs = match store::open(args.job.as_slice(), None) {
        Err(_) if counted_now.is_some() => return Ok(ExitCode::SUCCESS),
        jobs => jobs?,
    };
    if let Some(job) = jobs.iter().find(|job| job.figures.ran_out()) {
        return Ok(killed(&format!("job {}", job.job), job.figures.oom_kills.unwrap_or_default()));
    }
    for job in jobs.iter().filter(|_| counted_now.is_none()) {
        match job.figures.oom_kills {
            None => bail!("cannot tell: OOM kills could not be counted where job {} ran", job.job),
            Some(_) if !job.figures.complete => {
                bail!("cannot tell: job {} shows no kill so far, but its report is incomplete", job.job)
            }
            Some(_) => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The job's own counter also remembers steps that have ended, but would count a recorder too.
fn kills_in_own_cgroups(is_profiled: bool) -> Option<u64> {
    let cgroups = Position::of(Pid::own())?.step()?;
    if is_profiled { cgroups.oom_kills_in_live_steps() } else { cgroups.job.oom_kills() }
}

fn killed(job: &str, kills: u64) -> ExitCode {
    output::warn(&match kills {
        0 => format!("Slurm ended {job} for going over its memory limit"),
        _ => format!("{job} had {}", count(kills, "OOM kill")),
    });
    ExitCode::from(KILLED)
}
