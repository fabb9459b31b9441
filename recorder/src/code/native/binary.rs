//! What must be known of an executable or a library at once: where it is loaded, and how to unwind it.

use crate::code::naming::Origin;
use crate::code::sites::{Sites, Unit};
use crate::maps::Mapping;
use framehop::ExplicitModuleSectionInfo;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

/// For all binaries' unwinding tables together. Beyond it, frame pointers are followed.
const ROOM_FOR_TABLES: u64 = 48 << 20;
const MOST_BINARIES: usize = 4096;

/// What the ELF reader may hold of one file.
const ROOM_FOR_HEADERS: u64 = 48 << 20;

/// A file as some process saw it.
pub struct Binary {
    pub path: PathBuf,
    pub is_program: bool,
    /// Its size and time, to tell whether it has been replaced since.
    version: (u64, i64, i64),
}

impl Binary {
    pub fn open(&self, origin: &Origin) -> Option<File> {
        open(&self.path, self.is_program, origin).filter(|file| version(file) == Some(self.version))
    }
}

fn open(path: &std::path::Path, is_program: bool, origin: &Origin) -> Option<File> {
    // This finds a program even if it has been deleted or rebuilt.
    is_program.then(|| origin.program()).flatten().or_else(|| origin.open(path))
}

fn version(file: &File) -> Option<(u64, i64, i64)> {
    file.metadata().ok().map(|about| (about.len(), about.mtime(), about.mtime_nsec()))
}

/// Lets the ELF reader have only so much, whatever sizes the file claims.
pub struct Rationed<'a> {
    file: &'a File,
    position: u64,
    left: u64,
}

pub type Elf<'a, 'b> = ElfFile64<'a, Endianness, &'a ReadCache<Rationed<'b>>>;

pub fn rationed(file: &File) -> ReadCache<Rationed<'_>> {
    ReadCache::new(Rationed { file, position: 0, left: ROOM_FOR_HEADERS })
}

impl object::ReadCacheOps for Rationed<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        self.file.metadata().map(|about| about.len()).map_err(drop)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, ()> {
        self.left = self.left.checked_sub(into.len() as u64).ok_or(())?;
        let length = self.file.read_at(into, self.position).map_err(drop)?;
        self.position += length as u64;
        Ok(length)
    }

    fn read_exact(&mut self, into: &mut [u8]) -> Result<(), ()> {
        if self.read(into)? == into.len() { Ok(()) } else { Err(()) }
    }
}

pub struct Loaded {
    pub unit: u32,
    /// Ranges of the file, each with the address that it was linked for.
    segments: Vec<(Range<u64>, u64)>,
    pub tables: ExplicitModuleSectionInfo<Arc<[u8]>>,
    /// Where CPython's state is, if this is CPython.
    pub python: Option<u64>,
    pub python_minor: Option<u8>,
}

impl Loaded {
    /// What was added to its addresses when it was loaded.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        let end = mapping.offset.saturating_add(mapping.range.end - mapping.range.start);
        let overlap = |range: &Range<u64>| range.end.min(end).saturating_sub(range.start.max(mapping.offset));
        let (range, address) = self.segments.iter().max_by_key(|(range, _)| overlap(range))?;
        Some(
            mapping.range.start.wrapping_sub(mapping.offset).wrapping_add(range.start).wrapping_sub(*address),
        )
    }
}

/// Each is read once for all processes, and none is kept open.
#[derive(Default)]
pub struct Binaries {
    known: FxHashMap<(u64, PathBuf), Rc<Loaded>>,
    table_bytes: u64,
}

impl Binaries {
    pub fn get(&mut self, mapping: &Mapping, origin: &Origin, sites: &mut Sites) -> Option<Rc<Loaded>> {
        let key = (mapping.inode, mapping.path.clone());
        if !self.known.contains_key(&key) && self.known.len() < MOST_BINARIES {
            let is_program = origin.is_program(&mapping.path);
            let file = open(&mapping.path, is_program, origin);
            let version = file.as_ref().and_then(version).unwrap_or_default();
            let unit = sites.add_unit(Unit::Native(Arc::new(Binary {
                path: key.1.clone(),
                is_program,
                version,
            })))?;
            // One that cannot be read is still named.
            let segments = vec![(0..u64::MAX, 0)];
            let mut loaded =
                Loaded { unit, segments, tables: Default::default(), python: None, python_minor: None };
            file.and_then(|file| self.read(&file, &mut loaded));
            self.known.insert(key.clone(), Rc::new(loaded));
        }
        self.known.get(&key).cloned()
    }

    fn read(&mut self, file: &File, loaded: &mut Loaded) -> Option<()> {
        let cache = rationed(file);
        let elf = Elf::parse(&cache).ok()?;
        let in_file = |(start, length): (u64, u64)| start..start.saturating_add(length);
        loaded.segments =
            elf.segments().take(64).map(|part| (in_file(part.file_range()), part.address())).collect();
        let mut table = |name| {
            let section = elf.section_by_name(name)?;
            let (start, length) =
                section.file_range().filter(|(_, length)| *length <= ROOM_FOR_TABLES - self.table_bytes)?;
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, start).ok()?;
            self.table_bytes += length;
            Some((in_file((section.address(), length)), Arc::from(bytes)))
        };
        let tables = &mut loaded.tables;
        (tables.eh_frame_svma, tables.eh_frame) = table(".eh_frame").unzip();
        (tables.eh_frame_hdr_svma, tables.eh_frame_hdr) = table(".eh_frame_hdr").unzip();

        // All names at once: one read for each would take longer than the rest together.
        let names = elf.section_by_name(".dynstr")?.data().ok()?;
        let symbol = |name: &str| {
            let is_named = |symbol: &object::read::elf::ElfSymbol64<_, _>| {
                let start = symbol.elf_symbol().st_name.get(elf.endian()) as usize;
                names
                    .get(start..)
                    .and_then(|rest| rest.strip_prefix(name.as_bytes()))
                    .is_some_and(|rest| rest.first() == Some(&0))
            };
            elf.dynamic_symbols()
                .find(|symbol| is_named(symbol) && symbol.is_definition())
                .map(|symbol| symbol.address())
        };
        loaded.python = Some(symbol("_PyRuntime").or_else(|| symbol("_PyThreadState_Current"))?);
        let address = symbol("Py_Version")?;
        let version = elf.segments().find_map(|part| {
            let offset =
                address.checked_sub(part.address()).filter(|offset| *offset < part.file_range().1)?;
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, part.file_range().0.checked_add(offset)?)
                .ok()
                .map(|()| u64::from_ne_bytes(bytes))
        })?;
        loaded.python_minor = (version >> 24 == 3).then_some((version >> 16) as u8);
        Some(())
    }
}
