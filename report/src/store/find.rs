//! From what the user typed to folders.

use super::owner;
use crate::slurm::job_directories;
use anyhow::{Context, Result, bail};
use memprofile_core::records::layout::{self, Entry};
use memprofile_core::records::reader::Timeline;
use memprofile_core::units::StepId;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::{env, fs};

const HOW_TO_PROFILE: &str =
    "To profile a job, submit it with --mem-profile=1s, or put `memprofile run --` before its command.";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub folder: PathBuf,
    pub step: Option<StepId>,
}

/// At least one target. Root becomes the owner of the first.
pub fn find(names: &[OsString]) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    if names.is_empty() {
        targets = default_job()?;
    }
    for name in names {
        targets.extend(named_job(name)?);
    }
    let mut seen = HashSet::new();
    targets.retain(|target| seen.insert(target.clone()));
    owner::become_owner_of(&targets.first().context("no job was named")?.folder)?;
    Ok(targets)
}

fn whole(folder: PathBuf) -> Vec<Target> {
    vec![Target { folder, step: None }]
}

fn default_job() -> Result<Vec<Target>> {
    owner::become_epilogs_user()?;
    if let Some(folder) = env::var_os("SLURM_MEMPROFILE_DIR").filter(|folder| !folder.is_empty()) {
        crate::requests::ask_for_fresh_files();
        return Ok(whole(folder.into()));
    }
    if let Ok(job) = env::var("SLURM_JOB_ID") {
        let element = env::var("SLURM_ARRAY_JOB_ID").ok().zip(env::var("SLURM_ARRAY_TASK_ID").ok());
        return named_job(element.map_or(job, |(array, index)| format!("{array}_{index}")).as_ref());
    }
    let newest = job_folders(Path::new("."))
        .max_by_key(|(_, folder)| folder.metadata().and_then(|about| about.modified()).ok());
    match newest {
        Some((_, folder)) => Ok(whole(folder)),
        None => bail!(
            "no job was named, and {} holds no memprofile-* folder.\n{HOW_TO_PROFILE}",
            env::current_dir()?.display()
        ),
    }
}

fn named_job(name: &OsStr) -> Result<Vec<Target>> {
    let path = Path::new(name);
    let text = name.to_string_lossy();
    if let Some(id) = JobId::parse(text.trim()) {
        return search(&id, &[]);
    }
    if path.is_dir() {
        let inside: Vec<Target> =
            job_folders(path).map(|(_, folder)| Target { folder, step: None }).collect();
        return Ok(if inside.is_empty() { whole(path.to_owned()) } else { in_order(inside) });
    }
    let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    if path.exists() && Entry::of(&file).is_some() {
        return Ok(whole(parent.to_owned()));
    }
    if let Some(folder) = folder_of_output(path, parent) {
        return Ok(whole(folder));
    }
    match JobId::in_file_name(&file) {
        Some(id) => search(&id, &[parent.to_owned()]),
        None if path.exists() => {
            bail!("no report beside {text} has it as its output file.\n{HOW_TO_PROFILE}")
        }
        None => bail!("{text} is neither a job id, such as 123, 123_4, 123.0 or 123+1, nor a file or folder"),
    }
}

/// An output file's name need not hold the job id, but the report beside it names the file.
fn folder_of_output(file: &Path, parent: &Path) -> Option<PathBuf> {
    let file = file.canonicalize().ok()?;
    let name = file.file_name()?.to_string_lossy();
    let mut folders: Vec<_> = job_folders(parent).collect();
    folders.sort_by_cached_key(|(job, folder)| {
        std::cmp::Reverse((name.contains(job.as_str()), job_order(folder)))
    });
    let names_it = |folder: &PathBuf| {
        first_header(folder)
            .and_then(|header| header.output_file)
            .is_some_and(|output| Path::new(&output) == file)
    };
    folders.into_iter().map(|(_, folder)| folder).find(names_it)
}

fn first_header(folder: &Path) -> Option<memprofile_core::records::Header> {
    let is_timeline = |entry: &fs::DirEntry| {
        matches!(Entry::of(&entry.file_name().to_string_lossy()), Some(Entry::Timeline(_)))
    };
    let mut timelines = fs::read_dir(folder).ok()?.flatten().filter(is_timeline).map(|entry| entry.path());
    timelines
        .find_map(|path| Some(Timeline::open(BufReader::new(super::open_regular(&path).ok()?)).ok()?.header))
}

#[derive(Debug, PartialEq)]
struct JobId {
    /// `123` or `123_4`.
    job: String,
    component: Option<u32>,
    step: Option<StepId>,
}

impl JobId {
    fn parse(text: &str) -> Option<Self> {
        let (text, step) = match text.split_once('.') {
            Some((job, step)) => (job, Some(step.parse().ok()?)),
            None => (text, None),
        };
        let (job, component) = match text.split_once('+') {
            Some((job, component)) => (job, Some(component.parse().ok()?)),
            None => (text, None),
        };
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        job.splitn(2, '_').all(is_number).then(|| Self { job: job.to_owned(), component, step })
    }

    /// The last number, as in `slurm-123_4.out`.
    fn in_file_name(name: &str) -> Option<Self> {
        let mut numbers = name.rsplit(|c: char| !c.is_ascii_digit() && c != '_');
        numbers.find_map(|number| Self::parse(number.trim_matches('_')))
    }

    fn as_slurm_writes_it(&self) -> String {
        self.component.map_or_else(|| self.job.clone(), |component| format!("{}+{component}", self.job))
    }

    fn folders_in(&self, directory: &Path) -> Vec<PathBuf> {
        let named = |job: &str| {
            [false, true]
                .into_iter()
                .map(|is_hidden| directory.join(layout::job_folder_name(job, is_hidden)))
                .find(|folder| folder.is_dir())
        };
        // The components of a heterogeneous job have consecutive ids, and one that ran no step has no folder.
        let component = |offset: u32| {
            let folder = named(&self.job.parse::<u32>().ok()?.checked_add(offset)?.to_string())?;
            (first_header(&folder)?.component? == format!("{}+{offset}", self.job)).then_some(folder)
        };
        match (self.component, named(&self.job)) {
            (Some(offset), _) => component(offset).into_iter().collect(),
            (None, Some(folder)) if component(0).is_some() => {
                [folder].into_iter().chain((1..128).filter_map(component)).collect()
            }
            (None, Some(folder)) => vec![folder],
            (None, None) => {
                let prefix = format!("{}_", self.job);
                job_folders(directory)
                    .filter(|(job, _)| job.starts_with(&prefix))
                    .map(|(_, folder)| folder)
                    .collect()
            }
        }
    }
}

/// Looks nearby first, so that Slurm is asked only when it has to be.
fn search(id: &JobId, hints: &[PathBuf]) -> Result<Vec<Target>> {
    let slurm_id = id.as_slurm_writes_it();
    if env::var("SLURM_JOB_ID").is_ok_and(|current| current == id.job) {
        owner::become_epilogs_user()?;
        crate::requests::ask_for_fresh_files();
    }
    let from_env = |name| env::var_os(name).map(PathBuf::from);
    let mut nearby = hints.to_vec();
    nearby.extend(env::current_dir());
    nearby.extend(
        ["SLURM_MEMPROFILE_DIR", "SLURM_JOB_STDOUT"]
            .into_iter()
            .filter_map(|name| Some(from_env(name)?.parent()?.to_owned())),
    );
    nearby.extend(["SLURM_MEMPROFILE_BASE", "SLURM_JOB_WORK_DIR"].into_iter().filter_map(from_env));

    let mut looked: Vec<PathBuf> = Vec::new();
    let mut unanswered = String::new();
    let sources: [&dyn Fn() -> Result<Vec<PathBuf>, String>; 3] =
        [&|| Ok(nearby.clone()), &|| job_directories::from_scontrol(&slurm_id), &|| {
            job_directories::from_sacct(&slurm_id)
        }];
    for source in sources {
        let mut folders = Vec::new();
        for directory in source().map_err(|why| unanswered += &format!("\n{why}")).unwrap_or_default() {
            if !looked.contains(&directory) {
                folders.extend(id.folders_in(&directory));
                looked.push(directory);
            }
        }
        if !folders.is_empty() {
            let mut targets =
                in_order(folders.into_iter().map(|folder| Target { folder, step: id.step }).collect());
            targets.dedup_by(|a, b| a.folder.file_name() == b.folder.file_name());
            return Ok(targets);
        }
    }
    let places: Vec<String> =
        looked.iter().take(8).map(|directory| directory.display().to_string()).collect();
    bail!(
        "no report for job {slurm_id}: there is no {} in {}{unanswered}\nIf it is somewhere else, name the folder. {HOW_TO_PROFILE}",
        layout::job_folder_name(&id.job, false),
        places.join(", ")
    )
}

/// Each `memprofile-<job>` in a directory, hidden or not, with its job.
fn job_folders(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let job = layout::job_of_folder(&name)?;
        let is_job = JobId::parse(job).is_some() || job.starts_with("run-");
        (is_job && !entry.file_type().ok()?.is_file()).then(|| (job.to_owned(), entry.path()))
    })
}

fn job_order(folder: &Path) -> Vec<u64> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

fn in_order(mut targets: Vec<Target>) -> Vec<Target> {
    targets.sort_by_cached_key(|target| job_order(&target.folder));
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(job: &str, component: Option<u32>, step: Option<StepId>) -> Option<JobId> {
        Some(JobId { job: job.to_owned(), component, step })
    }

    #[test]
    fn ids_are_read_as_slurm_writes_them() {
        assert_eq!(JobId::parse("123_4.batch"), id("123_4", None, Some(StepId::Batch)));
        assert_eq!(JobId::parse("123+1.0"), id("123", Some(1), Some(StepId::Srun(0))));
        assert_eq!(JobId::in_file_name("slurm-123_4.out"), id("123_4", None, None));
        assert_eq!(JobId::in_file_name("run2_fast_123.log"), id("123", None, None));
        for text in ["", "12a", "1_", "1_2_3", "123.out", "-5", "1+"] {
            assert_eq!(JobId::parse(text), None, "{text}");
        }
    }
}
