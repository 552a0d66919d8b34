//! The Highest goroutine whose lateness is measured.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use gobare::time::{Duration, Instant, sleep, sleep_until};
use gobare::{Builder, Priority, scope};

/// A step that delays the probe begins at most this long before one of its deadlines, so the result
/// is within this much of the true worst.
const NAP: Duration = Duration::from_nanos(1_000);

/// In nanoseconds.
static EXTRA_NAP: AtomicU64 = AtomicU64::new(0);

/// Sleeps, and has the probe sleep as long. A second of short naps takes the emulator half a minute.
pub fn skip(duration: Duration) {
    EXTRA_NAP.store(duration.as_nanos() as u64, Relaxed);
    sleep(duration);
}

/// The most by which the probe's naps overrun while `load` runs. Each deadline counts from the
/// reading that ended the last nap, so time that the probe loses while it runs counts too.
pub fn worst_during(load: &dyn Fn()) -> Duration {
    let stop = AtomicBool::new(false);
    let probe = || {
        let (mut worst, mut now) = (Duration::ZERO, Instant::now());
        while !stop.load(Relaxed) {
            let due = now + NAP + Duration::from_nanos(EXTRA_NAP.swap(0, Relaxed));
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
