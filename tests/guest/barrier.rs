//! The barrier.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::sync::Barrier;

use crate::support::in_parallel;

#[gobare::test(cores = [1, 2, 4])]
fn nobody_is_ever_a_round_ahead_and_each_round_has_one_leader() {
    for parties in [1, 2, 100] {
        let (barrier, arrivals) = (Barrier::new(parties), AtomicUsize::new(0));
        let led = in_parallel(parties, |_| {
            let leads = |round: &usize| {
                assert_eq!(arrivals.fetch_add(1, SeqCst) / parties, *round);
                barrier.wait().is_leader()
            };
            (0..100).filter(leads).count()
        });
        assert_eq!(led.iter().sum::<usize>(), 100);
    }
    assert!(Barrier::new(0).wait().is_leader());
}
