//! All assembly and system registers.

pub mod barrier;
pub mod cache;
mod copy;
pub mod counter;
pub mod entry;
pub mod firmware;
pub mod frames;
pub mod gicv3;
pub mod interrupts;
pub mod local;
pub mod mmu;
pub mod paging;
pub mod random;
pub mod switch;
pub mod system_stack;
pub mod vectors;
pub mod zero;

pub use system_stack::on_system_stack;
