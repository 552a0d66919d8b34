//! The translation tables of stacks and regions, which are allocated and freed with their pages.
//!
//! Every table counts its valid entries in its frame's record. Unmapping invalidates nothing: the
//! caller keeps the addresses out of use until the next invalidation.
//!
//! A core's walk cache may point to a table until then, so a table must not be replaced sooner. A
//! stack's last-level tables map nothing else, and are unlinked as they empty. A neighbour may need
//! any other table at any time, so those are pruned just before an invalidation.

use core::sync::atomic::{AtomicU64, Ordering, fence};

use super::frame::{Frame, FreeList};
use super::hardware::paging::{
    ADDRESS, DATA, ENTRIES, TABLE_OR_PAGE, VALID, entry_index, entry_span,
};
use super::hardware::{publish_entries, root_table};
use super::pool::Pool;
use super::relaxed::RelaxedAccess;
use super::{PAGE, layout};
use crate::cpu::MAX_CORES;

/// The most tables that mapping up to 512 neighbouring pages can take.
pub const MAX_NEW_TABLES: usize = 6;
/// How many empty tables are worth a step of their own: a few more than a batch of packing leaves.
const PRUNE_BATCH: usize = 20;

pub struct Tables {
    /// An address under each table that emptied and is still linked.
    emptied: heapless::Vec<usize, { PRUNE_BATCH + 2 }>,
    count: usize,
}

impl Tables {
    pub const fn new() -> Self {
        Self {
            emptied: heapless::Vec::new(),
            count: 0,
        }
    }

    /// How many tables there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether [`prune`](Self::prune) may free tables.
    pub fn has_emptied(&self) -> bool {
        !self.emptied.is_empty()
    }

    /// Whether they should be pruned now, lest that add to the length of an unmapping step.
    #[inline(always)]
    pub fn is_prune_due(&self) -> bool {
        self.emptied.len() >= PRUNE_BATCH
    }

    /// Whether the tables must be pruned before the next unmapping.
    #[inline(always)]
    pub fn is_batch_full(&self) -> bool {
        self.emptied.len() + 2 > self.emptied.capacity()
    }

    /// Maps `frame` at `address`, where nothing is. Other cores see its contents as they are now.
    #[inline(always)]
    pub fn map_frame(&mut self, pool: &mut Pool, address: usize, frame: Frame) {
        let table = self.last_level(pool, address);
        entry(table, address, 3).store(frame.physical() | DATA, Ordering::Release);
        table.info().used.modify(|used| used + 1);
        publish_entries();
    }

    /// Maps up to 512 `pages` from `address`, where nothing is, to frames from the pool.
    #[inline(always)]
    pub fn map(&mut self, pool: &mut Pool, address: usize, pages: usize) {
        for (address, pages) in by_table(address, pages) {
            let entries = self.add_entries(pool, address, pages);
            pool.alloc_each(entries, |entry, frame| {
                entry.store(frame.physical() | DATA, Ordering::Release);
            });
        }
        publish_entries();
    }

    /// Like [`map`](Self::map), to the frames that are mapped from `source`. Both addresses have the
    /// same offset in their last-level tables, or all the pages lie in one table at each.
    pub fn map_shared(&mut self, pool: &mut Pool, address: usize, pages: usize, source: usize) {
        for (start, pages) in by_table(address, pages) {
            let source = source + (start - address);
            let [.., table] = path(source).expect("the source is mapped");
            let sources = &entries(table)[entry_index(source, 3)..][..pages];
            for (entry, source) in self.add_entries(pool, start, pages).iter().zip(sources) {
                entry.store(source.get(), Ordering::Release);
            }
        }
        publish_entries();
    }

    /// The entries for `pages` of one last-level table, which the caller makes valid.
    #[inline(always)]
    fn add_entries(
        &mut self,
        pool: &mut Pool,
        address: usize,
        pages: usize,
    ) -> &'static [AtomicU64] {
        let table = self.last_level(pool, address);
        table.info().used.modify(|used| used + pages as u16);
        &entries(table)[entry_index(address, 3)..][..pages]
    }

    /// Unmaps up to 512 mapped `pages` from `address`, and retires their frames.
    #[inline(always)]
    pub fn unmap_and_retire(&mut self, pool: &mut Pool, address: usize, pages: usize) {
        // A local list stays in registers.
        let mut frames = FreeList::new();
        self.unmap(pool, address, pages, |frame| frames.push(frame));
        pool.retire_all(frames, pages);
    }

    /// Unmaps up to 512 mapped `pages` from `address`, and hands each frame to `unmapped`.
    #[inline(always)]
    pub fn unmap(
        &mut self,
        pool: &mut Pool,
        address: usize,
        pages: usize,
        mut unmapped: impl FnMut(Frame),
    ) {
        for (address, pages) in by_table(address, pages) {
            let [_, parent, table] = path(address).expect("the pages are mapped");
            for entry in &entries(table)[entry_index(address, 3)..][..pages] {
                unmapped(follow(entry).expect("the page is mapped"));
                entry.set(0);
            }
            if remove_entries(table, pages) {
                if address < layout::STACKS.start {
                    self.note_emptied(address & !(entry_span(2) - 1));
                } else {
                    self.unlink(pool, entry(parent, address, 2), table);
                    if remove_entries(parent, 1) {
                        self.note_emptied(address & !(entry_span(1) - 1));
                    }
                }
            }
        }
    }

    /// Retires the empty tables. An invalidation must come before the next mapping.
    pub fn prune(&mut self, pool: &mut Pool) {
        while let Some(address) = self.emptied.pop() {
            self.prune_path(pool, address);
        }
    }

    /// Retires the empty tables on the way to `address`, lowest first, up to one that is not empty.
    fn prune_path(&mut self, pool: &mut Pool, address: usize) -> Option<()> {
        let first = follow(root_entry(address))?;
        let second = follow(entry(first, address, 1))?;
        let last = follow(entry(second, address, 2));
        if let Some(last) = last {
            remove_entries(last, 0).then(|| self.unlink(pool, entry(second, address, 2), last))?;
        }
        remove_entries(second, last.is_some().into())
            .then(|| self.unlink(pool, entry(first, address, 1), second))?;
        remove_entries(first, 1).then(|| self.unlink(pool, root_entry(address), first))
    }

    fn note_emptied(&mut self, address: usize) {
        // Skip duplicates: a core that destroys neighbouring stacks empties the same table
        // repeatedly.
        let mut recent = self.emptied.iter().rev().take(MAX_CORES);
        if !recent.any(|&noted| noted == address) {
            self.emptied
                .push(address)
                .expect("a full batch is pruned before the next unmapping");
        }
    }

    #[inline(always)]
    fn unlink(&mut self, pool: &mut Pool, link: &AtomicU64, table: Frame) {
        link.set(0);
        pool.retire_table(table);
        self.count -= 1;
    }

    /// The last-level table for `address`, made if need be.
    #[inline(always)]
    fn last_level(&mut self, pool: &mut Pool, address: usize) -> Frame {
        let link = root_entry(address);
        let mut table = follow(link).unwrap_or_else(|| self.link(pool, link));
        for level in [1, 2] {
            let link = entry(table, address, level);
            table = follow(link).unwrap_or_else(|| {
                table.info().used.modify(|used| used + 1);
                self.link(pool, link)
            });
        }
        table
    }

    fn link(&mut self, pool: &mut Pool, link: &AtomicU64) -> Frame {
        let table = pool.alloc_zeroed();
        table.info().used.set(0);
        // No walker may see the table before its zeros.
        fence(Ordering::Release);
        link.set(table.physical() | TABLE_OR_PAGE);
        self.count += 1;
        table
    }
}

/// The frame that is mapped at `address`, in a stack or a region.
#[inline]
pub fn frame_at(address: usize) -> Option<Frame> {
    let [.., table] = path(address)?;
    follow(entry(table, address, 3))
}

/// The tables of levels 1 to 3 for `address`.
#[inline(always)]
fn path(address: usize) -> Option<[Frame; 3]> {
    let first = follow(root_entry(address))?;
    let second = follow(entry(first, address, 1))?;
    Some([first, second, follow(entry(second, address, 2))?])
}

/// Splits a range of pages where it crosses from one last-level table to the next.
#[inline(always)]
fn by_table(mut address: usize, mut pages: usize) -> impl Iterator<Item = (usize, usize)> {
    core::iter::from_fn(move || {
        let run = (address, pages.min(ENTRIES - entry_index(address, 3)));
        address += run.1 * PAGE;
        pages -= run.1;
        (run.1 > 0).then_some(run)
    })
}

/// Counts `count` entries fewer in `table`, and returns whether it is empty.
#[inline(always)]
fn remove_entries(table: Frame, count: usize) -> bool {
    let used = table.info().used.get() - count as u16;
    table.info().used.set(used);
    used == 0
}

#[inline(always)]
fn follow(entry: &AtomicU64) -> Option<Frame> {
    let entry = entry.get();
    // SAFETY: in stacks and regions, a valid entry points to a frame from the pool.
    (entry & VALID != 0).then(|| unsafe { Frame::at(entry & ADDRESS) })
}

#[inline(always)]
fn root_entry(address: usize) -> &'static AtomicU64 {
    &root_table()[entry_index(address, 0)]
}

#[inline(always)]
fn entry(table: Frame, address: usize, level: usize) -> &'static AtomicU64 {
    &entries(table)[entry_index(address, level)]
}

#[inline(always)]
fn entries(table: Frame) -> &'static [AtomicU64; ENTRIES] {
    // SAFETY: this module owns the frame, and keeps no reference past its time as a table.
    unsafe { table.start().cast().as_ref() }
}
