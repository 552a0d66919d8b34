//! The context switch: Go's `gogo` and `mcall`.
//!
//! A suspended goroutine keeps a [`Context`] on top of its own stack, and its stack pointer in the
//! stack's state word. The word is 0 while the stack is in use, so one release store says both
//! "the context is saved" and "here it is", and one swap both claims the stack and reads it. A
//! goroutine can therefore be put on a queue before it has switched away: whoever takes it finds 0
//! and waits, on the system stack, for the few instructions that remain.
//!
//! Every other register is declared clobbered, so the compiler saves only those that are live. Each
//! way of resuming a context leaves its task in x0.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;

use super::local::{CoreHead, TaskHead};
use crate::upcall;

/// What a switch saves: Go's `gobuf`. It starts with a frame record, so a backtrace can start from
/// it.
#[repr(C, align(16))]
pub struct Context {
    frame: usize,
    resume_at: usize,
    /// LLVM reserves x19 and x29, so they cannot be declared clobbered.
    x19: usize,
}

impl Context {
    /// The context of a stack that has yet to run `entry`.
    pub fn starting(entry: unsafe extern "C" fn() -> !) -> Self {
        Self {
            frame: 0,
            resume_at: entry as usize,
            x19: 0,
        }
    }
}

/// Saves a context that resumes at x30 under the word at x1, and resumes the one at x2 as task x0.
macro_rules! save_and_resume {
    () => {
        concat!(
            "stp x29, x30, [sp, #-{size}]!\n",
            "str x19, [sp, #{x19}]\n",
            "mov x9, sp\n",
            // First, because another core may resume this goroutine and drop its guard at once.
            "msr tpidr_el0, x0\n",
            "stlr x9, [x1]\n",
            "2: ldaxr x9, [x2]\n",
            "tbz x9, #63, 3f\n",
            "stxr w10, xzr, [x2]\n",
            "cbnz w10, 2b\n",
            "and sp, x9, #~15\n",
            "ldr x19, [sp, #{x19}]\n",
            "ldp x29, x30, [sp], #{size}\n",
            "br x30\n",
            "3: b {leave}\n",
        )
    };
}

/// Saves this context under `from` and resumes the one under `to`, as `task`. If `to` is not a
/// plain stack pointer, the scheduler gets `task` on the system stack instead. Returns the task that
/// this context is resumed as, which the caller therefore need not save.
///
/// # Safety
/// The guard is held and interrupts are not masked for any other reason. `from` is the state word
/// of the stack in use. The caller alone may resume `task`, and `to` is the word of its stack.
#[inline(always)]
pub unsafe fn switch(
    from: &AtomicUsize,
    task: *const TaskHead,
    to: &AtomicUsize,
) -> NonNull<TaskHead> {
    let resumed: *mut TaskHead;
    // SAFETY: the caller's promise. Nothing touches this stack once its word is published, and an
    // interrupt uses the system stack.
    unsafe {
        asm!(
            "adr x30, 4f",
            save_and_resume!(),
            "4:",
            size = const size_of::<Context>(),
            x19 = const offset_of!(Context, x19),
            leave = sym leave_for_scheduler,
            inlateout("x0") task => resumed,
            in("x1") from,
            in("x2") to,
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _,
            lateout("x24") _, lateout("x25") _, lateout("x26") _, lateout("x27") _,
            lateout("x28") _,
            clobber_abi("C"),
        );
        NonNull::new_unchecked(resumed)
    }
}

/// Like [`switch`], but empties the stack, whose end is `top`: resumed, it runs `entry`. Since
/// nothing has to be preserved, the caller's frame stays small.
///
/// # Safety
/// As for [`switch`], and nothing on the stack is live.
#[inline(always)]
pub unsafe fn switch_and_restart(
    from: &AtomicUsize,
    top: usize,
    entry: unsafe extern "C" fn() -> !,
    task: *const TaskHead,
    to: &AtomicUsize,
) -> ! {
    // SAFETY: as in `switch`.
    unsafe {
        asm!(
            "mov sp, x3",
            "mov x29, xzr",
            save_and_resume!(),
            size = const size_of::<Context>(),
            x19 = const offset_of!(Context, x19),
            leave = sym leave_for_scheduler,
            in("x0") task,
            in("x1") from,
            in("x2") to,
            in("x3") top,
            in("x30") entry,
            options(noreturn),
        )
    }
}

/// Abandons the current stack, and gives `task` to the scheduler on the system stack.
///
/// # Safety
/// The guard is held, on a goroutine's stack. The caller alone may resume `task`.
#[unsafe(naked)]
pub unsafe extern "C" fn leave_for_scheduler(task: *const TaskHead) -> ! {
    naked_asm!(
        "msr daifset, #2",
        "msr spsel, #1",
        "mov x29, xzr",
        "b {schedule}",
        schedule = sym upcall::schedule,
    )
}

/// Abandons the system stack, and resumes the context at `stack_pointer` as `task`.
///
/// # Safety
/// The caller is on the system stack and has claimed the stack of `task`, which is guarded.
#[unsafe(naked)]
pub unsafe extern "C" fn resume(task: *const TaskHead, stack_pointer: usize) -> ! {
    naked_asm!(
        "msr tpidr_el0, x0",
        "msr sp_el0, x1",
        "mrs x2, tpidr_el1",
        "ldr x2, [x2, #{top}]",
        "mov sp, x2",
        "msr spsel, #0",
        "msr daifclr, #2",
        "ldr x19, [sp, #{x19}]",
        "ldp x29, x30, [sp], #{size}",
        "br x30",
        top = const offset_of!(CoreHead, system_stack_top),
        size = const size_of::<Context>(),
        x19 = const offset_of!(Context, x19),
    )
}
