//! Each core's cache of free blocks (Go's `mcache`): one free list for each size class.
//!
//! Only the guard protects a cache, so another core may empty it only through `remote_drain`.

use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use super::central;
use crate::cpu::{Guard, MAX_CORES, PerCore};
use crate::vm::{self, Link, RelaxedAccess, SizeClass};

/// The most blocks that go back to their spans in one step.
const BATCH: usize = 24;
/// The most blocks of one class that a core keeps.
const MAX_BLOCKS: usize = 512;

/// The free list of one class. Only its own core writes to it, or a remote drain. Any core may read
/// the count, for the statistics.
#[repr(align(16))]
struct Bin {
    first: AtomicPtr<u8>,
    count: AtomicU32,
    /// The count at which freeing takes the slow path: 0 at first, and while blocks are poisoned.
    limit: AtomicU32,
}

/// A power of two in size, so that finding a core's bins takes a shift.
type Bins = [Bin; SizeClass::COUNT.next_power_of_two()];

static BINS: PerCore<Bins> = PerCore::new(
    [const {
        [const {
            Bin {
                first: AtomicPtr::new(ptr::null_mut()),
                count: AtomicU32::new(0),
                limit: AtomicU32::new(0),
            }
        }; _]
    }; MAX_CORES],
);

impl Bin {
    #[inline(always)]
    fn pop(&self) -> Link {
        let block = NonNull::new(self.first.load(Relaxed))?;
        // SAFETY: a free block starts with a link.
        self.first.store(unsafe { block.cast().read() }, Relaxed);
        self.count.modify(|count| count.wrapping_sub(1));
        Some(block)
    }

    /// # Safety
    ///
    /// The block must be free and of the bin's class, and `count` the bin's.
    #[inline(always)]
    unsafe fn push(&self, block: NonNull<u8>, count: u32) {
        // SAFETY: the caller's promise.
        unsafe { block.cast().write(self.first.load(Relaxed)) };
        self.first.store(block.as_ptr(), Relaxed);
        self.count.set(count.wrapping_add(1));
    }

    /// Returns up to `count` blocks to their spans.
    fn release(&self, guard: &Guard, class: SizeClass, count: usize) {
        // SAFETY: a bin holds free blocks of its class.
        unsafe {
            central::free_batch(guard, class, core::iter::from_fn(|| self.pop()).take(count))
        };
    }
}

/// Takes a block, if this core has one.
#[inline(always)]
pub fn alloc(guard: &Guard, class: SizeClass) -> Link {
    BINS.get(guard)[class.index()].pop()
}

/// Fills this core's empty bin from the spans that there are, and takes a block from it.
#[inline]
pub fn refill(guard: &Guard, class: SizeClass) -> Link {
    let (first, count) = central::alloc_batch(guard, class)?;
    let bin = &BINS.get(guard)[class.index()];
    bin.first.store(first.as_ptr(), Relaxed);
    bin.count.set(count as u32);
    bin.pop()
}

/// Puts a block in this core's cache.
///
/// # Safety
///
/// It must be of `class`, and unused from now on.
#[inline(always)]
pub unsafe fn free(guard: &Guard, class: SizeClass, block: NonNull<u8>) {
    let bin = &BINS.get(guard)[class.index()];
    let count = bin.count.get();
    // SAFETY: the caller's promise.
    unsafe {
        if count < bin.limit.get() {
            bin.push(block, count)
        } else {
            free_slow(class, block)
        }
    }
}

/// # Safety
///
/// As for [`free`].
#[cold]
#[inline(never)]
unsafe fn free_slow(class: SizeClass, block: NonNull<u8>) {
    /// How many bytes of one class a core keeps.
    const BIN_BYTES: usize = 64 << 10;
    // A second guard, so that the fast path need not store its own in memory to pass it here.
    let guard = Guard::enter();
    let bin = &BINS.get(&guard)[class.index()];
    let limit = (BIN_BYTES / class.size()).min(MAX_BLOCKS);
    if bin.count.get() as usize >= limit {
        bin.release(&guard, class, (limit / 2).min(BATCH));
    }
    if vm::is_poisoning() {
        // SAFETY: the block is free now.
        unsafe { block.write_bytes(vm::POISON, class.size()) };
    } else {
        bin.limit.set(limit as u32);
    }
    // SAFETY: the caller's promise.
    unsafe { bin.push(block, bin.count.get()) };
}

/// Returns a batch of this core's blocks to their spans. Returns false if it had none.
pub fn drain_own_cache(guard: &Guard) -> bool {
    // SAFETY: the guard is held.
    unsafe { drain(guard, guard.core_index()) }
}

/// Like [`drain_own_cache`], for any core.
///
/// # Safety
///
/// Nothing else may use that core's cache meanwhile.
pub unsafe fn drain(guard: &Guard, core: usize) -> bool {
    first_nonempty(core)
        .map(|(class, bin)| bin.release(guard, class, BATCH))
        .is_some()
}

pub fn is_empty(core: usize) -> bool {
    first_nonempty(core).is_none()
}

fn first_nonempty(core: usize) -> Option<(SizeClass, &'static Bin)> {
    SizeClass::all()
        .zip(BINS.of(core))
        .find(|(_, bin)| bin.count.get() > 0)
}

/// The bytes in every core's cache.
pub fn cached_bytes() -> usize {
    let bins = BINS.iter().flat_map(|bins| SizeClass::all().zip(bins));
    bins.map(|(class, bin)| bin.count.get() as usize * class.size())
        .sum()
}
