//! Waits that several wakers could end: the cases of a select, a deadline, a priority boost. One
//! compare-and-swap on the goroutine's [`WakeClaim`] decides which of them gets to wake it, as with
//! Go's `g.selectDone`. Such a wait is *claimable*.

use super::deadline;
use super::storage::owner_of;
use crate::cpu::Guard;
use crate::cpu::atomic::{AtomicU32, Ordering::*};
use crate::sched::{self, G, GPtr, WaitReason, Waiting};
use crate::timer::{self, TimerOps};

/// What may end a wait, other than its waker.
#[derive(Clone, Copy)]
pub struct WaitOptions {
    pub deadline: Option<u64>,
    /// The deadline is ignored by deadlock detection.
    pub background: bool,
    /// [`wake_for_boost`] may end the wait, which then returns as if the deadline had come.
    pub wake_on_boost: bool,
}

impl WaitOptions {
    #[inline(always)]
    pub fn until(deadline: Option<u64>) -> Self {
        Self {
            deadline,
            background: false,
            wake_on_boost: false,
        }
    }

    #[inline(always)]
    pub(super) fn is_claimable(self) -> bool {
        self.deadline.is_some() || self.wake_on_boost
    }
}

/// `OPEN` or `OPEN_TO_BOOST` until a waker has claimed the goroutine, and then that one's number.
/// Outside a claimable wait it is never `OPEN_TO_BOOST`.
pub struct WakeClaim(AtomicU32);

const OPEN: u32 = 0;
const OPEN_TO_BOOST: u32 = 1 << 31;
/// A waker claimed the goroutine, and then had nothing for it.
const ABORTED: u32 = u32::MAX - 2;
const BOOSTED: u32 = u32::MAX - 1;
const TIMED_OUT: u32 = u32::MAX;

impl WakeClaim {
    #[inline(always)]
    pub const fn new() -> Self {
        Self(AtomicU32::new(OPEN))
    }
}

/// Starts a claimable wait. Whichever waker claims the goroutine gets its [`Waiting`].
///
/// # Safety
/// The caller calls [`park_claimable`] with the same options before it releases `guard`.
#[inline(always)]
pub unsafe fn prepare_claimable(guard: &Guard, reason: WaitReason, options: WaitOptions) -> GPtr {
    // SAFETY: the caller's promise.
    let g = unsafe { sched::prepare_park(guard, reason) }.into_raw();
    let claim = &G::current(guard).wake_claim.0;
    // `wake_for_boost` takes no queue's lock, so this is what publishes the goroutine to it.
    if options.wake_on_boost {
        claim.store(OPEN_TO_BOOST, Release);
    } else {
        claim.store(OPEN, Relaxed);
    }
    g
}

/// Parks. Returns the number of the waker that claimed the goroutine, or `None` if the deadline came
/// first. After [`abort_claim`] the number is that of no waker.
///
/// # Safety
/// It follows [`prepare_claimable`], under the same guard.
#[inline(always)]
pub unsafe fn park_claimable(guard: &mut Guard, options: WaitOptions) -> Option<u32> {
    const OPS: TimerOps = TimerOps {
        expire: |timer, guard, _| {
            // SAFETY: its goroutine is still in the wait, which cancels the timer before it returns.
            if let Some(g) = unsafe { claim(owner_of(timer), TIMED_OUT) } {
                sched::ready(guard, g);
            }
            None
        },
        has_waiters: |_, _| false,
    };
    // SAFETY: the caller's promise. The timer has expired or is cancelled before the return.
    unsafe {
        let start = |deadline| deadline::start(guard.token(), deadline, !options.background, &OPS);
        let timer = options.deadline.map(start);
        sched::park(guard);
        let winner = G::current(guard).wake_claim.0.load(Relaxed);
        if let Some(timer) = timer.filter(|_| winner != TIMED_OUT) {
            timer::cancel_raw(guard, timer);
        }
        (winner < BOOSTED).then_some(winner)
    }
}

/// Tries to become the one waker of `g`, under a `number` from 1 up.
///
/// # Safety
/// `g` has begun a claimable wait, and cannot return from it meanwhile.
#[inline(always)]
pub(super) unsafe fn claim(g: GPtr, number: u32) -> Option<Waiting> {
    let if_open = |claim| (claim & !OPEN_TO_BOOST == OPEN).then_some(number);
    // SAFETY: the caller's promise, and only one update finds the claim open.
    unsafe {
        // Relaxed, since `ready` publishes whatever else the winner writes.
        let won = g
            .as_ref()
            .wake_claim
            .0
            .try_update(Relaxed, Relaxed, if_open);
        won.ok().map(|_| Waiting::from_raw(g))
    }
}

/// Changes the number under which `g` was claimed to one that no waker uses.
pub(super) fn abort_claim(g: &G) {
    g.wake_claim.0.store(ABORTED, Relaxed);
}

/// Wakes `g` if it is in a wait that a boost may end, and returns whether it was.
///
/// # Safety
/// The descriptor is alive.
pub(super) unsafe fn wake_for_boost(guard: &Guard, g: GPtr) -> bool {
    // SAFETY: the caller's promise.
    let claim = unsafe { &g.as_ref().wake_claim.0 };
    let won = claim.compare_exchange(OPEN_TO_BOOST, BOOSTED, Acquire, Relaxed);
    if won.is_ok() {
        // SAFETY: the claim was open, and this closed it.
        sched::ready(guard, unsafe { Waiting::from_raw(g) });
    }
    won.is_ok()
}
