//! The limit on a poller's work above Normal, like Linux's `netdev_budget`.
//!
//! Peers decide how many frames arrive, so without it they could keep a core at the priority of any
//! parked reader. It counts time, since frames differ a hundredfold in cost.

use core::time::Duration;

use crate::time::{Instant, sleep_in_background};

const PERIOD: Duration = Duration::from_millis(1);
const ALLOWANCE: Duration = Duration::from_micros(200);
/// The least charge for a step, which limits a period to 200 frames.
const MIN_CHARGE: Duration = Duration::from_micros(1);
/// The greatest. A longer step was probably preempted, which should not cost the rest of the period.
const MAX_CHARGE: Duration = Duration::from_micros(50);

pub struct Budget {
    period_ends: Instant,
    left: Duration,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            period_ends: Instant::now(),
            left: ALLOWANCE,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.left.is_zero()
    }

    /// Sleeps until the period ends.
    pub fn refill(&mut self) {
        sleep_in_background(self.period_ends.saturating_duration_since(Instant::now()));
        self.left = ALLOWANCE;
    }

    /// Runs `step`, and charges for it.
    pub fn charge<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        if began >= self.period_ends {
            (self.period_ends, self.left) = (began + PERIOD, ALLOWANCE);
        }
        let outcome = step();
        let charge = began.elapsed().clamp(MIN_CHARGE, MAX_CHARGE);
        self.left = self.left.saturating_sub(charge);
        outcome
    }
}
