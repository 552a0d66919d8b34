//! `Mutex`: exclusion, parking and fairness.

use alloc::vec::Vec;

use gobare::{
    go,
    sync::Mutex,
    time::{Instant, sleep},
    yield_now,
};

use crate::support::{Flag, SLICE, busy_for, compute, go_parked, in_parallel, ms, us};

fn count_under_contention() {
    let total = Mutex::new(0);
    in_parallel(64, |id| {
        for step in 0..5_000 {
            let mut total = total.lock();
            let read = *total;
            if (step + id) % 500 == 0 {
                yield_now();
            }
            compute(5);
            *total = read + 1;
        }
    });
    assert_eq!(total.into_inner(), 320_000);
}

#[gobare::test(cores = [1, 2, 4])]
fn contended_increments_all_count() {
    count_under_contention();
}

#[gobare::test(cores = [1, 4], boot_args = "gobare.slice_us=200")]
fn contended_increments_all_count_when_holders_are_preempted() {
    count_under_contention();
}

#[gobare::test(cores = 2)]
fn try_lock_fails_only_while_the_lock_is_held() {
    static LOCK: Mutex<()> = Mutex::new(());
    let held = LOCK.try_lock().unwrap();
    assert!(go(|| LOCK.try_lock().is_none()).join());
    drop(held);
    assert!(go(|| LOCK.try_lock().is_some()).join());
}

#[gobare::test(cores = [1, 4])]
fn waiters_park_and_get_the_lock_in_the_order_they_came() {
    static ORDER: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let held = ORDER.lock();
    let waiters: Vec<_> = (0..10)
        .map(|id| go_parked(move || ORDER.lock().push(id)))
        .collect();
    drop(held);
    waiters.into_iter().for_each(|waiter| waiter.join());
    assert!(ORDER.lock().iter().copied().eq(0..10));
}

/// Takes a lock ten times from a goroutine that relocks it at once after each unlock.
fn take_ten_turns_from_a_hog() {
    static LOCK: Mutex<()> = Mutex::new(());
    static HOGGING: Flag = Flag::new();
    go(|| {
        loop {
            let _held = LOCK.lock();
            HOGGING.raise();
            busy_for(us(100));
        }
    });
    HOGGING.spin();
    for _ in 0..10 {
        sleep(us(100));
        drop(LOCK.lock());
    }
}

#[gobare::test(cores = [2, 4])]
fn a_hog_on_another_core_starves_no_waiter() {
    take_ten_turns_from_a_hog();
}

#[gobare::test(cores = 1, icount)]
fn a_hog_on_the_same_core_starves_no_waiter() {
    let start = Instant::now();
    take_ten_turns_from_a_hog();
    assert!(start.elapsed() < SLICE * 30, "{:?}", start.elapsed());
}

#[gobare::test(cores = [1, 4])]
fn a_holder_may_sleep() {
    let turns = Mutex::new(0);
    in_parallel(8, |_| {
        for _ in 0..5 {
            let mut turns = turns.lock();
            let read = *turns;
            // Past the point at which waiters count as starving.
            sleep(ms(2));
            *turns = read + 1;
        }
    });
    assert_eq!(turns.into_inner(), 40);
}
