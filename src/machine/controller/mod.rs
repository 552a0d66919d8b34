//! Interrupt controllers: GICv2, GICv3, and the pair in a Raspberry Pi 3.
//!
//! All of them number their lines alike. Those below [`FIRST_SHARED_LINE`] exist once for each
//! core; the rest belong to devices and go to one core. On a GIC a line's number is its INTID. On
//! a Pi 3 it is the bit in the per-core controller, or `32 + 32 * bank + bit` for a peripheral.

#[cfg(target_os = "none")]
mod bcm2836;
mod description;
#[cfg(target_os = "none")]
mod driver;
#[cfg(target_os = "none")]
mod gic;
#[cfg(target_os = "none")]
mod gicv2;
#[cfg(target_os = "none")]
mod gicv3;

pub use description::{ControllerDescription, Line, Trigger};
#[cfg(target_os = "none")]
pub use driver::{Controller, Pending, Source};

/// The lowest number of a line that all cores share.
pub const FIRST_SHARED_LINE: u32 = 32;

/// A GIC's numbers from here up are not lines.
const GIC_SPECIAL: u32 = 1020;
