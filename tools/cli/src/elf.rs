//! A linked gobare program, and the raw Image that boot loaders take.
#![forbid(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol};

use crate::symbols::Symbols;

/// The magic number of the Linux arm64 boot header, and its offset.
const IMAGE_MAGIC: &[u8] = b"ARM\x64";
const IMAGE_MAGIC_OFFSET: usize = 56;
/// Segments further apart than this were not laid out by gobare's linker script.
const MAX_IMAGE_BYTES: u64 = 1 << 30;

/// An AArch64 ELF file in memory.
pub struct Elf {
    path: PathBuf,
    bytes: Vec<u8>,
    symbols: OnceLock<Result<Symbols>>,
}

impl Elf {
    /// Reads the file and checks that it is an AArch64 ELF.
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let bytes = fs::read(path).with_context(|| format!("cannot read {shown}"))?;
        let file = ElfFile64::<LittleEndian>::parse(bytes.as_slice())
            .with_context(|| format!("{shown} is not a 64-bit ELF file"))?;
        ensure!(
            file.architecture() == Architecture::Aarch64,
            "{shown} was built for {:?}, not for aarch64-unknown-none",
            file.architecture()
        );
        let (path, symbols) = (path.into(), OnceLock::new());
        Ok(Self {
            path,
            bytes,
            symbols,
        })
    }

    /// Where the file was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The raw Image: the loadable segments' contents, laid out from the lowest address.
    pub fn image(&self) -> Result<Vec<u8>> {
        let shown = self.path.display();
        let mut segments = Vec::new();
        for segment in self.file().segments() {
            let contents = segment.data();
            let contents = contents.with_context(|| format!("{shown} is cut short"))?;
            segments.push((segment.address(), contents));
        }
        segments.retain(|(_, contents)| !contents.is_empty());
        segments.sort_by_key(|&(address, _)| address);

        let mut image = Vec::new();
        for &(address, contents) in &segments {
            let offset = address - segments[0].0;
            ensure!(
                (image.len() as u64..MAX_IMAGE_BYTES).contains(&offset),
                "the segments of {shown} overlap or lie over 1 GiB apart"
            );
            image.resize(offset as usize, 0);
            image.extend_from_slice(contents);
        }
        let header = image.get(IMAGE_MAGIC_OFFSET..);
        ensure!(
            header.is_some_and(|rest| rest.starts_with(IMAGE_MAGIC)),
            "{shown} has no arm64 boot header: does it use `#[gobare::main]` or `#[gobare::test]`?"
        );
        Ok(image)
    }

    /// The debug information, which is indexed when first asked for.
    pub fn symbols(&self) -> Result<&Symbols> {
        let symbols = self.symbols.get_or_init(|| Symbols::new(self));
        symbols.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// The contents of the section called `name`.
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        self.file().section_by_name(name)?.data().ok()
    }

    /// The address of the symbol called `name`.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let file = self.file();
        let symbol = file.symbol_by_name(name)?;
        (!symbol.is_undefined()).then(|| symbol.address())
    }

    /// The initial contents of `len` bytes of the program's memory.
    pub fn memory(&self, address: u64, len: u64) -> Option<&[u8]> {
        let file = self.file();
        let mut segments = file.segments();
        segments.find_map(|segment| segment.data_range(address, len).ok()?)
    }

    pub(crate) fn file(&self) -> ElfFile64<'_, LittleEndian> {
        ElfFile64::parse(self.bytes.as_slice()).expect("`open` parsed the same bytes")
    }
}
