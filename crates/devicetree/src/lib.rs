//! Reads a flattened device tree, and finds in it what gobare needs to boot.
//!
//! The kernel and `gobare probe` both run this code, so they agree about a board. It touches no
//! hardware, and it does not allocate, because the kernel reads the tree before it has a heap.
//! Firmware uses these types through `gobare::platform` and `gobare::irq`.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod boot_args;
mod console;
mod controller;
mod cores;
mod description;
mod error;
mod memory;
mod power;
#[cfg(test)]
mod tests;
mod tree;

pub use boot_args::boot_words;
pub use console::{ConsoleDescription, UartModel};
pub use controller::{
    ControllerDescription, FIRST_SHARED_LINE, GIC_FIRST_SPECIAL_ID, Line, Trigger,
};
pub use cores::{Core, EnableMethod, MAX_CORES};
pub use description::Description;
pub use error::Error;
pub use memory::Reservation;
pub use power::{Conduit, PowerDescription};
pub use tree::{DeviceTree, DmaRange, MAX_TREE_SIZE, Node, Property, tree_size};
