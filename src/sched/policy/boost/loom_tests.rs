//! A boosted goroutine never stays on a Normal queue, whatever another core is doing with it.

use loom::thread::yield_now;

use super::update_locked;
use crate::cpu::Guard;
use crate::sched::model::{Machine, goroutine, spawn_core};
use crate::sched::p::{OwnedP, P};
use crate::sched::queue::{Place, enqueue, global};
use crate::sched::task::ready::ready_slow;
use crate::sched::task::state::Waiting;
use crate::sched::{GPtr, Priority, WaitReason};

/// A Normal goroutine that is parked, and holds a mutex.
fn owner() -> (Waiting, GPtr) {
    let (g, address) = goroutine(Priority::Normal, None);
    g.held.add_mutex();
    g.set_wait_reason(WaitReason::Join);
    (g, address)
}

fn boost(guard: &Guard, g: GPtr) {
    // SAFETY: it lives for ever, and no other core changes its priority.
    unsafe {
        assert!(g.as_ref().boosts.add(Priority::High));
        while !update_locked(guard, g) {
            yield_now();
        }
    }
}

fn assert_queued_as_high(guard: &Guard, g: GPtr) {
    assert!(
        global::URGENT
            .pop(guard, Priority::High)
            .map(|g| g.into_raw())
            == Some(g)
    );
    assert!(global::len() == 0 && P::all().iter().all(|p| p.queue.is_empty()));
}

#[test]
fn an_owner_that_is_woken_as_it_is_boosted_is_queued_once_at_its_new_priority() {
    for is_interruptible in [false, true] {
        Machine::TWO_CORES.check(move |guard| {
            let (g, address) = owner();
            if is_interruptible {
                g.attrs.set_interruptible();
            }
            let waker = spawn_core(1, |guard| ready_slow(guard.token(), g));
            boost(guard, address);
            waker.join().unwrap();
            assert_queued_as_high(guard, address);
        });
    }
}

#[test]
fn an_owner_that_is_stolen_as_it_is_boosted_is_found() {
    Machine::TWO_CORES.check(|guard| {
        let (g, address) = owner();
        enqueue(guard, g.into_runnable(), Place::Back);
        let thief = spawn_core(1, |guard| {
            OwnedP::current(guard).unwrap().steal_half(&P::of(0).queue)
        });
        boost(guard, address);
        thief.join().unwrap();
        assert_queued_as_high(guard, address);
    });
}
