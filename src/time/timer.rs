//! Timers that send on a channel.

use core::time::Duration;

use super::Instant;
use crate::chan::timer::{self, ChanTimer};
use crate::chan::{self, Receiver};

/// Sends one message, the time that it was due, after a delay.
///
/// As in Go since 1.23, a timer is pending until that message has been *received*, and no old
/// message can be received after [`stop`](Self::stop) or [`reset`](Self::reset). It is cancelled when
/// it and every clone of its receiver have been dropped.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::time::{Duration, Timer};
///
/// # #[gobare::main]
/// # fn main() {
/// let watchdog = Timer::new(Duration::from_secs(3600));
/// assert!(watchdog.reset(Duration::from_millis(1)));
/// watchdog.receiver().recv().unwrap();
/// assert!(!watchdog.stop());
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a timer cancels it"]
pub struct Timer(Receiver<Instant>);

impl Timer {
    /// Starts a timer.
    pub fn new(delay: Duration) -> Self {
        Self(chan::after(delay))
    }

    /// Its channel, which is never closed and whose length reads 0.
    pub fn receiver(&self) -> &Receiver<Instant> {
        &self.0
    }

    /// Stops it, and returns whether it was pending. Interrupt handlers may call it.
    pub fn stop(&self) -> bool {
        ChanTimer::of(&self.0).stop()
    }

    /// Starts it again, and returns whether it was pending. Interrupt handlers may call it.
    pub fn reset(&self, delay: Duration) -> bool {
        ChanTimer::of(&self.0).reset(Instant::now().checked_add(delay), None)
    }
}

/// Sends the time at a steady rate, with no drift.
///
/// Each message is the time that it was due. While one waits to be received, later ones are skipped
/// and counted. It is cancelled when it and every clone of its receiver have been dropped.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::time::{Duration, Ticker, sleep};
///
/// # #[gobare::main]
/// # fn main() {
/// let ticker = Ticker::new(Duration::from_millis(1));
/// let first = ticker.receiver().recv().unwrap();
/// sleep(Duration::from_millis(10));
/// assert!(ticker.receiver().recv().unwrap() > first);
/// assert!(ticker.missed() > 0);
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a ticker cancels it"]
pub struct Ticker(Receiver<Instant>);

impl Ticker {
    /// Starts a ticker, whose first tick comes after one `period`.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn new(period: Duration) -> Self {
        Self(chan::tick(period))
    }

    /// Its channel, which is never closed and whose length reads 0.
    pub fn receiver(&self) -> &Receiver<Instant> {
        &self.0
    }

    /// Stops it. No tick can be received afterwards. Interrupt handlers may call it.
    pub fn stop(&self) {
        ChanTimer::of(&self.0).stop();
    }

    /// Stops it, and starts it again with a new period. Interrupt handlers may call it.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn reset(&self, period: Duration) {
        let first = Instant::now().checked_add(period);
        ChanTimer::of(&self.0).reset(first, Some(timer::period(period)));
    }

    /// How many ticks have been skipped since it was made.
    pub fn missed(&self) -> u64 {
        ChanTimer::of(&self.0).missed()
    }
}
