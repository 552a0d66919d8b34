//! The GICv3, with every line in non-secure group 1.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{FIRST_SHARED_LINE, Line, Pending, gic};
use crate::arch::{barrier, gicv3 as cpu};
use crate::machine::{Core, Error, MAX_CORES, MapDevice, Registers};

// The distributor.
const ROUTER: usize = 0x6000;
const AFFINITY_ROUTING: u32 = 1 << 4;
/// Which of the two bits stands for group 1 depends on whether there is a secure world.
const ENABLE_GROUPS: u32 = 0b11;
const DISTRIBUTOR_BUSY: u32 = 1 << 31;

// A redistributor's first frame.
const FRAME_SIZE: u64 = 0x1_0000;
const TYPE: usize = 0x08;
const AFFINITY: usize = 0x0c;
const WAKER: usize = 0x14;
const REDISTRIBUTOR_BUSY: u32 = 1 << 3;
const HAS_VIRTUAL_FRAMES: u32 = 1 << 1;
const LAST: u32 = 1 << 4;
const PROCESSOR_SLEEP: u32 = 1 << 1;
const CHILDREN_ASLEEP: u32 = 1 << 2;

/// How many times to poll a register before giving up: about a second.
const MAX_POLLS: u32 = 10_000_000;

pub(super) struct GicV3 {
    timer: u32,
    pub(super) line_count: u32,
    distributor: Registers<0x8000>,
    /// The `ICC_SGI1R_EL1` value for each core. Zero, which targets no core, until it is online.
    sgi_values: [AtomicU64; MAX_CORES],
    redistributors: heapless::Vec<Redistributor, MAX_CORES>,
}

struct Redistributor {
    mpidr: u64,
    control: Registers<0x1000>,
    lines: Registers<0x1000>,
}

impl GicV3 {
    /// # Safety
    ///
    /// As for `Controller::open`.
    pub(super) unsafe fn open(
        distributor: u64,
        regions: &[Range<u64>],
        stride: Option<u64>,
        cores: &[Core],
        timer: u32,
        map: MapDevice<'_>,
    ) -> Result<Self, Error<'static>> {
        // SAFETY: the caller guarantees the addresses and `map`.
        let (distributor, redistributors) = unsafe {
            (
                Registers::map(distributor, map),
                find_redistributors(regions, stride, cores, map),
            )
        };
        let line_count = gic::line_count(distributor);
        let sgi_values = Default::default();
        let this = Self {
            timer,
            line_count,
            distributor,
            sgi_values,
            redistributors,
        };

        let wait_for_write = || wait_until_clear(distributor, gic::CONTROL, DISTRIBUTOR_BUSY);
        // Affinity routing may be turned on only while the groups are off, and never off again.
        distributor.set_bits(gic::CONTROL, ENABLE_GROUPS, false);
        wait_for_write()?;
        distributor.write(gic::CONTROL, AFFINITY_ROUTING);
        wait_for_write()?;
        let shared = FIRST_SHARED_LINE..line_count;
        gic::reset(distributor, shared.clone());
        gic::fill(distributor, gic::GROUP, shared.clone());
        wait_for_write()?;
        shared.for_each(|line| this.route_to(line, own_mpidr()));
        distributor.write(gic::CONTROL, AFFINITY_ROUTING | ENABLE_GROUPS);
        wait_for_write()?;
        Ok(this)
    }

    fn own_redistributor(&self) -> Option<&Redistributor> {
        let mpidr = own_mpidr();
        self.redistributors
            .iter()
            .find(|redistributor| redistributor.mpidr == mpidr)
    }

    pub(super) fn init_core(&self, index: usize) -> Result<(), Error<'static>> {
        let &Redistributor {
            mpidr,
            control,
            lines,
        } = (self.own_redistributor()).ok_or(Error::Hardware(
            "the GIC has no redistributor for this core",
        ))?;
        // Where secure firmware has done this, the register reads as zero.
        control.set_bits(WAKER, PROCESSOR_SLEEP, false);
        wait_until_clear(control, WAKER, CHILDREN_ASLEEP)?;
        gic::reset_private(lines, self.timer);
        gic::fill(lines, gic::GROUP, 0..FIRST_SHARED_LINE);
        wait_until_clear(control, gic::CONTROL, REDISTRIBUTOR_BUSY)?;
        lines.write(gic::SET_ENABLE, 1 << gic::IPI | 1 << self.timer);
        if !cpu::enable(gic::PRIORITY_MASK) {
            return Err(Error::Hardware(
                "firmware keeps the GIC's system registers off",
            ));
        }
        self.sgi_values[index].store(sgi_value(mpidr), Relaxed);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn send_ipi(&self, core: usize) {
        cpu::generate_interrupt(self.sgi_values[core].load(Relaxed));
    }

    #[inline(always)]
    pub(super) fn acknowledge(&self) -> Option<Pending> {
        let id = cpu::acknowledge();
        gic::pending(id, id, self.timer)
    }

    #[inline(always)]
    pub(super) fn finish(&self, token: u32) {
        cpu::end_of_interrupt(token);
    }

    pub(super) fn configure(&self, line: Line) {
        if line.number >= FIRST_SHARED_LINE {
            gic::configure(self.distributor, line);
        } else if let Some(own) = self.own_redistributor() {
            gic::configure(own.lines, line);
        }
    }

    #[inline(always)]
    fn write_line_bit(&self, register: usize, line: u32) {
        if line >= FIRST_SHARED_LINE {
            gic::write_line_bit(self.distributor, register, line);
        } else if let Some(own) = self.own_redistributor() {
            gic::write_line_bit(own.lines, register, line);
        }
    }

    #[inline]
    pub(super) fn enable(&self, line: u32) {
        barrier::before_device_write();
        self.write_line_bit(gic::SET_ENABLE, line);
    }

    #[inline]
    pub(super) fn disable(&self, line: u32) {
        self.write_line_bit(gic::CLEAR_ENABLE, line);
    }

    #[inline(always)]
    pub(super) fn disable_shared(&self, line: u32) {
        gic::write_line_bit(self.distributor, gic::CLEAR_ENABLE, line);
    }

    pub(super) fn route(&self, line: u32, core: usize) -> bool {
        let ipi = self.sgi_values.get(core).map(|ipi| ipi.load(Relaxed));
        let mut mpidrs = self
            .redistributors
            .iter()
            .map(|redistributor| redistributor.mpidr);
        let target = mpidrs.find(|&mpidr| Some(sgi_value(mpidr)) == ipi);
        target
            .inspect(|&mpidr| self.route_to(line, mpidr))
            .is_some()
    }

    fn route_to(&self, line: u32, mpidr: u64) {
        let router = ROUTER + 8 * line as usize;
        self.distributor.write(router, mpidr as u32);
        self.distributor.write(router + 4, (mpidr >> 32) as u32);
    }

    #[inline]
    pub(super) fn set_pending(&self, line: u32) {
        gic::set_pending(self.distributor, line);
    }
}

/// Maps the redistributors of `cores`. They come in any order, so each one's affinity is read.
///
/// # Safety
///
/// As for `Controller::open`.
unsafe fn find_redistributors(
    regions: &[Range<u64>],
    stride: Option<u64>,
    cores: &[Core],
    map: MapDevice<'_>,
) -> heapless::Vec<Redistributor, MAX_CORES> {
    let mut found = heapless::Vec::new();
    for region in regions {
        let mut address = region.start;
        while address < region.end && found.len() < cores.len() {
            // SAFETY: the caller guarantees the address and `map`; the previous redistributor
            // was not the last.
            let control = unsafe { Registers::map(address, map) };
            let affinity = u64::from(control.read(AFFINITY));
            let mpidr = affinity >> 24 << 32 | affinity & 0xff_ffff;
            if cores.iter().any(|core| core.mpidr == mpidr) {
                // SAFETY: the caller guarantees the address and `map`; every redistributor has
                // a second frame.
                let lines = unsafe { Registers::map(address + FRAME_SIZE, map) };
                found.extend([Redistributor {
                    mpidr,
                    control,
                    lines,
                }]);
            }
            let kind = control.read(TYPE);
            if kind & LAST != 0 {
                break;
            }
            let frames = if kind & HAS_VIRTUAL_FRAMES == 0 { 2 } else { 4 };
            address = address.saturating_add(stride.unwrap_or(frames * FRAME_SIZE));
        }
    }
    found
}

fn own_mpidr() -> u64 {
    crate::arch::firmware::mpidr() & Core::AFFINITY_MASK
}

/// The value of `ICC_SGI1R_EL1` that sends the IPI to one core: its three upper affinities, and
/// its lowest as a bit in one of sixteen lists.
fn sgi_value(mpidr: u64) -> u64 {
    let [level0, level1, level2, _, level3, ..] = mpidr.to_le_bytes().map(u64::from);
    let cluster = level3 << 48 | level2 << 32 | level1 << 16;
    cluster | (level0 / 16) << 44 | u64::from(gic::IPI) << 24 | 1 << (level0 % 16)
}

fn wait_until_clear<const N: usize>(
    block: Registers<N>,
    register: usize,
    bit: u32,
) -> Result<(), Error<'static>> {
    let cleared = (0..MAX_POLLS).any(|_| block.read(register) & bit == 0);
    cleared
        .then_some(())
        .ok_or(Error::Hardware("the GIC does not respond"))
}
