//! Says that long work is going on, and keeps quiet about short work.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);
/// A trickle of events is no cause for waiting, and reading the clock costs more than an event.
const STEP: u64 = 20_000;

/// Counts events, with a line on standard error every few seconds.
pub struct Progress {
    doing: &'static str,
    total: Option<u64>,
    next_look: u64,
    last_shown: Instant,
}

impl Progress {
    /// For work that is `doing` something to `total` events, if their number is known.
    pub fn new(doing: &'static str, total: Option<u64>) -> Self {
        Self {
            doing,
            total,
            next_look: STEP,
            last_shown: Instant::now(),
        }
    }

    /// Notes that `done` events are behind us.
    pub fn reach(&mut self, done: u64) {
        if let Some(line) = self.line(done, Instant::now) {
            eprintln!("{line}");
        }
    }

    fn line(&mut self, done: u64, now: impl Fn() -> Instant) -> Option<String> {
        if done < self.next_look {
            return None;
        }
        self.next_look = done + STEP;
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
