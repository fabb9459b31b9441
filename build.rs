//! Writes the man pages and shell completions into `target/<profile>/assets`, where `make install` finds them.

use clap::CommandFactory;
use clap_complete::Shell;
use std::path::PathBuf;
use std::{env, fs, io};

#[allow(dead_code)]
#[path = "cli/args.rs"]
mod args;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=cli/args.rs");
    // OUT_DIR is <profile>/build/<package and hash>/out, a name that make cannot know.
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let assets = out.ancestors().nth(3).unwrap_or(&out).join("assets");
    let (man, completions) = (assets.join("man"), assets.join("completions"));
    fs::create_dir_all(&man)?;
    fs::create_dir_all(&completions)?;
    println!("cargo::rustc-env=MEMPROFILE_ASSETS={}", assets.display());

    clap_mangen::generate_to(args::Cli::command(), &man)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut args::Cli::command(), "memprofile", &completions)?;
    }
    Ok(())
}
