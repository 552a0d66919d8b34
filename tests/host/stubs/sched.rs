//! A stub of the scheduler, in which each thread is a goroutine and parking blocks the thread.
//!
//! The real one is model-checked on its own. Under it, the schedules of a few goroutines would be too
//! many to explore. The states of a wait, and what locks lend, are the kernel's own.

#[cfg(not(loom))]
use std::thread;

#[cfg(loom)]
use loom::thread;

pub use self::task::attrs::Priority;
pub use self::task::g::G;
pub use self::task::held::{ReadKey, Slots};
pub use self::task::local::LocalKey;
pub use self::task::reason::WaitReason;
pub use self::task::state::{CurrentG, GPtr, Waiting};
pub use self::task::{
    allow_interrupt, park, park as park_for_peer, park_awake, prepare_park, ready,
};
use crate::cpu::{Guard, GuardToken};

#[expect(dead_code, reason = "the rest of the scheduler is not here")]
#[path = "../../../src/sched/task"]
mod task {
    pub mod attrs;
    pub mod held;
    pub mod local;
    pub mod reason;
    pub mod state;

    use self::attrs::Priority;
    use self::g::G;
    use self::reason::WaitReason;
    use self::state::{GPtr, Waiting};
    use crate::cpu::Guard;

    pub mod g {
        use std::cell::{Cell, UnsafeCell};
        use std::mem::MaybeUninit;
        #[cfg(not(loom))]
        use std::sync::{Condvar, Mutex};

        #[cfg(loom)]
        use loom::sync::{Condvar, Mutex};

        use super::attrs::{Priority, SchedAttrs};
        use super::held::{Boosts, HeldLocks};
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
            pub boosts: Boosts,
            pub held: HeldLocks,
            pub wait_storage: UnsafeCell<MaybeUninit<WaitStorage>>,
            /// It has started a timer that was due already, which fires when it parks.
            pub has_due_timer: Cell<bool>,
            pub(super) locals: Locals,
            /// Its lock stands for that of the registry's shard.
            pub(in crate::sched) base_priority: Mutex<Priority>,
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
                    boosts: Boosts::new(),
                    held: HeldLocks::new(),
                    wait_storage: UnsafeCell::new(MaybeUninit::uninit()),
                    has_due_timer: Cell::new(false),
                    locals: Locals::default(),
                    base_priority: Mutex::default(),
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

            pub(super) fn extras(&self) -> Option<&Self> {
                Some(self)
            }

            pub(super) fn init_current_extras() -> bool {
                true
            }

            pub fn is_plain(&self) -> bool {
                self.attrs.is_default() && !self.holds_lock()
            }

            pub fn holds_lock(&self) -> bool {
                !self.held.is_empty()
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
        if g.has_due_timer.take() {
            crate::timer::fire_due(guard);
        }
        let mut is_parked = g.is_parked.lock().unwrap();
        while *is_parked {
            is_parked = g.woken.wait(is_parked).unwrap();
        }
    }

    pub unsafe fn allow_interrupt(guard: &Guard, priority: Priority) {
        if G::current(guard).attrs.set_interruptible() != priority {
            interrupt(G::current(guard));
        }
    }

    pub unsafe fn park_awake(guard: &mut Guard, reason: WaitReason, priority: Priority) {
        // SAFETY: the caller's promise.
        unsafe {
            let g = prepare_park(guard, reason).into_raw().as_ref();
            match g.attrs.set_interruptible_if_awake() {
                None => unblock(g),
                Some(now) if now != priority => interrupt(g),
                Some(_) => {}
            }
            park(guard);
        }
    }

    pub fn ready(_: &Guard, g: Waiting) {
        let g: GPtr = g.into_raw();
        // SAFETY: it was a `Waiting`, and still is unless the goroutine was awake.
        unsafe {
            if g.as_ref().attrs.end_wait() {
                unblock(g.as_ref());
            }
        }
    }

    pub(super) fn interrupt(g: &G) {
        if g.attrs.interrupt() {
            unblock(g);
        }
    }

    fn unblock(g: &G) {
        let mut is_parked = g.is_parked.lock().unwrap();
        assert!(
            std::mem::take(&mut *is_parked),
            "a goroutine was woken twice, or without waiting"
        );
        g.woken.notify_one();
    }
}

pub use self::task::ready as ready_woken;

pub fn ready_lender(token: GuardToken, g: Waiting) {
    ready(&token.guard(), g);
}

pub fn in_handler<R>(_: &Guard, handler: impl FnOnce() -> R) -> R {
    handler()
}

pub unsafe fn mutex_released(me: CurrentG) {
    me.with(|g| g.held.remove_mutex());
}

pub fn read_lock_released(me: CurrentG, key: ReadKey, among: Slots) {
    me.with(|g| g.held.remove_reader(key, among));
}

/// There is no registry to search.
pub fn lend_to_readers(_: ReadKey, _: Priority, _has_readers: impl Fn() -> bool) {}

/// There are no run queues.
pub unsafe fn update_priority(_: &Guard, g: GPtr) -> bool {
    // SAFETY: the caller's promise.
    let g = unsafe { g.as_ref() };
    let base = g.base_priority.lock().unwrap();
    let priority = g.boosts.highest().max(*base);
    if g.attrs.set_priority(priority) != priority {
        task::interrupt(g);
    }
    true
}

/// Gives the running goroutine a priority of its own.
pub fn set_priority(priority: Priority) {
    let guard = &Guard::enter();
    *G::current(guard).base_priority.lock().unwrap() = priority;
    // SAFETY: it is running.
    unsafe { update_priority(guard, GPtr::current(guard)) };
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
