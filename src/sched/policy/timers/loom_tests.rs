//! No due timer waits while a core could run its goroutine. Core 0 runs a Highest goroutine, and marks
//! its timers as due just as another core runs out of work at their priority.

use super::mark_timers_due;
use crate::machine::interrupt::take_ipi;
use crate::sched::m::{M, ThisM};
use crate::sched::model::{Machine, as_core, goroutine, spawn_core, spawn_searching_core};
use crate::sched::pending::Pending;
use crate::sched::policy::core_priority::publish;
use crate::sched::policy::pick;
use crate::sched::{GPtr, Priority};
use crate::upcall::SLEEPER;

/// Marks a timer of core 0 as due, and returns the goroutine that it is for.
fn mark_due(priority: Priority) -> GPtr {
    let (g, address) = goroutine(priority, None);
    SLEEPER.set(Some(g));
    as_core(0, |guard| mark_timers_due(guard.token(), 0, priority));
    address
}

#[test]
fn timers_marked_as_the_last_core_goes_idle_are_fired_by_it() {
    for priority in [Priority::Normal, Priority::High] {
        Machine::TWO_CORES.check(move |guard| {
            publish(ThisM::get(guard), Priority::Highest);
            let other = spawn_searching_core(1);
            let sleeper = mark_due(priority);
            assert!(other.join().unwrap() == sleeper);
        });
    }
}

#[test]
fn a_core_that_falls_to_normal_fires_an_urgent_timer_or_is_asked_to() {
    Machine::TWO_CORES.check(|_| {
        as_core(1, |guard| publish(ThisM::get(guard), Priority::High));
        as_core(0, |guard| publish(ThisM::get(guard), Priority::Highest));
        // SAFETY: it has no `OwnedP`.
        let falling = spawn_core(1, |guard| unsafe {
            pick::slow(guard, Priority::Normal, false)
        });
        let sleeper = mark_due(Priority::High);
        let taken = falling.join().unwrap().map(|g| g.into_raw());
        assert!(taken == Some(sleeper) || take_ipi(1) && M::of(1).has_pending(Pending::URGENT));
    });
}
