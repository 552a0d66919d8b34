//! A goroutine ends on core 1 while core 0 joins it or drops its handle. The result is taken or
//! dropped once, the allocation is freed once, and each of those comes after the last.

use std::rc::Rc;

use loom::cell::Cell;
use loom::thread::JoinHandle;

use crate::arch::local::{self, TaskHead};
use crate::arch::switch::ON_SWITCH;
use crate::cpu::Guard;
use crate::cpu::atomic::Ordering::Relaxed;
use crate::heap::ON_FREE;
use crate::sched::model::{Machine, goroutine, spawn_core};
use crate::sched::p::OwnedP;
use crate::sched::task::{registry, spawn};
use crate::sched::{Priority, RawJoinHandle, idle, ready};

/// What has happened to the allocation. Loom fails a model in which two steps are not ordered.
#[derive(Clone, Default)]
struct History(Rc<Cell<&'static str>>);

// SAFETY: a model's threads all run on one.
unsafe impl Send for History {}

impl History {
    fn step(&self, from: &str, to: &'static str) {
        assert_eq!(self.0.replace(to), from);
    }
}

/// A result that has a destructor.
struct Output(History);

impl Drop for Output {
    fn drop(&mut self) {
        self.0.step("written", "dropped");
    }
}

/// Spawns a goroutine that returns what `output` makes, and ends it on core 1 as `exit` does.
fn start<T: Send + 'static>(
    guard: &Guard,
    history: &History,
    output: fn(History) -> T,
) -> (RawJoinHandle<T>, JoinHandle<()>) {
    let history = history.clone();
    let body = move || {
        history.step("", "written");
        output(history)
    };
    let handle = spawn::spawn(body, || (), None).unwrap();
    let g = OwnedP::current(guard).unwrap().get().unwrap().into_raw();
    // SAFETY: this core owns the goroutine, and runs it once.
    let core = spawn_core(1, move |guard| unsafe {
        (g.as_ref().vtable.run)(g);
        registry::remove(guard, g);
        match g.as_ref().join.joiner() {
            Some(joiner) => ready(guard, joiner),
            None => spawn::finish(guard, g),
        }
    });
    (handle, core)
}

/// Expects the allocation to be freed once, when its history has reached `last`.
fn expect_free_after(history: &History, last: &'static str) {
    let history = history.clone();
    ON_FREE.set(Some(Box::new(move || history.step(last, "freed"))));
}

/// Core 1 has no P, so a joiner that it wakes goes to the global queue.
const MACHINE: Machine = Machine {
    gomaxprocs: 1,
    preemptions: 4,
    ..Machine::TWO_CORES
};

#[test]
fn a_result_that_nobody_takes_is_dropped_once_and_then_freed() {
    MACHINE.check(|guard| {
        let history = History::default();
        expect_free_after(&history, "dropped");
        let (handle, core) = start(guard, &history, Output);
        drop(handle);
        core.join().unwrap();
        assert_eq!(history.0.get(), "freed");
    });
}

#[test]
fn a_result_without_a_destructor_is_freed_by_whichever_is_last() {
    MACHINE.check(|guard| {
        let history = History::default();
        expect_free_after(&history, "written");
        let (handle, core) = start(guard, &history, |_| ());
        drop(handle);
        core.join().unwrap();
        assert_eq!(history.0.get(), "freed");
    });
}

#[test]
fn a_joiner_is_woken_once_and_sees_the_result() {
    /// The joiner is the only goroutine that core 0 can find.
    fn until_resumed(to: *const TaskHead) {
        let joiner = local::task().as_ptr().cast_const();
        if to != joiner {
            // SAFETY: this thread has nothing held, and stands for G0 meanwhile.
            let found = unsafe { idle::find_runnable(&Guard::enter()) };
            assert_eq!(found.into_raw().task(), joiner);
        }
    }
    // Loom does not find by itself the schedules in which the goroutine ends before the join begins.
    for ends_first in [false, true] {
        MACHINE.check(move |guard| {
            let history = History::default();
            expect_free_after(&history, "written");
            ON_SWITCH.set(Some(until_resumed));
            let (handle, core) = start(guard, &history, |_| 7);
            let (joiner, address) = goroutine(Priority::Normal, None);
            joiner.head().guarded.store(0, Relaxed);
            // SAFETY: the descriptor lives for ever, and this thread is that goroutine from now on.
            unsafe { local::set_task(address.task()) };
            if ends_first {
                loom::thread::yield_now();
            }
            assert_eq!(handle.join(), 7);
            assert_eq!(history.0.get(), "freed");
            core.join().unwrap();
            assert!(OwnedP::current(guard).unwrap().get().is_none());
        });
    }
}
