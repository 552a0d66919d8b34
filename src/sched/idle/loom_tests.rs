//! No core stays idle beside work that it could run. Core 0 makes work ready and then stays busy, so
//! only another core can take it.

use super::{handoff_p, snapshot};
use crate::cpu::Guard;
use crate::sched::model::{Machine, goroutine, spawn_core, spawn_searching_core};
use crate::sched::p::OwnedP;
use crate::sched::queue::{Place, enqueue};
use crate::sched::{GPtr, Priority, ready};

fn queue_one(guard: &Guard, place: Place) -> GPtr {
    let (g, address) = goroutine(Priority::Normal, None);
    enqueue(guard, g.into_runnable(), place);
    address
}

#[test]
fn work_queued_as_the_last_spinning_core_goes_idle_is_not_lost() {
    for place in [Place::Back, Place::Global, Place::Woken] {
        Machine::TWO_CORES.check(move |guard| {
            let other = spawn_searching_core(1);
            let g = queue_one(guard, place);
            assert!(other.join().unwrap() == g);
            assert_eq!(snapshot(guard).spinning_count(), 0);
        });
    }
}

#[test]
fn run_next_filled_as_the_watcher_stops_is_not_lost() {
    let timers_fire = true;
    let machine = Machine {
        timers_fire,
        ..Machine::TWO_CORES
    };
    machine.check(|guard| {
        let other = spawn_searching_core(1);
        let (g, address) = goroutine(Priority::Normal, None);
        ready(guard, g);
        assert!(other.join().unwrap() == address);
    });
}

#[test]
fn a_pinned_goroutine_made_ready_as_its_core_goes_idle_is_not_lost() {
    Machine::TWO_CORES.check(|guard| {
        let other = spawn_searching_core(1);
        let (g, address) = goroutine(Priority::Normal, Some(1));
        ready(guard, g);
        assert!(other.join().unwrap() == address);
    });
}

#[test]
fn work_queued_as_a_p_is_handed_off_is_not_lost() {
    let gomaxprocs = 2;
    let machine = Machine {
        gomaxprocs,
        ..Machine::THREE_CORES
    };
    machine.check(|guard| {
        let without_p = spawn_searching_core(2);
        // SAFETY: it has no other `OwnedP`.
        let blocking = spawn_core(1, |guard| unsafe {
            handoff_p(OwnedP::current(guard).unwrap());
        });
        let g = queue_one(guard, Place::Back);
        assert!(without_p.join().unwrap() == g);
        blocking.join().unwrap();
    });
}

#[test]
fn a_spinning_core_that_finds_work_wakes_the_next() {
    Machine::THREE_CORES.check(|guard| {
        let others = [1, 2].map(spawn_searching_core);
        let queued = [(); 2].map(|()| queue_one(guard, Place::Back));
        let found = others.map(|core| core.join().unwrap());
        assert!(queued.iter().all(|g| found.contains(g)));
    });
}
