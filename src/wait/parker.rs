//! Parking a goroutine until a [`Waker`] is woken or a deadline comes, as `block_on` does.
//!
//! The deadline is that of the goroutine's own wait. So it needs no memory, and is served at that
//! goroutine's priority.

use alloc::boxed::Box;
use core::mem;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicUsize, fence};
use core::task::{RawWaker, RawWakerVTable, Waker};

use super::WaitLock;
use crate::cpu::clock::{self, NEVER};
use crate::heap;
use crate::sched::WaitReason;
use crate::vm::{AllocPriority, OutOfMemory};

/// What the wakers of one `block_on` share. It is counted by hand, since an `Arc` cannot be had after
/// the program has been refused memory.
pub struct Parker {
    wakers: AtomicUsize,
    state: WaitLock<State>,
}

struct State {
    woken: bool,
    deadline: u64,
}

/// The data of a waker with this table is a boxed [`Parker`], which counts that waker.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

impl Parker {
    /// Makes a parker, and gives the first waker for it.
    #[inline]
    pub fn new_waker() -> Result<Waker, OutOfMemory> {
        let (woken, deadline) = (false, NEVER);
        let parker = Self {
            wakers: AtomicUsize::new(1),
            state: WaitLock::new(State { woken, deadline }),
        };
        let parker = heap::try_box(parker, AllocPriority::Runtime).or(Err(OutOfMemory))?;
        let parker = Box::into_raw(parker);
        // SAFETY: the data is what `VTABLE` expects, and its functions work from any core.
        Ok(unsafe { Waker::new(parker.cast(), &VTABLE) })
    }

    /// The parker that `waker` belongs to, if any.
    #[inline]
    pub fn of(waker: &Waker) -> Option<&Self> {
        // SAFETY: the rule of `VTABLE`. The waker's count keeps the parker alive.
        core::ptr::eq(waker.vtable(), &VTABLE).then(|| unsafe { &*waker.data().cast() })
    }

    /// Has it count as woken at `deadline`, unless it has an earlier one. Handlers may call it.
    pub fn wake_by(&self, deadline: u64) {
        let mut state = self.state.lock();
        if deadline < state.deadline {
            state.deadline = deadline;
            // A goroutine that is parked already parks again, with this deadline.
            state.wake_one();
        }
    }

    /// Parks until it has been woken, unless that has happened since the last call.
    pub fn park(&self) {
        loop {
            let mut state = self.state.lock();
            let deadline = Some(state.deadline).filter(|&deadline| deadline != NEVER);
            if deadline.is_some_and(|deadline| deadline <= clock::now()) {
                (state.woken, state.deadline) = (true, NEVER);
            }
            if mem::take(&mut state.woken) {
                return;
            }
            state.wait(WaitReason::Future, 0, deadline);
        }
    }
}

/// # Safety
/// For this and the other three: `data` is that of a live waker with [`VTABLE`].
unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the caller's promise. A count of 64 bits does not overflow one at a time.
    unsafe { &*data.cast::<Parker>() }
        .wakers
        .fetch_add(1, Relaxed);
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: the caller's promise, and it gives the waker up.
    unsafe {
        wake_by_ref(data);
        release(data);
    }
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: the caller's promise.
    let mut state = unsafe { &*data.cast::<Parker>() }.state.lock();
    state.woken = true;
    state.wake_one();
}

unsafe fn release(data: *const ()) {
    let parker = data.cast::<Parker>().cast_mut();
    // SAFETY: the caller's promise. As in `Arc`, the last count sees every other's accesses.
    unsafe {
        if (*parker).wakers.fetch_sub(1, Release) == 1 {
            fence(Acquire);
            drop(Box::from_raw(parker));
        }
    }
}
