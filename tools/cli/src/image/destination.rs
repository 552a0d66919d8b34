//! Checks and writes output paths. Only a regular file may be replaced.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::output::{cannot_write, save};

/// Up to `limit` bytes of the file at `path`, if there is one. Anything else there is an error.
pub(super) fn start_of_existing(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let shown = path.display();
    let kind = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        metadata => metadata.with_context(|| cannot_write(path))?.file_type(),
    };
    if kind.is_dir() {
        bail!("{shown} is a folder: give the path of a file");
    } else if kind.is_symlink() {
        bail!("{shown} is a symbolic link: give the path of a file");
    } else if !kind.is_file() {
        bail!("{shown} is not a regular file: write a card image to a file, then flash that");
    }
    let mut contents = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit).read_to_end(&mut contents))
        .with_context(|| format!("cannot read {shown}"))?;
    Ok(Some(contents))
}

/// The error for a file that gobare did not write, or that has changed since.
pub(super) fn refusal_to_replace(path: &Path) -> String {
    format!(
        "{} exists, and gobare did not make it or it has changed since: move it or choose another --out",
        path.display()
    )
}

/// Puts `contents` at `path`, making folders as needed.
pub(super) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| cannot_write(path))?;
    save(path, |file| file.write_all(contents))
}
