//! Root reads a report as its owner: the files are the user's to forge, and NFS may squash root anyway.

use anyhow::{Context, Result};
use rustix::process::geteuid;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub fn become_owner_of(folder: &Path) -> Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    // A user's link to a folder of root's is still the user's doing.
    let plain: std::path::PathBuf = folder.components().collect();
    let owners = [plain.symlink_metadata(), plain.metadata()];
    match owners.into_iter().flatten().find(|owner| owner.uid() != 0) {
        Some(owner) => become_user(owner.uid()),
        None => Ok(()),
    }
}

/// Slurm's Epilog names the job's user, who may see directories that squashed root cannot.
pub fn become_epilogs_user() -> Result<()> {
    match std::env::var("SLURM_JOB_UID").ok().and_then(|uid| uid.parse().ok()) {
        Some(uid) if uid != 0 && geteuid().is_root() => become_user(uid),
        _ => Ok(()),
    }
}

fn become_user(uid: u32) -> Result<()> {
    const NOGROUP: u32 = 65_534;
    // SAFETY: no other thread runs yet, so the static entry stays valid while it is used.
    let gid = unsafe {
        match libc::getpwuid(uid).as_ref() {
            Some(user) if libc::initgroups(user.pw_name, user.pw_gid) == 0 => Some(user.pw_gid),
            _ => None,
        }
    };
    crate::credentials::give_up_root(uid, gid.unwrap_or(NOGROUP), gid.is_none().then_some(&[]))
        .with_context(|| format!("cannot become the report's owner, uid {uid}"))
}
