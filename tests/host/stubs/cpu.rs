//! The kernel's `cpu`, with loom's atomics in a loom build.

#[cfg_attr(loom, path = "loom_atomic.rs")]
#[cfg_attr(not(loom), path = "../../../src/cpu/atomic.rs")]
pub mod atomic;
#[allow(dead_code, reason = "not every target has its users")]
#[path = "../../../src/cpu/clock/mod.rs"]
pub mod clock;
#[path = "../../../src/cpu/cpu_set.rs"]
mod cpu_set;
#[allow(unused_macros, reason = "not every target has its users")]
#[path = "../../../src/cpu/fatal.rs"]
mod fatal;
#[path = "../../../src/cpu/guard.rs"]
mod guard;
#[path = "../../../src/cpu/per_core.rs"]
mod per_core;
#[path = "../../../src/cpu/spin_lock.rs"]
mod spin_lock;

pub use cpu_set::*;
#[allow(unused_imports, reason = "not every target has its users")]
pub(crate) use fatal::fatal;
pub use fatal::{Cause, Exception, die};
pub use guard::*;
pub use per_core::*;
pub use spin_lock::*;

pub use crate::events;
