//! Taking goroutines from other Ps (Go's `stealWork`).

use core::ptr::NonNull;
use core::time::Duration;

use super::procs::gomaxprocs;
use super::state::{State, with_state};
use crate::arch::interrupts;
use crate::cpu::{Guard, clock, relax};
use crate::sched::m::random_below;
use crate::sched::p::{OwnedP, P};
use crate::sched::policy::pick;
use crate::sched::task::attrs::Priority;
use crate::sched::task::g::G;
use crate::sched::task::state::Runnable;
use crate::sched::{stats, trace};

const STEAL_PASSES: usize = 4;

/// How long a core goes on spinning while another owns a P. Meanwhile that one sends it no
/// interrupt, which would cost more than a hand-off does.
const SPIN_TIME: Duration = Duration::from_micros(20);

/// How long a P is given to switch to its own run-next before that may be stolen.
const RUN_NEXT_GRACE: Duration = Duration::from_micros(5);

/// Searches the other Ps for a short while. It sets `spinning` if it counts this core as spinning.
///
/// # Safety
/// As for [`pick::slow`].
pub(super) unsafe fn steal_work(guard: &Guard, spinning: &mut bool) -> Option<Runnable> {
    let mut until = None;
    let goes_on = |&pass: &usize| {
        !interrupts::is_pending() && (pass <= STEAL_PASSES || keep_spinning(&mut until))
    };
    for pass in (1..).take_while(goes_on) {
        let p = OwnedP::current(guard).filter(|_| gomaxprocs() > 1)?;
        if !*spinning {
            *spinning = true;
            with_state(guard, State::start_spinning);
        }
        let (before, after) = P::all().split_at(random_below(guard, P::all().len()));
        let mut victims = after
            .iter()
            .chain(before)
            .filter(|victim| victim.index != p.p().index);
        let found = victims
            .find_map(|victim| steal_from(&p, victim, pass >= STEAL_PASSES))
            // SAFETY: the caller's promise, and `p` is not used again.
            .or_else(|| unsafe { pick::slow(guard, Priority::Normal, false) });
        if found.is_some() {
            return found;
        }
    }
    None
}

/// Whether to make another pass. The first call starts a [`SPIN_TIME`], which ends at `until`.
fn keep_spinning(until: &mut Option<u64>) -> bool {
    if P::all().iter().filter_map(P::owner).count() < 2 {
        return false;
    }
    let until = *until.get_or_insert_with(|| clock::after(SPIN_TIME));
    relax();
    clock::now() < until
}

fn steal_from(p: &OwnedP, victim: &P, steal_run_next: bool) -> Option<Runnable> {
    let (g, count) = if let Some(g) = victim.queue.woken.pop(p.guard()) {
        (g, 1)
    } else if let count @ 1.. = p.steal_half(&victim.queue) {
        (p.get()?, count)
    } else if steal_run_next {
        (victim.queue.ring.steal_next(stalled_run_next(victim)?)?, 1)
    } else {
        return None;
    };
    stats::count(&p.m().counters.steals, 1);
    trace::steal(p.guard(), victim, count);
    Some(g)
}

/// The address of the run-next of `p`, if `p` does not switch within [`RUN_NEXT_GRACE`] or before
/// an interrupt comes.
pub(super) fn stalled_run_next(p: &P) -> Option<NonNull<G>> {
    let next = p.queue.ring.peek_next()?;
    let (switches, deadline) = (p.queue.switches(), clock::after(RUN_NEXT_GRACE));
    while clock::now() < deadline && p.queue.switches() == switches && !interrupts::is_pending() {
        relax();
    }
    (p.queue.switches() == switches).then_some(next)
}
