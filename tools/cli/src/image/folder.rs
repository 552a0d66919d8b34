//! The boot files in a folder, which may be a mounted boot partition with the user's own files.
//!
//! A record in the folder holds the checksum of each file that gobare wrote. Only a file that still
//! matches it is replaced.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::destination;
use super::partition::BootFile;

const RECORD: &str = ".gobare-image";
const RECORD_TITLE: &str = "# What `gobare image` wrote here and may replace, by CRC-32.\n";

/// The largest file that FAT can hold.
const MAX_FILE_SIZE: u64 = u32::MAX as u64;

/// Writes all the files, or none if one may not be replaced. Returns a status line for each.
pub(super) fn write(folder: &Path, files: &[BootFile]) -> Result<Vec<String>> {
    let shown = folder.display();
    ensure!(
        folder.is_dir() || !folder.exists(),
        "{shown} is not a folder: to write a card image, name a file that ends in .img"
    );
    let mut record = read_record(&folder.join(RECORD))?;
    let (mut to_write, mut lines) = (Vec::new(), Vec::new());
    for BootFile { name, contents } in files {
        let path = folder.join(name.as_str());
        let recorded = record.get(name.as_str()).copied();
        let checksum = crc32fast::hash(contents);
        let outcome = match destination::start_of_existing(&path, MAX_FILE_SIZE)? {
            Some(old) if old == *contents => "unchanged:",
            Some(old) if recorded != Some(crc32fast::hash(&old)) => {
                if recorded != Some(checksum) {
                    bail!(destination::refusal_to_replace(&path));
                }
                "kept your changes to"
            }
            _ => {
                record.insert(name.as_str().into(), checksum);
                to_write.push((path.clone(), contents));
                "wrote"
            }
        };
        lines.push(format!("{outcome} {}", path.display()));
    }

    for (path, contents) in to_write {
        destination::replace(&path, contents)?;
    }
    let entries = record
        .iter()
        .map(|(name, checksum)| format!("{checksum:08x} {name}\n"));
    let text = RECORD_TITLE.to_owned() + &entries.collect::<String>();
    destination::replace(&folder.join(RECORD), text.as_bytes())?;
    Ok(lines)
}

fn read_record(path: &Path) -> Result<BTreeMap<String, u32>> {
    let Some(bytes) = destination::start_of_existing(path, MAX_FILE_SIZE)? else {
        return Ok(BTreeMap::new());
    };
    let text = String::from_utf8_lossy(&bytes);
    ensure!(
        text.starts_with(RECORD_TITLE.trim_end()),
        destination::refusal_to_replace(path)
    );
    let entry = |line: &str| {
        let (checksum, name) = line.split_once(' ')?;
        Some((name.into(), u32::from_str_radix(checksum, 16).ok()?))
    };
    Ok(text.lines().filter_map(entry).collect())
}
