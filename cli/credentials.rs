//! Giving up root.

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::io;

/// For good, in every thread. `groups` replaces the supplementary groups when given.
pub fn give_up_root(uid: u32, gid: u32, groups: Option<&[u32]>) -> io::Result<()> {
    // SAFETY: the pointer and the length describe one live slice; the other calls take plain numbers.
    let changed = unsafe {
        groups.is_none_or(|groups| libc::setgroups(groups.len(), groups.as_ptr()) == 0)
            && libc::setresgid(gid, gid, gid) == 0
            && libc::setresuid(uid, uid, uid) == 0
    };
    if !changed {
        return Err(io::Error::last_os_error());
    }
    // With fs.suid_dumpable set, the user could otherwise attach to a process that began as root.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
