//! `Once` and the cells built on it.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{
    sync::{LazyLock, Once, OnceLock},
    yield_now,
};

use crate::support::{Drops, go_parked, in_parallel};

#[gobare::test(cores = [1, 2, 4])]
fn one_caller_runs_and_all_return_after_it() {
    for _ in 0..200 {
        let runs = AtomicUsize::new(0);
        let run = || {
            yield_now();
            runs.fetch_add(1, SeqCst)
        };
        let (once, lazy) = (Once::new(), LazyLock::new(run));
        in_parallel(10, |_| {
            once.call_once(|| _ = run());
            assert!(once.is_completed() && runs.load(SeqCst) > 0);
            assert_eq!(*lazy, 1);
        });
        assert_eq!(runs.into_inner(), 2);
    }
}

#[gobare::test(cores = [1, 4])]
fn one_value_is_set_and_releases_those_who_wait_for_it() {
    static WINNER: OnceLock<usize> = OnceLock::new();
    let waiters = [(); 3].map(|()| go_parked(|| *WINNER.wait()));
    assert_eq!(WINNER.get(), None);
    let outcomes = in_parallel(8, |id| WINNER.set(id));
    let winner = *WINNER.get().unwrap();
    assert!((0..8).all(|id| outcomes[id] == if id == winner { Ok(()) } else { Err(id) }));
    assert_eq!(waiters.map(|waiter| waiter.join()), [winner; 3]);
}

#[gobare::test(cores = 1)]
fn a_cell_drops_its_value_once_and_can_be_emptied() {
    let drops = Drops::default();
    let mut cell = OnceLock::from(drops.token());
    assert!(cell.take().is_some() && cell.get().is_none());
    cell.set(drops.token()).unwrap();
    assert_eq!(drops.count(), 1);
    drop(cell);
    assert_eq!(drops.count(), 2);
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "all goroutines are asleep")]
fn a_call_from_inside_the_first_is_a_deadlock() {
    let once = Once::new();
    once.call_once(|| once.call_once(|| ()));
}
