//! Replaces files atomically.
#![forbid(unsafe_code)]

use std::fs::Permissions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Replaces the file at `path` only once the new one is complete.
pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut file = BufWriter::new(temp_file_beside(path)?);
    let saved = write(&mut file).and_then(|()| {
        let file = file.into_inner()?;
        // It may be on a card that is about to be pulled out.
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    });
    saved.with_context(|| cannot_write(path))
}

/// Fails if [`save`] could not begin.
pub fn check_writable(path: &Path) -> Result<()> {
    temp_file_beside(path).map(drop)
}

/// The context of an error in writing `path`.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn temp_file_beside(path: &Path) -> Result<NamedTempFile> {
    ensure!(
        path.is_file() || !path.exists(),
        "{}: it is not an ordinary file",
        cannot_write(path)
    );
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o666));
    let scratch = builder.tempfile_in(path.parent().unwrap_or(path));
    scratch.with_context(|| cannot_write(path))
}
