//! A stand-in for the scheduler, on which loom runs the real `chan`, `sync`, `wait_queue` and
//! `contest`. A goroutine is a loom thread, and time stands still until a model calls [`pass_time`].

use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::arch::counter::{frequency, now};
use super::timer_queue::TimerQueue;
use crate::cpu::{Guard, SpinLock};

pub use g::GPtr;

loom::lazy_static! {
    static ref NOW: AtomicU64 = AtomicU64::new(0);
    static ref TIMERS: SpinLock<TimerQueue> = SpinLock::new(TimerQueue::new());
}

/// Runs `scenario` under every schedule with at most `preemptions`. It fails if one deadlocks.
pub fn model(preemptions: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        // Loom takes making a static for a write that its later users synchronise with.
        now();
        drop(TIMERS.lock(&Guard::enter()));
        scenario();
    });
}

/// Moves the clock on by a minute, and fires the timers that are due.
pub fn pass_time() {
    let guard = Guard::enter();
    let mut timers = TIMERS.lock(&guard);
    NOW.fetch_add(60 * frequency(), Relaxed);
    timers.fire_due(&guard, now(), usize::MAX);
}

pub fn ready(_: &Guard, g: GPtr) {
    let mut waiting = g.waiting.lock().unwrap();
    assert!(
        core::mem::take(&mut *waiting),
        "a goroutine was woken twice, or without waiting"
    );
    g.woken.notify_one();
}

pub mod arch {
    pub mod counter {
        pub fn now() -> u64 {
            // A plain load could see an old time.
            super::super::NOW.fetch_add(0, super::super::Relaxed)
        }

        pub fn frequency() -> u64 {
            1_000_000_000
        }
    }
}

pub mod g {
    use core::any::Any;
    use core::cell::{Cell, OnceCell, UnsafeCell};
    use core::mem::MaybeUninit;
    use core::ops::Deref;
    use core::ptr::{self, NonNull};

    use loom::sync::atomic::Ordering::Relaxed;
    use loom::sync::{Condvar, Mutex};

    use super::priority::{Priority, Route};
    use crate::cpu::Guard;
    use crate::cpu::modelled::HalfWord;
    use crate::sched::Timer;
    use crate::sched::wait_queue::Waiter;

    pub struct G {
        pub route: Route,
        pub winner: HalfWord,
        pub waiter: UnsafeCell<MaybeUninit<Waiter>>,
        pub timer: UnsafeCell<MaybeUninit<Timer>>,
        extras: Extras,
        pub(super) waiting: Mutex<bool>,
        pub(super) woken: Condvar,
    }

    #[derive(Default)]
    pub struct Extras {
        pub waiters: UnsafeCell<Vec<Waiter>>,
        pub select_memory: OnceCell<Box<dyn Any>>,
    }

    impl G {
        fn new() -> Self {
            let winner = HalfWord::new(0);
            winner.store(0, Relaxed);
            Self {
                route: Route(Cell::new(Priority::Normal)),
                winner,
                waiter: UnsafeCell::new(MaybeUninit::uninit()),
                timer: UnsafeCell::new(MaybeUninit::uninit()),
                extras: Extras::default(),
                waiting: Mutex::new(false),
                woken: Condvar::new(),
            }
        }

        pub fn extras_or_default(&self) -> &Extras {
            &self.extras
        }
    }

    #[derive(Clone, Copy)]
    pub struct GPtr(pub NonNull<G>);

    loom::thread_local!(static RUNNING: Box<G> = Box::new(G::new()));

    impl GPtr {
        pub fn current(_: &Guard) -> Self {
            Self::running()
        }

        pub fn running() -> Self {
            RUNNING.with(|g| Self(NonNull::from_ref(g)))
        }

        pub fn address(self) -> usize {
            self.0.as_ptr().expose_provenance()
        }

        /// # Safety
        /// `address` is that of a live goroutine.
        pub unsafe fn from_address(address: usize) -> Self {
            Self(NonNull::new(ptr::with_exposed_provenance_mut(address)).unwrap())
        }
    }

    impl Deref for GPtr {
        type Target = G;

        fn deref(&self) -> &G {
            // SAFETY: as for the real one, it is not used after its goroutine may have finished.
            unsafe { self.0.as_ref() }
        }
    }
}

pub mod park {
    use super::GPtr;
    use crate::cpu::Guard;
    use crate::sched::WaitReason;

    pub fn prepare(guard: &Guard, _: WaitReason) -> GPtr {
        let g = GPtr::current(guard);
        *g.waiting.lock().unwrap() = true;
        g
    }

    pub fn park(guard: &mut Guard) {
        let g = GPtr::current(guard);
        let mut waiting = g.waiting.lock().unwrap();
        while *waiting {
            waiting = g.woken.wait(waiting).unwrap();
        }
    }
}

pub mod alarm {
    use core::ptr::NonNull;

    use super::{TIMERS, now};
    use crate::cpu::Guard;
    use crate::sched::Timer;

    /// # Safety
    /// As for the real one.
    pub unsafe fn start(guard: &Guard, timer: NonNull<Timer>, deadline: u64) {
        let mut timers = TIMERS.lock(guard);
        // SAFETY: the caller's promise.
        unsafe { timers.insert(timer, deadline) };
        timers.fire_due(guard, now(), usize::MAX);
    }

    /// # Safety
    /// As for the real one.
    pub unsafe fn cancel(guard: &Guard, timer: NonNull<Timer>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { TIMERS.lock(guard).remove(timer) }
    }
}

pub mod priority {
    use core::cell::Cell;

    #[derive(Clone, Copy, PartialEq, PartialOrd)]
    pub enum Priority {
        Normal,
        High,
    }

    pub struct Route(pub Cell<Priority>);

    impl Route {
        pub fn priority(&self) -> Priority {
            self.0.get()
        }
    }
}

/// Priorities order a mutex's queue here, but are not lent.
pub mod inherit {
    use super::GPtr;
    use crate::cpu::Guard;
    use crate::sched::contest::Terms;

    #[derive(Default)]
    pub struct Loan;

    impl Loan {
        pub fn renew(&mut self, _: &Guard, _: GPtr, _now: u64, deadline: Option<u64>) -> Terms {
            Terms::until(deadline)
        }
    }

    pub fn locked(_: GPtr) {}

    pub fn unlocked(_: GPtr) {}
}

pub mod job {
    /// # Safety
    /// None: it is `unsafe` because the real one is.
    pub unsafe fn spawn(
        body: impl FnOnce() + 'static,
        epilogue: impl FnOnce() + 'static,
        _: Option<()>,
    ) {
        loom::thread::spawn(|| {
            body();
            epilogue();
        });
    }

    pub fn or_die((): ()) {}
}

pub mod m {
    pub struct M;

    impl M {
        pub fn current(_: &crate::cpu::Guard) -> Self {
            Self
        }

        pub fn random_below(&self, _bound: u32) -> u32 {
            0
        }
    }
}

pub mod p {
    /// With one, a mutex does not spin, which would only multiply the schedules.
    pub fn gomaxprocs() -> usize {
        1
    }
}
