//! The condition variable.

use alloc::vec::Vec;

use gobare::{
    go,
    sync::{Condvar, Mutex},
    time::{Instant, sleep},
};

use crate::support::{Rng, go_high_until_parked, go_parked, in_parallel, ms, us, yield_until};

static CHANGED: Condvar = Condvar::new();

#[gobare::test(cores = [1, 2, 4])]
fn a_notification_wakes_the_oldest_waiter_and_no_other() {
    static WOKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    assert!(!CHANGED.notify_one());
    for id in 0..10 {
        go_parked(move || {
            let mut woken = WOKEN.lock();
            CHANGED.wait(&mut woken);
            woken.push(id);
        });
    }
    for count in 1..=10 {
        assert!(CHANGED.notify_one());
        yield_until(|| WOKEN.lock().len() >= count);
        assert!(WOKEN.lock().iter().copied().eq(0..count));
    }
    assert_eq!(CHANGED.notify_all(), 0);
}

#[gobare::test(cores = [1, 2, 4])]
fn a_broadcast_wakes_each_waiter_once_even_if_it_is_back_before_the_end() {
    static WAITS: Mutex<usize> = Mutex::new(0);
    for _ in 0..200 {
        go(|| {
            let mut waits = WAITS.lock();
            loop {
                *waits += 1;
                CHANGED.wait(&mut waits);
            }
        });
    }
    for round in 1..=20 {
        yield_until(|| *WAITS.lock() >= 200 * round);
        assert_eq!(*WAITS.lock(), 200 * round);
        assert_eq!(CHANGED.notify_all(), 200);
    }
}

#[gobare::test(cores = 1)]
fn a_notification_is_not_spent_on_a_waiter_that_a_broadcast_is_about_to_wake() {
    let wait = || CHANGED.wait(&mut Mutex::new(()).lock());
    // It runs between the broadcast's batches.
    let first = go_high_until_parked(move || {
        wait();
        CHANGED.notify_one()
    });
    for _ in 0..100 {
        go_parked(wait);
    }
    assert_eq!(CHANGED.notify_all(), 101);
    assert!(!first.join());
}

#[gobare::test(cores = [1, 2, 4])]
fn a_newcomer_cannot_take_an_earlier_waiters_wake() {
    static WAITING: Mutex<usize> = Mutex::new(0);
    let wait = || {
        let mut waiting = WAITING.lock();
        *waiting += 1;
        CHANGED.wait(&mut waiting);
    };
    for round in 0..1_000 {
        let early = go(wait);
        yield_until(|| *WAITING.lock() == 2 * round + 1);
        let late = go(wait);
        let notifier = go(move || {
            if round % 2 == 0 {
                CHANGED.notify_all() > 0
            } else {
                CHANGED.notify_one()
            }
        });
        early.join();
        assert!(notifier.join());
        yield_until(|| *WAITING.lock() == 2 * round + 2);
        CHANGED.notify_all();
        late.join();
    }
}

#[gobare::test(cores = [1, 2, 4])]
fn a_notification_that_races_a_time_out_is_counted_by_both_sides_or_neither() {
    let lock = Mutex::new(());
    let counts = in_parallel(4, |id| {
        let mut rng = Rng::new(id as u64);
        let turn = |_| {
            let pause = rng.duration_below(us(100));
            if id == 0 {
                sleep(pause);
                return if rng.below(2) == 0 {
                    CHANGED.notify_all()
                } else {
                    CHANGED.notify_one().into()
                };
            }
            usize::from(!CHANGED.wait_for(&mut lock.lock(), pause).timed_out())
        };
        (0..1_000).map(turn).sum::<usize>()
    });
    assert_eq!(counts[0], counts[1..].iter().sum());
}

#[gobare::test(cores = 1, icount)]
fn a_time_limit_covers_all_the_waits_for_a_condition() {
    static COUNT: Mutex<u32> = Mutex::new(0);
    go(|| {
        loop {
            sleep(ms(2));
            *COUNT.lock() += 1;
            CHANGED.notify_one();
        }
    });
    let (start, mut count) = (Instant::now(), COUNT.lock());
    assert!(
        CHANGED
            .wait_while_for(&mut count, |_| true, ms(5))
            .timed_out()
    );
    assert!((ms(5)..ms(5) + us(20)).contains(&start.elapsed()) && COUNT.is_locked());
    assert!(
        !CHANGED
            .wait_while_until(&mut count, |count| *count < 4, start + ms(20))
            .timed_out()
    );
    assert_eq!(*count, 4);
}
