//! The job folders in a directory, and which job each is for. It goes by their names, and opens none.

use memprofile_core::records::layout;
use memprofile_slurm::job_id::JobId;
use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Directory {
    pub path: PathBuf,
    /// Read only when a folder's name cannot be known beforehand.
    listing: OnceCell<Vec<Folder>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder {
    /// `None` for a `memprofile run` outside Slurm.
    pub id: Option<JobId>,
    pub path: PathBuf,
}

impl Directory {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), listing: OnceCell::new() }
    }

    /// Each `memprofile-<job>`, hidden or not, in the order of their ids.
    pub fn folders(&self) -> &[Folder] {
        self.listing.get_or_init(|| {
            let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
            let mut folders: Vec<Folder> = entries.filter_map(|entry| Folder::of(&entry)).collect();
            folders.sort_unstable();
            folders
        })
    }

    pub fn named(&self, id: JobId) -> Option<PathBuf> {
        // An empty listing may be that of a directory that can only be searched.
        if let Some(folders) = self.listing.get().filter(|folders| !folders.is_empty()) {
            let place = folders.binary_search_by_key(&Some(id), |folder| folder.id).ok()?;
            return Some(folders[place].path.clone());
        }
        let names = [false, true].map(|is_hidden| layout::job_folder_name(&id.to_string(), is_hidden));
        names.into_iter().map(|name| self.path.join(name)).find(|folder| folder.is_dir())
    }

    pub fn elements(&self, array: JobId) -> Vec<PathBuf> {
        let folders = self.folders();
        let later = folders[folders.partition_point(|folder| folder.id < Some(array))..].iter();
        let elements = later.take_while(|folder| folder.id.map(JobId::whole) == Some(array));
        elements.map(|folder| folder.path.clone()).collect()
    }
}

impl Folder {
    fn of(entry: &fs::DirEntry) -> Option<Self> {
        let name = entry.file_name().into_string().ok()?;
        let job = layout::job_of_folder(&name)?;
        let id = JobId::parse(job);
        let is_job = id.is_some() || job.starts_with("run-");
        (is_job && !entry.file_type().ok()?.is_file()).then(|| Self { id, path: entry.path() })
    }
}

pub fn job_of(folder: &Path) -> Option<JobId> {
    JobId::parse(layout::job_of_folder(folder.file_name()?.to_str()?)?)
}
