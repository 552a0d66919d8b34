//! A machine for host tests: some RAM, and an MMU whose TLB and walk cache keep every entry for as
//! long as the architecture allows.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use crate::vm::relaxed::RelaxedAccess;
use crate::vm::frame::{FrameInfo, linear};
use paging::{ADDRESS, ENTRIES, PAGE, VALID, entry_index, entry_span};

#[path = "../../arch/paging.rs"]
pub mod paging;

/// The most frames that a test may use.
const FRAMES: usize = 4096;

#[repr(align(4096))]
#[derive(Clone, Copy)]
struct Page([u8; PAGE]);

fn leak_pages(count: usize) -> usize {
    vec![Page([0; PAGE]); count]
        .leak()
        .as_mut_ptr()
        .expose_provenance()
}

thread_local! {
    static RAM: usize = leak_pages(FRAMES + 1);
    static INFO: usize = leak_pages(FRAMES * size_of::<FrameInfo>() / PAGE + 1);
    static ROOT: &'static [AtomicU64; ENTRIES] = Box::leak(Box::new([const { AtomicU64::new(0) }; ENTRIES]));
    /// The cached entries, by level and by the first address that they cover.
    static TLB: RefCell<HashMap<(usize, usize), u64>> = RefCell::default();
    static INVALIDATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Starts this thread's machine afresh, and returns its RAM, which is full of junk.
pub fn reset(frames: usize) -> Range<u64> {
    assert!(frames <= FRAMES);
    root_table().iter().for_each(|entry| entry.set(0));
    TLB.take();
    INVALIDATIONS.set(0);
    // SAFETY: both are this thread's, and the last test has finished with them.
    unsafe {
        linear(PAGE as u64).write_bytes(0xff, frames * PAGE);
        std::ptr::with_exposed_provenance_mut::<FrameInfo>(info_base())
            .write_bytes(0xff, frames + 1);
    }
    PAGE as u64..((frames + 1) * PAGE) as u64
}

/// The word that a core reaches at `address`, unless it faults.
///
/// Panics if a cached entry has been replaced by another, which hardware may answer with an abort.
pub fn word_at(address: usize) -> Option<&'static AtomicU64> {
    TLB.with_borrow_mut(|tlb| {
        let key = |level| (level, address & !(entry_span(level) - 1));
        let mut entries = Some(root_table());
        let mut target = None;
        for level in 0..4 {
            let entry = entries.map_or(0, |entries| entries[entry_index(address, level)].get());
            target = (entry & VALID != 0).then_some(entry & ADDRESS);
            if let Some(target) = target {
                let cached = *tlb.entry(key(level)).or_insert(target);
                assert_eq!(
                    cached, target,
                    "level {level} of {address:#x} changed with no invalidation"
                );
            }
            target = target.or(tlb.get(&key(level)).copied());
            // SAFETY: entries point into this thread's RAM.
            entries = target.map(|table| unsafe { linear(table).cast().as_ref() });
        }
        // SAFETY: as above.
        Some(unsafe { linear(target? + (address % PAGE) as u64).cast().as_ref() })
    })
}

pub fn invalidations() -> usize {
    INVALIDATIONS.get()
}

pub fn invalidate_all() {
    TLB.take();
    INVALIDATIONS.set(INVALIDATIONS.get() + 1);
}

pub fn publish_entries() {}

pub fn root_table() -> &'static [AtomicU64; ENTRIES] {
    ROOT.with(|root| *root)
}

pub fn linear_base() -> usize {
    RAM.with(|base| *base)
}

pub fn info_base() -> usize {
    INFO.with(|base| *base)
}

pub unsafe fn zero(start: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { start.write_bytes(0, len) }
}
