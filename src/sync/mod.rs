//! Locks and the like, with the names and behaviour of `parking_lot`. They park the goroutine rather
//! than spin, and are never poisoned.

mod mutex;
pub(crate) mod wait_group;

pub use mutex::{MappedMutexGuard, Mutex, MutexGuard, RawMutex};
pub use wait_group::WaitGroup;
