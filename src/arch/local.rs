//! The two thread registers, and the part of what they point at that assembly reads.
//!
//! TPIDR_EL1 holds this core's [`CoreHead`] and TPIDR_EL0 the running [`TaskHead`]. The scheduler
//! puts each head first in a larger record of its own, so one register read finds both.

use core::arch::asm;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};

/// The part of an M that `arch` and `cpu` use.
#[repr(C)]
pub struct CoreHead {
    /// Something waits for the guard's release: an interrupt, which has left interrupts masked, or a
    /// preemption. Only this core writes it.
    pub has_deferred: AtomicBool,
    /// The running goroutine has woken one that may have a higher priority. Only this core touches it.
    pub preemption_deferred: AtomicBool,
    /// This core is running an interrupt handler. Only this core touches it.
    pub in_interrupt: AtomicBool,
    pub index: usize,
    pub(super) system_stack_top: AtomicUsize,
    /// Below this, the system stack has no room to take an exception.
    pub(super) system_stack_floor: AtomicUsize,
}

impl CoreHead {
    pub const fn new(index: usize) -> Self {
        Self {
            has_deferred: AtomicBool::new(false),
            preemption_deferred: AtomicBool::new(false),
            in_interrupt: AtomicBool::new(false),
            index,
            system_stack_top: AtomicUsize::new(0),
            system_stack_floor: AtomicUsize::new(0),
        }
    }
}

/// The part of a G that `arch` and `cpu` use.
#[repr(C)]
pub struct TaskHead {
    /// Nonzero while the runtime guard is held, as it is in every goroutine that is not running: 1, or
    /// in a debug build the depth. An `AtomicBool` would cost a comparison at each load.
    pub guarded: AtomicU8,
}

impl TaskHead {
    pub const fn guarded() -> Self {
        Self {
            guarded: AtomicU8::new(1),
        }
    }
}

/// Makes `core` this core's record and `task` the running one.
///
/// # Safety
/// Called once on each core, before anything else here, with records that no other core uses and
/// the stack that the core is on. `core.index` is below `MAX_CORES`.
pub unsafe fn install(core: &'static CoreHead, task: &'static TaskHead, stack: Range<usize>) {
    core.system_stack_top.store(stack.end, Relaxed);
    core.system_stack_floor.store(stack.start + 4096, Relaxed);
    // SAFETY: the caller's promise.
    unsafe {
        asm!("msr tpidr_el1, {}", in(reg) core, options(nostack, preserves_flags));
        set_task(task);
    }
}

/// The record of the core that this instruction runs on.
#[inline(always)]
pub fn core() -> *const CoreHead {
    let core;
    // SAFETY: reads a register. It is not `pure`: the answer changes when a goroutine moves.
    unsafe { asm!("mrs {}, tpidr_el1", out(reg) core, options(nomem, nostack, preserves_flags)) };
    core
}

/// Like [`core()`], for code that cannot change cores: the compiler may reuse an earlier answer if no
/// memory has been written since, and entering the guard writes memory.
#[inline(always)]
pub fn held_core() -> *const CoreHead {
    let core;
    // SAFETY: reads a register.
    unsafe {
        asm!("mrs {}, tpidr_el1", out(reg) core, options(pure, readonly, nostack, preserves_flags))
    };
    core
}

/// The running goroutine, or the core's G0 while there is none.
#[inline(always)]
pub fn task() -> NonNull<TaskHead> {
    let task;
    // SAFETY: reads a register, which `install` has set. All that changes it also counts as writing
    // memory.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) task, options(pure, readonly, nostack, preserves_flags));
        NonNull::new_unchecked(task)
    }
}

/// Sets the running goroutine.
///
/// # Safety
/// `task` is guarded, and lives until it is replaced.
#[inline(always)]
pub unsafe fn set_task(task: *const TaskHead) {
    // SAFETY: the caller's promise.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) task, options(nostack, preserves_flags)) };
}
