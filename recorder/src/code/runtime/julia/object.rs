//! An ELF object in Julia's memory. Its sections have their real addresses, but its debug information is not relocated.

use crate::code::memory::Memory;
use object::elf::{FileHeader64, SHF_EXECINSTR, SectionHeader64};
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, pod};
use std::ops::Range;

const MOST_SECTIONS: usize = 256;

/// From its headers alone, as most objects are never on a stack that faults.
pub fn code_ranges(memory: &Memory, object: u64) -> Option<Vec<Range<u64>>> {
    let bytes = memory.bytes(object, size_of::<FileHeader64<NativeEndian>>())?;
    let (header, _) = pod::from_bytes::<FileHeader64<NativeEndian>>(&bytes).ok()?;
    let endian = NativeEndian::default();
    let count = usize::from(header.e_shnum.get(endian)).min(MOST_SECTIONS);
    let bytes = memory.bytes(
        object.checked_add(header.e_shoff.get(endian))?,
        count * size_of::<SectionHeader64<NativeEndian>>(),
    )?;
    let (sections, _) = pod::slice_from_bytes::<SectionHeader64<NativeEndian>>(&bytes, count).ok()?;
    let code = sections.iter().filter(|section| section.sh_flags.get(endian).contains(SHF_EXECINSTR));
    Some(
        code.filter_map(|it| {
            Some(it.sh_addr.get(endian)..it.sh_addr.get(endian).checked_add(it.sh_size.get(endian))?)
        })
        .filter(|range| !range.is_empty())
        .collect(),
    )
}

pub fn relocated(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).ok()?;
    let mut changes = Vec::new();
    for section in
        file.sections().filter(|section| section.name().is_ok_and(|name| name.starts_with(".debug_")))
    {
        let (start, _) = section.file_range()?;
        for (offset, relocation) in
            section.relocations().filter(|(_, it)| it.kind() == RelocationKind::Absolute)
        {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
            let symbol = file.symbol_by_index(symbol).ok()?;
            let base = symbol
                .section_index()
                .and_then(|index| file.section_by_index(index).ok())
                .map_or(0, |it| it.address());
            // A linker may have given the symbol its whole address already.
            let address =
                if symbol.address() >= base { symbol.address() } else { base.wrapping_add(symbol.address()) };
            changes.push((
                start.checked_add(offset)? as usize,
                usize::from(relocation.size() / 8).min(8),
                address.wrapping_add_signed(relocation.addend()),
            ));
        }
    }
    for (place, width, value) in changes {
        bytes.get_mut(place..place.checked_add(width)?)?.copy_from_slice(&value.to_le_bytes()[..width]);
    }
    Some(bytes)
}
