//! `arch` on a host, where a thread is a core and nothing interrupts it.

use std::cell::Cell;
use std::ptr::NonNull;
#[cfg(not(loom))]
use std::thread_local;

#[cfg(loom)]
use loom::thread_local;

use self::local::{CoreHead, TaskHead};

/// A thread's registers, and what they point at until it installs something else.
struct Thread {
    core: Cell<Option<&'static CoreHead>>,
    task: Cell<Option<NonNull<TaskHead>>>,
    masked: Cell<bool>,
    own_core: Box<CoreHead>,
    /// It begins with a `TaskHead`.
    own_task: Box<crate::Task>,
}

thread_local!(static THREAD: Thread = Thread {
    core: Cell::new(None),
    task: Cell::new(None),
    masked: Cell::new(false),
    own_core: Box::new(CoreHead::new(0)),
    own_task: Box::default(),
});

pub mod local {
    use std::ops::Range;
    use std::ptr::{self, NonNull};
    use std::sync::atomic::{AtomicBool, AtomicU8};

    use super::THREAD;

    #[repr(C)]
    pub struct CoreHead {
        pub has_deferred: AtomicBool,
        pub preemption_deferred: AtomicBool,
        pub in_interrupt: AtomicBool,
        pub index: usize,
    }

    impl CoreHead {
        pub const fn new(index: usize) -> Self {
            Self {
                has_deferred: AtomicBool::new(false),
                preemption_deferred: AtomicBool::new(false),
                in_interrupt: AtomicBool::new(false),
                index,
            }
        }
    }

    #[derive(Default)]
    #[repr(C)]
    pub struct TaskHead {
        pub guarded: AtomicU8,
    }

    impl TaskHead {
        pub const fn guarded() -> Self {
            let guarded = AtomicU8::new(1);
            Self { guarded }
        }
    }

    pub unsafe fn install(core: &'static CoreHead, task: &'static TaskHead, _stack: Range<usize>) {
        THREAD.with(|thread| thread.core.set(Some(core)));
        // SAFETY: the task is static.
        unsafe { set_task(task) };
    }

    pub fn core() -> *const CoreHead {
        static UNWINDING: CoreHead = CoreHead::new(0);
        // Loom cannot be entered again once a model has failed.
        if std::thread::panicking() {
            return &UNWINDING;
        }
        THREAD.with(|thread| ptr::from_ref(thread.core.get().unwrap_or(&thread.own_core)))
    }

    pub use core as held_core;

    pub fn task() -> NonNull<TaskHead> {
        THREAD.with(|thread| {
            let own = NonNull::from_ref(&*thread.own_task).cast();
            thread.task.get().unwrap_or(own)
        })
    }

    pub unsafe fn set_task(task: *const TaskHead) {
        THREAD.with(|thread| thread.task.set(NonNull::new(task.cast_mut())));
    }
}

pub mod interrupts {
    use super::THREAD;

    pub fn mask() -> bool {
        THREAD.with(|thread| thread.masked.replace(true))
    }

    pub fn are_masked() -> bool {
        THREAD.with(|thread| thread.masked.get())
    }

    pub unsafe fn restore(was_masked: bool) {
        THREAD.with(|thread| thread.masked.set(was_masked));
    }

    pub fn with_masked<R>(f: impl FnOnce() -> R) -> R {
        let was_masked = mask();
        let result = f();
        THREAD.with(|thread| thread.masked.set(was_masked));
        result
    }

    pub fn is_pending() -> bool {
        false
    }

    pub fn cpu_relax() {
        #[cfg(loom)]
        if crate::RELAX_YIELDS {
            loom::thread::yield_now();
        }
    }
}

pub mod counter {
    pub use crate::{now, now as roughly_now};

    pub fn frequency() -> u64 {
        1_000_000_000
    }
}

pub mod vectors {
    pub struct Syndrome;
    pub struct Frame;

    impl Frame {
        pub fn record(&self) -> usize {
            unreachable!("nothing is interrupted")
        }

        pub fn goroutine_stack_pointer() -> usize {
            unreachable!("nothing is interrupted")
        }
    }

    pub unsafe fn install() {}
}
