//! The Highest goroutine whose lateness is measured.
//!
//! A step that delays the probe begins at most a nap before one of its deadlines, so the result is
//! within a nap of the true worst. But interrupts are slow to emulate. So naps are short only when a
//! load starts and where it [asks](focus_at); the longer ones in between still catch a step that
//! recurs or that grows with the load.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use gobare::time::{Duration, Instant, sleep, sleep_until};
use gobare::{Builder, Priority, scope};

/// In nanoseconds, like the statics.
const SHORT_NAP: u64 = 500;
const LONG_NAP: u64 = 64_000;
const SHORT_NAPS: u32 = 8_000;

/// When the next series of short naps begins.
static FOCUS: AtomicU64 = AtomicU64::new(0);
static EXTRA_NAP: AtomicU64 = AtomicU64::new(0);

fn nanos(instant: Instant) -> u64 {
    instant.since_boot().as_nanos() as u64
}

/// Has the probe take a series of short naps from `start` on.
pub fn focus_at(start: Instant) {
    FOCUS.store(nanos(start).saturating_sub(2 * LONG_NAP), Relaxed);
}

/// Returns once the probe has begun such a series.
pub fn focus() {
    focus_at(Instant::now());
    while FOCUS.load(Relaxed) != u64::MAX {}
}

/// Sleeps, and has the probe sleep as long.
pub fn skip(duration: Duration) {
    EXTRA_NAP.store(duration.as_nanos() as u64, Relaxed);
    sleep(duration);
}

/// The most by which the probe's naps overrun while `load` runs. Each deadline counts from the
/// reading that ended the last nap, so time that the probe loses while it runs counts too.
pub fn worst_during(load: &dyn Fn()) -> Duration {
    let stop = AtomicBool::new(false);
    let probe = || {
        let (mut worst, mut now, mut short_naps) = (Duration::ZERO, Instant::now(), SHORT_NAPS);
        for round in (0..).take_while(|_| !stop.load(Relaxed)) {
            if FOCUS.load(Relaxed) <= nanos(now) {
                FOCUS.store(u64::MAX, Relaxed);
                short_naps = SHORT_NAPS;
            }
            // The jitter keeps it from falling into step with the load.
            let longest = if short_naps > 0 { SHORT_NAP } else { LONG_NAP };
            let nap = SHORT_NAP + round * 7_919 % longest + EXTRA_NAP.swap(0, Relaxed);
            short_naps = short_naps.saturating_sub(1);
            let due = now + Duration::from_nanos(nap);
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
