//! Functions' names from a symbol table.

use super::binary::Elf;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::fs::File;
use std::os::unix::fs::FileExt;

const LONGEST_NAME: usize = 2048;

#[derive(Default)]
pub struct Symbols {
    /// Address, size and the name's offset, in order.
    functions: Vec<(u64, u32, u32)>,
    names_in_file: u64,
}

impl Symbols {
    pub fn read(elf: &Elf) -> Self {
        let (symbols, names) = match elf.symbols().next() {
            Some(_) => (elf.symbols(), ".strtab"),
            None => (elf.dynamic_symbols(), ".dynstr"),
        };
        let Some((names_in_file, _)) = elf.section_by_name(names).and_then(|names| names.file_range()) else {
            return Self::default();
        };
        let mut functions: Vec<_> = symbols
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
            .map(|symbol| {
                (symbol.address(), symbol.size() as u32, symbol.elf_symbol().st_name.get(elf.endian()))
            })
            .collect();
        functions.sort_unstable();
        Self { functions, names_in_file }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.functions[..])
    }

    pub fn function(&self, file: &File, address: u64) -> Option<String> {
        let before = self.functions.partition_point(|(start, ..)| *start <= address);
        let (_, _, name) =
            self.functions[..before].last().filter(|(start, size, _)| address - start < (*size).into())?;
        let mut bytes = [0; LONGEST_NAME];
        let length = file.read_at(&mut bytes, self.names_in_file.checked_add((*name).into())?).ok()?;
        Some(readable(&String::from_utf8_lossy(bytes[..length].split(|byte| *byte == 0).next()?)))
    }
}

/// The name as it is in the source, without parameters, template arguments or what the compiler added.
pub fn readable(symbol: &str) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    // Copies of a function end in such as `.constprop.0` and `._omp_fn.1`.
    let symbol = symbol.split(['.', '@']).next().unwrap_or(symbol);
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = Some(symbol).filter(|symbol| symbol.starts_with("_Z") && symbol.len() < LONGEST_NAME);
    match cpp.and_then(|symbol| cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok())
    {
        Some(name) => without_template_arguments(&name),
        None if symbol == "MAIN__" => "main program".to_owned(),
        None => symbol.split_once("_MOD_").map_or(symbol, |(_, procedure)| procedure).to_owned(),
    }
}

pub fn without_template_arguments(name: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0);
    for character in name.chars() {
        match character {
            '<' if depth > 0 || !plain.is_empty() && !plain.trim_end_matches('<').ends_with("operator") => {
                depth += 1
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        assert_eq!(readable("_ZNSt6vectorIdSaIdEE17_M_default_appendEm"), "std::vector::_M_default_append");
        assert_eq!(readable("_ZN4mesh4load17h0123456789abcdefE"), "mesh::load");
        assert_eq!(readable("__grid_MOD_refine._omp_fn.0"), "refine");
        assert_eq!(readable("f"), "f");
    }
}
