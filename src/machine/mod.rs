//! The drivers that booting needs: interrupt controllers, UARTs and power control. Also interrupt
//! dispatch.
//!
//! They run before there is a heap and again on the fatal path, so nothing here allocates or takes
//! a lock. `gobare_devicetree` finds each device, and its driver maps the registers when opened.

mod console;
mod controller;
pub mod interrupt;
mod power;
mod registers;
mod stop;
mod uart;

pub use console::find_console;
pub use controller::{Controller, Source};
pub use gobare_devicetree::{
    Core, Description, DeviceTree, DmaRange, Error, FIRST_SHARED_LINE, Line, Node,
    PowerDescription, Property, Trigger, boot_words, tree_size,
};
pub use power::Power;
pub use registers::{MapDevice, Registers};
pub use stop::{LastCore, stop_other_cores};
pub use uart::{Port, Uart, UartDriver};

use crate::cpu::MAX_CORES;

// The tree's list of cores is cut to the number that the runtime has per-core data for.
const _: () = assert!(gobare_devicetree::MAX_CORES == MAX_CORES);
