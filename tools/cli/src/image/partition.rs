//! The `[boot]` table of a `board.toml`: what the board's boot partition must hold.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::script;
use crate::board::Board;
use crate::size::MemorySize;

/// A multiple of the erase block of SD cards.
const DEFAULT_PARTITION_START: u64 = 4 << 20;

/// The `[boot]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct BootPartition {
    /// What the loader expects the Image to be called.
    pub(super) kernel: FatPath,
    /// Files beside the `board.toml`, to be copied.
    #[serde(default)]
    files: Vec<FatPath>,
    /// The file from which the loader takes the boot arguments.
    boot_args_file: Option<FatPath>,
    /// A file of U-Boot commands beside the `board.toml`, to become `boot.scr`.
    u_boot_script: Option<String>,
    /// Where on a card the partition starts.
    partition_start: Option<MemorySize>,
    #[serde(default)]
    pub(super) vendor: Vendor,
}

/// The `[boot.vendor]` table: the vendor's files, which gobare cannot distribute.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Vendor {
    /// Where to get them.
    source: String,
    #[serde(default)]
    required: Vec<FatPath>,
    #[serde(default)]
    optional: Vec<FatPath>,
}

/// A path within the boot partition, which FAT can hold and which cannot lead out of it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct FatPath(String);

/// A file for the boot partition.
pub(super) struct BootFile {
    pub(super) name: FatPath,
    pub(super) contents: Vec<u8>,
}

impl BootPartition {
    /// The files that come from the program and the board's folder.
    pub(super) fn board_files(
        &self,
        board: &Board,
        image: Vec<u8>,
        boot_args: &str,
    ) -> Result<Vec<BootFile>> {
        ensure!(
            !boot_args.contains(char::is_control),
            "--boot-args must be one line of text"
        );
        ensure!(
            boot_args.is_empty() || self.boot_args_file.is_some() || self.u_boot_script.is_some(),
            "for --boot-args the board needs a `boot-args-file` or a `u-boot-script`"
        );
        let mut files = vec![self.kernel.with_contents(image)];
        for name in &self.files {
            let is_text = name.0.ends_with(".txt");
            let contents = if is_text {
                text(board, &name.0)?.into()
            } else {
                board.file(&name.0)?
            };
            files.push(name.with_contents(contents));
        }
        if let Some(name) = &self.boot_args_file {
            files.push(name.with_contents(format!("{boot_args}\n").into()));
        }
        if let Some(source) = &self.u_boot_script {
            let script = script::compile(&text(board, source)?, boot_args)?;
            files.push(FatPath("boot.scr".into()).with_contents(script));
        }
        Ok(files)
    }

    /// The partition's offset on a card, in bytes.
    pub(super) fn partition_start(&self) -> u64 {
        self.partition_start
            .map_or(DEFAULT_PARTITION_START, MemorySize::bytes)
    }
}

/// One of the board's text files, without the byte-order mark and carriage returns that a boot
/// loader would take as part of a command.
fn text(board: &Board, name: &str) -> Result<String> {
    let text =
        String::from_utf8(board.file(name)?).with_context(|| format!("{name} is not UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl Vendor {
    /// The files that the board cannot boot without and where to get them, if there are any.
    pub(super) fn needs(&self) -> Option<String> {
        self.describe(self.required.iter())
    }

    fn describe<'a>(&self, names: impl Iterator<Item = &'a FatPath>) -> Option<String> {
        let names = names.map(FatPath::as_str).collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| format!("{names}, from {}", self.source))
    }

    /// Reads the required files from `folder`, and those of the optional ones that it has.
    pub(super) fn read(&self, folder: &Path) -> Result<Vec<BootFile>> {
        let is_present = |name: &&FatPath| folder.join(&name.0).is_file();
        let missing = self.describe(self.required.iter().filter(|name| !is_present(name)));
        ensure!(
            missing.is_none(),
            "{} lacks {}",
            folder.display(),
            missing.unwrap_or_default()
        );
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let read = |name: &FatPath| {
            let path = folder.join(&name.0);
            let contents =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
            Ok(name.with_contents(contents?))
        };
        self.required
            .iter()
            .chain(&self.optional)
            .filter(is_present)
            .map(read)
            .collect()
    }
}

/// Fails if two files would be one on FAT, which ignores case.
pub(super) fn check_distinct(files: &[BootFile]) -> Result<()> {
    let mut seen = HashSet::new();
    for BootFile {
        name: FatPath(name),
        ..
    } in files
    {
        ensure!(
            seen.insert(name.to_lowercase()),
            "the board's [boot] table names {name} twice"
        );
    }
    Ok(())
}

impl FatPath {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    fn with_contents(&self, contents: Vec<u8>) -> BootFile {
        BootFile {
            name: self.clone(),
            contents,
        }
    }
}

impl TryFrom<String> for FatPath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || " .,_+-=@#~()".contains(c);
        let is_name = |part: &str| {
            (1..=255).contains(&part.len())
                && !part.ends_with(['.', ' '])
                && part.chars().all(is_allowed)
        };
        if path.split('/').all(is_name) {
            Ok(Self(path))
        } else {
            Err(format!(
                "{path:?} is not a path within a FAT partition, such as \"overlays/a.dtbo\""
            ))
        }
    }
}
