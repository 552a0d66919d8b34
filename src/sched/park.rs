//! Stopping the running goroutine: to wait, to sleep, or to let others run.
//!
//! To wait, a goroutine calls [`prepare`], publishes itself to its wakers, and calls [`park`], all
//! under one guard. The switch is inlined into the caller, so that the compiler saves only the
//! registers that are live there; choosing whom to switch to is not. A debug build inlines
//! no further than the public operation, which keeps it small and quick to compile.

use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::*;

use super::attention::TRACE;
use super::g::{G, GPtr};
use super::m::M;
use super::observe::{self, Stop};
use super::p::Held;
use super::pick::{self, Quick};
use super::{Timer, WaitReason, alarm, lifecycle, preempt, ready};
use crate::arch::switch::switch;
use crate::cpu::{Guard, Guarded, fatal};

/// Marks the running goroutine as waiting, and returns it for its wakers to find.
#[inline(always)]
pub fn prepare(guard: &Guard, reason: WaitReason) -> GPtr {
    if guard.is_nested() {
        cannot_block(guard.proof(), reason.text());
    }
    let g = GPtr::current(guard);
    g.mark_waiting(reason);
    if M::current(guard).attention.has(TRACE) {
        observe::parking(guard.proof(), reason);
    }
    g
}

#[cold]
#[inline(never)]
fn cannot_block(proof: Guarded, operation: &str) -> ! {
    if proof.guard().core().in_handler.load(Relaxed) {
        fatal!("blocking operation ({operation}) in an interrupt handler");
    }
    fatal!("blocking operation ({operation}) in a critical section");
}

/// Runs other goroutines until this one has been made ready. It may then be on another core.
#[inline(always)]
pub fn park(guard: &mut Guard) {
    switch_to(guard, successor(guard.proof()));
}

#[inline(never)]
fn successor(proof: Guarded) -> GPtr {
    let guard = &proof.guard();
    let next = pick::next(guard);
    // A parent that waits for the child it has just spawned is common enough to be quick.
    if next.needs_setup.get() && lifecycle::bind_warm_stack(guard, next) {
        return next;
    }
    lifecycle::set_up(guard, next)
}

/// Switches to `next`, which this core has taken and set up, or to the scheduler if it is G0.
#[inline(always)]
pub(super) fn switch_to(guard: &mut Guard, next: GPtr) {
    // SAFETY: the outermost guard is held, so nothing else masks interrupts. Both have stacks, and
    // this core is the holder of both.
    unsafe {
        switch(
            GPtr::current(guard).stack_word(),
            next.task(),
            next.stack_word(),
        );
        guard.assume_outermost();
    }
}

/// Lets the other runnable goroutines have a turn, like Go's `runtime.Gosched`.
///
/// Nothing needs this to make progress, since goroutines are preempted.
#[cfg_attr(debug_assertions, inline(never))]
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn yield_now() {
    let mut guard = Guard::enter();
    if guard.is_nested() {
        cannot_block(guard.proof(), "yield");
    }
    if let Some(next) = step_aside(&guard) {
        switch_to(&mut guard, next);
    }
}

#[inline(always)]
fn step_aside(guard: &Guard) -> Option<GPtr> {
    let g = GPtr::current(guard);
    let mut poll = false;
    if let Some(held) = Held::unless(guard, u32::MAX).filter(|_| g.route.is_plain()) {
        match pick::quickly(held) {
            Quick::Found(next) => {
                held.push(g);
                return Some(lifecycle::set_up(guard, next));
            }
            Quick::Poll => poll = true,
            Quick::Nothing => {}
        }
    }
    preempt::give_way(guard.proof(), Stop::Yield, poll)
}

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
        .map(|deadline| start_timer(guard.proof(), deadline, terms.background));
    park(guard);
    let winner = GPtr::current(guard).winner.load(Relaxed);
    if let Some(timer) = timer.filter(|_| winner != TIMED_OUT) {
        // SAFETY: it lies in this goroutine's descriptor, and nobody else starts or cancels it.
        unsafe { alarm::cancel(guard, timer) };
    }
    (winner < NUDGED).then_some(winner)
}

/// Parks until `deadline`. A `background` sleep is the runtime's own, and hides no deadlock.
#[cfg_attr(debug_assertions, inline(never))]
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn sleep(deadline: u64, background: bool) {
    let mut guard = Guard::enter();
    prepare_contest(&guard, WaitReason::Sleep, Terms::until(Some(deadline)));
    start_timer(guard.proof(), deadline, background);
    park(&mut guard);
}

#[inline(never)]
fn start_timer(proof: Guarded, deadline: u64, background: bool) -> NonNull<Timer> {
    let guard = &proof.guard();
    // SAFETY: the field lies inside the descriptor. The timer is idle, because every wait ends
    // with it fired or cancelled, and for the same reason it outlives its time in the queue.
    unsafe {
        let timer = GPtr::current(guard)
            .0
            .byte_add(offset_of!(G, timer))
            .cast::<Timer>();
        timer.write(Timer::new(time_out).background(background));
        alarm::start(guard, timer, deadline);
        timer
    }
}

unsafe fn time_out(timer: NonNull<Timer>, guard: &Guard, _now: u64) -> Option<u64> {
    // SAFETY: only `start_timer` uses this function, for the timer inside a descriptor.
    let g = GPtr(unsafe { timer.byte_sub(offset_of!(G, timer)).cast() });
    if claim(g, TIMED_OUT) {
        ready(guard, g);
    }
    None
}
