//! Per-goroutine memory that selects reuse, so that a select in a loop does not allocate.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, UnsafeCell};
use core::ptr::NonNull;

use super::select_list::{Block, Lists};
use crate::cpu::Guard;
use crate::sched::LocalKey;
use crate::wait::Waiter;

pub static SCRATCH: LocalKey<Scratch> = LocalKey::new();

#[derive(Default)]
pub struct Scratch {
    /// Empty: only its capacity is used.
    waiters: UnsafeCell<Vec<Waiter>>,
    /// The emptied lists of a `Select`.
    pub lists: Cell<Option<Box<Lists>>>,
    pub block: Cell<Option<Block>>,
}

// SAFETY: it holds only spare capacity and uninitialised memory.
unsafe impl Send for Scratch {}

/// The running goroutine's space for the waiters of a `select!` (Go's `sudog`s), if it has as many as
/// `count`. It may be used for one wait, which is no handler's.
#[inline(always)]
pub fn waiters(guard: &Guard, count: usize) -> Option<NonNull<Waiter>> {
    // SAFETY: only this file touches the field, under the guard, and keeps no reference.
    let waiters = unsafe { &mut *SCRATCH.get(guard)?.waiters.get() };
    (waiters.capacity() >= count).then(|| NonNull::from_mut(waiters.spare_capacity_mut()).cast())
}

/// Like [`waiters`], and allocates them if it must and can.
///
/// # Safety
/// The caller is no handler, and is in no wait.
pub unsafe fn reserve_waiters(count: usize) -> Option<NonNull<Waiter>> {
    if let found @ Some(_) = waiters(&Guard::enter(), count) {
        return found;
    }
    SCRATCH.init();
    let mut larger = Vec::new();
    larger.try_reserve_exact(count).ok()?;
    let guard = Guard::enter();
    // SAFETY: as in `waiters`, and by the caller's promise the old ones are on no queue.
    unsafe { *SCRATCH.get(&guard)?.waiters.get() = larger };
    waiters(&guard, count)
}
