//! The semaphore.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{
    go, runtime,
    sync::Semaphore,
    time::{Instant, sleep},
    yield_now,
};

use crate::support::{Rng, go_parked, in_parallel, ms, us};

static PERMITS: Semaphore = Semaphore::new(0);

#[gobare::test(cores = [1, 2, 4])]
fn permits_are_never_overdrawn_or_lost_to_a_time_out() {
    let (semaphore, held) = (Semaphore::new(3), AtomicUsize::new(0));
    in_parallel(8, |id| {
        let mut rng = Rng::new(id as u64);
        for _ in 0..500 {
            let (count, permit) = match rng.below(4) {
                0 => (1, semaphore.try_acquire_for(rng.duration_below(us(200)))),
                count => (count, Some(semaphore.acquire_many(count))),
            };
            if permit.is_some() {
                assert!(held.fetch_add(count, SeqCst) + count <= 3);
                yield_now();
                held.fetch_sub(count, SeqCst);
            }
        }
    });
    assert_eq!(semaphore.available_permits(), 3);
}

#[gobare::test(cores = [1, 4])]
fn small_requests_do_not_overtake_a_large_one() {
    let large = go_parked(|| PERMITS.acquire_many(3).forget());
    let small = go_parked(|| PERMITS.acquire().forget());
    PERMITS.release(2);
    assert!(PERMITS.try_acquire().is_none());
    assert_eq!(PERMITS.available_permits(), 2);
    PERMITS.release(1);
    large.join();
    assert!(!small.is_finished());
    PERMITS.release(1);
    small.join();
}

#[gobare::test(cores = [1, 4])]
fn one_release_serves_a_crowd_from_where_nothing_may_wait() {
    let crowd = Vec::from_iter((0..100).map(|_| go_parked(|| PERMITS.acquire().forget())));
    runtime::without_interrupts(|| PERMITS.release(101));
    crowd.into_iter().for_each(|waiter| waiter.join());
    assert_eq!(PERMITS.available_permits(), 1);
}

#[gobare::test(cores = 1, icount)]
fn a_time_out_ends_on_time_and_takes_nothing() {
    let start = Instant::now();
    go(|| {
        sleep(ms(3));
        PERMITS.release(1);
    });
    assert!(PERMITS.try_acquire_until(start + ms(2)).is_none());
    assert!((ms(2)..ms(2) + us(20)).contains(&start.elapsed()));
    assert!(PERMITS.try_acquire_for(ms(2)).is_some());
    assert_eq!(PERMITS.available_permits(), 1);
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "permit count overflow")]
fn too_many_permits_panic() {
    Semaphore::new(usize::MAX).release(1);
}
