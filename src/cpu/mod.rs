//! Per-core data, the clock, the runtime guard, spin locks and fatal errors.

pub mod atomic;
pub mod clock;
mod cpu_set;
pub mod critical;
pub mod events;
mod fatal;
mod guard;
mod per_core;
mod spin_lock;

pub use cpu_set::{AtomicCpuSet, CpuSet, MAX_CORES, ONLINE, num_online};
pub(crate) use fatal::fatal;
pub use fatal::{Cause, Exception, die};
pub use guard::{Guard, GuardToken, core_index, in_interrupt, is_in_program, relax};
pub use per_core::PerCore;
pub use spin_lock::{Relax, SpinLock, SpinLockGuard, let_spinners_in};
