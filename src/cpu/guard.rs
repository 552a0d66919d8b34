//! The runtime guard: while it is held, no handler runs on this core and the goroutine stays on it.
//!
//! It is a flag in the running goroutine, because a store to per-core data could land on a core
//! that the goroutine has just left. An interrupt that finds the flag set marks the core and
//! returns masked; the outermost release sees the mark and unmasks. Masking for real would cost
//! two system-register writes on every channel operation.

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::sync::atomic::{Ordering::*, compiler_fence};

use crate::arch::interrupts;
use crate::arch::local::{self, CoreHead, TaskHead};

pub use crate::arch::interrupts::give_way as relax;

/// Proof that the guard is held. Guards nest, and must be dropped innermost first.
pub struct Guard {
    task: NonNull<TaskHead>,
    /// What the flag was before.
    outer: u8,
}

impl Guard {
    #[inline(always)]
    pub fn enter() -> Self {
        // SAFETY: the register always names a live task.
        let task = unsafe { NonNull::new_unchecked(local::task().cast_mut()) };
        // SAFETY: as above; a goroutine outlives the code that it runs.
        let flag = unsafe { &task.as_ref().guarded };
        let outer = flag.load(Relaxed);
        flag.store(1, Relaxed);
        compiler_fence(SeqCst);
        Self { task, outer }
    }

    /// Takes over the guard that the running task was resumed or called with.
    ///
    /// # Safety
    /// The task is guarded, and no other `Guard` will release it.
    #[inline(always)]
    pub unsafe fn adopt() -> Self {
        // SAFETY: the register always names a live task.
        let task = unsafe { NonNull::new_unchecked(local::task().cast_mut()) };
        Self { task, outer: 0 }
    }

    /// Releases the guard without letting a deferred interrupt in.
    ///
    /// # Safety
    /// Interrupts are masked, and stay so until an exception return.
    #[inline(always)]
    pub unsafe fn release_masked(self) {
        compiler_fence(SeqCst);
        // SAFETY: the task is still running.
        unsafe { self.task.as_ref() }
            .guarded
            .store(self.outer, Relaxed);
        core::mem::forget(self);
    }

    /// Whether the guard was held already: in a handler, in a critical section or by the runtime.
    /// Such code must not park.
    #[inline(always)]
    pub fn is_nested(&self) -> bool {
        self.outer != 0
    }

    /// Says what a goroutine that has been resumed knows, so that it need not be saved.
    ///
    /// # Safety
    /// The guard is not nested, and `task` is the running one.
    #[inline(always)]
    pub unsafe fn resume(&mut self, task: *const TaskHead) {
        // SAFETY: the caller's promise.
        self.task = unsafe { NonNull::new_unchecked(task.cast_mut()) };
        self.outer = 0;
    }

    /// For a function that is not inlined: passing `&self` would make the caller keep it in memory.
    #[inline(always)]
    pub fn proof(&self) -> Guarded<'_> {
        Guarded(PhantomData)
    }

    /// Has the scheduler consider preemption when the outermost guard is released.
    #[inline(always)]
    pub fn defer_preemption(&self) {
        self.core().preemption_deferred.store(true, Relaxed);
        self.core().marked.store(true, Relaxed);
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

/// Stands for a `&Guard`, and takes no register.
#[derive(Clone, Copy)]
pub struct Guarded<'a>(PhantomData<&'a Guard>);

impl Guarded<'_> {
    /// The guard again, to be borrowed within the call that was given `self`.
    #[inline(always)]
    pub fn guard(self) -> ManuallyDrop<Guard> {
        // SAFETY: the guard is held, and this one releases nothing.
        let mut guard = ManuallyDrop::new(unsafe { Guard::adopt() });
        guard.outer = 1;
        guard
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        // SAFETY: the task is still running.
        unsafe { self.task.as_ref() }
            .guarded
            .store(self.outer, Relaxed);
        compiler_fence(SeqCst);
        if this_core().marked.load(Relaxed) {
            admit_deferred();
        }
    }
}

#[cold]
#[inline(never)]
fn admit_deferred() {
    unsafe extern "Rust" {
        safe fn gobare_deferred_preemption();
    }
    // The caller may have moved and read another core's mark, so look again, held still.
    let was_masked = interrupts::mask();
    let core = this_core();
    // SAFETY: the register always names a live task.
    let outermost = unsafe { &*local::task() }.guarded.load(Relaxed) == 0;
    let admit = outermost && core.marked.load(Relaxed);
    let preempt = admit && core.preemption_deferred.load(Relaxed);
    if admit {
        core.marked.store(false, Relaxed);
        core.preemption_deferred.store(false, Relaxed);
    }
    // SAFETY: all code that masks for its own sake also holds the guard, so when the guard is free
    // a marked core is masked only on a deferred interrupt's account.
    unsafe { interrupts::restore(was_masked && !admit) };
    if preempt {
        gobare_deferred_preemption();
    }
}

#[inline(always)]
fn this_core() -> &'static CoreHead {
    // SAFETY: each core installs a static record before it runs any other Rust.
    unsafe { &*local::core() }
}

/// The core that this instruction runs on. It holds good only while guarded or masked.
#[inline(always)]
pub fn core_index() -> usize {
    this_core().index
}

/// See [`fatal`](super::fatal).
#[cold]
#[inline(always)]
pub fn stop(message: fmt::Arguments) -> ! {
    unsafe extern "Rust" {
        safe fn gobare_fatal(message: fmt::Arguments) -> !;
    }
    gobare_fatal(message)
}
