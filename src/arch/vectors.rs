//! The exception vectors.
//!
//! Goroutines run at EL1t, so an exception lands on the core's system stack and saves a [`Frame`]
//! there. The system stack itself always runs masked: only a goroutine is ever interrupted.
//!
//! - An interrupt that finds the runtime guard held returns at once, masked and unacknowledged.
//!   The guard's release unmasks, and it arrives again.
//! - To preempt, the frame is copied to the goroutine's own stack, where the scheduler is called as
//!   if the goroutine had yielded. x19-x28 are not in the frame: that call preserves them.

use core::arch::global_asm;
use core::mem::offset_of;

use aarch64_cpu::asm::barrier::{SY, isb};
use aarch64_cpu::registers::{ESR_EL1, FAR_EL1, Readable, VBAR_EL1, Writeable};

use super::interrupts::IRQ_MASK;
use super::local::{CoreHead, TaskHead};
use crate::upcall;

/// The registers of interrupted code that a call does not preserve.
#[repr(C, align(16))]
pub struct Frame {
    x0_to_x18: [usize; 19],
    pub link: usize,
    pub pc: usize,
    status: usize,
    fpcr: usize,
    fpsr: usize,
    /// A frame record that joins a handler's backtrace to that of the interrupted code.
    record: [usize; 2],
    vectors: [u128; 32],
}

impl Frame {
    /// Where the backtrace of the interrupted code starts.
    pub fn record(&self) -> usize {
        (&raw const self.record).addr()
    }

    /// The stack pointer of the goroutine that this core last ran.
    #[inline(always)]
    pub fn goroutine_stack_pointer() -> usize {
        aarch64_cpu::registers::SP_EL0.get() as usize
    }

    /// The interrupted code's stack pointer.
    pub fn stack_pointer(&self) -> usize {
        if self.status & 1 == 0 {
            Self::goroutine_stack_pointer()
        } else {
            core::ptr::from_ref(self).addr() + size_of::<Self>()
        }
    }
}

/// Why the exception handler was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Trap {
    /// An instruction failed: see [`Syndrome`].
    Synchronous,
    /// An SError, an FIQ, or an exception from a level that is never entered.
    Unexpected,
    /// The system stack is full. The frame is on a fresh one, and nothing can be resumed.
    SystemStackOverflow,
}

/// What the core recorded about an exception.
#[derive(Clone, Copy)]
pub struct Syndrome {
    /// ESR_EL1.
    pub register: u64,
    /// FAR_EL1: the address whose access failed.
    pub address: usize,
}

impl Syndrome {
    pub const INSTRUCTION_ABORT: u64 = 0x21;
    pub const DATA_ABORT: u64 = 0x25;

    /// Reads the syndrome of the exception just taken.
    #[inline]
    pub fn read() -> Self {
        Self {
            register: ESR_EL1.get(),
            address: FAR_EL1.get() as usize,
        }
    }

    /// The exception class, EC.
    #[inline]
    pub fn class(self) -> u64 {
        self.register >> 26 & 0x3f
    }

    /// The fault status code of an abort.
    #[inline]
    pub fn status(self) -> u64 {
        self.register & 0x3f
    }

    /// Whether a load or a store found no mapping.
    #[inline]
    pub fn is_data_translation_fault(self) -> bool {
        self.class() == Self::DATA_ABORT && matches!(self.status(), 0x04..=0x07)
    }
}

/// Points this core at the vectors, and unmasks SError so that one is reported near its cause.
///
/// # Safety
/// This core's records are installed.
pub unsafe fn install() {
    VBAR_EL1.set((&raw const gobare_vectors).addr() as u64);
    isb(SY);
    // SAFETY: the vectors are in place.
    unsafe { core::arch::asm!("msr daifclr, #4", options(nostack, preserves_flags)) };
}

unsafe extern "C" {
    static gobare_vectors: u8;
}

global_asm!(
    r#"
.macro gobare_open_frame
    sub sp, sp, #{size}
    stp x0, x1, [sp]
.endm

.macro gobare_fill_frame
    stp x2, x3, [sp, #16]
    stp x4, x5, [sp, #32]
    stp x6, x7, [sp, #48]
    stp x8, x9, [sp, #64]
    stp x10, x11, [sp, #80]
    stp x12, x13, [sp, #96]
    stp x14, x15, [sp, #112]
    stp x16, x17, [sp, #128]
    stp x18, x30, [sp, #144]
    mrs x2, elr_el1
    mrs x3, spsr_el1
    stp x2, x3, [sp, #{pc}]
    add x2, x2, #4                  // so that it reads as a return address
    stp x29, x2, [sp, #{record}]
    add x29, sp, #{record}
    mrs x2, fpcr
    mrs x3, fpsr
    stp x2, x3, [sp, #{fpcr}]
    cbz x2, 9f
    msr fpcr, xzr                   // Rust, and the next goroutine, expect the default
9:  add x2, sp, #{vectors}
    st1 {{v0.2d-v3.2d}}, [x2], #64
    st1 {{v4.2d-v7.2d}}, [x2], #64
    st1 {{v8.2d-v11.2d}}, [x2], #64
    st1 {{v12.2d-v15.2d}}, [x2], #64
    st1 {{v16.2d-v19.2d}}, [x2], #64
    st1 {{v20.2d-v23.2d}}, [x2], #64
    st1 {{v24.2d-v27.2d}}, [x2], #64
    st1 {{v28.2d-v31.2d}}, [x2]
    mov x0, sp
.endm

.macro gobare_trap_vector trap
    .balign 0x80
    gobare_open_frame
    mov x1, #\trap
    b gobare_trap_entry
.endm

.section .text.gobare_vectors, "ax"
.balign 0x800
.global gobare_vectors
gobare_vectors:
    gobare_trap_vector {synchronous}

    .balign 0x80
    gobare_open_frame
    mrs x0, tpidr_el0
    ldrb w1, [x0, #{guarded}]
    cbz w1, gobare_interrupt_entry
    mrs x0, tpidr_el1
    mov w1, #1
    strb w1, [x0, #{deferred}]
    mrs x0, spsr_el1
    orr x0, x0, #{irq_mask}
    msr spsr_el1, x0
    ldp x0, x1, [sp]
    add sp, sp, #{size}
    eret

    .rept 2
    gobare_trap_vector {unexpected}
    .endr

    // From the system stack. Pushing onto a full one would fault for ever, so look first.
    .balign 0x80
    msr tpidrro_el0, x0
    mrs x0, tpidr_el1
    ldr x0, [x0, #{floor}]
    cmp sp, x0
    b.lo 1f
    mrs x0, tpidrro_el0
    gobare_open_frame
    mov x1, #{synchronous}
    b gobare_trap_entry
1:  mrs x0, tpidr_el1
    ldr x0, [x0, #{top}]
    mov sp, x0
    gobare_open_frame
    mov x1, #{overflow}
    mov x29, xzr
    b gobare_trap_entry

    .rept 11
    gobare_trap_vector {unexpected}
    .endr

gobare_trap_entry:
    gobare_fill_frame
    bl {exception}
    b gobare_restore_frame

gobare_interrupt_entry:
    gobare_fill_frame
    bl {interrupt}
    tbz w0, #0, gobare_restore_frame

    // These stores may fault to grow the goroutine's stack, like any others.
    mrs x0, sp_el0
    sub x1, x0, #{size}
    msr sp_el0, x1
    mov x2, sp
    .rept {size} / 64
    ld1 {{v0.2d-v3.2d}}, [x2], #64
    st1 {{v0.2d-v3.2d}}, [x1], #64
    .endr
    .rept {size} % 64 / 16
    ldr q0, [x2], #16
    str q0, [x1], #16
    .endr
    mov sp, x2
    msr spsel, #0
    msr daifclr, #2
    add x29, sp, #{record}
    bl {preempted}

gobare_restore_frame:
    add x2, sp, #{vectors}
    ld1 {{v0.2d-v3.2d}}, [x2], #64
    ld1 {{v4.2d-v7.2d}}, [x2], #64
    ld1 {{v8.2d-v11.2d}}, [x2], #64
    ld1 {{v12.2d-v15.2d}}, [x2], #64
    ld1 {{v16.2d-v19.2d}}, [x2], #64
    ld1 {{v20.2d-v23.2d}}, [x2], #64
    ld1 {{v24.2d-v27.2d}}, [x2], #64
    ld1 {{v28.2d-v31.2d}}, [x2]
    ldp x2, x3, [sp, #{fpcr}]
    cbz x2, 1f
    msr fpcr, x2
1:  msr fpsr, x3
    ldr x29, [sp, #{record}]
    ldp x18, x30, [sp, #144]
    ldp x16, x17, [sp, #128]
    ldp x14, x15, [sp, #112]
    ldp x12, x13, [sp, #96]
    ldp x10, x11, [sp, #80]
    ldp x8, x9, [sp, #64]
    ldp x6, x7, [sp, #48]
    ldp x4, x5, [sp, #32]
    // A fault from here on would overwrite ELR, so touch the last page first.
    ldp x0, x1, [sp]
    ldp x2, x3, [sp, #{pc}]
    msr elr_el1, x2
    msr spsr_el1, x3
    ldp x2, x3, [sp, #16]
    add sp, sp, #{size}
    eret
"#,
    size = const size_of::<Frame>(),
    pc = const offset_of!(Frame, pc),
    fpcr = const offset_of!(Frame, fpcr),
    record = const offset_of!(Frame, record),
    vectors = const offset_of!(Frame, vectors),
    guarded = const offset_of!(TaskHead, guarded),
    deferred = const offset_of!(CoreHead, has_deferred),
    top = const offset_of!(CoreHead, system_stack_top),
    floor = const offset_of!(CoreHead, system_stack_floor),
    irq_mask = const IRQ_MASK,
    synchronous = const Trap::Synchronous as u64,
    unexpected = const Trap::Unexpected as u64,
    overflow = const Trap::SystemStackOverflow as u64,
    interrupt = sym upcall::interrupt,
    preempted = sym upcall::preempted,
    exception = sym upcall::exception,
);

const _: () = assert!(offset_of!(Frame, link) == 152);
