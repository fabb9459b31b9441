//! The plugin's arguments in plugstack.conf.

use crate::units::{parse_interval, parse_switch};
use serde::{Deserialize, Serialize};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub by_default: bool,
    pub interval: Duration,
    pub min_interval: Duration,
    pub files: Files,
    pub comment: bool,
    pub late_comment: bool,
    pub recorder: Option<PathBuf>,
    pub log: Option<PathBuf>,
    pub code: Code,
    pub bypass_yama: bool,
    /// The most for one job.
    pub retries: u32,
    /// For jobs that do not say.
    pub oom: Oom,
}

/// What follows an OOM kill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Oom {
    #[default]
    Report,
    Abort,
    Retry,
}

/// Whose page faults are sampled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Code {
    /// Those of jobs that asked for profiling.
    Request,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Files {
    Always,
    Oom,
    Never,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            by_default: false,
            interval: Duration::from_secs(1),
            min_interval: Duration::from_millis(100),
            files: Files::Always,
            comment: true,
            late_comment: false,
            recorder: None,
            log: None,
            code: Code::Request,
            bypass_yama: false,
            retries: 3,
            oom: Oom::Report,
        }
    }
}

impl Settings {
    /// A mistyped argument costs only itself. The second value says what was wrong with each.
    pub fn parse<'a>(arguments: impl IntoIterator<Item = &'a str>) -> (Self, Vec<String>) {
        let mut settings = Self::default();
        let complaints = arguments.into_iter().filter_map(|argument| {
            let why = settings.take(argument).err()?;
            Some(format!("ignoring {argument:?} in plugstack.conf: {why}"))
        });
        let complaints = complaints.collect();
        (settings, complaints)
    }

    fn take(&mut self, argument: &str) -> Result<(), String> {
        let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
        let name = name.to_ascii_lowercase().replace('-', "_");
        let switch = || parse_switch(value).ok_or_else(|| format!("try {name}=on or {name}=off"));
        let path = || {
            Some(PathBuf::from(value)).filter(|path| path.is_absolute()).ok_or("it takes an absolute path")
        };
        match name.as_str() {
            "default" => self.by_default = switch()?,
            "interval" => self.interval = parse_interval(value)?,
            "min_interval" => self.min_interval = parse_interval(value)?,
            "files" => {
                self.files = match (value.to_ascii_lowercase().as_str(), parse_switch(value)) {
                    ("always", _) | (_, Some(true)) => Files::Always,
                    ("oom", _) => Files::Oom,
                    ("never", _) | (_, Some(false)) => Files::Never,
                    _ => return Err("try files=always, files=oom or files=never".into()),
                }
            }
            "comment" => self.comment = switch()?,
            "late_comment" => self.late_comment = switch()?,
            "code" => {
                self.code = match parse_switch(value) {
                    Some(true) => Code::On,
                    Some(false) => Code::Off,
                    None if value.eq_ignore_ascii_case("request") => Code::Request,
                    None => return Err("try code=request, code=on or code=off".into()),
                }
            }
            "bypass_yama" => self.bypass_yama = switch()?,
            "retries" => {
                let none = (parse_switch(value) == Some(false)).then_some(0);
                self.retries = value.parse().ok().or(none).ok_or("try retries=3, or retries=0 for none")?
            }
            "oom" => self.oom = value.parse().map_err(|_| "try oom=report, oom=abort or oom=retry")?,
            "recorder" => self.recorder = Some(path()?),
            "log" => self.log = Some(path()?),
            _ => return Err("the arguments are default, interval, min_interval, files, comment, late_comment, code, bypass_yama, oom, retries, recorder and log".into()),
        }
        Ok(())
    }
}

/// The path without links, if nobody but root can change what it leads to.
pub fn only_root_can_change(path: &Path) -> Result<PathBuf, String> {
    let real = path.canonicalize().map_err(|error| format!("{}: {error}", path.display()))?;
    for part in real.ancestors().chain(path.ancestors().skip(1)) {
        let about = part.metadata().map_err(|error| format!("{}: {error}", part.display()))?;
        // In a sticky directory, such as /tmp, nobody can replace what root owns.
        let is_sticky = about.is_dir() && about.mode() & 0o1000 != 0;
        let is_open = about.mode() & 0o002 != 0 || about.mode() & 0o020 != 0 && about.gid() != 0;
        let is_users_link = part.symlink_metadata().is_ok_and(|link| link.uid() != 0);
        if about.uid() != 0 || is_users_link || is_open && !is_sticky {
            return Err(format!("{} can be changed by others than root", part.display()));
        }
    }
    match path.symlink_metadata() {
        Ok(link) if link.uid() == 0 => Ok(real),
        _ => Err(format!("{} can be changed by others than root", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_argument_costs_only_itself() {
        let (settings, complaints) = Settings::parse(["defualt=on", "interval=5s", "files=some", "log=x"]);
        assert_eq!(settings, Settings { interval: Duration::from_secs(5), ..Settings::default() });
        assert_eq!(complaints.len(), 3);
        assert!(complaints[1].contains("\"files=some\"") && complaints[1].contains("files=oom"));
    }

    #[test]
    fn names_and_words_are_read_in_any_case_but_a_path_keeps_its_own() {
        let typed =
            "Default=YES interval=1M30S MIN_INTERVAL=1sec files=OOM comment=False late-comment=1 Log=/L";
        let clean = "default=on interval=90 min_interval=1s files=oom comment=off late_comment=on log=/L";
        let (settings, complaints) = Settings::parse(typed.split(' '));
        assert_eq!((&settings, complaints), (&Settings::parse(clean.split(' ')).0, vec![]));
        assert_eq!(settings.log, Some("/L".into()));
        assert_eq!(Settings::parse(["files=Off"]).0.files, Files::Never);
    }

    #[test]
    fn a_file_in_a_directory_that_all_can_write_is_refused() {
        use std::os::unix::fs::PermissionsExt;
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("recorder"), "").unwrap();
        std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o777)).unwrap();
        assert!(
            only_root_can_change(&directory.path().join("recorder"))
                .unwrap_err()
                .contains("others than root")
        );
        assert!(only_root_can_change(Path::new("/bin/sh")).is_ok());
    }
}
