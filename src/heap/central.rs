//! The spans that all cores share, behind a lock for each class.

use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;

use crate::cpu::{Guard, SpinLock};
use crate::vm::{self, AllocPriority, Class, Field, Link, Spans};

#[repr(align(64))]
struct Central {
    spans: SpinLock<Spans>,
    /// The blocks that are in use or in a cache. Written under the lock.
    handed_out: AtomicUsize,
}

static CENTRAL: [Central; Class::COUNT] = [const {
    Central {
        spans: SpinLock::new(Spans::new()),
        handed_out: AtomicUsize::new(0),
    }
}; _];

/// Takes up to a span's worth of blocks: the first, linked to the rest, and their number.
pub fn take(guard: &Guard, class: Class, priority: AllocPriority) -> Option<(NonNull<u8>, usize)> {
    let central = &CENTRAL[class.index()];
    let mut spans = central.spans.lock(guard);
    let (first, count) = match spans.take_span(class) {
        Some(blocks) => blocks,
        None => {
            // Getting a frame can mean packing stacks, which is too long to keep others waiting.
            drop(spans);
            let span = vm::take_span(priority).ok()?;
            spans = central.spans.lock(guard);
            // SAFETY: the frame is new, and these spans are this class's. The block is free.
            unsafe {
                let first = spans.open(class, span);
                let rest = spans.take_span(class);
                first.cast::<Link>().write(rest.map(|(second, _)| second));
                (first, 1 + rest.map_or(0, |(_, count)| count))
            }
        }
    };
    central.handed_out.change(|blocks| blocks + count);
    Some((first, count))
}

/// Gives blocks back to their spans, and emptied spans back to the pool.
///
/// # Safety
///
/// The blocks must be of `class`, and unused from now on.
pub unsafe fn give(guard: &Guard, class: Class, blocks: impl Iterator<Item = NonNull<u8>>) {
    let central = &CENTRAL[class.index()];
    let mut emptied = heapless::Vec::<_, 16>::new();
    let mut spans = central.spans.lock(guard);
    let mut count = 0;
    // SAFETY: the caller's promise, and nothing is left in an emptied span.
    unsafe {
        for block in blocks {
            count += 1;
            if let Some(span) = spans.give(block)
                && let Err(span) = emptied.push(span)
            {
                vm::give_spans(&emptied);
                emptied = heapless::Vec::from_array([span]);
            }
        }
        central.handed_out.change(|blocks| blocks - count);
        drop(spans);
        if !emptied.is_empty() {
            vm::give_spans(&emptied);
        }
    }
}

/// The bytes in all blocks that are in use or in a cache.
pub fn handed_out_bytes() -> usize {
    Class::all()
        .map(|class| CENTRAL[class.index()].handed_out.get() * class.size())
        .sum()
}
