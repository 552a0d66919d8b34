//! No urgent goroutine waits while a core runs a lower one. Core 0 runs a Highest goroutine, and makes
//! a High one ready just as another core's priority changes.

use super::{pick_urgent, publish};
use crate::cpu::Guard;
use crate::machine::interrupt::take_ipi;
use crate::sched::m::{M, ThisM};
use crate::sched::model::{Machine, as_core, goroutine, spawn_core};
use crate::sched::p::OwnedP;
use crate::sched::pending::Pending;
use crate::sched::task::state::Runnable;
use crate::sched::{GPtr, Priority, ready};

fn run_at(core: usize, priority: Priority) {
    as_core(core, |guard| publish(ThisM::get(guard), priority));
}

fn pick(guard: &Guard) -> Option<GPtr> {
    pick_urgent(&OwnedP::current(guard).unwrap(), Priority::Normal).map(Runnable::into_raw)
}

/// Makes a High goroutine ready on core 0.
fn ready_high() -> GPtr {
    let (g, address) = goroutine(Priority::High, None);
    as_core(0, |guard| ready(guard, g));
    address
}

/// Whether `core` is interrupted, and will then look for an urgent goroutine.
fn is_asked(core: usize) -> bool {
    take_ipi(core) && M::of(core).has_pending(Pending::URGENT)
}

#[test]
fn a_core_that_falls_to_normal_takes_the_goroutine_or_is_asked_to() {
    Machine::TWO_CORES.check(|_| {
        run_at(1, Priority::High);
        run_at(0, Priority::Highest);
        let falling = spawn_core(1, pick);
        let high = ready_high();
        assert!(falling.join().unwrap() == Some(high) || is_asked(1));
    });
}

#[test]
fn a_core_that_rises_as_it_is_chosen_has_another_asked() {
    Machine::THREE_CORES.check(|_| {
        let (pinned, address) = goroutine(Priority::Highest, Some(1));
        as_core(0, |guard| ready(guard, pinned));
        run_at(0, Priority::Highest);
        let rising = spawn_core(1, pick);
        ready_high();
        assert!(rising.join().unwrap() == Some(address));
        assert!(is_asked(2));
    });
}

#[test]
fn two_goroutines_that_choose_one_core_get_one_each() {
    Machine::THREE_CORES.check(|_| {
        run_at(0, Priority::Highest);
        let first = spawn_core(1, pick);
        let queued = [ready_high(), ready_high()];
        // Core 1 may have looked before either was queued, and then looks again when it is asked.
        let taken = first.join().unwrap();
        let taken = taken.or_else(|| is_asked(1).then(|| as_core(1, pick))?);
        assert!(taken == Some(queued[0]));
        assert!(is_asked(2));
    });
}
