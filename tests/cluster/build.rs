//! The guests have no compiler, so the C program that the tests of lines run is built here.

use std::process::Command;

fn main() {
    let (source, out) = ("../code/programs/buffer.c", std::env::var("OUT_DIR").unwrap());
    println!("cargo::rerun-if-changed={source}");
    let built =
        Command::new("gcc").args(["-O2", "-g", "-static", source, "-o", &format!("{out}/buffer")]).status();
    assert!(built.unwrap().success());
}
