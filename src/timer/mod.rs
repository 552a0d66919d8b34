//! Timers: a deadline, and a goroutine to wake or a callback to run, like Linux's `hrtimer`.
//!
//! [`Timer`] is the safe interface. Beneath it a [`RawTimer`] is a node in a [`queue`] of one core's
//! [`base`], which has a queue for each [`Level`]. `wait` has a raw timer in each descriptor, and
//! `chan` one in each timer's channel.

mod base;
mod levels;
mod queue;
mod raw;
mod typed;

pub use base::{
    cancel_raw, fire, has_foreground, interrupt, reprogram, start_raw, update_migration_target,
};
pub use raw::{CallbackTimer, Kind, Level, RawTimer, TimerOps};
pub use typed::{Callback, Timer};
