//! `sleep` and the clock.

use core::{
    arch::asm,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use gobare::{
    go,
    sync::Mutex,
    time::{Duration, Instant, sleep, sleep_until},
    yield_now,
};

use crate::support::{Flag, HOUR, Rng, go_parked, in_parallel, ms, us};

/// The hardware's counter and its ticks in a second, read without the runtime.
fn raw_clock() -> (u64, u64) {
    let (ticks, frequency);
    // SAFETY: both registers are read-only and readable at EL1.
    unsafe {
        asm!("isb", "mrs {}, cntvct_el0", "mrs {}, cntfrq_el0", out(reg) ticks, out(reg) frequency);
    }
    (ticks, frequency)
}

#[gobare::test(cores = 1, icount)]
fn a_sleep_on_an_idle_core_ends_within_microseconds_of_its_time() {
    for length in [Duration::ZERO, Duration::from_nanos(1), us(7), ms(25), HOUR] {
        let start = Instant::now();
        sleep(length);
        let slept = start.elapsed();
        assert!((length..length + us(50)).contains(&slept), "{slept:?}");
    }
}

#[gobare::test(cores = 1, icount)]
fn sleeps_beyond_32_bits_of_ticks_are_not_cut_short() {
    for ticks in [(1 << 31) + 1_000, (1 << 32) + 1_000, 1 << 40] {
        let (start, frequency) = raw_clock();
        let nanos = (u128::from(ticks) * 1_000_000_000).div_ceil(frequency.into());
        sleep(Duration::from_nanos(nanos as u64));
        let passed: u64 = raw_clock().0 - start;
        assert!((ticks..ticks + frequency / 1_000).contains(&passed));
    }
}

#[gobare::test(cores = 1, icount)]
fn the_longest_sleep_never_ends_and_a_past_deadline_ends_at_once() {
    static WOKE: Flag = Flag::new();
    let start = Instant::now();
    go_parked(|| {
        sleep(Duration::MAX);
        WOKE.raise();
    });
    sleep(HOUR);
    assert!(!WOKE.is_raised());
    let now = Instant::now();
    sleep_until(start);
    assert!(now.elapsed() < us(10));
}

#[gobare::test(cores = 1, icount)]
fn sleepers_wake_in_deadline_order() {
    let (start, next) = (Instant::now() + ms(5), AtomicUsize::new(0));
    in_parallel(101, |id| {
        let place = id * 37 % 101;
        sleep_until(start + us(100) * place as u32);
        assert_eq!(next.fetch_add(1, SeqCst), place);
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn no_sleeper_in_a_crowd_wakes_early_or_is_forgotten() {
    in_parallel(500, |id| {
        let mut rng = Rng::new(id as u64);
        for _ in 0..20 {
            let deadline = Instant::now() + rng.duration_below(ms(5));
            sleep_until(deadline);
            assert!(Instant::now() >= deadline);
        }
    });
}

#[gobare::test(cores = [1, 4])]
fn a_short_sleep_overtakes_a_long_one() {
    for _ in 0..20 {
        go_parked(|| sleep(HOUR));
        sleep(ms(1));
    }
}

#[gobare::test(cores = 1, icount)]
fn a_sleeper_wakes_ahead_of_a_queue_of_busy_goroutines() {
    for _ in 0..4 {
        go(|| Flag::new().spin());
    }
    for _ in 0..5 {
        let start = Instant::now();
        sleep(ms(1));
        assert!(start.elapsed() < ms(11), "{:?}", start.elapsed());
    }
}

#[gobare::test(cores = 2, boot_args = "gobare.slice_us=1000000000")]
fn a_sleeper_whose_core_has_become_busy_wakes_on_an_idle_one() {
    for _ in 0..100 {
        let woke = Flag::new();
        gobare::scope(|scope| {
            // Left in run-next, this takes over the core on which the timer is armed.
            scope.go(|| woke.spin());
            sleep(ms(1));
            woke.raise();
        });
    }
}

#[gobare::test(cores = 4)]
fn the_clock_never_runs_backwards_between_cores() {
    let latest = Mutex::new(Instant::now());
    in_parallel(8, |_| {
        for _ in 0..2_000 {
            let mut latest = latest.lock();
            let now = Instant::now();
            assert!(now >= *latest);
            *latest = now;
            drop(latest);
            yield_now();
        }
    });
}
