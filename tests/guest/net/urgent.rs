//! Helpers for tests of goroutines above Normal.

use gobare::time::{Duration, Instant, sleep_until};
use gobare::{Builder, JoinHandle, Priority, chan, scope};

use crate::support::{Flag, compute, ms};

pub fn go_at<T: Send + 'static>(
    priority: Priority,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    Builder::new().priority(priority).go(work).unwrap()
}

/// How much a goroutine of `priority` computes in 8 ms, which is too short for a demotion.
pub fn progress(priority: Priority) -> usize {
    let count = move || {
        let began = Instant::now();
        let rounds = (0..).take_while(|_| began.elapsed() < ms(8));
        rounds.map(|_| compute(250)).count()
    };
    go_at(priority, count).join()
}

/// Runs `work` as `Higher` on a single core, where no Normal goroutine runs until it returns.
pub fn without_normal<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    without_normal_after(Duration::ZERO, work)
}

/// As [`without_normal`], but Normal goroutines still run during the first `delay`.
///
/// Two `High` goroutines keep the core. They take turns, since one alone would be demoted.
pub fn without_normal_after<T: Send>(delay: Duration, work: impl FnOnce() -> T + Send) -> T {
    let (done, begins) = (&Flag::new(), Instant::now() + delay);
    let (turn, turns) = chan::bounded(0);
    let at = |priority| Builder::new().priority(priority);
    scope(|scope| {
        let first = move || {
            sleep_until(begins);
            while !done.is_raised() {
                turn.send(()).unwrap();
            }
        };
        let start = move || {
            let second = move || turns.iter().for_each(|()| compute(1000));
            at(Priority::High).go_scoped(scope, second).unwrap();
            at(Priority::High).go_scoped(scope, first).unwrap();
            let outcome = work();
            done.raise();
            outcome
        };
        at(Priority::Higher).go_scoped(scope, start).unwrap().join()
    })
}
