//! Walks the piece of stack that the kernel copied into a sample.

use super::binary::Binaries;
use crate::code::faults::record::Registers;
use crate::code::origin::Origin;
use crate::code::stacks::{RawFrame, Stacks};
use crate::maps::Mapping;
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative};
use std::sync::Arc;

const MOST_FRAMES: usize = 96;

/// Names code that a runtime has generated. It is unwound by its frame pointers.
pub trait GeneratedCode {
    /// `None` for an address that is in none.
    fn frame_at(&mut self, address: u64, stacks: &mut Stacks) -> Option<RawFrame>;

    /// What the thread runs that has no frame of its own, such as a statement at a script's top level.
    fn outermost(&mut self, tid: i32, stacks: &mut Stacks) -> Option<RawFrame>;
}

/// What all processes' unwinding shares.
#[derive(Default)]
pub struct Shared {
    pub binaries: Binaries,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

/// The code of one process. A binary is read when a stack first leads into it.
#[derive(Default)]
pub struct CodeMap {
    /// In order, each with its module and bias once those are known.
    mappings: Vec<(Mapping, Option<(u32, u64)>)>,
    unwinder: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
    pub generated: Option<Box<dyn GeneratedCode>>,
}

impl CodeMap {
    /// Says whether anything has changed.
    pub fn update(&mut self, mappings: &[Mapping]) -> bool {
        let code = mappings.iter().filter(|mapping| mapping.is_executable);
        let has_changed = !code.clone().eq(self.mappings.iter().map(|(mapping, _)| mapping));
        if has_changed {
            // A runtime adds generated code all the time, which must not cost us what is known of the binaries.
            let of_files = self.mappings.iter().filter(|(_, known)| known.is_some());
            let are_kept = of_files.clone().all(|(known, _)| mappings.contains(known));
            let known =
                |mapping: &Mapping| of_files.clone().find(|(known, _)| are_kept && known == mapping)?.1;
            self.mappings = code.map(|mapping| (mapping.clone(), known(mapping))).collect();
            if !are_kept {
                self.unwinder = UnwinderNative::default();
            }
        }
        has_changed
    }

    pub fn has(&self, address: u64) -> bool {
        self.index_of(address).is_some()
    }

    /// Innermost first. It ends with the copy, or at code that is not known.
    pub fn unwind(
        &mut self,
        (registers, stack): (Registers, &[u8]),
        origin: &Origin,
        shared: &mut Shared,
        stacks: &mut Stacks,
    ) -> Vec<RawFrame> {
        let mut read = |address: u64| {
            let rest = address.checked_sub(registers.sp).and_then(|offset| stack.get(offset as usize..));
            rest.and_then(<[u8]>::first_chunk).map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        let (mut frames, mut state) = (Vec::with_capacity(16), start(registers));
        let mut frame = FrameAddress::from_instruction_pointer(registers.ip);
        while let Some(raw) = self.frame_at(frame.address_for_lookup(), origin, &mut shared.binaries, stacks)
        {
            frames.push(raw);
            let caller = self.unwinder.unwind_frame(frame, &mut state, &mut shared.cache, &mut read);
            match caller.ok().flatten().and_then(FrameAddress::from_return_address) {
                Some(caller) if frames.len() < MOST_FRAMES => frame = caller,
                _ => break,
            }
        }
        frames
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        let index = self.mappings.partition_point(|(mapping, _)| mapping.range.end <= address);
        self.mappings.get(index)?.0.range.contains(&address).then_some(index)
    }

    fn frame_at(
        &mut self,
        address: u64,
        origin: &Origin,
        binaries: &mut Binaries,
        stacks: &mut Stacks,
    ) -> Option<RawFrame> {
        let index = self.index_of(address);
        let is_in_binary = index.is_some_and(|index| {
            let mapping = &self.mappings[index].0;
            mapping.inode != 0 && !mapping.is_shared
        });
        if !is_in_binary {
            return self.generated.as_mut()?.frame_at(address, stacks);
        }
        let (mapping, known) = &mut self.mappings[index?];
        if known.is_none() {
            let binary = binaries.get(mapping, origin, stacks)?;
            let bias = binary.bias(mapping)?;
            self.unwinder.add_module(Module::new(
                String::new(),
                mapping.range.clone(),
                bias,
                binary.tables.clone(),
            ));
            *known = Some((binary.module, bias));
        }
        known.map(|(module, bias)| RawFrame { module, position: address.wrapping_sub(bias) })
    }
}

#[cfg(target_arch = "x86_64")]
fn start(registers: Registers) -> framehop::UnwindRegsNative {
    framehop::UnwindRegsNative::new(registers.ip, registers.sp, registers.frame)
}

#[cfg(target_arch = "aarch64")]
fn start(registers: Registers) -> framehop::UnwindRegsNative {
    let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
    framehop::UnwindRegsNative::new_with_ptr_auth_mask(mask, registers.link, registers.sp, registers.frame)
}
