//! Per-core data, the runtime guard, spin locks and `fatal`.

pub mod atomic;
#[cfg(target_os = "none")]
pub mod critical;
pub mod events;
#[cfg(target_os = "none")]
mod guard;
#[cfg(not(target_os = "none"))]
#[path = "hosted.rs"]
mod guard;
#[cfg(all(loom, test))]
pub mod modelled;
mod per_core;
mod spin_lock;

pub use guard::*;
pub use per_core::PerCore;
pub use spin_lock::{GiveWay, SpinLock};

/// The most cores that the runtime uses.
pub const MAX_CORES: usize = 8;

/// Stops the machine with a report that begins `fatal error: `.
macro_rules! fatal {
    ($($message:tt)*) => { $crate::cpu::stop(format_args!($($message)*)) };
}
pub(crate) use fatal;
