//! The ground floor: all assembly and system registers.

pub mod barrier;
pub mod cache;
pub mod counter;
pub mod firmware;
pub mod frames;
pub mod gicv3;
pub mod interrupts;
pub mod local;
pub mod switch;
pub mod vectors;
