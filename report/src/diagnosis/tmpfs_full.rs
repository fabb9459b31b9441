//! A filesystem in RAM has a size of its own. Writing beyond it fails, or through a mapping raises SIGBUS.

use super::output;
use super::phrases;
use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::{JobReport, NodeReport};
use memprofile_core::records::RamFilesystem;
use memprofile_core::units::Bytes;

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let all = job.parts().flat_map(|part| {
        part.details.evidence.iter().flat_map(|it| &it.ram_filesystems).map(move |it| (part, it))
    });
    let mut full = all.filter(|(_, it)| it.least_free_bytes <= it.size_bytes.times(0.02)).peekable();
    full.peek()?;
    let complaints: Vec<&str> =
        output::lines(job).filter(|line| line.contains("No space left on device")).collect();
    let had_sigbus = job.parts().any(|part| part.figures.exit_code == Some(128 + libc::SIGBUS))
        || output::lines(job).any(|line| line.contains("Bus error"));
    let symptom = match (had_sigbus, complaints.is_empty()) {
        (true, _) => "SIGBUS",
        (false, false) => "\"No space left on device\"",
        (false, true) => return None,
    };
    // A filesystem can be full through no fault of the job's, while what the job ran into is a disk.
    let is_involved = |(part, it): &(&NodeReport, &RamFilesystem)| {
        let is_named = |line: &&str| line.contains(&format!("{}/", it.path));
        let names_another = |line: &&str| line.contains(" '/") && !is_named(line);
        let has_filled = it.most_free_bytes - it.least_free_bytes >= it.size_bytes.times(0.1)
            || part.details.totals.kinds.shared_bytes >= it.size_bytes.times(0.5);
        complaints.iter().any(is_named)
            || had_sigbus && (has_filled || it.path == "/dev/shm")
            || has_filled && !complaints.iter().all(names_another)
    };
    let (part, filesystem) = full.find(is_involved)?;
    let (path, size) = (phrases::path(&filesystem.path), filesystem.size_bytes);
    if part.figures.limit_bytes.is_some_and(|limit| size > limit + Bytes::mib(1)) && job.figures.ran_out() {
        return None;
    }
    let text = format!(
        "{path}{}, a filesystem in RAM of {size}, was full, and the job met with {symptom}.",
        phrases::on_node(job, part)
    );
    let advice =
        format!("Put those files on a disk, or have {path} made larger. More --mem does not enlarge it.");
    Some(Ruling::finding(Kind::TmpfsFull, text, advice))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;

    fn with_free(most: u64, least: u64) -> Case {
        let filesystem = RamFilesystem {
            path: "/mnt/small".into(),
            size_bytes: Bytes::mib(64),
            most_free_bytes: Bytes::mib(most),
            least_free_bytes: Bytes::mib(least),
        };
        Case::holding(70, 600).seeing(|it| it.ram_filesystems.push(filesystem))
    }

    #[test]
    fn sigbus_or_enospc_on_a_full_one_names_it() {
        let case = with_free(64, 0).exiting(135);
        case.assert_finds(Kind::TmpfsFull, &["/mnt/small", "64 MiB", "SIGBUS", "More --mem does not"]);
        assert_eq!(case.option(), "--mem=600M");
        let hidden = with_free(0, 0).printing("dd: error writing '/mnt/small/x': No space left on device");
        hidden.assert_finds(Kind::TmpfsFull, &["No space left"]);
        assert_eq!(hidden.option(), "--mem=600M");
    }

    #[test]
    fn it_takes_both_a_symptom_and_a_filesystem_that_the_job_filled() {
        with_free(64, 0).assert_finds_nothing();
        with_free(64, 0).exiting(1).assert_finds_nothing();
        with_free(64, 20).exiting(135).assert_finds_nothing();
        with_free(0, 0)
            .printing("OSError: [Errno 28] No space left on device")
            .exiting(1)
            .assert_finds_nothing();
        with_free(64, 0)
            .printing("cp: error writing '/home/a': No space left on device")
            .exiting(1)
            .assert_finds_nothing();
    }
}
