//! From an address in a binary to its lines, through inlined calls.

use super::binary::{Elf, rationed};
use super::file_reader::{FileReader, Ration};
use super::symbols::{Symbols, readable, without_template_arguments};
use crate::code::module::Binary;
use crate::code::origin::Origin;
use addr2line::Context;
use gimli::{Dwarf, Reader, Section};
use object::{CompressionFormat, Object, ObjectSection};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// With more than this, only the compilation unit that has the address is opened.
const MOST_TO_OPEN_WHOLE: usize = 16 << 20;
const MOST_TO_DECOMPRESS: u64 = 48 << 20;

/// What may be parsed before the parser's tables are dropped, and what may be skimmed to find the units.
const RATION: usize = 16 << 20;
const RATION_FOR_INDEX: usize = 24 << 20;
const MOST_RANGES: usize = 1 << 20;
const MOST_INLINED: usize = 32;

/// A function, and the line in it where that is known.
pub struct Call {
    pub function: Option<String>,
    pub place: Option<(String, u32)>,
}

pub struct DebugInfo {
    /// The one that has the symbols.
    file: File,
    symbols: Symbols,
    lines: Option<Lines>,
    /// Whether it has lines that would take too much memory to unpack.
    pub is_too_large: bool,
}

impl DebugInfo {
    pub fn open(binary: &Binary, origin: &Origin, wants_lines: bool) -> Option<Self> {
        let mut file = binary.open(origin)?;
        if wants_lines && let Some(separate) = separate_file(&file, &binary.path, origin) {
            file = separate;
        }
        let (symbols, lines, is_too_large) = {
            let cache = rationed(&file);
            let elf = Elf::parse(&cache).ok()?;
            let packed =
                elf.section_by_name(".debug_info").and_then(|info| info.compressed_file_range().ok());
            let is_too_large = packed.is_some_and(|it| {
                it.format != CompressionFormat::None && it.uncompressed_size > MOST_TO_DECOMPRESS
            });
            (
                Symbols::read(&elf),
                wants_lines.then(|| Lines::open(&elf, &file)).flatten(),
                wants_lines && is_too_large,
            )
        };
        Some(Self { file, symbols, lines, is_too_large })
    }

    /// Roughly what it keeps in memory.
    pub fn bytes(&self) -> usize {
        self.symbols.bytes() + self.lines.as_ref().map_or(0, Lines::bytes)
    }

    /// Innermost first, and never empty.
    pub fn calls(&mut self, address: u64) -> Vec<Call> {
        let mut calls = self.lines.as_mut().and_then(|lines| lines.calls(address)).unwrap_or_default();
        let mut outermost = calls.pop().unwrap_or(Call { function: None, place: None });
        outermost.function = outermost.function.or_else(|| self.symbols.function(&self.file, address));
        calls.push(outermost);
        calls
    }
}

/// The file that `objcopy --only-keep-debug` made, in the places where gdb looks.
fn separate_file(file: &File, path: &Path, origin: &Origin) -> Option<File> {
    let cache = rationed(file);
    let elf = Elf::parse(&cache).ok().filter(|elf| elf.section_by_name(".debug_info").is_none())?;
    let id = elf.build_id().ok()??;
    let hex: String = id.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
    let mut places =
        vec![PathBuf::from(format!("/usr/lib/debug/.build-id/{}/{}.debug", hex.get(..2)?, &hex[2..]))];
    if let Some((name, _)) = elf.gnu_debuglink().ok().flatten() {
        let (folder, name) = (path.parent()?, str::from_utf8(name).ok()?);
        places.extend([folder.join(name), folder.join(".debug").join(name)]);
    }
    let is_of_same_build =
        |other: &File| Elf::parse(&rationed(other)).is_ok_and(|other| other.build_id() == Ok(Some(id)));
    places.iter().filter_map(|place| origin.open(place)).find(is_of_same_build)
}

struct Lines {
    sections: Vec<(gimli::SectionId, FileReader)>,
    ration: Rc<Ration>,
    /// The start and end of code, with the offset of its unit. Empty if all units are opened together.
    units: Vec<(u64, u64, usize)>,
    opened: Vec<(Option<usize>, Context<FileReader>)>,
    decompressed: u64,
}

impl Lines {
    fn open(elf: &Elf, file: &File) -> Option<Self> {
        use gimli::SectionId::*;
        elf.section_by_name(".debug_info")?;
        let (ration, mut decompressed) = (Ration::new(RATION_FOR_INDEX), 0u64);
        let whole = FileReader::of_file(file.try_clone().ok()?, ration.clone());
        let read = |id: gimli::SectionId| {
            let range = elf.section_by_name(id.name())?.compressed_file_range().ok()?;
            if range.format == CompressionFormat::None {
                return Some((id, whole.part(range.offset, range.compressed_size)?));
            }
            decompressed =
                decompressed.checked_add(range.uncompressed_size).filter(|all| *all <= MOST_TO_DECOMPRESS)?;
            let bytes = range.data(&rationed(file)).ok()?.decompress().ok()?.into_owned();
            Some((id, FileReader::of_bytes(bytes, ration.clone())))
        };
        let needed = [
            DebugAbbrev,
            DebugAddr,
            DebugAranges,
            DebugInfo,
            DebugLine,
            DebugLineStr,
            DebugRanges,
            DebugRngLists,
            DebugStr,
            DebugStrOffsets,
        ];
        let sections = needed.into_iter().filter_map(read).collect();
        let mut lines = Self { sections, ration, units: Vec::new(), opened: Vec::new(), decompressed };
        let dwarf = lines.dwarf()?;
        if dwarf.debug_info.reader().len() > MOST_TO_OPEN_WHOLE {
            lines.units = Some(index(&dwarf)).filter(|units| !units.is_empty())?;
        }
        lines.ration.refill(RATION);
        Some(lines)
    }

    fn bytes(&self) -> usize {
        self.decompressed as usize + size_of_val(&self.units[..]) + 4 * (RATION - self.ration.left())
    }

    fn dwarf(&self) -> Option<Dwarf<FileReader>> {
        let nothing = FileReader::of_bytes(Vec::new(), self.ration.clone());
        let section =
            |id| self.sections.iter().find(|(known, _)| *known == id).map_or(&nothing, |(_, reader)| reader);
        Dwarf::load(|id| Ok::<_, ()>(section(id).clone())).ok()
    }

    fn context(&mut self, address: u64) -> Option<&Context<FileReader>> {
        let before = self.units.partition_point(|(start, ..)| *start <= address);
        let unit = self.units[..before].last().filter(|(_, end, _)| address < *end).map(|(.., unit)| *unit);
        if unit.is_none() && !self.units.is_empty() {
            return None;
        }
        if self.ration.left() < RATION / 2 {
            self.opened.clear();
            self.ration.refill(RATION);
        }
        if self.opened.iter().all(|(opened, _)| *opened != unit) {
            let mut dwarf = self.dwarf()?;
            if let Some(offset) = unit {
                let header = dwarf.debug_info.header_from_offset(gimli::DebugInfoOffset(offset)).ok()?;
                let only =
                    dwarf.debug_info.reader().part(offset as u64, header.length_including_self() as u64)?;
                dwarf.debug_aranges = only.part(0, 0)?.into();
                dwarf.debug_info = only.into();
            }
            self.opened.push((unit, Context::from_dwarf(dwarf).ok()?));
        }
        self.opened.iter().find(|(opened, _)| *opened == unit).map(|(_, context)| context)
    }

    fn calls(&mut self, address: u64) -> Option<Vec<Call>> {
        let context = self.context(address)?;
        let place = |location: Option<addr2line::Location>| {
            location.and_then(|at| Some((at.file?.to_owned(), at.line.filter(|line| *line > 0)?)))
        };
        let mut calls = Vec::new();
        // Where the functions cannot be read, the line table still may be.
        let Ok(mut frames) = context.find_frames(address).skip_all_loads() else {
            return Some(vec![Call { function: None, place: place(context.find_location(address).ok()?) }]);
        };
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let function = name.map(|name| match name.starts_with('_') || !name.contains('<') {
                true => readable(&name),
                false => without_template_arguments(&name),
            });
            calls.push(Call { function, place: place(frame.location) });
        }
        calls.drain(..calls.len().saturating_sub(MOST_INLINED));
        Some(calls)
    }
}

/// From `.debug_aranges`, and for the units that are not in it from their own first entry.
fn index(dwarf: &Dwarf<FileReader>) -> Vec<(u64, u64, usize)> {
    let (mut ranges, mut listed) = (Vec::new(), rustc_hash::FxHashSet::default());
    let mut add = |range: gimli::Range, unit: usize| {
        // The linker leaves code that it has dropped at address 0.
        if range.begin > 0 && ranges.len() < MOST_RANGES {
            ranges.push((range.begin, range.end, unit));
        }
    };
    let mut headers = dwarf.debug_aranges.headers();
    while let Some(header) = headers.next().ok().flatten().filter(|_| listed.len() < MOST_RANGES) {
        let (unit, mut entries) = (header.debug_info_offset().0, header.entries());
        listed.insert(unit);
        while let Ok(Some(entry)) = entries.next() {
            add(entry.range(), unit);
        }
    }
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        if let Some(offset) = header.debug_info_offset().filter(|offset| !listed.contains(&offset.0))
            && let Ok(mut entries) = dwarf.unit(header).and_then(|unit| dwarf.unit_ranges(&unit))
        {
            while let Ok(Some(range)) = entries.next() {
                add(range, offset.0);
            }
        }
    }
    ranges.sort_unstable();
    ranges
}
