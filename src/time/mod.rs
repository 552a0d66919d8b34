//! The clock, sleeping, and timers.

#![forbid(unsafe_code)]

mod after_func;
mod background;
mod delay;
mod timer;

pub use core::time::Duration;

pub use after_func::{AfterFunc, after_func};
pub use background::{BackgroundTimer, sleep_in_background};
pub use delay::Delay;
pub use timer::{Ticker, Timer};

use crate::cpu::clock;
pub use crate::cpu::clock::Instant;
use crate::wait;

/// Parks the goroutine for at least `duration`.
#[inline(always)]
pub fn sleep(duration: Duration) {
    if !duration.is_zero() {
        wait::sleep(clock::after(duration));
    }
}

/// Parks the goroutine until `deadline`, unless that has passed.
#[inline]
pub fn sleep_until(deadline: Instant) {
    let deadline = deadline.deadline();
    if deadline > clock::now() {
        wait::sleep(deadline);
    }
}
