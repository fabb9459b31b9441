//! plugstack.conf, the plugin and its recorder.

use super::finding::{Finding, broken, good, limited};
use super::library::Library;
use memprofile_core::settings::{Settings, only_root_can_change};
use memprofile_slurm::{command, conf::Conf, plugstack};
use std::path::Path;
use std::time::{Duration, Instant};

const USUAL_DIRECTORIES: [&str; 5] = [
    "/usr/lib64/slurm",
    "/usr/lib/x86_64-linux-gnu/slurm-wlm",
    "/usr/lib/aarch64-linux-gnu/slurm-wlm",
    "/usr/lib/slurm",
    "/usr/local/lib/slurm",
];

pub fn examine(conf: &Conf) -> Vec<Finding> {
    let (stack, lines) = (plugstack::path(conf), plugstack::our_lines(conf));
    let Some([keyword, plugin, arguments @ ..]) = lines.first().map(Vec::as_slice) else {
        return vec![broken(
            format!("{} does not name the plugin.", stack.display()),
            "add the line `optional memprofile.so` to it",
        )];
    };
    let (settings, complaints) = Settings::parse(arguments.iter().map(String::as_str));
    let mut findings = vec![good(format!("{} names the plugin.", stack.display()))];
    findings.extend(
        complaints.into_iter().map(|complaint| {
            limited(format!("The plugin is {complaint}."), "correct or remove that argument")
        }),
    );
    if lines.len() > 1 {
        findings.push(broken("The plugin is named more than once.", "keep one line"));
    }
    if keyword != "optional" {
        findings.push(limited(
            "With `required`, slurmd will not start after Slurm is upgraded.",
            "write `optional`",
        ));
    }

    let configured = conf.get("plugindir").into_iter().flat_map(|list| list.split(':'));
    let mut candidates =
        configured.chain(USUAL_DIRECTORIES).map(|directory| Path::new(directory).join(plugin));
    let path = candidates.find(|path| path.exists()).unwrap_or_else(|| plugin.into());
    match Library::read(&path) {
        Ok(library) => {
            findings.extend([release(&library, &path), loading()]);
            findings.push(recorder(&settings.recorder.unwrap_or(library.recorder), &library.version));
        }
        Err(why) => findings.push(broken(
            format!("Cannot use {}: {why}.", path.display()),
            "install the plugin, or give its full path in plugstack.conf",
        )),
    }
    if let Some(directory) =
        settings.log.as_deref().and_then(Path::parent).filter(|directory| !directory.is_dir())
    {
        findings.push(broken(
            format!("The log's directory {} is missing.", directory.display()),
            "create it, owned by root",
        ));
    }
    findings
}

fn ask(program: &str, option: &str) -> Result<String, String> {
    let output = command::output(program, &[option], Instant::now() + Duration::from_secs(20))
        .map_err(|why| why.to_string())?;
    Ok(String::from_utf8_lossy(&output).trim().to_owned())
}

fn release(library: &Library, path: &Path) -> Finding {
    let built = format!("{} is built for Slurm {}", path.display(), library.slurm_release);
    match ask("slurmd", "-V").or_else(|_| ask("srun", "-V")) {
        Ok(installed) if installed.contains(&format!(" {}.", library.slurm_release)) => {
            good(format!("{built}, which is installed."))
        }
        Ok(installed) => broken(
            format!("{built}, but this is {installed}, which will skip it."),
            "rebuild the plugin against this Slurm's headers",
        ),
        Err(why) => broken(
            format!("{built}, and Slurm's own release is unknown: {why}."),
            "put Slurm's commands on the PATH",
        ),
    }
}

fn loading() -> Finding {
    match ask("srun", "--help") {
        Ok(help) if help.contains("--mem-profile") => good("srun loads the plugin."),
        Ok(_) => broken(
            "srun does not load the plugin.",
            "mend what else is broken here; `srun -vv true` gives Slurm's reason",
        ),
        Err(why) => {
            broken(format!("Cannot tell whether the plugin loads: {why}."), "make `srun --help` work")
        }
    }
}

fn recorder(path: &Path, version: &str) -> Finding {
    let real = match only_root_can_change(path) {
        Ok(real) => real,
        Err(why) => {
            return broken(
                format!("The recorder cannot be used: {why}."),
                "install memprofile where only root can change it, and name it with recorder=PATH",
            );
        }
    };
    match ask(&real.to_string_lossy(), "--version") {
        Ok(answer) if answer == format!("memprofile {version}") => {
            good(format!("The recorder {} is {answer}, like the plugin.", path.display()))
        }
        Ok(answer) | Err(answer) => broken(
            format!("The recorder {} is not memprofile {version}: {answer}.", path.display()),
            "install the command and the plugin from one build",
        ),
    }
}
