//! The atomics and the raw lock of all model-checked code. `tests/host` puts loom's in their place.

#![forbid(unsafe_code)]

pub use core::sync::atomic::*;

pub use spin::mutex::{SpinMutex, SpinMutexGuard};
