//! A select that locks one channel at a time, and lets interrupts in between.
//!
//! It first looks at every case, and tries one of those that were ready. If none was, it joins their
//! queues one by one, awake, while wakers may already claim it. A case that is ready by its turn makes
//! it start again. So once it has joined them all unclaimed, none is ready at that instant, and it may
//! take `default` or park.

use core::ops::ControlFlow::{self, Break, Continue};
use core::ptr::NonNull;

use super::{Case, Pass, select_once};
use crate::chan::state::{State, Timeout};
use crate::chan::timer::expedite;
use crate::cpu::Guard;
use crate::sched::{CurrentG, GPtr, WaitReason, random_below};
use crate::wait::{Outcome, Wait, WaitOptions, Waiter};

/// # Safety
/// As for [`complete_one`](super::complete_one), and the caller is no handler or critical section.
#[inline(never)]
pub(in crate::chan) unsafe fn select(
    cases: &[Case],
    timeout: Timeout,
    waiters: NonNull<Waiter>,
) -> Option<usize> {
    loop {
        // SAFETY: the caller's promise, and a pass that must be retried completes no case.
        unsafe {
            if let Some(position) = choose(cases) {
                let one = &cases[position..=position];
                if let Pass::Finished(Some(_)) =
                    select_once::<true>(one, Timeout::Immediate, |_| None)
                {
                    return Some(position);
                }
            } else if let Pass::Finished(position) = wait_for_any(cases, timeout, waiters) {
                return position;
            }
        }
    }
}

/// Runs `step` under the lock of the case's channel, and tells it whether the case is ready.
#[inline(always)]
fn visit<R>(case: &Case, step: impl FnOnce(&Guard, &mut State, bool) -> R) -> R {
    loop {
        let guard = Guard::enter();
        let mut state = case.lock().lock(&guard);
        if let Ok(is_ready) = state.is_ready_for(case.side, GPtr::current(&guard)) {
            return step(&guard, &mut state, is_ready);
        }
    }
}

/// Picks uniformly among the cases that are ready as it comes to them, by reservoir sampling.
fn choose(cases: &[Case]) -> Option<usize> {
    let (mut chosen, mut ready) = (None, 0);
    for (position, case) in cases.iter().enumerate() {
        visit(case, |guard, _, is_ready| {
            ready += usize::from(is_ready);
            if is_ready && random_below(guard, ready) == 0 {
                chosen = Some(position);
            }
        });
    }
    chosen
}

/// # Safety
/// As for [`select`].
unsafe fn wait_for_any(cases: &[Case], timeout: Timeout, waiters: NonNull<Waiter>) -> Pass {
    let (may_park, me) = (
        !matches!(timeout, Timeout::Immediate),
        CurrentG::get().ptr(),
    );
    if may_park {
        cases.iter().for_each(|case| expedite(case.lock()));
    }
    let options = WaitOptions::new(&Guard::enter(), WaitReason::Select, timeout.deadline());
    // SAFETY: the caller's promise. Nothing else waits until the wait is finished, and every waiter
    // that was written is dequeued before the return.
    unsafe {
        let mut wait = Wait::begin_awake(&Guard::enter(), options);
        let join = |(position, case): (usize, &Case)| {
            visit(case, |guard, state, is_ready| {
                if is_ready || !wait.is_open(guard) {
                    return Break(position);
                }
                let waiter = waiters.add(position);
                // A repeated case joins once, so that nothing has to walk past thousands of them.
                match state.queue(case.side).ends_with(me, options.priority) {
                    true => waiter.write(Waiter::unqueued(me)),
                    false => case.enqueue(guard, state, waiter, position, options.priority),
                }
                Continue(())
            })
        };
        let stopped_at = ControlFlow::break_value(cases.iter().enumerate().try_for_each(join));

        let mut guard = Guard::enter();
        let is_awake = stopped_at.is_some() || !may_park || wait.park_awake(&mut guard);
        let gave_up = is_awake && wait.abort(&guard);
        let outcome = wait.finish(&mut guard);
        drop(guard);

        for (position, case) in cases[..stopped_at.unwrap_or(cases.len())]
            .iter()
            .enumerate()
        {
            case.dequeue(&Guard::enter(), waiters.add(position));
        }
        match gave_up && stopped_at.is_none() && !may_park {
            true => Outcome::TimedOut.into(),
            false => outcome.into(),
        }
    }
}
