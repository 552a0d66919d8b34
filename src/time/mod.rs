//! The clock, sleeping, and timers.

mod after_func;
mod background;
mod delay;
mod timer;

pub use core::time::Duration;

pub use after_func::{AfterFunc, after_func};
pub use background::{BackgroundTimer, sleep_in_background};
pub use delay::Delay;
pub use timer::{Ticker, Timer};

pub use crate::sched::clock::Instant;
use crate::sched::{clock, park};

/// Parks the goroutine for at least `duration`.
#[inline(always)]
pub fn sleep(duration: Duration) {
    if !duration.is_zero() {
        park::sleep(clock::after(duration), false);
    }
}

/// Parks the goroutine until `deadline`, unless that has passed.
#[inline]
pub fn sleep_until(deadline: Instant) {
    let deadline = deadline.deadline();
    if deadline > clock::now() {
        park::sleep(deadline, false);
    }
}
