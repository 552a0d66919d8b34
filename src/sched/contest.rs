//! Waits that several wakers compete to end: the cases of a select, a deadline, a nudge. One
//! compare-and-swap on the goroutine decides which of them wakes it.

use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::*;

use super::g::{G, GPtr};
use super::park::{park, prepare};
use super::timer_queue::Fire;
use super::{Timer, WaitReason, alarm, ready};
use crate::cpu::{Guard, Guarded};

/// What else than a waker may end a wait.
#[derive(Clone, Copy)]
pub struct Terms {
    pub deadline: Option<u64>,
    /// The deadline is the runtime's own, and hides no deadlock.
    pub background: bool,
    /// [`nudge`] may end it, which counts as the deadline.
    pub nudgeable: bool,
}

impl Terms {
    #[inline(always)]
    pub fn until(deadline: Option<u64>) -> Self {
        Self {
            deadline,
            background: false,
            nudgeable: false,
        }
    }

    #[inline(always)]
    pub fn is_contested(self) -> bool {
        self.deadline.is_some() || self.nudgeable
    }
}

/// A goroutine's `winner` is 0 or this while the contest is open, and then the winner's number.
const NUDGEABLE: u32 = 1 << 31;
const NUDGED: u32 = u32::MAX - 1;
const TIMED_OUT: u32 = u32::MAX;

/// Starts a wait that several wakers compete to end.
#[inline(always)]
pub fn prepare_contest(guard: &Guard, reason: WaitReason, terms: Terms) -> GPtr {
    let g = prepare(guard, reason);
    // A nudge takes no queue's lock, so this is what publishes the goroutine to it.
    if terms.nudgeable {
        g.winner.store(NUDGEABLE, Release)
    } else {
        g.winner.store(0, Relaxed)
    }
    g
}

/// Tries to become the one waker of `g`, under a `number` from 1 up.
#[inline(always)]
pub(super) fn claim(g: GPtr, number: u32) -> bool {
    // The winner passes everything else on through `ready`.
    let win = |winner| (winner & !NUDGEABLE == 0).then_some(number);
    g.winner.try_update(Relaxed, Relaxed, win).is_ok()
}

/// Wakes `g` if it is in a wait that allows this, and tells whether it was.
pub(super) fn nudge(guard: &Guard, g: GPtr) -> bool {
    let won = g
        .winner
        .compare_exchange(NUDGEABLE, NUDGED, Acquire, Relaxed)
        .is_ok();
    if won {
        ready(guard, g);
    }
    won
}

/// Changes the number under which the caller has claimed `g` to one that no waker uses.
pub(super) fn void_claim(g: GPtr) {
    g.winner.store(NUDGED - 1, Relaxed);
}

/// Parks after [`prepare_contest`]. Returns the number of the waker that won, or `None` if the
/// deadline came first.
#[inline(always)]
pub fn park_contested(guard: &mut Guard, terms: Terms) -> Option<u32> {
    let timer = terms
        .deadline
        .map(|deadline| start_timer(guard.proof(), deadline, terms.background, time_out));
    park(guard);
    let winner = GPtr::current(guard).winner.load(Relaxed);
    if let Some(timer) = timer.filter(|_| winner != TIMED_OUT) {
        // SAFETY: it lies in this goroutine's descriptor, and nobody else starts or cancels it.
        unsafe { alarm::cancel(guard, timer) };
    }
    (winner < NUDGED).then_some(winner)
}

/// Starts the timer in the running goroutine's descriptor.
#[inline(never)]
pub(super) fn start_timer(
    proof: Guarded,
    deadline: u64,
    background: bool,
    fire: Fire,
) -> NonNull<Timer> {
    let guard = &proof.guard();
    // SAFETY: the field lies inside the descriptor. The timer is idle, because every wait ends
    // with it fired or cancelled, and for the same reason it outlives its time in the queue.
    unsafe {
        let timer = GPtr::current(guard)
            .0
            .byte_add(offset_of!(G, timer))
            .cast::<Timer>();
        timer.write(Timer::new(fire).background(background));
        alarm::start(guard, timer, deadline);
        timer
    }
}

/// # Safety
/// The timer came from [`start_timer`].
#[inline(always)]
pub(super) unsafe fn timer_owner(timer: NonNull<Timer>) -> GPtr {
    // SAFETY: the caller's promise.
    GPtr(unsafe { timer.byte_sub(offset_of!(G, timer)).cast() })
}

unsafe fn time_out(timer: NonNull<Timer>, guard: &Guard, _now: u64) -> Option<u64> {
    // SAFETY: only `park_contested` uses this function, with `start_timer`.
    let g = unsafe { timer_owner(timer) };
    if claim(g, TIMED_OUT) {
        ready(guard, g);
    }
    None
}
