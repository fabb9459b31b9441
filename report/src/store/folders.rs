//! The job folders in a directory, and which job each is for.

use super::job_id::{JobId, Member};
use super::load::open_regular;
use super::owner;
use memprofile_core::records::Header;
use memprofile_core::records::layout::{self, Entry};
use memprofile_core::records::reader::Timeline;
use std::cell::OnceCell;
use std::fs;
use std::io::BufReader;
use std::path::{Path, PathBuf};

/// As many as Slurm allows.
const MOST_COMPONENTS: u32 = 128;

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

    /// Several for a whole array or heterogeneous job.
    pub fn folders_of(&self, id: JobId) -> Vec<PathBuf> {
        let components = || (0..MOST_COMPONENTS).filter_map(|offset| self.component(id.number, offset));
        match id.member {
            Member::Element(_) => Vec::from_iter(self.named(id)),
            Member::Component(offset) => Vec::from_iter(self.component(id.number, offset)),
            Member::All => match self.named(id) {
                Some(_) if self.component(id.number, 0).is_some() => components().collect(),
                Some(folder) => vec![folder],
                None => self.elements(id),
            },
        }
    }

    fn named(&self, id: JobId) -> Option<PathBuf> {
        // An empty listing may be that of a directory that can only be searched.
        if let Some(folders) = self.listing.get().filter(|folders| !folders.is_empty()) {
            let place = folders.binary_search_by_key(&Some(id), |folder| folder.id).ok()?;
            return Some(folders[place].path.clone());
        }
        let names = [false, true].map(|is_hidden| layout::job_folder_name(&id.to_string(), is_hidden));
        names.into_iter().map(|name| self.path.join(name)).find(|folder| folder.is_dir())
    }

    /// The components of a heterogeneous job have consecutive ids, and one that ran no step has no folder.
    fn component(&self, leader: u32, offset: u32) -> Option<PathBuf> {
        let folder = self.named(JobId { number: leader.checked_add(offset)?, member: Member::All })?;
        (header(&folder)?.component? == format!("{leader}+{offset}")).then_some(folder)
    }

    fn elements(&self, array: JobId) -> Vec<PathBuf> {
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

/// Of any of the folder's timelines. Root becomes the folder's owner first.
pub fn header(folder: &Path) -> Option<Header> {
    owner::become_owner_of([folder]).ok()?;
    let is_timeline = |entry: &fs::DirEntry| {
        matches!(Entry::of(&entry.file_name().to_string_lossy()), Some(Entry::Timeline(_)))
    };
    let mut timelines = fs::read_dir(folder).ok()?.flatten().filter(is_timeline).map(|entry| entry.path());
    timelines.find_map(|path| Some(Timeline::open(BufReader::new(open_regular(&path).ok()?)).ok()?.header))
}

pub fn job_of(folder: &Path) -> Option<JobId> {
    JobId::parse(layout::job_of_folder(folder.file_name()?.to_str()?)?)
}
