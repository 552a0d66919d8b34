//! A machine for host tests: some RAM, and an MMU whose TLB and walk cache keep every entry for as
//! long as the architecture allows.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
#[cfg(not(loom))]
pub use std::sync::atomic::AtomicUsize as AtomicWord;

#[cfg(loom)]
use super::cores;
#[cfg(loom)]
pub use super::cores::AtomicWord;
use crate::vm::frame::{FrameInfo, linear};
use crate::vm::free_map::BlockInfo;
use crate::vm::relaxed::RelaxedAccess;
use crate::vm::space::AddressSpace;
use paging::{ADDRESS, ENTRIES, PAGE, VALID, entry_index, entry_span};

#[expect(dead_code, reason = "only `native` maps code and devices")]
#[path = "../../arch/paging.rs"]
pub mod paging;

/// The most frames that a test may use.
const FRAMES: usize = 4096;

#[repr(C, align(4096))]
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
    static BLOCK_INFO: usize = leak_pages(1);
    static ROOT: &'static [AtomicU64; ENTRIES] = Box::leak(Box::new([const { AtomicU64::new(0) }; ENTRIES]));
    /// The cached entries, by level and by the first address that they cover.
    static TLB: RefCell<HashMap<(usize, usize), u64>> = RefCell::default();
    static SPACE: RefCell<Option<Box<AddressSpace>>> = const { RefCell::new(None) };
    static ASSISTS_FROM_ALL: Cell<usize> = const { Cell::new(0) };
    static INVALIDATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Starts this thread's machine afresh, and returns its RAM, which is full of junk.
pub fn reset(frames: usize) -> Range<u64> {
    assert!(frames <= FRAMES);
    root_table().iter().for_each(|entry| entry.set(0));
    TLB.take();
    INVALIDATIONS.set(0);
    ASSISTS_FROM_ALL.set(0);
    // SAFETY: all are this thread's, and the last test has finished with them.
    unsafe {
        linear(PAGE as u64).write_bytes(0xff, frames * PAGE);
        std::ptr::with_exposed_provenance_mut::<FrameInfo>(info_base())
            .write_bytes(0xff, frames + 1);
        std::ptr::with_exposed_provenance_mut::<BlockInfo>(block_info_base())
            .write_bytes(0xff, frames / ENTRIES + 1);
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
    #[cfg(loom)]
    cores::wait_for_remote_accesses();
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

pub fn block_info_base() -> usize {
    BLOCK_INFO.with(|base| *base)
}

pub fn physical_address(address: usize) -> Option<u64> {
    word_at(address).map(|word| (word.as_ptr().addr() - linear_base()) as u64)
}

/// Makes `space` the one that the functions of `operations` work on.
pub fn install(space: Box<AddressSpace>) {
    SPACE.set(Some(space));
}

pub fn with_space<R>(step: impl FnOnce(&mut AddressSpace) -> R) -> R {
    let step = || SPACE.with_borrow_mut(|space| step(space.as_mut().expect("one is installed")));
    #[cfg(loom)]
    let step = || cores::locked(step);
    step()
}

/// Loom tries every order of taking the lock, so nothing need be done for fairness.
pub fn yield_lock() {}

/// A test assists when it chooses to.
pub fn request_assist(_is_debtor: bool) {}

pub fn request_assist_from_all() {
    ASSISTS_FROM_ALL.set(ASSISTS_FROM_ALL.get() + 1);
}

/// How often every core has been asked to assist.
pub fn assists_from_all() -> usize {
    ASSISTS_FROM_ALL.get()
}

pub fn is_guarded() -> bool {
    false
}

/// Tests run as if on G0.
pub fn on_goroutine_stack() -> bool {
    false
}

pub fn goroutine_stack_pointer() -> usize {
    unreachable!("no test runs on a goroutine's stack")
}

pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { from.copy_to_nonoverlapping(to, len) };
    #[cfg(loom)]
    cores::record_copy(from, to, len);
}

pub unsafe fn zero(start: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { start.write_bytes(0, len) }
}
