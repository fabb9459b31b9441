//! What the plugin's file says of itself. It is read, not loaded, as only Slurm's programs can load it.

use object::{Object, ObjectSegment, ObjectSymbol};
use std::path::{Path, PathBuf};

pub struct Library {
    /// `24.11`.
    pub slurm_release: String,
    pub version: String,
    pub recorder: PathBuf,
}

impl Library {
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let elf = object::File::parse(&bytes[..]).map_err(|_| "it is not a shared library")?;
        let data = |name: &str| {
            let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?;
            elf.segments().find_map(|segment| segment.data_range(symbol.address(), symbol.size()).ok()?)
        };
        let text = |name| Some(String::from_utf8_lossy(data(name)?).trim_end_matches('\0').to_owned());
        let library = || {
            let [_, major, minor, _] =
                u32::from_ne_bytes(data("plugin_version")?.try_into().ok()?).to_be_bytes();
            let slurm_release = format!("{major}.{minor:02}");
            Some(Self {
                slurm_release,
                version: text("memprofile_version")?,
                recorder: text("memprofile_recorder")?.into(),
            })
        };
        library().ok_or_else(|| "it is not memprofile's plugin".to_owned())
    }
}
