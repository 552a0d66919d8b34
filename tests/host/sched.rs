//! The whole of `sched`, on stubs of the floors beneath it. Under loom a core is a thread.

extern crate alloc;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arch::local::TaskHead as Task;

#[path = "../../src/sched/mod.rs"]
pub mod sched;

#[path = "stubs/cpu.rs"]
pub mod cpu;
#[path = "stubs/machine.rs"]
mod stubs;

pub use stubs::*;

/// Every reading is a millisecond after the last, so that each of the scheduler's spins ends at once.
pub fn now() -> u64 {
    static NOW: AtomicU64 = AtomicU64::new(0);
    NOW.fetch_add(1_000_000, Relaxed)
}

/// The clock ends the scheduler's spins. A yield would make loom run the other core first, and so hide
/// the schedules in which that comes late.
pub const RELAX_YIELDS: bool = false;
