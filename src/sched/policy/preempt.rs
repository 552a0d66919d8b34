//! Taking the core from a goroutine that could go on running: Go's `asyncPreempt` and `goschedImpl`.
//!
//! Every interrupt ends in [`need_resched`]. If that says yes, the vector copies the saved registers
//! to the goroutine's own stack and calls [`preempted`] there, which queues the goroutine and
//! switches, much as [`yield_now`] does. A goroutine that wakes a higher one needs no interrupt:
//! releasing its guard calls [`deferred_preemption`].

use super::tick::end_slice_if_expired;
use super::{core_priority, pick, pin, timers};
use crate::arch::interrupts;
use crate::arch::vectors::Frame;
use crate::cpu::atomic::{Ordering::*, fence};
use crate::cpu::{Guard, GuardToken};
use crate::machine::interrupt::{dispatch, send_ipi};
use crate::sched::m::{M, ThisM};
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::queue::{Place, enqueue, global};
use crate::sched::task::assist;
use crate::sched::task::attrs::Priority;
use crate::sched::task::g::G;
use crate::sched::task::park::cannot_block;
use crate::sched::task::state::Runnable;
use crate::sched::task::switch::Next;
use crate::sched::{idle, stats, trace};

/// Why a goroutine that could go on running stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    Yield,
    SliceExpired,
    /// A goroutine of a higher priority, or another core's need for the P.
    Preempted,
    /// It came out of `blocking` and found no P.
    NoP,
}

/// Lets the other runnable goroutines have a turn, like Go's `runtime.Gosched`.
///
/// Nothing needs this to make progress, since goroutines are preempted.
#[cfg_attr(debug_assertions, inline(never))]
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn yield_now() {
    let mut guard = Guard::enter();
    if guard.is_nested() {
        cannot_block(guard.token(), "yield");
    }
    // SAFETY: the guard is the outermost, and the switch follows at once.
    unsafe {
        if let Some(next) = reschedule_for_yield(&guard) {
            next.switch(&mut guard);
        }
    }
}

/// [`reschedule`], with the fast path inlined.
///
/// # Safety
/// As for `reschedule`.
#[inline(always)]
unsafe fn reschedule_for_yield(guard: &Guard) -> Option<Next> {
    let mut poll_global = false;
    let is_default = |_: &OwnedP| {
        before_queueing_self();
        G::current(guard).attrs.is_default()
    };
    if let Some(p) = OwnedP::unless_pending(guard, Pending::all()).filter(is_default) {
        poll_global = p.count_switch();
        // SAFETY: the caller's promise, and `p` is not used after the setup.
        unsafe {
            if !poll_global && let Some(next) = p.get_and_put(|| Runnable::from_current(guard)) {
                return Some(Next::from(next).set_up(guard));
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe { reschedule(guard.token(), StopReason::Yield, poll_global) }
}

/// Comes between entering the guard and reading the priority to queue the running goroutine at. So a
/// core that boosts it either sees the guard or has its boost seen: see [`boost`](super::boost).
#[inline(always)]
pub(super) fn before_queueing_self() {
    fence(SeqCst);
}

/// Has `m` call [`need_resched`] as soon as it is outside the guard (Go's `preemptone`).
#[inline]
pub fn resched_core(guard: &Guard, m: &M) {
    let is_this_core = m.index() == guard.core_index();
    if is_this_core && guard.in_interrupt() {
        // It does so when the interrupt ends.
    } else if is_this_core && !G::current(guard).is_placeholder() {
        guard.defer_preemption();
    } else {
        send_ipi(m.index());
    }
}

/// For `g`, which this core has picked at `priority`: has the core look again if a boost has ended since
/// `g` was queued.
#[inline(always)]
pub(super) fn recheck_boost(guard: &Guard, g: &G, priority: Priority) {
    if g.attrs.priority() != priority {
        resched_core(guard, ThisM::get(guard));
    }
}

/// Handles an interrupt of a running goroutine, and returns whether to preempt it.
///
/// # Safety
/// Only the interrupt vector calls it, for an unguarded goroutine. If it returns true, the vector
/// calls [`preempted`].
pub unsafe extern "C" fn interrupt_entry(frame: &Frame) -> bool {
    let guard = Guard::enter();
    let on_exit = || {
        let preempt = need_resched(&guard);
        // Only assembly can be caught with SP misaligned, and a frame cannot be put there.
        if preempt && !Frame::goroutine_stack_pointer().is_multiple_of(16) {
            cancel_handoff(guard.token());
            return false;
        }
        if !preempt {
            assist::work(&guard, frame);
        }
        preempt
    };
    // SAFETY: an exception is masked and on the system stack. The goroutine was not guarded, so it
    // holds no lock.
    let handle = || unsafe { dispatch(&guard, Some(frame), on_exit) };
    let preempt = stats::uncharged(ThisM::get(&guard), handle);
    if preempt {
        core::mem::forget(guard);
    } else {
        // SAFETY: the exception returns to the mask that it found.
        unsafe { guard.release_masked() };
    }
    preempt
}

/// Switches away from an interrupted goroutine, and returns when that is resumed.
///
/// # Safety
/// Only the interrupt vector calls it, on the goroutine's own stack, after [`interrupt_entry`] has
/// returned true. An exception return follows.
pub unsafe extern "C" fn preempted() {
    // SAFETY: `interrupt_entry` left the goroutine guarded for this, by its only guard. The switch
    // follows at once.
    let guard = unsafe {
        let mut guard = Guard::adopt();
        let next = match ThisM::get(&guard).take_handoff() {
            Some(urgent) => Some(prepare_handoff(&guard, urgent)),
            None => preempt(guard.token()),
        };
        if let Some(next) = next {
            next.switch(&mut guard);
        }
        guard
    };
    // An interrupt before the frame is off the stack could preempt again, and put another on top.
    interrupts::mask();
    assist::resume(&guard);
    clear_deferred(&guard);
    // SAFETY: the core is masked, and the exception return follows.
    unsafe { guard.release_masked() };
}

/// Called when a goroutine that has woken a higher one releases its outermost guard.
pub fn deferred_preemption() {
    let mut guard = Guard::enter();
    if !guard.is_nested() && need_resched(&guard) {
        // SAFETY: the guard is the outermost, and the switch follows at once.
        unsafe {
            if let Some(next) = preempt(guard.token()) {
                next.switch(&mut guard);
            }
        }
    }
    // Or the guard's release would call this again, and again, deeper in the stack each time.
    send_deferred_preemption(&guard);
}

/// For a core that will unmask by other means than releasing the guard. A deferred interrupt is
/// still pending at the controller, and a deferred preemption becomes an IPI.
#[inline(always)]
pub fn clear_deferred(guard: &Guard) {
    guard.core().has_deferred.store(false, Relaxed);
    send_deferred_preemption(guard);
}

#[inline(always)]
fn send_deferred_preemption(guard: &Guard) {
    let core = guard.core();
    if core.preemption_deferred.load(Relaxed) {
        core.preemption_deferred.store(false, Relaxed);
        send_ipi(core.index);
    }
}

/// Whether the running goroutine should give up the core. If not, it begins a new slice if the last
/// has expired.
#[inline(always)]
fn need_resched(guard: &Guard) -> bool {
    let m = ThisM::get(guard);
    let requests = Pending::URGENT | Pending::WOKEN | Pending::PINNED | Pending::RELEASE_P;
    let may_need = || m.slice_expired.get() || m.has_pending(requests);
    m.has_handoff() || may_need() && need_resched_slow(guard.token())
}

#[inline(never)]
fn need_resched_slow(token: GuardToken) -> bool {
    let guard = &token.guard();
    let priority = G::current(guard).attrs.priority();
    timers::fire_if_next(guard);
    let is_outranked =
        OwnedP::current(guard).is_some() && global::URGENT.highest() > Some(priority);
    if is_outranked || ThisM::get(guard).has_handoff() {
        return true;
    }
    let needed = is_other_work_due(token, priority);
    if !needed {
        // A preempted goroutine may be waiting in run-next, and its slice ends all the same.
        end_slice_if_expired(guard);
    }
    needed
}

/// Whether a goroutine above `priority` is queued, or an equal one and the slice has expired. It also
/// publishes `priority` as the core's, since a demotion may have changed it.
#[inline(never)]
fn is_other_work_due(token: GuardToken, priority: Priority) -> bool {
    let guard = &token.guard();
    let m = ThisM::get(guard);
    let goes_first = |other: Option<Priority>| {
        other > Some(priority) || m.slice_expired.get() && other == Some(priority)
    };
    if goes_first(m.pinned.highest()) {
        return true;
    }
    let global = || (global::len() != 0).then_some(Priority::Normal);
    let Some(p) = OwnedP::current(guard) else {
        // Inside `blocking`, it gives way only to work that no other core can run.
        let state = idle::snapshot(guard);
        return !pin::is_reserved(m)
            && !state.free_ps().is_empty()
            && (goes_first(global::URGENT.highest())
                || state.owned_ps().is_empty() && goes_first(global()));
    };
    if !m.priority.is(priority) {
        core_priority::publish_and_recheck(guard, priority);
        // A core that has changed it meanwhile may have seen the old publication.
        let now = G::current(guard).attrs.priority();
        if now != priority {
            return is_other_work_due(token, now);
        }
    } else if priority > Priority::Normal {
        // This core may have been chosen for another goroutine just before a hand-off.
        core_priority::find_core_for_queued(guard);
    }
    let has_local = !p.p().queue.is_empty() || m.has_pending(Pending::P_WANTED);
    let local = has_local.then_some(Priority::Normal);
    m.has_pending(Pending::RELEASE_P)
        || goes_first(global::URGENT.highest().or(local).or_else(global))
}

/// # Safety
/// As for [`reschedule`].
#[inline(always)]
unsafe fn preempt(token: GuardToken) -> Option<Next> {
    let reason = match end_slice_if_expired(&token.guard()) {
        true => StopReason::SliceExpired,
        false => StopReason::Preempted,
    };
    // SAFETY: the caller's promise.
    unsafe { reschedule(token, reason, false) }
}

/// Picks a goroutine that has as much right to run as the running one, and queues the running one.
/// Returns what to switch to, or `None` to go on.
///
/// # Safety
/// The caller is a goroutine with no [`OwnedP`] and a single guard, under which it switches to the
/// result.
#[inline(never)]
unsafe fn reschedule(token: GuardToken, reason: StopReason, poll_global: bool) -> Option<Next> {
    let guard = &token.guard();
    let (m, g) = (ThisM::get(guard), G::current(guard));
    let has_p = || OwnedP::current(guard).is_some();
    let had_p = has_p();
    // SAFETY: the caller's promise.
    let next = unsafe { pick::slow(guard, g.attrs.priority(), poll_global) };
    let must_stop = if had_p {
        !has_p()
    } else {
        reason != StopReason::Yield && !pin::is_reserved(m)
    };
    if next.is_none() && !must_stop {
        return None;
    }
    if reason != StopReason::Yield {
        stats::count(&m.counters.preemptions, 1);
    }
    trace::go_stop(guard, reason);
    let place = match reason {
        // Through the global queue, long runners spread evenly over the cores.
        StopReason::SliceExpired => Place::Global,
        // It keeps what is left of its slice.
        StopReason::Preempted => Place::RunNext,
        StopReason::Yield | StopReason::NoP => Place::Back,
    };
    before_queueing_self();
    // SAFETY: the caller's promise.
    enqueue(guard, unsafe { Runnable::from_current(guard) }, place);
    let Some(next) = next else {
        return Some(Next::g0(m));
    };
    trace::go_start(guard, &next);
    // SAFETY: the caller's promise.
    Some(unsafe { Next::from(next).set_up(guard) })
}

/// Queues the running goroutine in favour of `urgent`, which a handler has woken, and sets that up.
///
/// # Safety
/// As for [`reschedule`].
#[inline(always)]
unsafe fn prepare_handoff(guard: &Guard, urgent: Runnable) -> Next {
    let m = ThisM::get(guard);
    let slice_expired = end_slice_if_expired(guard);
    stats::count(&m.counters.preemptions, 1);
    let pending = core_priority::publish(m, urgent.attrs.wait_priority());
    before_queueing_self();
    let place = if slice_expired {
        Place::Back
    } else {
        Place::RunNext
    };
    // SAFETY: the caller's promise.
    enqueue(guard, unsafe { Runnable::from_current(guard) }, place);
    // A core that makes a request from here on interrupts this one too.
    if pending.intersects(Pending::URGENT | Pending::PINNED | Pending::RELEASE_P) {
        recheck_after_handoff(guard.token(), pending);
    }
    // SAFETY: the caller's promise.
    unsafe { Next::from(urgent).set_up(guard) }
}

/// Sees to the requests that were `pending` at a hand-off, which the same handler may have made.
#[inline(never)]
fn recheck_after_handoff(token: GuardToken, pending: Pending) {
    let guard = &token.guard();
    fence(SeqCst);
    core_priority::find_core_for_queued(guard);
    if pending.intersects(Pending::PINNED | Pending::RELEASE_P) {
        guard.defer_preemption();
    }
}

/// Queues the hand-off after all, since the interrupted goroutine cannot be preempted just now.
#[cold]
#[inline(never)]
fn cancel_handoff(token: GuardToken) {
    let guard = &token.guard();
    if let Some(g) = ThisM::get(guard).take_handoff() {
        enqueue(guard, g, Place::Back);
    }
}
