//! The permanent mappings: RAM, the frames' records, devices and system stacks.

use core::fmt;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};

use super::lock::with_space;
use crate::arch::paging::{self, ENTRIES, entry_index, entry_span};
use crate::arch::{entry, mmu, system_stack};
use crate::cpu::{self, MAX_CORES};
use crate::vm::PAGE;
use crate::vm::frame::{FrameInfo, linear};
use crate::vm::free_map::BlockInfo;
use crate::vm::layout::{BLOCK_INFO, DEVICES, FRAME_INFO, LINEAR};
use crate::vm::operations::with_frames;
use crate::vm::pool::Pool;
use crate::vm::ranges::{frames_within, subtract};
use crate::vm::relaxed::RelaxedAccess;
use crate::vm::space::AllocPriority;

const FRAME: u64 = PAGE as u64;
pub(super) const BLOCK: usize = entry_span(2);

/// RAM that is never used: the lowest 2 MiB, where firmware keeps data that it does not always
/// declare, and whatever lies beyond the linear map.
const EXCLUDED: [Range<u64>; 2] = [0..2 << 20, (LINEAR.end - LINEAR.start) as u64..u64::MAX];

#[repr(C, align(4096))]
struct Table([AtomicU64; ENTRIES]);

/// Tables for what is mapped before the pool has frames: the tree, the console and the first RAM.
static EARLY_TABLES: [Table; 12] = [const { Table([const { AtomicU64::new(0) }; ENTRIES]) }; 12];

// These change only under the lock of `vm`, or before a second core has started.
static EARLY_TABLES_USED: AtomicUsize = AtomicUsize::new(0);
static DEVICE_BYTES_USED: AtomicUsize = AtomicUsize::new(0);
static TREE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static HAS_RAM: AtomicBool = AtomicBool::new(false);

/// Why device registers could not be mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapError {
    /// The range is empty, misaligned, over 1 GiB long, or beyond the physical address space.
    BadRange,
    /// The range overlaps RAM that the runtime uses.
    OverlapsRam,
    /// There is no memory for the translation tables.
    OutOfMemory,
}

impl fmt::Display for MapError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::BadRange => {
                "the range is empty, misaligned, over 1 GiB long or beyond the address space"
            }
            Self::OverlapsRam => "the range overlaps RAM that is in use",
            Self::OutOfMemory => "out of memory",
        })
    }
}

impl core::error::Error for MapError {}

/// Maps the device tree at `physical`, read-only. `size_of` reads its size from its first bytes.
///
/// # Safety
///
/// Called before [`init`]. Unless `physical` is 0 or misaligned, it is the address of RAM that is
/// never written again, for 8 bytes and for as many as `size_of` returns.
pub unsafe fn map_tree(
    physical: u64,
    size_of: impl Fn(&[u8; 8]) -> Option<usize>,
) -> Option<&'static [u8]> {
    if physical == 0 || !physical.is_multiple_of(8) {
        return None;
    }
    let header = map_in_device_area(physical, 8, paging::CONSTANTS).ok()?;
    // SAFETY: the bytes are mapped permanently, and the caller promises that they do not change.
    let size = size_of(unsafe { header.cast().as_ref() })?;
    let tree = map_in_device_area(physical, size, paging::CONSTANTS).ok()?;
    TREE[0].set(physical);
    TREE[1].set(physical + size as u64);
    // SAFETY: as above, and `init` keeps them out of the pool.
    Some(unsafe { NonNull::slice_from_raw_parts(tree, size).as_ref() })
}

/// Permanently maps `len` bytes of device registers.
pub fn map_device(physical: u64, len: usize) -> Result<NonNull<u8>, MapError> {
    let frames = frames_over(physical, len)?;
    let image = entry::image_frames();
    let is_mapped_ram =
        |frame| frame < EXCLUDED[1].start && crate::vm::is_readable(linear(frame).addr().get());
    if frames.start < image.end && image.start < frames.end
        || frames.step_by(PAGE).any(is_mapped_ram)
    {
        return Err(MapError::OverlapsRam);
    }
    map_in_device_area(physical, len, paging::DEVICE)
}

fn frames_over(physical: u64, len: usize) -> Result<Range<u64>, MapError> {
    match physical.checked_add(len as u64) {
        Some(end) if end <= paging::ADDRESS && (1..=entry_span(1)).contains(&len) => {
            Ok(physical / FRAME * FRAME..end.next_multiple_of(FRAME))
        }
        _ => Err(MapError::BadRange),
    }
}

fn map_in_device_area(physical: u64, len: usize, attributes: u64) -> Result<NonNull<u8>, MapError> {
    let frames = frames_over(physical, len)?;
    // An unmapped page follows, to catch an access past the end.
    let span = (frames.end - frames.start) as usize + PAGE;
    let start = with_space(|_| {
        let start = DEVICES.start + DEVICE_BYTES_USED.get();
        (start + span <= DEVICES.end).then(|| {
            DEVICE_BYTES_USED.modify(|used| used + span);
            start
        })
    })
    .ok_or(MapError::OutOfMemory)?;
    for (address, frame) in (start..).step_by(PAGE).zip(frames.step_by(PAGE)) {
        with_frames(|space| {
            if HAS_RAM.get() {
                space.ensure_free(3, AllocPriority::Runtime)?;
            }
            Ok(entry_for(&mut space.pool, address, 3).map(|entry| entry.set(frame | attributes)))
        })
        .ok()
        .flatten()
        .ok_or(MapError::OutOfMemory)?;
    }
    mmu::publish_entries();
    NonNull::new(ptr::with_exposed_provenance_mut(
        start + physical as usize % PAGE,
    ))
    .ok_or(MapError::BadRange)
}

/// Maps the machine's RAM and gives the pool all of it but `reserved`, the image and the tree.
///
/// # Safety
///
/// Called once, before a second core starts. `ram` is RAM, and nothing uses the part that the pool
/// gets.
pub unsafe fn init(
    ram: impl Iterator<Item = Range<u64>> + Clone,
    reserved: impl Iterator<Item = Range<u64>> + Clone,
) {
    let holes = reserved
        .chain(EXCLUDED)
        .chain([entry::image_frames(), TREE[0].get()..TREE[1].get()]);
    let usable = subtract(ram.clone(), holes).filter_map(frames_within);
    let total: u64 = subtract(ram, [].into_iter())
        .map(|range| range.end - range.start)
        .sum();
    let mapped = with_space(|space| {
        space.set_total((total / FRAME) as usize);
        usable
            .clone()
            .try_for_each(|range| map_ram(&mut space.pool, range))?;
        usable
            .clone()
            .try_for_each(|range| map_records(&mut space.pool, range))?;
        HAS_RAM.set(true);
        (space.free_frames() > 2 * AllocPriority::Program.reserve()).then_some(())
    });
    if mapped.is_none() {
        cpu::fatal!(
            "out of memory: {} KiB of RAM leave no room beside the program",
            total / 1024
        );
    }
}

/// Maps `range` into the linear map. It is added to the pool a GiB at a time, so that each GiB can
/// supply the tables of the next. Blocks are at most 2 MiB, so that one can be made uncached for
/// DMA.
fn map_ram(pool: &mut Pool, range: Range<u64>) -> Option<()> {
    let (mut added, mut next) = (range.start, range.start);
    while next < range.end {
        let address = linear(next).addr().get();
        if address.is_multiple_of(BLOCK) && range.end - next >= BLOCK as u64 {
            entry_for(pool, address, 2)?
                .set(next | paging::DATA & !paging::TABLE_OR_PAGE | paging::VALID);
            next += BLOCK as u64;
        } else {
            entry_for(pool, address, 3)?.set(next | paging::DATA);
            next += FRAME;
        }
        if next == range.end || next.is_multiple_of(entry_span(1) as u64) {
            mmu::publish_entries();
            // SAFETY: the frames are unused and mapped, and `init` maps their records next.
            unsafe { pool.add(added..next) };
            added = next;
        }
    }
    Some(())
}

/// Maps the records of the frames and blocks in `range`, which lies above all earlier ones.
fn map_records(pool: &mut Pool, range: Range<u64>) -> Option<()> {
    let record = |physical| FRAME_INFO + (physical / FRAME) as usize * size_of::<FrameInfo>();
    map_new_frames(pool, record(range.start) / PAGE * PAGE..record(range.end))?;
    let record = |block| BLOCK_INFO + block as usize * size_of::<BlockInfo>();
    let (first, end) = (range.start / BLOCK as u64, range.end.div_ceil(BLOCK as u64));
    map_new_frames(pool, record(first) / PAGE * PAGE..record(end))?;
    // SAFETY: the ranges ascend, and the records have just been mapped.
    unsafe { pool.map.cover(range) };
    Some(())
}

/// Maps a frame at each page of `addresses` that has none.
fn map_new_frames(pool: &mut Pool, addresses: Range<usize>) -> Option<()> {
    for address in addresses.step_by(PAGE) {
        let entry = entry_for(pool, address, 3)?;
        if entry.get() == 0 {
            entry.set((pool.ready() > 0).then(|| pool.alloc())?.physical() | paging::DATA);
        }
    }
    mmu::publish_entries();
    Some(())
}

/// The addresses of the system stack of core `index`.
pub const fn system_stack(index: usize) -> Range<usize> {
    const { assert!(MAX_CORES <= system_stack::COUNT) };
    system_stack::bounds(index)
}

/// Gives the core `mpidr` the number `index` and a system stack. Returns its entry address.
pub fn prepare_core(index: usize, mpidr: u64) -> u64 {
    assert!(index < MAX_CORES);
    if with_space(|space| map_new_frames(&mut space.pool, system_stack(index))).is_none() {
        cpu::fatal!("out of memory for the system stack of core {index}");
    }
    entry::prepare_secondary(index, mpidr)
}

/// The entry for `address` in a table of `level`, making tables on the way as needed.
pub(super) fn entry_for(
    pool: &mut Pool,
    address: usize,
    level: usize,
) -> Option<&'static AtomicU64> {
    let image = entry::image_frames();
    let mut entry = &super::hardware::root_table()[entry_index(address, 0)];
    for level in 1..=level {
        if entry.get() == 0 {
            let table = new_table(pool)?;
            // No walker may see the table before its zeros.
            fence(Ordering::Release);
            entry.set(table | paging::TABLE_OR_PAGE);
        }
        entry = &table_at(entry.get() & paging::ADDRESS, &image).0[entry_index(address, level)];
    }
    Some(entry)
}

fn new_table(pool: &mut Pool) -> Option<u64> {
    match EARLY_TABLES.get(EARLY_TABLES_USED.get()) {
        Some(table) => {
            EARLY_TABLES_USED.modify(|used| used + 1);
            Some(entry::physical_in_image(table))
        }
        None => (pool.ready() > 0).then(|| pool.alloc_zeroed().physical()),
    }
}

/// The image is left out of the linear map, where its code would be writable.
fn table_at(physical: u64, image: &Range<u64>) -> &'static Table {
    let address = if image.contains(&physical) {
        entry::image_address((physical - image.start) as usize)
    } else {
        linear(physical).addr().get()
    };
    // SAFETY: an entry pointed here, and this module's tables are never freed.
    unsafe { &*ptr::with_exposed_provenance(address) }
}
