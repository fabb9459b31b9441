//! Reads R's calls, and gives those of the user's own code their lines.
//!
//! A line is given only where one call in the scripts fits. Otherwise a frame is its function, or the statement at the
//! top level.

use super::objects::{CALL, CLOSURE, ENVIRONMENT, Node, Objects, PAIRLIST};
use super::script::{Lines, Names};
use super::scripts::{FunctionId, Scripts, only};
use super::stream::Stream;
use crate::code::clock::MILLISECOND;
use crate::code::memory::Memory;
use crate::code::module::{Function, Source};
use crate::code::origin::Origin;
use crate::code::runtime::Interpreter;
use crate::code::stacks::{RawFrame, Stacks};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// In R's `RCNTXT`, whose third field is a `sigjmp_buf`.
const NEXT: usize = 0;
const FLAGS: usize = 8;
const AFTER_JUMP_BUFFER: usize = 16 + if cfg!(target_arch = "aarch64") { 312 } else { 200 };
const CALLEE: usize = AFTER_JUMP_BUFFER + 16;
const CALLERS_ENVIRONMENT: usize = AFTER_JUMP_BUFFER + 24;
const THE_CALL: usize = AFTER_JUMP_BUFFER + 32;
const OWN_ENVIRONMENT: usize = AFTER_JUMP_BUFFER + 40;
const IS_FUNCTION: i32 = 4;

const MOST_CONTEXTS: usize = 300;
const MOST_ENCLOSURES: usize = 24;
const MOST_REMEMBERED: usize = 4096;

/// R opens its script a moment after it has started.
const BETWEEN_LOOKS_FOR_SCRIPT: u64 = 20 * MILLISECOND;
const MOST_LOOKS_FOR_SCRIPT: u32 = 100;

/// The addresses of R's and glibc's variables.
pub struct Globals {
    pub contexts: u64,
    pub global: u64,
    pub base: u64,
    pub streams: Option<u64>,
}

/// A call that is in progress.
struct Context {
    call: (u64, Node),
    callee: Node,
    callers_environment: u64,
    own_environment: u64,
}

#[derive(Clone, PartialEq)]
enum Owner {
    User,
    Package(String),
}

/// What the user's code is doing, as far as the outer calls show.
#[derive(Default)]
struct Scope {
    /// The user's functions that run, the outermost first.
    functions: Vec<FunctionId>,
    /// A script, and its statement that runs.
    statement: Option<(usize, Lines)>,
}

pub struct Session {
    origin: Arc<Origin>,
    objects: Objects,
    globals: Globals,
    scripts: Rc<RefCell<Scripts>>,
    /// The script that R itself reads, with its place among the scripts.
    stream: Option<(Stream, usize)>,
    looks_for_script: u32,
    next_look: u64,
    /// By an expression's address and first node, since an address may be used again.
    names: FxHashMap<(u64, Node), Option<Rc<Names>>>,
    namespaces: FxHashMap<u64, String>,
    sourced: FxHashMap<String, Option<usize>>,
}

impl Interpreter for Session {
    /// Other threads only work for R's one.
    fn stack(&mut self, _: i32, now: u64, stacks: &mut Stacks) -> Option<Vec<RawFrame>> {
        self.look_for_script(now);
        let contexts = self.contexts()?;
        let mut scope = Scope { statement: self.running_statement(), ..Scope::default() };
        let mut frames = Vec::from_iter(
            scope.statement.clone().map(|(script, lines)| self.frame_in(script, None, *lines.start())),
        );
        // The frame that a call of the user's gives a better line.
        let mut open = frames.len().checked_sub(1).map(|place| (place, None));
        for context in contexts.iter().rev() {
            if self.owner_of(context.callers_environment) == Some(Owner::User)
                && let Some((script, line, function)) = self.place_of_call(context.call, &scope)
            {
                let (frame, function) =
                    (self.frame_in(script, function, line), function.map(|number| (script, number)));
                match open.take().filter(|(place, its)| *its == function && place + 1 == frames.len()) {
                    Some((place, _)) => frames[place] = frame,
                    None => frames.push(frame),
                }
            }
            let name = self.objects.name_of_callee(context.call.1).unwrap_or_else(|| "function".into());
            match self.owner_of(context.callee.tag)? {
                Owner::User => {
                    let function = self.definition_of(context.callee);
                    scope.functions.extend(function);
                    open = Some((frames.len(), function));
                    frames.push(self.frame_of_function(function, name));
                }
                Owner::Package(package) => {
                    let sourced = (name == "source" && package == "base")
                        .then(|| self.sourced_statement(context))
                        .flatten();
                    let function = Function {
                        language: "r",
                        file: package.clone(),
                        name,
                        package: Some(package),
                        ..Function::default()
                    };
                    frames.push((function, 0));
                    if let Some((script, lines)) = sourced {
                        frames.push(self.frame_in(script, None, *lines.start()));
                        scope.statement = Some((script, lines));
                    }
                }
            }
        }
        frames.into_iter().rev().map(|(function, line)| stacks.frame(function, line)).collect()
    }
}

impl Session {
    pub fn new(origin: Arc<Origin>, memory: Memory, globals: Globals, scripts: Rc<RefCell<Scripts>>) -> Self {
        let (names, namespaces, sourced) = Default::default();
        let objects = Objects::new(memory);
        Self {
            origin,
            objects,
            globals,
            scripts,
            stream: None,
            looks_for_script: 0,
            next_look: 0,
            names,
            namespaces,
            sourced,
        }
    }

    fn look_for_script(&mut self, now: u64) -> Option<()> {
        if self.stream.is_some() || now < self.next_look || self.looks_for_script >= MOST_LOOKS_FOR_SCRIPT {
            return None;
        }
        self.looks_for_script += 1;
        self.next_look = now + BETWEEN_LOOKS_FOR_SCRIPT;
        let stream = Stream::find(&self.origin, &self.objects.memory, self.globals.streams?)?;
        // All that a worker's own script does is to wait for work.
        if stream.file == "-e" && stream.text.contains("RSOCK") {
            self.looks_for_script = MOST_LOOKS_FOR_SCRIPT;
            return None;
        }
        let script = self.scripts.borrow_mut().add(stream.file.clone(), &stream.text, None, &self.origin)?;
        self.stream = Some((stream, script));
        Some(())
    }

    fn running_statement(&self) -> Option<(usize, Lines)> {
        let (stream, script) = self.stream.as_ref()?;
        let position = stream.position(&self.origin, &self.objects.memory)?;
        Some((*script, self.scripts.borrow().all[*script].statement_before(position)?.clone()))
    }

    /// The innermost first. `None` if the list changed under us, or is of a release that lays it out otherwise.
    fn contexts(&self) -> Option<Vec<Context>> {
        let mut address = self.objects.memory.word(self.globals.contexts, 0)?;
        let mut contexts = Vec::new();
        for _ in 0..MOST_CONTEXTS {
            if address == 0 {
                break;
            }
            let fields = self.objects.memory.fields(address, &[OWN_ENVIRONMENT])?;
            address = fields.word(NEXT);
            if fields.int(FLAGS) & IS_FUNCTION == 0 {
                continue;
            }
            // `eval` makes a second context, for no function.
            let Some(callee) = self.objects.node(fields.word(CALLEE)).filter(|node| node.kind == CLOSURE)
            else {
                continue;
            };
            let call = self.objects.node(fields.word(THE_CALL)).filter(|node| node.kind == CALL)?;
            contexts.push(Context {
                call: (fields.word(THE_CALL), call),
                callee,
                callers_environment: fields.word(CALLERS_ENVIRONMENT),
                own_environment: fields.word(OWN_ENVIRONMENT),
            });
        }
        Some(contexts)
    }

    /// A package's environments lead to the global one through its imports and base's namespace. The user's go straight there.
    fn owner_of(&mut self, mut environment: u64) -> Option<Owner> {
        let word = |address| self.objects.memory.word(address, 0);
        let (global, base) = (word(self.globals.global)?, word(self.globals.base)?);
        let mut inner = None;
        for _ in 0..MOST_ENCLOSURES {
            if environment == global {
                return Some(Owner::User);
            }
            if let Some(package) = self.namespaces.get(&environment) {
                return Some(Owner::Package(package.clone()));
            }
            if environment == base {
                return Some(Owner::Package(
                    inner
                        .and_then(|(address, node)| self.package_of_imports(address, node))
                        .unwrap_or_else(|| "base".into()),
                ));
            }
            // The chain of a function that was made apart from all of them ends in the empty environment.
            let Some(node) = self.objects.node(environment).filter(|node| node.kind == ENVIRONMENT) else {
                break;
            };
            inner = Some((environment, node));
            environment = node.tail;
        }
        Some(Owner::Package("base".into()))
    }

    fn package_of_imports(&mut self, address: u64, imports: Node) -> Option<String> {
        let name = self.objects.node(imports.attributes).filter(|node| node.kind == PAIRLIST)?.head;
        let package = self.objects.string(name)?.strip_prefix("imports:")?.to_owned();
        if self.namespaces.len() < MOST_REMEMBERED {
            self.namespaces.insert(address, package.clone());
        }
        Some(package)
    }

    fn names_in(&mut self, expression: (u64, Node)) -> Option<Rc<Names>> {
        if self.names.len() > MOST_REMEMBERED {
            self.names.clear();
        }
        self.names
            .entry(expression)
            .or_insert_with(|| self.objects.names_in(expression.0).map(Rc::new))
            .clone()
    }

    fn definition_of(&mut self, closure: Node) -> Option<FunctionId> {
        let body = self.objects.expression_of(closure.tail)?;
        let names = self.names_in((body, self.objects.node(body)?))?;
        self.scripts.borrow().function(&names, self.stream.as_ref().map(|(_, script)| *script))
    }

    /// Its script, its line, and the function that it is in.
    fn place_of_call(&mut self, call: (u64, Node), scope: &Scope) -> Option<(usize, u32, Option<usize>)> {
        let names = self.names_in(call).filter(|names| !names.is_empty())?;
        let scripts = self.scripts.borrow();
        let all = scripts.all.iter().enumerate();
        let all = all.flat_map(|(place, script)| {
            script.calls(&names).iter().map(move |(line, function)| (place, *line, *function))
        });
        // An argument is worked out when it is first used, which may be within a function further in.
        for (script, function) in scope.functions.iter().rev() {
            let mut inside = all.clone().filter(|it| (it.0, it.2) == (*script, Some(*function))).peekable();
            if inside.peek().is_some() {
                return only(inside);
            }
        }
        let in_statement = |it: &(usize, u32, _)| {
            scope.statement.as_ref().is_some_and(|(script, lines)| *script == it.0 && lines.contains(&it.1))
        };
        only(all.clone().filter(in_statement)).or_else(|| only(all))
    }

    /// `source` has its file in the variable `ofile`, and counts the file's statements in `i`.
    fn sourced_statement(&mut self, context: &Context) -> Option<(usize, Lines)> {
        let file = self
            .objects
            .variable(context.own_environment, "ofile")
            .and_then(|it| self.objects.string(it.head))?;
        let script = match self.sourced.get(&file) {
            Some(script) => *script,
            None if self.sourced.len() > MOST_REMEMBERED => None,
            None => {
                // R may have changed its directory since it began.
                let origin = Origin::of(self.origin.pid, &self.origin.name);
                *self
                    .sourced
                    .entry(file)
                    .or_insert_with_key(|file| self.scripts.borrow_mut().add_file(file, &origin))
            }
        }?;
        let number =
            self.objects.variable(context.own_environment, "i").and_then(|it| self.objects.integer_in(it))?;
        Some((
            script,
            self.scripts.borrow().all[script].statements.get(number.checked_sub(1)? as usize)?.clone(),
        ))
    }

    fn frame_of_function(&self, function: Option<FunctionId>, name: String) -> (Function, u32) {
        let Some((script, number)) = function else {
            return (
                Function { language: "r", file: "<unknown source>".into(), name, ..Function::default() },
                0,
            );
        };
        let line = self.scripts.borrow().all[script].functions[number].only_line;
        self.frame_in(script, Some(number), line.unwrap_or(0))
    }

    fn frame_in(&self, script: usize, function: Option<usize>, line: u32) -> (Function, u32) {
        let script = &self.scripts.borrow().all[script];
        let name = function.map_or_else(String::new, |number| match &script.functions[number] {
            anonymous if anonymous.name == "function" && line == 0 => {
                format!("the function at line {}", anonymous.first_line)
            }
            named => named.name.clone(),
        });
        (
            Function {
                language: "r",
                file: script.file.clone(),
                name,
                source: Source::Text(script.text.clone()),
                ..Function::default()
            },
            line,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::memory::nonsense;

    #[test]
    fn memory_that_is_full_of_nonsense_gives_a_bounded_stack_or_none() {
        for seed in 0..300 {
            let globals = Globals { contexts: 64, global: 72, base: 80, streams: Some(88) };
            let mut session = Session::new(Arc::default(), nonsense(seed), globals, Rc::default());
            let stack = session.stack(0, 0, &mut Stacks::default());
            assert!(stack.is_none_or(|frames| frames.len() <= 3 * MOST_CONTEXTS + 1));
            for address in (8..2048).step_by(8) {
                session.objects.names_in(address);
                session.objects.variable(address, "i");
                session.owner_of(address);
            }
        }
    }
}
