//! Gives each distinct stack a number, within a bounded size.

use super::attribution::stack_id::StackId;
use super::module::{Function, Module};
use super::origin::Origin;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Near this, new stacks keep only their innermost frames. At it, they are not attributed.
const MOST_FRAMES: usize = 1 << 20;
const MOST_STACKS: usize = 100_000;
const MOST_MODULES: usize = 100_000;
const FRAMES_WHEN_CROWDED: usize = 12;

/// A frame before it is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub module: u32,
    /// A line of a function, or an address in a binary.
    pub position: u64,
}

/// A stack that is yet to be named.
pub struct NewStack {
    pub id: StackId,
    pub origin: Arc<Origin>,
    pub frames: Vec<(RawFrame, Module)>,
}

#[derive(Default)]
pub struct Stacks {
    modules: Vec<Module>,
    functions: FxHashMap<Arc<Function>, u32>,
    /// By the process's name, and the frames with the innermost first.
    ids: FxHashMap<Arc<str>, FxHashMap<Box<[RawFrame]>, StackId>>,
    /// For each stack, the one that has its outer frames too; unknown if there are several.
    fuller: Vec<Option<StackId>>,
    frames: usize,
    pub new: Vec<NewStack>,
}

impl Stacks {
    pub fn add_module(&mut self, module: Module) -> Option<u32> {
        (self.modules.len() < MOST_MODULES).then(|| {
            self.modules.push(module);
            self.modules.len() as u32 - 1
        })
    }

    pub fn add_function(&mut self, function: Function) -> Option<u32> {
        if let Some(module) = self.functions.get(&function) {
            return Some(*module);
        }
        let function = Arc::new(function);
        let module = self.add_module(Module::Function(function.clone()))?;
        self.functions.insert(function, module);
        Some(module)
    }

    pub fn frame(&mut self, function: Function, line: u32) -> Option<RawFrame> {
        Some(RawFrame { module: self.add_function(function)?, position: line.into() })
    }

    /// For memory that no code holds. `what` is the row's file in the report.
    pub fn label(&mut self, origin: &Arc<Origin>, what: &str, detail: String) -> StackId {
        let function =
            Function { language: "native", file: what.into(), name: detail, ..Function::default() };
        let frame = self.frame(function, 0);
        self.id(origin, frame.as_slice())
    }

    pub fn id(&mut self, origin: &Arc<Origin>, mut frames: &[RawFrame]) -> StackId {
        let known = |frames| self.ids.get(&origin.name)?.get(frames).copied();
        if let Some(id) = known(frames) {
            return id;
        }
        let percent_full = (self.frames * 100 / MOST_FRAMES).max(self.fuller.len() * 100 / MOST_STACKS);
        if percent_full >= 70 {
            frames = &frames[..frames.len().min(FRAMES_WHEN_CROWDED)];
        }
        if let Some(id) =
            known(frames).or((frames.is_empty() || percent_full >= 100).then_some(StackId::UNKNOWN))
        {
            return id;
        }
        let id = StackId(self.fuller.len() as u32);
        self.fuller.push(None);
        self.frames += frames.len();
        self.ids.entry(origin.name.clone()).or_default().insert(frames.into(), id);
        let frames =
            frames.iter().map(|frame| (*frame, self.modules[frame.module as usize].clone())).collect();
        self.new.push(NewStack { id, origin: origin.clone(), frames });
        id
    }

    /// Notes that `full` is a stack whose innermost frames are those of `cut`.
    pub fn complete(&mut self, cut: StackId, full: StackId) {
        if let Some(fuller) = self.fuller.get_mut(cut.0 as usize).filter(|_| cut != full) {
            *fuller = Some(if fuller.is_none_or(|known| known == full) { full } else { StackId::UNKNOWN });
        }
    }

    pub fn fullest(&self, id: StackId) -> StackId {
        self.fuller.get(id.0 as usize).copied().flatten().filter(|full| full.is_known()).unwrap_or(id)
    }
}
