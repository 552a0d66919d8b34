//! Boards as data: the built-in ones of `boards/`, or a user's own `board.toml`.
#![forbid(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::image::BootPartition;
use crate::size::MemorySize;

/// The board that is used without `--board`.
pub const DEFAULT: &str = "qemu-virt";
const MANIFEST: &str = "board.toml";

/// Each file of each built-in board: the board, the file's name, its contents.
macro_rules! built_in {
    ($($board:literal: [$($file:literal),*],)*) => {
        &[$($(($board, $file, include_bytes!(concat!("../boards/", $board, "/", $file))),)*)*]
    };
}

const BUILT_IN: &[(&str, &str, &[u8])] = built_in! {
    "qemu-virt": ["board.toml"],
    "qemu-virt-gicv2": ["board.toml"],
    "rpi3": ["board.toml", "config.txt", "qemu.dtb"],
    "rpi4": ["board.toml", "config.txt"],
    "rpi5": ["board.toml", "config.txt"],
    "zcu102": ["board.toml", "boot.cmd", "qemu.dtb"],
    "u-boot": ["board.toml", "boot.cmd"],
};

/// What a `board.toml` says.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    /// A one-line description.
    pub description: String,
    /// What its boot partition must hold, if it has one.
    pub boot: Option<BootPartition>,
    /// How QEMU emulates the board, if it can.
    pub qemu: Option<Qemu>,
    #[serde(skip)]
    location: Location,
}

/// The `[qemu]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Qemu {
    /// The value of `-machine`.
    pub machine: String,
    /// The value of `-cpu`, where the machine offers a choice.
    pub cpu: Option<String>,
    /// The number of cores, where the machine allows only one number.
    pub cores: Option<u32>,
    /// The amount of RAM, where the machine allows only one amount.
    pub memory: Option<MemorySize>,
    /// The machine properties that give entry at EL1; absent if it cannot.
    pub el1: Option<String>,
    /// The machine properties that give entry at EL2; absent if it cannot.
    pub el2: Option<String>,
    /// A device tree blob among the board's files, where QEMU makes none.
    pub dtb: Option<String>,
    /// Which of the machine's serial ports is the console, from 0.
    #[serde(default)]
    pub serial: usize,
    /// The network device that `--forward` adds.
    pub network: Option<String>,
    /// Further arguments.
    #[serde(default)]
    pub args: Vec<String>,
}

/// Where a board's files are.
#[derive(Debug)]
enum Location {
    BuiltIn(String),
    Folder(PathBuf),
}

impl Default for Location {
    fn default() -> Self {
        Self::Folder(PathBuf::new())
    }
}

impl Board {
    /// Loads a built-in board by name, or a user's by the path of its `board.toml` or its folder.
    pub fn load(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let (location, manifest) = if Self::names().any(|built_in| built_in == name) {
            (Location::BuiltIn(name.into()), Path::new(MANIFEST))
        } else if path.is_dir() {
            (Location::Folder(path.into()), Path::new(MANIFEST))
        } else if let (true, Some(folder), Some(file)) =
            (path.exists(), path.parent(), path.file_name())
        {
            (Location::Folder(folder.into()), Path::new(file))
        } else {
            let names = Self::names().collect::<Vec<_>>().join(", ");
            bail!("no board `{name}`: give one of {names}, or the path of a {MANIFEST}");
        };
        let board =
            toml::from_slice(&location.read(manifest)?).with_context(|| format!("in {name}"))?;
        Ok(Self { location, ..board })
    }

    /// The names of the built-in boards.
    pub fn names() -> impl Iterator<Item = &'static str> {
        let manifests = BUILT_IN.iter().filter(|(_, file, _)| *file == MANIFEST);
        manifests.map(|(board, ..)| *board)
    }

    /// The contents of a file that lies beside the board's `board.toml`.
    pub fn file(&self, name: &str) -> Result<Vec<u8>> {
        self.location.read(Path::new(name))
    }

    /// The device tree blob to hand to QEMU, if it makes none of its own for this board.
    pub fn qemu_dtb(&self) -> Result<Option<Vec<u8>>> {
        let name = self.qemu.as_ref().and_then(|qemu| qemu.dtb.as_deref());
        name.map(|name| self.file(name)).transpose()
    }
}

impl Location {
    fn read(&self, name: &Path) -> Result<Vec<u8>> {
        match self {
            Self::BuiltIn(wanted) => BUILT_IN
                .iter()
                .find(|(board, file, _)| board == wanted && Path::new(file) == name)
                .map(|(.., contents)| contents.to_vec())
                .with_context(|| format!("board {wanted} has no file {}", name.display())),
            Self::Folder(folder) => {
                let path = folder.join(name);
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_board_loads() {
        for name in Board::names() {
            Board::load(name).unwrap().qemu_dtb().unwrap();
        }
    }

    #[test]
    fn an_unknown_board_lists_the_known_ones() {
        let error = Board::load("toaster").unwrap_err().to_string();
        assert!(error.contains("qemu-virt, qemu-virt-gicv2"), "{error}");
    }
}
