//! `vm` on its simulated machine, the heap's drain protocol, the trace's rings and the boot arguments.

extern crate alloc;

use arch::local::TaskHead as Task;

#[path = "../../src/boot/arguments.rs"]
pub mod arguments;
#[path = "../../src/heap/drain_state/mod.rs"]
pub mod drain_state;
#[path = "../../src/cpu/events/mod.rs"]
pub mod events;
#[path = "../../src/vm/mod.rs"]
pub mod vm;

#[path = "stubs/arch.rs"]
pub mod arch;
#[path = "stubs/cpu.rs"]
pub mod cpu;
#[path = "stubs/upcall.rs"]
pub mod upcall;

/// Nothing here depends on the time.
pub fn now() -> u64 {
    0
}

/// A spin ends only when another thread has run.
pub const RELAX_YIELDS: bool = true;
