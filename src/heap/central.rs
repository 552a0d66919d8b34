//! The spans that all cores share (Go's `mcentral`), behind a lock for each size class.

use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;

use crate::cpu::{Guard, SpinLock};
use crate::vm::{self, AllocPriority, Link, RelaxedAccess, SizeClass, Spans};

#[repr(align(64))]
struct Central {
    spans: SpinLock<Spans>,
    /// The blocks that are in use or in a cache. Written under the lock.
    allocated: AtomicUsize,
}

static CENTRAL: [Central; SizeClass::COUNT] = [const {
    Central {
        spans: SpinLock::new(Spans::new()),
        allocated: AtomicUsize::new(0),
    }
}; _];

/// Allocates the free blocks of one span, if there is one. Returns the first, linked to the rest,
/// and their number.
pub fn alloc_batch(guard: &Guard, class: SizeClass) -> Option<(NonNull<u8>, usize)> {
    let central = &CENTRAL[class.index()];
    let mut spans = central.spans.lock(guard);
    let (first, count) = spans.alloc_batch(class)?;
    central.allocated.modify(|blocks| blocks + count);
    Some((first, count))
}

/// Adds a span, and allocates its first block. Getting the frame may mean reclaiming, so this takes
/// the guard only afterwards.
pub fn grow(class: SizeClass, priority: AllocPriority) -> Link {
    let span = vm::alloc_span(priority).ok()?;
    let (guard, central) = (Guard::enter(), &CENTRAL[class.index()]);
    let mut spans = central.spans.lock(&guard);
    central.allocated.modify(|blocks| blocks + 1);
    // SAFETY: the frame is new, and these spans are this class's.
    Some(unsafe { spans.add_span(class, span) })
}

/// Returns blocks to their spans, and emptied spans to the pool.
///
/// # Safety
///
/// The blocks must be of `class`, and unused from now on.
pub unsafe fn free_batch(
    guard: &Guard,
    class: SizeClass,
    blocks: impl Iterator<Item = NonNull<u8>>,
) {
    let central = &CENTRAL[class.index()];
    let mut emptied = heapless::Vec::<_, 16>::new();
    let mut spans = central.spans.lock(guard);
    let mut count = 0;
    // SAFETY: the caller's promise, and nothing is left in an emptied span.
    unsafe {
        for block in blocks {
            count += 1;
            if let Some(span) = spans.free(block)
                && let Err(span) = emptied.push(span)
            {
                vm::free_spans(&emptied);
                emptied = heapless::Vec::from_array([span]);
            }
        }
        central.allocated.modify(|blocks| blocks - count);
        drop(spans);
        if !emptied.is_empty() {
            vm::free_spans(&emptied);
        }
    }
}

/// The bytes in all blocks that are in use or in a cache.
pub fn allocated_bytes() -> usize {
    SizeClass::all()
        .map(|class| CENTRAL[class.index()].allocated.get() * class.size())
        .sum()
}
