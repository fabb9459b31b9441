//! R. Its calls are in a list that can be read from outside. It keeps no line numbers, so calls are matched with the
//! text of the user's scripts.

mod interpreter;
mod objects;
mod script;
mod scripts;
mod stream;

use super::{Attached, Candidate, Runtime};
use interpreter::{Globals, Session};
use scripts::Scripts;
use std::cell::RefCell;
use std::rc::Rc;

/// A worker has no script of its own, so all of a step's processes share theirs.
#[derive(Default)]
pub struct R(Rc<RefCell<Scripts>>);

impl Runtime for R {
    fn attach(&mut self, process: &mut Candidate) -> Option<Result<Attached, String>> {
        let names = ["R_GlobalContext", "R_GlobalEnv", "R_BaseNamespace"];
        let (contexts, global, base) = process.binaries_named("libR.so").find_map(|mapping| {
            let [contexts, global, base] = process.exports(mapping, names);
            Some((contexts?, global?, base?))
        })?;
        let streams =
            process.export("libc.", "_IO_list_all").or_else(|| process.export("libc-", "_IO_list_all"));
        Some(process.memory("R").map(|memory| {
            let globals = Globals { contexts, global, base, streams };
            Attached::Interpreter(Box::new(Session::new(
                process.origin.clone(),
                memory,
                globals,
                self.0.clone(),
            )))
        }))
    }
}
