//! A whole SD card: a master boot record and one FAT32 partition.
//!
//! Where a PC's boot code would be, the record holds a magic string and a checksum of the rest of
//! the card. A card is replaced only if both match: gobare made it, and nobody has changed it.

use std::io::{self, Cursor, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fatfs::{
    Date, DateTime, FatType, FileSystem, FormatVolumeOptions, FsOptions, Time, TimeProvider,
};

use super::destination;
use super::partition::BootFile;

const SECTOR: usize = 512;
const MAGIC: &[u8] = b"gobare card image";
const DISK_ID: usize = 440;
const FIRST_PARTITION: usize = 446;

const BOOTABLE: u8 = 0x80;
const FAT32_BY_LBA: u8 = 0x0c;
/// The cylinder, head and sector that mean "see the block address".
const NO_GEOMETRY: [u8; 3] = [0xfe, 0xff, 0xff];

/// FAT32 needs 65,525 clusters, which even at one sector each take 32 MiB.
const MIN_PARTITION_SIZE: u64 = 40 << 20;
const MAX_CARD_SIZE: u64 = 1 << 30;

/// Writes the card and returns its size.
pub(super) fn write(path: &Path, files: &[BootFile], partition_start: u64) -> Result<u64> {
    if let Some(start) = destination::start_of_existing(path, MAGIC.len() as u64)? {
        let whole = || destination::start_of_existing(path, MAX_CARD_SIZE + 1);
        let is_intact =
            start == MAGIC && whole()?.is_some_and(|old| old.starts_with(&signature(&old)));
        ensure!(is_intact, destination::refusal_to_replace(path));
    }
    let contents: u64 = files.iter().map(|file| file.contents.len() as u64).sum();
    // QEMU takes only a card whose size is a power of two.
    let size = (partition_start + MIN_PARTITION_SIZE.max(2 * contents)).next_power_of_two();
    ensure!(
        size <= MAX_CARD_SIZE,
        "the card would be larger than {} MiB",
        MAX_CARD_SIZE >> 20
    );

    let mut card = vec![0; size as usize];
    let (front, partition) = card.split_at_mut(partition_start as usize);
    fill_partition(partition, files).context("cannot make the card's file system")?;
    let sectors = |bytes: &[u8]| ((bytes.len() / SECTOR) as u32).to_le_bytes();
    let (start, length) = (sectors(front), sectors(partition));
    let entry = [
        &[BOOTABLE][..],
        &NO_GEOMETRY,
        &[FAT32_BY_LBA],
        &NO_GEOMETRY,
        &start,
        &length,
    ]
    .concat();
    front[DISK_ID..][..4].copy_from_slice(&crc32fast::hash(partition).to_le_bytes());
    front[FIRST_PARTITION..][..entry.len()].copy_from_slice(&entry);
    front[SECTOR - 2..SECTOR].copy_from_slice(&[0x55, 0xaa]);
    let signature = signature(&card);
    card[..signature.len()].copy_from_slice(&signature);

    destination::replace(path, &card)?;
    Ok(size)
}

/// The magic string and the checksum that start the card.
fn signature(card: &[u8]) -> Vec<u8> {
    let rest = card.get(DISK_ID..).unwrap_or_default();
    [MAGIC, &crc32fast::hash(rest).to_le_bytes()].concat()
}

fn fill_partition(partition: &mut [u8], files: &[BootFile]) -> io::Result<()> {
    let format = FormatVolumeOptions::new()
        .fat_type(FatType::Fat32)
        .bytes_per_cluster(SECTOR as u32)
        .volume_label(*b"GOBARE     ");
    fatfs::format_volume(Cursor::new(&mut *partition), format)?;

    let options = FsOptions::new().time_provider(&Epoch);
    let volume = FileSystem::new(Cursor::new(&mut *partition), options)?;
    for name in files.iter().map(|file| file.name.as_str()) {
        for (end, _) in name.match_indices('/') {
            volume.root_dir().create_dir(&name[..end])?;
        }
    }
    volume.unmount()?;
    fix_dot_entries(partition);

    let volume = FileSystem::new(Cursor::new(partition), options)?;
    for BootFile { name, contents } in files {
        let mut file = volume.root_dir().create_file(name.as_str())?;
        file.write_all(contents)?;
    }
    // This makes fatfs store the count of free clusters.
    volume.stats()?;
    volume.unmount()
}

/// Corrects the `.` and `..` entries of every folder, on a volume that holds no files yet.
///
/// A folder must start with its `.` and `..` entries, and `..` must call the root cluster 0. fatfs
/// 0.3 puts a long name before each and gives the root's real cluster, which fsck takes for damage.
fn fix_dot_entries(partition: &mut [u8]) {
    const DELETED: u8 = 0xe5;
    const ROOT_CLUSTER: [u8; 2] = 2u16.to_le_bytes();
    for sector in partition.as_chunks_mut::<SECTOR>().0 {
        if let [first, second, third, fourth, ..] = sector.as_chunks_mut::<32>().0
            && second.starts_with(b".          ")
            && fourth.starts_with(b"..         ")
        {
            (*first, *second) = (*second, *fourth);
            (third[0], fourth[0]) = (DELETED, DELETED);
            if second[20..22] == [0, 0] && second[26..28] == ROOT_CLUSTER {
                second[26..28].fill(0);
            }
        }
    }
}

/// Dates every file at FAT's first day, so that the same input gives the same card.
#[derive(Debug)]
struct Epoch;

impl TimeProvider for Epoch {
    fn get_current_date(&self) -> Date {
        Date {
            year: 1980,
            month: 1,
            day: 1,
        }
    }

    fn get_current_date_time(&self) -> DateTime {
        DateTime {
            date: self.get_current_date(),
            time: Time {
                hour: 0,
                min: 0,
                sec: 0,
                millis: 0,
            },
        }
    }
}
