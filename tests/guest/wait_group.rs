//! `WaitGroup`.

use alloc::{sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{go, sync::WaitGroup, time::sleep};

use crate::support::{Drops, go_parked, in_parallel, ms};

#[gobare::test(cores = [1, 2, 4])]
fn all_waiters_are_released_at_zero_and_none_before() {
    static GROUP: WaitGroup = WaitGroup::new();
    static LEFT: AtomicUsize = AtomicUsize::new(0);
    GROUP.wait();
    for _reuse in 0..3 {
        GROUP.add(4);
        LEFT.store(4, SeqCst);
        let wait = || {
            GROUP.wait();
            LEFT.load(SeqCst)
        };
        let waiters: Vec<_> = (0..16).map(|_| go_parked(wait)).collect();
        for _ in 0..4 {
            sleep(ms(1));
            LEFT.fetch_sub(1, SeqCst);
            GROUP.done();
        }
        assert!(waiters.into_iter().all(|waiter| waiter.join() == 0));
    }
}

#[gobare::test(cores = [2, 4])]
fn a_wait_racing_the_last_done_sees_all_the_work() {
    in_parallel(4, |_| {
        let shared = Arc::new((WaitGroup::new(), AtomicUsize::new(0)));
        let (group, finished) = &*shared;
        for round in 1..=5_000 {
            group.add(2);
            for shared in [shared.clone(), shared.clone()] {
                go(move || {
                    shared.1.fetch_add(1, SeqCst);
                    shared.0.done();
                });
            }
            group.wait();
            assert_eq!(finished.load(SeqCst), round * 2);
        }
    });
}

#[gobare::test(cores = [1, 4])]
fn go_counts_a_goroutine_until_its_closure_is_gone() {
    let (group, drops) = (Arc::new(WaitGroup::new()), Drops::default());
    for _ in 0..100 {
        let token = drops.token();
        group.go(move || {
            let _held = &token;
            sleep(ms(1));
        });
    }
    group.wait();
    assert_eq!(drops.count(), 100);
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "negative WaitGroup counter")]
fn one_done_too_many_panics() {
    let group = WaitGroup::new();
    group.add(1);
    group.done();
    group.done();
}
