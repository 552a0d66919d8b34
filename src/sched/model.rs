//! What the loom models of the scheduler share. They run the real functions, with a thread for each
//! core that acts. `tests/host/stubs/machine.rs` has what lies beneath.

use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use loom::thread::{self, JoinHandle};

use super::m::ThisM;
use super::p::P;
use super::{G, GPtr, Priority, Waiting, idle, init_m};
use crate::cpu::{Guard, ONLINE, atomic};
use crate::machine::interrupt::{TIMERS_FIRE, take_ipi};

/// A machine for one model.
#[derive(Clone, Copy)]
pub struct Machine {
    pub cores: usize,
    pub gomaxprocs: usize,
    /// The most preemptions in a schedule that loom tries.
    pub preemptions: usize,
    /// Whether the watcher gets to poll. That would make up for most lost wake-ups.
    pub timers_fire: bool,
}

impl Machine {
    pub const TWO_CORES: Self = Self {
        cores: 2,
        gomaxprocs: 2,
        preemptions: 3,
        timers_fire: false,
    };

    pub const THREE_CORES: Self = Self {
        cores: 3,
        gomaxprocs: 3,
        preemptions: 2,
        timers_fire: false,
    };

    /// Runs `scenario` on core 0. Every core is awake, and those below GOMAXPROCS own a P.
    pub fn check(self, scenario: impl Fn(&Guard) + Send + Sync + 'static) {
        // The scheduler's state is in statics.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        TIMERS_FIRE.set(self.timers_fire);
        atomic::model(self.preemptions, move || {
            (0..self.cores).for_each(|core| ONLINE.insert(core));
            as_core(0, |guard| idle::set_gomaxprocs(guard, self.gomaxprocs));
            for core in 0..self.cores {
                as_core(core, |guard| {
                    // Atomics and locks start afresh in each execution, but cells do not.
                    let m = ThisM::get(guard);
                    // SAFETY: it has no P yet.
                    unsafe { m.set_last_p(P::of(core)) };
                    m.last_id.set(0);
                    m.random.set(0);
                    assert_eq!(idle::acquire_p(guard).is_some(), core < self.gomaxprocs);
                    assert!(!take_ipi(core));
                });
            }
            as_core(0, &scenario);
        });
    }
}

/// Runs `action` on this thread as the G0 of `core`.
pub fn as_core<R>(core: usize, action: impl FnOnce(&Guard) -> R) -> R {
    // SAFETY: no other thread is that core meanwhile.
    unsafe { init_m(core) };
    action(&Guard::enter())
}

/// Runs `action` on a new thread as the G0 of `core`.
pub fn spawn_core<R: 'static>(
    core: usize,
    action: impl FnOnce(&Guard) -> R + 'static,
) -> JoinHandle<R> {
    thread::spawn(move || as_core(core, action))
}

/// Starts a core that searches until it has a goroutine. If it is never woken, loom reports a deadlock.
pub fn spawn_searching_core(core: usize) -> JoinHandle<GPtr> {
    spawn_core(core, |guard| {
        // SAFETY: it is G0, with nothing held.
        unsafe { idle::find_runnable(guard) }.into_raw()
    })
}

/// A descriptor that waits to be made ready, and its address.
pub fn goroutine(priority: Priority, core: Option<usize>) -> (Waiting, GPtr) {
    let g = Box::leak(Box::new(G::placeholder()));
    g.attrs.set_priority(priority);
    g.attrs.set_core(core);
    let g = GPtr(NonNull::from_mut(g));
    // SAFETY: it is new, and lives for ever.
    (unsafe { Waiting::from_raw(g) }, g)
}
