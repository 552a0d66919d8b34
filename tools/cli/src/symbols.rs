//! From code addresses to functions, files and lines.
#![forbid(unsafe_code)]

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result};
use gimli::{EndianArcSlice, LittleEndian};
use object::{Object, ObjectSymbol, SymbolKind};

use crate::elf::Elf;

/// One source-level call at an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The demangled name, without its hash.
    pub function: String,
    /// The source file, if the program has debug information.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, " at {file}:{line}"),
            (Some(file), None) => write!(f, " at {file}"),
            (None, _) => Ok(()),
        }
    }
}

/// A program's debug information, with its symbol table for code that has none.
pub struct Symbols {
    dwarf: Mutex<addr2line::Context<EndianArcSlice<LittleEndian>>>,
    functions: Vec<(Range<u64>, String)>,
}

impl Symbols {
    /// Indexes the program.
    pub fn new(elf: &Elf) -> Result<Self> {
        let dwarf = gimli::Dwarf::load(|id| {
            let contents = elf.section(id.name()).unwrap_or_default();
            Ok(EndianArcSlice::new(contents.into(), LittleEndian))
        })
        .and_then(addr2line::Context::from_dwarf)
        .with_context(|| format!("bad debug information in {}", elf.path().display()))?;
        let functions = elf
            .file()
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
            .filter_map(|symbol| {
                let end = symbol.address().checked_add(symbol.size())?;
                Some((symbol.address()..end, symbol.name().ok()?.to_owned()))
            })
            .collect();
        let dwarf = Mutex::new(dwarf);
        Ok(Self { dwarf, functions })
    }

    /// The calls at `pc`: the innermost first, then each that it was inlined into.
    /// Empty if the address is unknown.
    pub fn resolve(&self, pc: u64) -> Vec<Frame> {
        let mut frames = self.dwarf_frames(pc).unwrap_or_default();
        if frames.is_empty() {
            frames.extend(self.function_at(pc).map(|function| Frame {
                function,
                file: None,
                line: None,
            }));
        }
        frames
    }

    fn dwarf_frames(&self, pc: u64) -> gimli::Result<Vec<Frame>> {
        let dwarf = self.dwarf.lock().expect("an earlier look-up panicked");
        let mut found = dwarf.find_frames(pc).skip_all_loads()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            let function = match frame.function {
                Some(function) => demangle(&function.raw_name()?),
                None => self.function_at(pc).unwrap_or_else(|| "?".into()),
            };
            let location = frame.location.as_ref();
            frames.push(Frame {
                function,
                file: location.and_then(|at| at.file).map(str::to_owned),
                line: location.and_then(|at| at.line),
            });
        }
        Ok(frames)
    }

    fn function_at(&self, pc: u64) -> Option<String> {
        let (_, name) = self.functions.iter().find(|(code, _)| code.contains(&pc))?;
        Some(demangle(name))
    }
}

fn demangle(name: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(name))
}
