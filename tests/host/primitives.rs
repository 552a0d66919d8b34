//! `chan`, `sync`, `wait` and the timers, on a stub of the scheduler. Under loom a goroutine is a
//! thread, and time stands still until a model calls [`timer::pass_time`].

extern crate alloc;

use sched::G as Task;
pub use timer::now;

#[expect(dead_code, unused_imports, reason = "the floors above it are not here")]
#[path = "../../src/chan/mod.rs"]
pub mod chan;
#[expect(dead_code, reason = "the floors above it are not here")]
#[path = "../../src/sync/mod.rs"]
pub mod sync;
#[path = "../../src/wait/mod.rs"]
pub mod wait;

#[path = "stubs/arch.rs"]
pub mod arch;
#[path = "stubs/upcall.rs"]
mod base_upcall;
#[path = "stubs/cpu.rs"]
pub mod cpu;
#[path = "stubs/sched.rs"]
pub mod sched;
#[path = "stubs/timer.rs"]
pub mod timer;

pub mod upcall {
    pub use crate::base_upcall::*;
    pub use crate::wait::expire as expire_wait;
}

pub mod events {}

pub mod vm {
    pub enum AllocPriority {
        Program,
    }
}

pub mod heap {
    pub fn try_box<T>(value: T, _: crate::vm::AllocPriority) -> Result<Box<T>, T> {
        Ok(Box::new(value))
    }
}

/// A spin ends only when another thread has run.
pub const RELAX_YIELDS: bool = true;
