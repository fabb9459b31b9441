//! Walks the piece of stack that the kernel copied into a sample.

use super::binary::Binaries;
use crate::code::faults::record::Registers;
use crate::code::naming::Origin;
use crate::code::sites::{Sites, Spot};
use crate::maps::Mapping;
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative};
use std::sync::Arc;

const MOST_FRAMES: usize = 64;

/// What all processes' unwinding shares.
#[derive(Default)]
pub struct Shared {
    pub binaries: Binaries,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

/// The code of one process. A binary is read when a stack first leads into it.
#[derive(Default)]
pub struct CodeMap {
    /// In order, each with its unit and bias once those are known.
    mappings: Vec<(Mapping, Option<(u32, u64)>)>,
    unwinder: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
}

impl CodeMap {
    /// Says whether anything has changed.
    pub fn update(&mut self, mappings: &[Mapping]) -> bool {
        let code = mappings.iter().filter(|mapping| mapping.is_executable);
        let has_changed = !code.clone().eq(self.mappings.iter().map(|(mapping, _)| mapping));
        if has_changed {
            *self =
                Self { mappings: code.map(|mapping| (mapping.clone(), None)).collect(), ..Self::default() };
        }
        has_changed
    }

    pub fn has(&self, address: u64) -> bool {
        self.index_of(address).is_some()
    }

    /// Innermost first. It ends with the copy, or at code that was generated at run time.
    pub fn unwind(
        &mut self,
        (registers, stack): (Registers, &[u8]),
        origin: &Origin,
        shared: &mut Shared,
        sites: &mut Sites,
    ) -> Vec<Spot> {
        let mut read = |address: u64| {
            let rest = address.checked_sub(registers.sp).and_then(|offset| stack.get(offset as usize..));
            rest.and_then(<[u8]>::first_chunk).map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        let (mut spots, mut state) = (Vec::with_capacity(16), start(registers));
        let mut frame = FrameAddress::from_instruction_pointer(registers.ip);
        while let Some(spot) = self.spot(frame.address_for_lookup(), origin, &mut shared.binaries, sites) {
            spots.push(spot);
            let caller = self.unwinder.unwind_frame(frame, &mut state, &mut shared.cache, &mut read);
            match caller.ok().flatten().and_then(FrameAddress::from_return_address) {
                Some(caller) if spots.len() < MOST_FRAMES => frame = caller,
                _ => break,
            }
        }
        spots
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        let index = self.mappings.partition_point(|(mapping, _)| mapping.range.end <= address);
        self.mappings.get(index)?.0.range.contains(&address).then_some(index)
    }

    fn spot(
        &mut self,
        address: u64,
        origin: &Origin,
        binaries: &mut Binaries,
        sites: &mut Sites,
    ) -> Option<Spot> {
        let index = self.index_of(address)?;
        let (mapping, known) = &mut self.mappings[index];
        if known.is_none() && mapping.inode != 0 {
            let binary = binaries.get(mapping, origin, sites)?;
            let bias = binary.bias(mapping)?;
            self.unwinder.add_module(Module::new(
                String::new(),
                mapping.range.clone(),
                bias,
                binary.tables.clone(),
            ));
            *known = Some((binary.unit, bias));
        }
        known.map(|(unit, bias)| Spot { unit, position: address.wrapping_sub(bias) })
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
