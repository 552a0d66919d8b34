//! A stub of the scheduler, in which each thread is a goroutine and parking blocks the thread.
//!
//! The real one is model-checked on its own. Under it, the schedules of a few goroutines would be too
//! many to explore.

#[cfg(not(loom))]
use std::thread;

#[cfg(loom)]
use loom::thread;

pub use self::task::attrs::Priority;
pub use self::task::g::G;
pub use self::task::local::LocalKey;
pub use self::task::reason::WaitReason;
pub use self::task::state::{CurrentG, GPtr, Waiting};
pub use self::task::{park, prepare_park, ready, ready as ready_from_timer};
use crate::cpu::Guard;

#[expect(dead_code, reason = "the rest of the scheduler is not here")]
#[path = "../../../src/sched/task"]
mod task {
    pub mod attrs;
    pub mod local;
    pub mod reason;
    pub mod state;

    use self::g::G;
    use self::reason::WaitReason;
    use self::state::Waiting;
    use crate::cpu::Guard;

    pub mod g {
        use std::cell::{Cell, UnsafeCell};
        use std::mem::MaybeUninit;
        #[cfg(not(loom))]
        use std::sync::{Condvar, Mutex};

        #[cfg(loom)]
        use loom::sync::{Condvar, Mutex};

        use super::attrs::SchedAttrs;
        use super::local::Locals;
        use super::state::Status;
        use crate::arch::local::TaskHead;
        use crate::cpu::Guard;
        use crate::wait::{WaitStorage, WakeClaim};

        #[repr(C)]
        pub struct G {
            head: TaskHead,
            pub(super) status: Status,
            pub attrs: SchedAttrs,
            pub wake_claim: WakeClaim,
            pub wait_storage: UnsafeCell<MaybeUninit<WaitStorage>>,
            pub(super) locals: Locals,
            pub(in crate::sched) mutexes_held: Cell<usize>,
            pub(super) is_parked: Mutex<bool>,
            pub(super) woken: Condvar,
        }

        impl Default for G {
            fn default() -> Self {
                Self {
                    head: TaskHead::default(),
                    status: Status::new(),
                    attrs: SchedAttrs::new(),
                    wake_claim: WakeClaim::new(),
                    wait_storage: UnsafeCell::new(MaybeUninit::uninit()),
                    locals: Locals::default(),
                    mutexes_held: Cell::new(0),
                    is_parked: Mutex::new(false),
                    woken: Condvar::new(),
                }
            }
        }

        impl G {
            pub fn current(guard: &Guard) -> &Self {
                // SAFETY: every thread's task is a `G`.
                unsafe { guard.task().cast().as_ref() }
            }

            pub(super) fn current_extras(guard: &Guard) -> &Self {
                Self::current(guard)
            }

            pub fn is_placeholder(&self) -> bool {
                false
            }

            pub fn holds_lock(&self) -> bool {
                self.mutexes_held.get() != 0
            }
        }
    }

    pub unsafe fn prepare_park(guard: &Guard, reason: WaitReason) -> Waiting {
        assert!(!guard.is_nested());
        *G::current(guard).is_parked.lock().unwrap() = true;
        // SAFETY: the caller's promise.
        unsafe { Waiting::from_current(guard, reason) }
    }

    pub unsafe fn park(guard: &mut Guard) {
        let g = G::current(guard);
        let mut is_parked = g.is_parked.lock().unwrap();
        while *is_parked {
            is_parked = g.woken.wait(is_parked).unwrap();
        }
    }

    pub fn ready(_: &Guard, g: Waiting) {
        let mut is_parked = g.is_parked.lock().unwrap();
        assert!(
            std::mem::take(&mut *is_parked),
            "a goroutine was woken twice, or without waiting"
        );
        g.woken.notify_one();
    }
}

pub fn mutex_acquired(me: CurrentG) {
    me.with(|g| g.mutexes_held.update(|count| count + 1));
}

pub unsafe fn mutex_released(me: CurrentG) {
    me.with(|g| g.mutexes_held.update(|count| count - 1));
}

/// There are no run queues.
pub unsafe fn requeue(_: &Guard, _: GPtr) {}

pub fn time_slice() -> u64 {
    10_000_000
}

/// With one, a mutex does not spin, which would only multiply the schedules.
pub fn gomaxprocs() -> usize {
    1
}

pub fn random_below(_: &Guard, _bound: usize) -> usize {
    0
}

pub fn spawn(
    body: impl FnOnce() + Send + 'static,
    epilogue: impl FnOnce() + Send + 'static,
    _options: Option<()>,
) -> thread::JoinHandle<()> {
    thread::spawn(|| {
        body();
        epilogue();
    })
}

pub use std::convert::identity as or_die;

/// No core is ever idle.
pub enum AllIdle {}

impl AllIdle {
    pub fn guard(&self) -> &Guard {
        match *self {}
    }

    pub fn wakeup_count(&self) -> u64 {
        match *self {}
    }
}
