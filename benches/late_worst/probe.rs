//! The Highest goroutine whose lateness is measured.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gobare::time::{Duration, Instant, sleep_until};
use gobare::{Builder, Priority, scope};

/// A step that delays the probe begins at most a nap before one of its deadlines, so the result is
/// within a nap of the true worst. Interrupts are slow to emulate, so only the first naps are this short.
const SHORT_NAP: u64 = 1_000;
const SHORT_NAPS: u64 = 15_000;
/// The later ones, up to this many nanoseconds, still catch a step that recurs or that grows with the load.
const LONG_NAP: u64 = 64_000;

/// The most by which the probe's naps overrun while `load` runs. Each deadline counts from the
/// reading that ended the last nap, so time that the probe loses while it runs counts too.
pub fn worst_during(load: &dyn Fn()) -> Duration {
    let stop = AtomicBool::new(false);
    let probe = || {
        let (mut worst, mut now) = (Duration::ZERO, Instant::now());
        for round in (0..).take_while(|_| !stop.load(Relaxed)) {
            let extra = if round < SHORT_NAPS {
                0
            } else {
                round * 7_919 % LONG_NAP
            };
            let due = now + Duration::from_nanos(SHORT_NAP + extra);
            sleep_until(due);
            now = Instant::now();
            worst = worst.max(now - due);
        }
        worst
    };
    scope(|scope| {
        let highest = Builder::new().priority(Priority::Highest);
        let probe = highest.go_scoped(scope, probe).unwrap();
        load();
        stop.store(true, Relaxed);
        probe.join()
    })
}
