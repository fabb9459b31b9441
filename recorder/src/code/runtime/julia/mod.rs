//! Julia. With `ENABLE_GDBLISTENER=1` it lists each piece of code that it compiles, as an ELF object with its lines.

mod generated;
mod object;

use super::{Attached, Candidate, Runtime};
use generated::{Generated, Globals};
use memprofile_core::records::Frame;

pub struct Julia;

impl Runtime for Julia {
    fn attach(&mut self, process: &mut Candidate) -> Option<Result<Attached, String>> {
        // It is the last of Julia's own libraries to be loaded.
        process.mappings.iter().find(|mapping| mapping.file_name().starts_with("libjulia-codegen"))?;
        let lists =
            ["libjulia-codegen", "libLLVM"].map(|library| process.export(library, "__jit_debug_descriptor"));
        let file = process.export("libjulia-internal", "jl_filename");
        let globals = Globals {
            lists: lists.into_iter().flatten().collect(),
            statement: file.zip(process.export("libjulia-internal", "jl_lineno")),
        };
        let generated = Generated::new(process.origin.clone(), process.memory("Julia").ok(), globals);
        Some(Ok(Attached::Generator(Box::new(generated), process.memory("Julia").ok())))
    }
}

/// Julia's functions are called such as `julia_load_123` in its debug information, and inlined ones `load;`.
pub fn tidy(mut frame: Frame) -> Frame {
    if frame.language.as_deref() == Some("julia") {
        let name = frame.function.trim_end_matches(';');
        let numbered = ["julia_", "japi1_", "japi3_", "jfptr_"]
            .iter()
            .find_map(|start| name.strip_prefix(start)?.rsplit_once('_'));
        let name = numbered.map_or(name, |(name, _)| name);
        // The others are closures, macros and statements, which their line names better.
        frame.function = if name.starts_with(char::is_alphabetic) && !name.contains(' ') {
            name.to_owned()
        } else {
            String::new()
        };
    }
    frame
}
