//! The GICv2.
//!
//! On a board the kernel runs non-secure: firmware has put the lines in group 1, which bit 0 of
//! each control register enables. Without a secure world that bit enables group 0, where every line
//! is at reset. So the driver never sets a group.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use super::{FIRST_SHARED_LINE, Line, Pending, gic};
use crate::arch::barrier;
use crate::machine::{Error, MAX_CORES, MapDevice, Registers};

// The distributor.
const TARGETS: usize = 0x800;
const SOFTWARE_INTERRUPT: usize = 0xf00;

// The CPU interface.
const CONTROL: usize = 0x00;
const PRIORITY_MASK: usize = 0x04;
const ACKNOWLEDGE: usize = 0x0c;
const END_OF_INTERRUPT: usize = 0x10;
const ACTIVE_PRIORITIES: usize = 0xd0;

const ENABLE: u32 = 1;
const BYPASS_DISABLE: u32 = 0x1e0;
const ID_MASK: u32 = 0x3ff;

pub(super) struct GicV2 {
    distributor: Registers<0x1000>,
    cpu: Registers<0x100>,
    timer: u32,
    pub(super) line_count: u32,
    /// Each core's bit in a list of targets, or zero until it is online.
    targets: [AtomicU8; MAX_CORES],
}

impl GicV2 {
    /// # Safety
    ///
    /// As for `Controller::open`.
    pub(super) unsafe fn open(distributor: u64, cpu: u64, timer: u32, map: MapDevice<'_>) -> Self {
        // SAFETY: the caller guarantees the addresses and `map`.
        let (distributor, cpu) =
            unsafe { (Registers::map(distributor, map), Registers::map(cpu, map)) };
        let line_count = gic::line_count(distributor);
        let this = Self {
            distributor,
            cpu,
            timer,
            line_count,
            targets: Default::default(),
        };

        distributor.write(gic::CONTROL, 0);
        gic::reset(distributor, FIRST_SHARED_LINE..line_count);
        let here = u32::from_ne_bytes([this.own_target(); 4]);
        for line in (FIRST_SHARED_LINE..line_count).step_by(4) {
            distributor.write(TARGETS + line as usize, here);
        }
        distributor.write(gic::CONTROL, ENABLE);
        this
    }

    /// The calling core's bit in a target list, read from `GICD_ITARGETSR` for its private lines.
    /// Those read as zero on a GIC with one core.
    fn own_target(&self) -> u8 {
        let targets =
            (0..FIRST_SHARED_LINE as usize).map(|line| self.distributor.read_u8(TARGETS + line));
        targets.max().unwrap_or(0).max(1)
    }

    pub(super) fn init_core(&self, index: usize) -> Result<(), Error<'static>> {
        gic::reset_private(self.distributor, self.timer);
        self.enable(gic::IPI);
        self.enable(self.timer);
        self.cpu.write(PRIORITY_MASK, gic::PRIORITY_MASK);
        for word in 0..4 {
            self.cpu.write(ACTIVE_PRIORITIES + 4 * word, 0);
        }
        // Keeps firmware's bypass bits. With EOImode clear, one write ends an interrupt.
        self.cpu
            .write(CONTROL, self.cpu.read(CONTROL) & BYPASS_DISABLE | ENABLE);
        self.targets[index].store(self.own_target(), Relaxed);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn send_ipi(&self, core: usize) {
        let target = u32::from(self.targets[core].load(Relaxed));
        barrier::before_device_write();
        self.distributor
            .write(SOFTWARE_INTERRUPT, target << 16 | gic::IPI);
    }

    #[inline(always)]
    pub(super) fn acknowledge(&self) -> Option<Pending> {
        // The bits above the number name an IPI's sender, and must go back with it.
        let token = self.cpu.read(ACKNOWLEDGE);
        barrier::after_device_read();
        gic::pending(token & ID_MASK, token, self.timer)
    }

    #[inline(always)]
    pub(super) fn finish(&self, token: u32) {
        self.cpu.write(END_OF_INTERRUPT, token);
    }

    pub(super) fn configure(&self, line: Line) {
        gic::configure(self.distributor, line);
    }

    #[inline]
    pub(super) fn enable(&self, line: u32) {
        barrier::before_device_write();
        gic::write_line_bit(self.distributor, gic::SET_ENABLE, line);
    }

    #[inline]
    pub(super) fn disable(&self, line: u32) {
        gic::write_line_bit(self.distributor, gic::CLEAR_ENABLE, line);
    }

    pub(super) fn route(&self, line: u32, core: usize) -> bool {
        let target = self
            .targets
            .get(core)
            .map_or(0, |target| target.load(Relaxed));
        if target != 0 {
            self.distributor.write_u8(TARGETS + line as usize, target);
        }
        target != 0
    }

    #[inline]
    pub(super) fn set_pending(&self, line: u32) {
        gic::set_pending(self.distributor, line);
    }
}
