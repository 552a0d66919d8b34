//! The machine as its device tree describes it, and the drivers that booting needs.
//!
//! Everything here runs before there is a heap and again on the fatal path, so nothing allocates
//! or takes a lock. Reading the tree touches no hardware: `gobare probe` runs the same code.
//! Drivers are chosen by `compatible` and map their own registers when opened.

mod controller;
mod cores;
mod description;
mod error;
mod memory;
mod power;
mod registers;
#[cfg(all(test, not(loom)))]
mod tests;
mod tree;
mod uart;

#[cfg(target_os = "none")]
pub use controller::{Controller, Pending, Source};
pub use controller::{ControllerDescription, FIRST_SHARED_LINE, Line, Trigger};
pub use cores::{Core, Start};
pub use description::{Description, boot_words};
pub use error::Error;
pub use memory::Reservation;
#[cfg(target_os = "none")]
pub use power::Power;
pub use power::{Conduit, PowerDescription};
pub use registers::{MapDevice, Registers};
pub use tree::{DeviceTree, DmaRange, MAX_TREE_SIZE, Node, Property, tree_size};
pub use uart::{ConsoleDescription, Port, Uart, UartDriver};

pub use crate::cpu::MAX_CORES;
