//! Progress messages, for work that takes more than a few seconds.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);
/// The number of events between readings of the clock, which cost more than an event. A slow
/// trickle of events thus prints nothing.
const STEP: u64 = 20_000;

/// Counts events, with a line on standard error every few seconds.
pub struct Progress {
    doing: &'static str,
    total: Option<u64>,
    next_check: u64,
    last_shown: Instant,
}

impl Progress {
    /// For work that is `doing` something to `total` events, if their number is known.
    pub fn new(doing: &'static str, total: Option<u64>) -> Self {
        Self {
            doing,
            total,
            next_check: STEP,
            last_shown: Instant::now(),
        }
    }

    /// Records that `done` events have been processed.
    pub fn update(&mut self, done: u64) {
        if let Some(line) = self.line(done, Instant::now) {
            eprintln!("{line}");
        }
    }

    fn line(&mut self, done: u64, now: impl Fn() -> Instant) -> Option<String> {
        if done < self.next_check {
            return None;
        }
        self.next_check = done + STEP;
        if now() < self.last_shown + INTERVAL {
            return None;
        }
        self.last_shown = now();
        let of_total = self
            .total
            .map(|total| format!(" of {total}"))
            .unwrap_or_default();
        Some(format!("trace: {} {done}{of_total} events", self.doing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_work_is_shown() {
        let mut progress = Progress::new("converted", Some(90_000));
        let started = progress.last_shown;
        assert_eq!(progress.line(30_000, || started), None);
        let line = progress.line(60_000, || started + INTERVAL);
        assert_eq!(line.unwrap(), "trace: converted 60000 of 90000 events");
        assert_eq!(progress.line(90_000, || started + INTERVAL), None);
    }
}
