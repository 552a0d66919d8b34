//! One interface to the interrupt controllers: GICv2, GICv3, and the pair in a Raspberry Pi 3.
//!
//! All of them number their lines alike. Those below [`FIRST_SHARED_LINE`] exist once for each
//! core; the rest belong to devices and go to one core. On a GIC a line's number is its INTID. On
//! a Pi 3 it is the bit in the per-core controller, or `32 + 32 * bank + bit` for a peripheral.

mod bcm2836;
mod gic;
mod gicv2;
mod gicv3;

use gobare_devicetree::ControllerDescription;

use self::bcm2836::Bcm2836;
use self::gicv2::GicV2;
use self::gicv3::GicV3;
use super::{Description, Error, FIRST_SHARED_LINE, Line, MapDevice};

/// The machine's interrupt controller.
///
/// Cores are identified by the index that they gave to [`init_core`](Self::init_core). For a line
/// below [`FIRST_SHARED_LINE`], a method acts on the calling core's copy. A line that the
/// controller lacks is ignored.
pub struct Controller(Driver);

// An explicit tag is quicker to test than a niche in a field.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "there is one, and no heap yet")]
enum Driver {
    GicV3(GicV3),
    GicV2(GicV2),
    Bcm2836(Bcm2836),
}

macro_rules! dispatch {
    ($controller:expr, $driver:ident => $call:expr) => {
        match &$controller.0 {
            Driver::GicV3($driver) => $call,
            Driver::GicV2($driver) => $call,
            Driver::Bcm2836($driver) => $call,
        }
    };
}

/// What raised an interrupt.
///
/// When several are pending, devices come first and the IPI last. A core that has more work than
/// fits in one interrupt takes the timer's or the IPI again at once, and that must not shut out the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The core's virtual timer.
    Timer,
    /// [`Controller::send_ipi`].
    Ipi,
    /// The line with this number.
    Device(u32),
}

/// An interrupt that is being served.
#[derive(Debug)]
#[must_use = "a GIC delivers nothing more to this core until the interrupt is finished"]
pub struct Pending {
    source: Source,
    /// The value to write to the end-of-interrupt register.
    token: u32,
}

impl Pending {
    /// What raised it.
    #[inline(always)]
    pub fn source(&self) -> Source {
        self.source
    }
}

impl Controller {
    /// Maps and resets the controller: every line is disabled and goes to the calling core.
    ///
    /// # Safety
    ///
    /// `machine` describes this machine, `map` meets the contract of [`MapDevice`], and nothing
    /// else drives the controller.
    pub unsafe fn open(
        machine: &Description<'_>,
        map: MapDevice<'_>,
    ) -> Result<Self, Error<'static>> {
        let timer = machine.timer_interrupt.number;
        // SAFETY: the caller guarantees the addresses and `map`.
        Ok(Self(unsafe {
            match machine.controller {
                ControllerDescription::GicV2 {
                    distributor,
                    cpu_interface,
                } => Driver::GicV2(GicV2::open(distributor, cpu_interface, timer, map)),
                ControllerDescription::GicV3 {
                    distributor,
                    ref redistributors,
                    stride,
                } => {
                    let cores = &machine.cores;
                    Driver::GicV3(GicV3::open(
                        distributor,
                        redistributors,
                        stride,
                        cores,
                        timer,
                        map,
                    )?)
                }
                ControllerDescription::Bcm2836 { local, peripherals } => {
                    Driver::Bcm2836(Bcm2836::open(local, peripherals, timer, map))
                }
            }
        }))
    }

    /// Enables the calling core's timer, IPI and device interrupts, and gives it the index `index`.
    pub fn init_core(&self, index: usize) -> Result<(), Error<'static>> {
        dispatch!(self, driver => driver.init_core(index))
    }

    /// Interrupts `core`, which then sees every store made before this call. Several may arrive as
    /// one. A core that has not been through [`init_core`](Self::init_core) gets nothing.
    #[inline(always)]
    pub fn send_ipi(&self, core: usize) {
        dispatch!(self, driver => driver.send_ipi(core));
    }

    /// Acknowledges an interrupt that is pending on the calling core. Keep interrupts masked until
    /// [`finish`](Self::finish).
    #[inline(always)]
    pub fn acknowledge(&self) -> Option<Pending> {
        dispatch!(self, driver => driver.acknowledge())
    }

    /// Ends an interrupt, on the core that took it. A level-triggered source, such as the timer,
    /// interrupts again unless it has been cleared or disabled.
    #[inline(always)]
    pub fn finish(&self, pending: Pending) {
        dispatch!(self, driver => driver.finish(pending.token));
    }

    /// Sets how a disabled line is triggered. Calls must not overlap: lines share a register.
    pub fn configure(&self, line: Line) {
        if line.number < self.line_count() {
            dispatch!(self, driver => driver.configure(line));
        }
    }

    /// Lets a line interrupt.
    #[inline]
    pub fn enable(&self, line: u32) {
        if line < self.line_count() {
            dispatch!(self, driver => driver.enable(line));
        }
    }

    /// Stops a line from interrupting. One that is already on its way may still arrive.
    #[inline]
    pub fn disable(&self, line: u32) {
        if line < self.line_count() {
            dispatch!(self, driver => driver.disable(line));
        }
    }

    /// [`disable`](Self::disable), for a shared line that the controller is known to have.
    #[inline(always)]
    pub fn disable_shared(&self, line: u32) {
        match &self.0 {
            Driver::GicV3(driver) => driver.disable_shared(line),
            Driver::GicV2(driver) => driver.disable(line),
            Driver::Bcm2836(driver) => driver.disable(line),
        }
    }

    /// Sends a shared line to `core`, and says whether it now goes there. On a Pi 3 all lines stay
    /// with the core that booted.
    pub fn route(&self, line: u32, core: usize) -> bool {
        (FIRST_SHARED_LINE..self.line_count()).contains(&line)
            && dispatch!(self, driver => driver.route(line, core))
    }

    /// Raises a shared line that the controller is known to have, once, as its device would. It
    /// stays pending while the line is disabled.
    #[inline]
    pub fn set_pending(&self, line: u32) {
        dispatch!(self, driver => driver.set_pending(line));
    }

    /// One more than the highest line number.
    #[inline]
    pub fn line_count(&self) -> u32 {
        match &self.0 {
            Driver::GicV3(driver) => driver.line_count,
            Driver::GicV2(driver) => driver.line_count,
            Driver::Bcm2836(_) => bcm2836::LINE_COUNT,
        }
    }
}
