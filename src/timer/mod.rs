//! Timers: callbacks that run in the timer interrupt at a deadline, like Linux's `hrtimer`.
//!
//! [`Timer`] is the safe interface. Beneath it a [`RawTimer`] is a node in the [`queue`] of one
//! core's [`base`]. The only other user of that is `wait`, for the timer in each descriptor.

mod base;
mod queue;
mod raw;
mod typed;

pub use base::{
    any_queue, cancel_raw, interrupt, reprogram, reprogram_for_idle, start_raw,
    update_migration_target,
};
pub use raw::{RawTimer, TimerOps};
pub use typed::{Callback, Stopped, Timer};
