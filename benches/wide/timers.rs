//! The clock, and timers among 1 to 100,000 others. A wait's own length is part of its figure.

use crate::harness::fan_out;
use crate::{CROWDS, each, in_rounds};
use alloc::{format, vec::Vec};
use core::cell::Cell;
use gobare::chan;
use gobare::sync::WaitGroup;
use gobare::time::{Duration, Instant, Ticker, Timer, after_func, sleep, sleep_until};

const POPULATIONS: [usize; 4] = [1, 100, 10_000, 100_000];
const MICROSECOND: Duration = Duration::from_micros(1);
const HOUR: Duration = Duration::from_secs(3600);

pub fn all() {
    each("time/now", Instant::now);
    let start = Instant::now();
    each("time/elapsed", || start.elapsed());
    each("time/sleep_until_past", || sleep_until(start));
    each("time/after_1us", || {
        chan::after(MICROSECOND).recv().unwrap()
    });
    each("time/ticker_new", || Ticker::new(HOUR));
    ticking();
    each("time/after_func_1us", || {
        static CALLED: WaitGroup = WaitGroup::new();
        CALLED.add(1);
        let _timer = after_func(MICROSECOND, || CALLED.done());
        CALLED.wait();
    });
    for count in POPULATIONS {
        among(count);
    }
    for count in POPULATIONS {
        in_rounds(&format!("time/fire/{count}"), count, || {
            for timer in scattered_timers(count, Duration::ZERO) {
                timer.receiver().recv().unwrap();
            }
        });
    }
    for size in CROWDS {
        in_rounds(&format!("time/sleepers/{size}"), size, || {
            fan_out(size, |index| sleep(scattered(index, size)));
        });
    }
}

fn ticking() {
    let ticker = Ticker::new(5 * MICROSECOND);
    each("time/tick_5us", || ticker.receiver().recv().unwrap());
}

/// Operations on one timer while `count` are pending.
fn among(count: usize) {
    let pending = scattered_timers(count, HOUR);
    let turns = Cell::new(0);
    let next_turn = || turns.replace(turns.get() + 1);
    each(&format!("time/start_and_stop/{count}"), || {
        Timer::new(HOUR + scattered(next_turn(), count)).stop()
    });
    each(&format!("time/reset/{count}"), || {
        let turn = next_turn();
        pending[turn % count].reset(HOUR + scattered(turn / 2, count))
    });
    each(&format!("time/sleep_1us/{count}"), || sleep(MICROSECOND));
}

fn scattered_timers(count: usize, least: Duration) -> Vec<Timer> {
    let delays = (0..count).map(|index| least + scattered(index, count));
    delays.map(Timer::new).collect()
}

/// One of `count` delays, a microsecond apart, in an order that is neither rising nor falling.
fn scattered(index: usize, count: usize) -> Duration {
    const PRIME: usize = 61_813;
    Duration::from_micros((1 + index * PRIME % count) as u64)
}
