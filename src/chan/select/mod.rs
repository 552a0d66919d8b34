//! Waiting on several channels at once: Go's `selectgo`.
//!
//! A select locks all its channels, and so sees them at one instant: the choice among ready cases
//! is uniform, and `default` is taken only if none is ready. Otherwise it queues a waiter on each
//! channel and parks. The first waker to claim the goroutine completes that one case, and the
//! select dequeues the other waiters.
//!
//! To avoid deadlock, several locks must be taken in address order. Sorting costs as much as the
//! rest of the select, so the fast path try-locks them in source order, and only the slow path
//! sorts.
//!
//! A release build inlines the fast path into `select!`, where the cases are known and stay in
//! registers. For that to hold, the fast path only iterates over the cases, and never indexes them.
//!
//! A select with many cases or timers would hold the guard too long that way, and goes [in steps](stepwise).

mod case;
mod locked;
pub(super) mod stepwise;

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::time::Duration;

pub use case::Case;
use locked::Locked;

use super::reservation::wait_for_deferred_send;
use super::scratch;
pub use super::sender::outcome as send_outcome;
use super::state::{Attempt, Timeout};
use super::timer::expedite;
use crate::cpu::{Guard, clock};
use crate::sched::{G, Priority, WaitReason};
use crate::wait::{Outcome, Wait, WaitOptions, Waiter};

/// Whether `select!` has the fast path inline.
const INLINES: bool = !cfg!(debug_assertions);
/// The most cases whose channels are all locked at once, outside handlers and critical sections.
const MAX_LOCKED: usize = 8;
/// The most timers that a select starts in one step.
const MAX_TIMED: usize = 4;

/// Go's `selectgo`, as `select!` calls it. Completes one of `cases` and returns its index, or
/// `None` if `timeout` passes first. The cases' indices must count up from 0.
#[inline(always)]
pub fn select<const N: usize>(cases: [Case; N], timeout: Option<Duration>) -> Option<u32> {
    let timeout = match timeout {
        None => Timeout::Never,
        Some(Duration::ZERO) => Timeout::Immediate,
        Some(timeout) => Timeout::Until(clock::after(timeout)),
    };
    if INLINES && N <= MAX_LOCKED {
        let waiters = |guard: &Guard| scratch::waiters(guard, N);
        // SAFETY: the cases are passed by value, so none has completed before.
        match unsafe { select_once::<false>(&cases, timeout, waiters) } {
            Pass::Finished(position) => return position.map(|position| position as u32),
            Pass::Retry | Pass::InSteps => {}
        }
    }
    // Only this copy has its address taken, so `cases` can stay in registers.
    let mut copy = cases.map(|case| case);
    // SAFETY: as above.
    let position = unsafe { select_with_memory(&mut copy, timeout, with_waiters_on_stack::<N>) };
    position.map(|position| copy[position].index)
}

/// [`complete_one`], with the goroutine's own space for waiters or else with `on_stack`.
///
/// # Safety
/// As for `complete_one`, and `on_stack` has space for all the cases.
#[inline(never)]
unsafe fn select_with_memory(
    cases: &mut [Case],
    timeout: Timeout,
    on_stack: unsafe fn(&mut [Case], Timeout) -> Option<usize>,
) -> Option<usize> {
    let guard = Guard::enter();
    // An urgent goroutine's stack is never packed, and it should not wait for a refusal.
    let is_urgent = G::current(&guard).attrs.wait_priority() > Priority::Normal;
    let never_waits = matches!(timeout, Timeout::Immediate) && cases.len() <= MAX_LOCKED;
    let needs_no_heap = guard.is_nested() || is_urgent || never_waits;
    drop(guard);
    // SAFETY: the caller's promise, and it is no handler that reserves.
    unsafe {
        match (!needs_no_heap)
            .then(|| scratch::reserve_waiters(cases.len()))
            .flatten()
        {
            Some(waiters) => complete_one::<{ !INLINES }>(cases, timeout, waiters),
            None => on_stack(cases, timeout),
        }
    }
}

/// Other goroutines unpack the stack whenever they touch these waiters, so this is the second choice.
///
/// # Safety
/// As for [`complete_one`], with at most `N` cases.
unsafe fn with_waiters_on_stack<const N: usize>(
    cases: &mut [Case],
    timeout: Timeout,
) -> Option<usize> {
    let mut waiters = MaybeUninit::<[Waiter; N]>::uninit();
    // SAFETY: the caller's promise.
    unsafe { complete_one::<{ !INLINES }>(cases, timeout, NonNull::from_mut(&mut waiters).cast()) }
}

/// Drops the message of a case that was not selected.
#[inline(always)]
pub fn discard_unless<T>(chosen: bool, slot: &mut Option<T>) {
    if core::mem::needs_drop::<T>() && !chosen {
        *slot = None;
    }
}

/// As [`select`], out of line. It may reorder `cases`, and returns the position of the completed one.
///
/// # Safety
/// No case has completed since its slot was last reset. `waiters` is space for one for each case.
#[inline(never)]
pub(super) unsafe fn complete_one<const TRY_FAST: bool>(
    cases: &mut [Case],
    timeout: Timeout,
    waiters: NonNull<Waiter>,
) -> Option<usize> {
    // SAFETY: the caller's promise, and a pass that must be retried completes no case.
    unsafe {
        if cases.len() > MAX_LOCKED && !Guard::enter().is_nested() {
            return stepwise::select(cases, timeout, waiters);
        }
        if !TRY_FAST {
            return select_slow(cases, timeout, waiters);
        }
        match select_once::<false>(cases, timeout, |_| Some(waiters)) {
            Pass::Finished(position) => position,
            Pass::Retry | Pass::InSteps => select_slow(cases, timeout, waiters),
        }
    }
}

/// The slow path: sorts the cases into lock order, and retries until the select ends.
///
/// # Safety
/// As for [`complete_one`].
#[cold]
#[inline(never)]
unsafe fn select_slow(
    cases: &mut [Case],
    timeout: Timeout,
    waiters: NonNull<Waiter>,
) -> Option<usize> {
    cases.sort_unstable_by_key(|case| case.state);
    loop {
        if !matches!(timeout, Timeout::Immediate) {
            cases.iter().for_each(|case| expedite(case.lock()));
        }
        // SAFETY: as in `complete_one`.
        match unsafe { select_once::<true>(cases, timeout, |_| Some(waiters)) } {
            Pass::Finished(position) => return position,
            Pass::Retry => {}
            // SAFETY: as above, and that pass is not a handler's.
            Pass::InSteps => return unsafe { stepwise::select(cases, timeout, waiters) },
        }
    }
}

/// The result of [`select_once`].
enum Pass {
    /// The position of the case that completed, or `None` on a time-out.
    Finished(Option<usize>),
    /// It needs the slow path, or the wait was aborted. No case has completed.
    Retry,
    /// It would have to start too many timers. No case has completed.
    InSteps,
}

impl From<Outcome> for Pass {
    #[inline(always)]
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Woken(number) => Self::Finished(Some(number as usize - 1)),
            Outcome::TimedOut => Self::Finished(None),
            Outcome::Aborted => Self::Retry,
        }
    }
}

/// The three passes of Go's `selectgo`. It parks at most once. Unless `SORTED`, only a Normal
/// goroutine that holds no lock does, and only if it has `waiters`.
///
/// # Safety
/// As for [`complete_one`].
#[inline(always)]
unsafe fn select_once<const SORTED: bool>(
    cases: &[Case],
    timeout: Timeout,
    waiters: impl FnOnce(&Guard) -> Option<NonNull<Waiter>>,
) -> Pass {
    let mut guard = Guard::enter();
    let Some(mut locked) = Locked::<SORTED>::new(&guard, cases) else {
        return Pass::Retry;
    };
    // Pass 1: complete a case that is ready.
    while let Some((position, case)) = locked.choose(&guard) {
        // SAFETY: the state is that of the case's channel, locked.
        match unsafe { (case.attempt)(case.state, locked.state(&case), case.slot) } {
            Attempt::Done { peer } => {
                drop(locked);
                if let Some(peer) = peer {
                    peer.wake(&guard);
                }
                return Pass::Finished(Some(position));
            }
            Attempt::Deferred(deferred) => {
                drop(locked);
                drop(guard);
                // SAFETY: the sender is from the case's channel, and the slot is empty.
                return match unsafe { wait_for_deferred_send(case.lock(), deferred, case.slot) } {
                    true => Pass::Finished(Some(position)),
                    false => Pass::Retry,
                };
            }
            Attempt::WouldBlock => {}
            Attempt::Retry => return Pass::Retry,
        }
    }
    if let Timeout::Immediate = timeout {
        return Pass::Finished(None);
    }

    // Pass 2: queue a waiter on every channel, and park.
    if cases.len() > MAX_TIMED && locked.count_timed() > MAX_TIMED && !guard.is_nested() {
        return Pass::InSteps;
    }
    let options = match SORTED {
        true => WaitOptions::new(&guard, WaitReason::Select, timeout.deadline()),
        false if !G::current(&guard).is_plain() => return Pass::Retry,
        false => WaitOptions::plain(WaitReason::Select, timeout.deadline()),
    };
    let Some(waiters) = waiters(&guard) else {
        return Pass::Retry;
    };
    // SAFETY: it parks under the same guard. There is space for a waiter for each case, and all but the
    // winner are dequeued before the return.
    unsafe {
        let mut wait = Wait::begin(&guard, options);
        for (position, case) in cases.iter().enumerate() {
            case.enqueue(
                &guard,
                locked.state(case),
                waiters.add(position),
                position,
                options.priority,
            );
        }
        drop(locked);
        if wait.park(&mut guard) {
            wait.abort(&guard);
        }
        let outcome = wait.finish(&mut guard);
        // Pass 3: dequeue the waiters of the other cases.
        for (position, case) in cases.iter().enumerate() {
            if outcome != Outcome::Woken(position as u32 + 1) {
                case.dequeue(&guard, waiters.add(position));
            }
        }
        outcome.into()
    }
}
