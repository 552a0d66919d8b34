//! What the two generations of GIC share: registers with a bit, two bits or a byte for each line.
//!
//! A GICv3 redistributor lays its core's 32 lines out just as the distributor does the rest.
#![forbid(unsafe_code)]

use core::ops::Range;

use gobare_devicetree::{GIC_FIRST_SPECIAL_ID, Line, Trigger};

use super::{FIRST_SHARED_LINE, Pending, Source};
use crate::arch::barrier;
use crate::machine::Registers;

pub(super) const CONTROL: usize = 0x000;
const TYPE: usize = 0x004;
pub(super) const GROUP: usize = 0x080;
pub(super) const SET_ENABLE: usize = 0x100;
pub(super) const CLEAR_ENABLE: usize = 0x180;
const SET_PENDING: usize = 0x200;
const CLEAR_PENDING: usize = 0x280;
const CLEAR_ACTIVE: usize = 0x380;
const PRIORITY: usize = 0x400;
const CONFIGURATION: usize = 0xc00;

/// The software-generated interrupt that is the IPI. Secure firmware may own those from 8 up.
pub(super) const IPI: u32 = 0;

// Of several pending interrupts the GIC gives the one with the lowest of these: see [`Source`].
// Handlers run masked, so none nests. Non-secure code can count on only the top four bits.
const LINE_PRIORITY: u8 = 0x80;
const TIMER_PRIORITY: u8 = 0xa0;
const IPI_PRIORITY: u8 = 0xc0;
pub(super) const PRIORITY_MASK: u32 = 0xf0;

/// The number of lines that a distributor has.
pub(super) fn line_count<const N: usize>(distributor: Registers<N>) -> u32 {
    (32 * ((distributor.read(TYPE) & 0x1f) + 1)).min(GIC_FIRST_SPECIAL_ID)
}

/// Puts `lines`, which start at a multiple of 32, in a known state, whatever the loader did.
pub(super) fn reset<const N: usize>(block: Registers<N>, lines: Range<u32>) {
    for register in [CLEAR_ENABLE, CLEAR_PENDING, CLEAR_ACTIVE] {
        fill(block, register, lines.clone());
    }
    for line in lines.step_by(4) {
        block.write(
            PRIORITY + line as usize,
            u32::from_ne_bytes([LINE_PRIORITY; 4]),
        );
    }
}

/// Does [`reset`] for the lines that are a core's own.
pub(super) fn reset_private<const N: usize>(block: Registers<N>, timer: u32) {
    reset(block, 0..FIRST_SHARED_LINE);
    block.write_u8(PRIORITY + timer as usize, TIMER_PRIORITY);
    block.write_u8(PRIORITY + IPI as usize, IPI_PRIORITY);
}

/// Writes ones for `lines`, which start at a multiple of 32.
pub(super) fn fill<const N: usize>(block: Registers<N>, register: usize, lines: Range<u32>) {
    for line in lines.step_by(32) {
        block.write(register + line as usize / 8, u32::MAX);
    }
}

/// Writes a one for `line` alone to a register that ignores zeros.
#[inline(always)]
pub(super) fn write_line_bit<const N: usize>(block: Registers<N>, register: usize, line: u32) {
    block.write(register + (line as usize / 32 % 32) * 4, 1 << (line % 32));
}

/// Raises `line`, whose handler then sees every earlier store.
#[inline(always)]
pub(super) fn set_pending<const N: usize>(distributor: Registers<N>, line: u32) {
    barrier::before_device_write();
    write_line_bit(distributor, SET_PENDING, line);
}

pub(super) fn configure<const N: usize>(block: Registers<N>, line: Line) {
    let offset = CONFIGURATION + line.number as usize / 16 * 4;
    block.set_bits(
        offset,
        2 << (line.number % 16 * 2),
        line.trigger == Trigger::Edge,
    );
}

/// The interrupt that an acknowledge register reported, if any.
#[inline(always)]
pub(super) fn pending(id: u32, token: u32, timer: u32) -> Option<Pending> {
    let source = match id {
        _ if id == timer => Source::Timer,
        IPI => Source::Ipi,
        GIC_FIRST_SPECIAL_ID.. => return None,
        _ => Source::Device(id),
    };
    Some(Pending { source, token })
}
