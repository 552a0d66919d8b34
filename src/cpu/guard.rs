//! The runtime guard: while it is held, no handler runs on this core and the goroutine stays on it.
//! It does the job of Go's `acquirem` and of Linux's `local_irq_save`.
//!
//! It is a flag in the running goroutine, because a store to per-core data could land on a core
//! that the goroutine has just left. An interrupt that finds the flag set is *deferred*: it sets the
//! core's `has_deferred` and returns masked, and the outermost release unmasks. Masking for real
//! would cost two system-register writes on every channel operation.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{Ordering::*, compiler_fence};

use crate::arch::interrupts;
use crate::arch::local::{self, CoreHead, TaskHead};
use crate::upcall;

pub use crate::arch::interrupts::cpu_relax as relax;

/// The flag's value in a critical section. A debug build counts the depth upward from it.
const CRITICAL: u8 = 0x80;

/// Whether `task`, which may be another core's, is running the program's own code: unguarded, or in
/// a critical section. It has to enter the guard anew before it can switch.
pub fn is_in_program(task: &TaskHead) -> bool {
    matches!(task.guarded.load(Relaxed), 0 | CRITICAL..)
}

/// Proof that the guard is held.
///
/// Guards nest. They must be dropped innermost first, and none may be alive inside the one that a
/// goroutine parks under, or what was borrowed from it would outlast the core that it belongs to. The
/// types cannot say that, so a debug build counts the depth in the flag and checks both.
pub struct Guard {
    task: NonNull<TaskHead>,
    /// The flag's value before this guard was entered.
    outer: u8,
}

impl Guard {
    #[inline(always)]
    pub fn enter() -> Self {
        let task = local::task();
        // SAFETY: the running task outlives the code that it runs.
        let flag = unsafe { &task.as_ref().guarded };
        let outer = flag.load(Relaxed);
        let depth = if cfg!(debug_assertions) {
            outer.saturating_add(1)
        } else {
            1
        };
        flag.store(depth, Relaxed);
        compiler_fence(SeqCst);
        Self { task, outer }
    }

    /// Like [`enter`](Self::enter), for the program's own critical section, which may be long.
    #[inline(always)]
    pub fn enter_critical() -> Self {
        let guard = Self::enter();
        if !guard.is_nested() {
            // SAFETY: the running task outlives the code that it runs.
            unsafe { guard.task.as_ref() }
                .guarded
                .store(CRITICAL, Relaxed);
        }
        guard
    }

    /// Takes over the guard that the running task was resumed or called with.
    ///
    /// # Safety
    /// The task is guarded, and no other `Guard` will release it.
    #[inline(always)]
    pub unsafe fn adopt() -> Self {
        Self {
            task: local::task(),
            outer: 0,
        }
    }

    /// Releases the guard and enters it again, so that what it has held back can happen. The caller may
    /// then be on another core.
    #[inline(always)]
    pub fn reenter(&mut self) {
        drop(Self { ..*self });
        core::mem::forget(core::mem::replace(self, Self::enter()));
    }

    /// Releases the guard without letting a deferred interrupt in.
    ///
    /// # Safety
    /// Interrupts are masked, and stay so until an exception return.
    #[inline(always)]
    pub unsafe fn release_masked(self) {
        ManuallyDrop::new(self).restore_flag();
    }

    #[inline(always)]
    fn restore_flag(&self) {
        compiler_fence(SeqCst);
        // SAFETY: a guard cannot leave its task, which is therefore still running.
        let flag = unsafe { &self.task.as_ref().guarded };
        debug_assert!(
            flag.load(Relaxed) > self.outer.min(u8::MAX - 1),
            "an outer guard was dropped first"
        );
        flag.store(self.outer, Relaxed);
    }

    /// Whether the guard was held already: in a handler, in a critical section or by the runtime.
    /// Such code must not park.
    #[inline(always)]
    pub fn is_nested(&self) -> bool {
        self.outer != 0
    }

    /// In a debug build, checks that no other guard is alive.
    #[inline(always)]
    pub fn debug_assert_only(&self) {
        // SAFETY: a guard cannot leave its task, which is therefore still running.
        let flag = unsafe { &self.task.as_ref().guarded };
        debug_assert!(flag.load(Relaxed) == 1, "a switch under an inner guard");
    }

    /// Whether this core is running an interrupt handler or a timer's callback.
    #[inline(always)]
    pub fn in_interrupt(&self) -> bool {
        self.core().in_interrupt.load(Relaxed)
    }

    /// Rebuilds the guard after a context switch, so that the compiler need not save it across one.
    ///
    /// # Safety
    /// The guard is not nested, and `task` is the running one.
    #[inline(always)]
    pub unsafe fn resume(&mut self, task: NonNull<TaskHead>) {
        (self.task, self.outer) = (task, 0);
    }

    /// For a function that is not inlined: passing `&self` would make the caller keep it in memory.
    #[inline(always)]
    pub fn token(&self) -> GuardToken<'_> {
        GuardToken(PhantomData)
    }

    /// Has the scheduler consider preemption when the outermost guard is released.
    #[inline(always)]
    pub fn defer_preemption(&self) {
        self.core().preemption_deferred.store(true, Relaxed);
        self.core().has_deferred.store(true, Relaxed);
    }

    /// The running task.
    #[inline(always)]
    pub fn task(&self) -> NonNull<TaskHead> {
        self.task
    }

    #[inline(always)]
    pub fn core(&self) -> &CoreHead {
        // SAFETY: as in `this_core`.
        unsafe { &*local::held_core() }
    }

    #[inline(always)]
    pub fn core_index(&self) -> usize {
        self.core().index
    }
}

/// A `&Guard` that takes no register.
#[derive(Clone, Copy)]
pub struct GuardToken<'a>(PhantomData<&'a Guard>);

impl<'a> GuardToken<'a> {
    /// The guard that this token borrows.
    #[inline(always)]
    pub fn guard(self) -> GuardRef<'a> {
        let (task, outer) = (local::task(), 1);
        GuardRef(ManuallyDrop::new(Guard { task, outer }), self)
    }
}

/// A borrowed guard. It counts as nested, so nothing can park through it.
pub struct GuardRef<'a>(ManuallyDrop<Guard>, GuardToken<'a>);

impl Deref for GuardRef<'_> {
    type Target = Guard;

    #[inline(always)]
    fn deref(&self) -> &Guard {
        &self.0
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        self.restore_flag();
        compiler_fence(SeqCst);
        if this_core().has_deferred.load(Relaxed) {
            run_deferred();
        }
    }
}

/// Lets in the interrupt, or carries out the preemption, that the guard held back.
#[cold]
#[inline(never)]
fn run_deferred() {
    // The caller may have changed cores since it read the flag, so read it again, masked.
    let was_masked = interrupts::mask();
    let core = this_core();
    // SAFETY: the running task outlives the code that it runs.
    let outermost = unsafe { local::task().as_ref() }.guarded.load(Relaxed) == 0;
    let run = outermost && core.has_deferred.load(Relaxed);
    let preempt = run && core.preemption_deferred.load(Relaxed);
    if run {
        core.has_deferred.store(false, Relaxed);
        core.preemption_deferred.store(false, Relaxed);
    }
    // SAFETY: all code that masks for its own sake also holds the guard. So once the guard is free,
    // only a deferred interrupt can have left the core masked.
    unsafe { interrupts::restore(was_masked && !run) };
    if preempt {
        upcall::deferred_preemption();
    }
}

#[inline(always)]
fn this_core() -> &'static CoreHead {
    // SAFETY: each core installs a static record before it runs any other Rust.
    unsafe { &*local::core() }
}

/// Like [`Guard::in_interrupt`], for code that is masked and may have no guard.
#[inline(always)]
pub fn in_interrupt() -> bool {
    this_core().in_interrupt.load(Relaxed)
}

/// The core that this instruction runs on. It stays true only while guarded or masked.
#[inline(always)]
pub fn core_index() -> usize {
    this_core().index
}
