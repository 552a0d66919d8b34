//! All assembly and system registers.

pub mod barrier;
pub mod cache;
pub mod firmware;
pub mod gicv3;
