//! The Raspberry Pi 3: a local controller for each core's timers and mailboxes, and a controller
//! for the peripherals that is cascaded into it as a single line.
//!
//! Neither latches anything, so there is nothing to acknowledge or finish. That is also why the
//! peripherals never move to another core: two could then serve one line at once.
//!
//! Mailbox 0 is the IPI. The hardware has no set-pending register, so lines that software raises
//! are kept in memory, and mailbox 1 signals that one is pending.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32};

use super::{FIRST_SHARED_LINE, Line, Pending, Source};
use crate::arch::barrier;
use crate::machine::{Error, MAX_CORES, MapDevice, Registers};

// The local controller. Each core has one word of the first three, and four of each mailbox set.
const TIMER_ENABLE: usize = 0x40;
const MAILBOX_ENABLE: usize = 0x50;
const SOURCES: usize = 0x60;
const MAILBOX_SET: usize = 0x80;
const MAILBOX_CLEAR: usize = 0xc0;
const PERIPHERAL_ROUTE: usize = 0x0c;

const TIMER_LINES: u32 = 4;
const IPI_MAILBOX: usize = 0;
const SOFT_PENDING_MAILBOX: usize = 1;
const FROM_MAILBOX_0: u32 = 1 << 4;
const FROM_PERIPHERALS: u32 = 1 << 8;

// The peripherals' controller, by bank.
const BANKS: usize = 3;
const PENDING: [usize; BANKS] = [0x00, 0x04, 0x08];
const ENABLE: [usize; BANKS] = [0x18, 0x10, 0x14];
const DISABLE: [usize; BANKS] = [0x24, 0x1c, 0x20];
/// The upper bits of bank 0 only repeat parts of the other two.
const VALID_BITS: [u32; BANKS] = [0xff, u32::MAX, u32::MAX];
const FAST_INTERRUPT: usize = 0x0c;

pub(super) const LINE_COUNT: u32 = FIRST_SHARED_LINE + 32 * BANKS as u32;

const OFFLINE: u8 = u8::MAX;

pub(super) struct Bcm2836 {
    local: Registers<0x100>,
    peripherals: Registers<0x28>,
    timer: u32,
    /// The hardware id of the core that takes the peripherals' interrupts.
    peripherals_core: usize,
    /// The hardware id of each core, by the runtime's index.
    hardware_ids: [AtomicU8; MAX_CORES],
    enabled: [AtomicU32; BANKS],
    /// The lines that `set_pending` has raised.
    soft_pending: [AtomicU32; BANKS],
}

impl Bcm2836 {
    /// # Safety
    ///
    /// As for `Controller::open`.
    pub(super) unsafe fn open(
        local: u64,
        peripherals: u64,
        timer: u32,
        map: MapDevice<'_>,
    ) -> Self {
        // SAFETY: the caller guarantees the addresses and `map`.
        let (local, peripherals) =
            unsafe { (Registers::map(local, map), Registers::map(peripherals, map)) };
        for register in DISABLE {
            peripherals.write(register, u32::MAX);
        }
        peripherals.write(FAST_INTERRUPT, 0);
        let peripherals_core = hardware_id();
        local.write(PERIPHERAL_ROUTE, peripherals_core as u32);
        let hardware_ids = [const { AtomicU8::new(OFFLINE) }; MAX_CORES];
        let (enabled, soft_pending) = Default::default();
        Self {
            local,
            peripherals,
            timer,
            peripherals_core,
            hardware_ids,
            enabled,
            soft_pending,
        }
    }

    pub(super) fn init_core(&self, index: usize) -> Result<(), Error<'static>> {
        let core = hardware_id();
        self.clear_mailbox(core, IPI_MAILBOX);
        self.local.write(TIMER_ENABLE + 4 * core, 1 << self.timer);
        self.local.write(
            MAILBOX_ENABLE + 4 * core,
            1 << IPI_MAILBOX | 1 << SOFT_PENDING_MAILBOX,
        );
        self.hardware_ids[index].store(core as u8, Relaxed);
        Ok(())
    }

    #[inline(always)]
    fn signal_mailbox(&self, core: usize, mailbox: usize) {
        barrier::complete_all();
        self.local
            .write(MAILBOX_SET + 16 * (core % 4) + 4 * mailbox, 1);
    }

    /// Call this before reading the state that was signalled, or a second signal could be lost.
    #[inline(always)]
    fn clear_mailbox(&self, core: usize, mailbox: usize) {
        self.local
            .write(MAILBOX_CLEAR + 16 * core + 4 * mailbox, u32::MAX);
        barrier::complete_all();
    }

    #[inline(always)]
    pub(super) fn send_ipi(&self, core: usize) {
        let number = self.hardware_ids[core].load(Relaxed);
        if number != OFFLINE {
            self.signal_mailbox(number.into(), IPI_MAILBOX);
        }
    }

    #[inline(always)]
    pub(super) fn acknowledge(&self) -> Option<Pending> {
        let core = hardware_id();
        let sources = self.local.read(SOURCES + 4 * core);
        let (timer, ipi) = (1 << self.timer, FROM_MAILBOX_0 << IPI_MAILBOX);
        let source = if let Some(line) = self.device_line(sources & !(timer | ipi)) {
            Source::Device(line)
        } else if sources & timer != 0 {
            Source::Timer
        } else if sources & ipi != 0 {
            self.clear_mailbox(core, IPI_MAILBOX);
            Source::Ipi
        } else {
            return None;
        };
        Some(Pending { source, token: 0 })
    }

    fn device_line(&self, sources: u32) -> Option<u32> {
        if sources.trailing_zeros() < TIMER_LINES {
            Some(sources.trailing_zeros())
        } else if sources & FROM_MAILBOX_0 << SOFT_PENDING_MAILBOX != 0 {
            self.take_soft_pending()
        } else if sources & FROM_PERIPHERALS != 0 {
            let line =
                self.first_enabled(|bank| self.peripherals.read(PENDING[bank]) & VALID_BITS[bank]);
            // Reads from two of this chip's peripherals can come back out of order.
            barrier::after_device_read();
            line
        } else {
            None
        }
    }

    fn take_soft_pending(&self) -> Option<u32> {
        self.clear_mailbox(self.peripherals_core, SOFT_PENDING_MAILBOX);
        let first_pending = || self.first_enabled(|bank| self.soft_pending[bank].load(SeqCst));
        let line = first_pending()?;
        let (bank, bit) = locate(line)?;
        self.soft_pending[bank].fetch_and(!bit, SeqCst);
        if first_pending().is_some() {
            self.signal_mailbox(self.peripherals_core, SOFT_PENDING_MAILBOX);
        }
        Some(line)
    }

    /// The lowest enabled line among the bits that `asserted` gives for each bank.
    fn first_enabled(&self, asserted: impl Fn(usize) -> u32) -> Option<u32> {
        (0..BANKS).find_map(|bank| {
            let bits = asserted(bank) & self.enabled[bank].load(SeqCst);
            (bits != 0).then(|| FIRST_SHARED_LINE + 32 * bank as u32 + bits.trailing_zeros())
        })
    }

    #[inline(always)]
    pub(super) fn finish(&self, _token: u32) {}

    /// Every line is level-triggered.
    pub(super) fn configure(&self, _line: Line) {}

    pub(super) fn enable(&self, line: u32) {
        let Some((bank, bit)) = locate(line) else {
            return self.set_timer_line(line, true);
        };
        self.enabled[bank].fetch_or(bit, SeqCst);
        barrier::before_device_write();
        self.peripherals.write(ENABLE[bank], bit & VALID_BITS[bank]);
        if self.soft_pending[bank].load(SeqCst) & bit != 0 {
            self.signal_mailbox(self.peripherals_core, SOFT_PENDING_MAILBOX);
        }
    }

    pub(super) fn disable(&self, line: u32) {
        let Some((bank, bit)) = locate(line) else {
            return self.set_timer_line(line, false);
        };
        self.peripherals.write(DISABLE[bank], bit);
        self.enabled[bank].fetch_and(!bit, SeqCst);
    }

    fn set_timer_line(&self, line: u32, on: bool) {
        if line < TIMER_LINES {
            self.local
                .set_bits(TIMER_ENABLE + 4 * hardware_id(), 1 << line, on);
        }
    }

    pub(super) fn route(&self, _line: u32, core: usize) -> bool {
        self.hardware_ids
            .get(core)
            .is_some_and(|number| usize::from(number.load(Relaxed)) == self.peripherals_core)
    }

    pub(super) fn set_pending(&self, line: u32) {
        if let Some((bank, bit)) = locate(line) {
            self.soft_pending[bank].fetch_or(bit, SeqCst);
            self.signal_mailbox(self.peripherals_core, SOFT_PENDING_MAILBOX);
        }
    }
}

/// The bank and the bit of a peripheral's line.
fn locate(line: u32) -> Option<(usize, u32)> {
    let index = line.checked_sub(FIRST_SHARED_LINE)?;
    Some((index as usize / 32, 1 << (index % 32)))
}

#[inline(always)]
fn hardware_id() -> usize {
    crate::arch::firmware::mpidr() as usize % 4
}
