use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::timer::TimerOps;

const TIMERS: usize = 24;
const PERIOD: u64 = 7;

thread_local!(static FIRED: RefCell<Vec<NonNull<RawTimer>>> = const { RefCell::new(Vec::new()) });

const ONCE: TimerOps = TimerOps {
    expire: |timer, _, _| {
        FIRED.with_borrow_mut(|fired| fired.push(timer));
        None
    },
    has_waiters: |_, _| false,
};

const REPEATING: TimerOps = TimerOps {
    expire: |timer, _, now| {
        FIRED.with_borrow_mut(|fired| fired.push(timer));
        Some(now + PERIOD)
    },
    ..ONCE
};

#[derive(Clone, Debug)]
enum Step {
    Reset { timer: usize, deadline: u64 },
    Stop { timer: usize },
    Fire { now: u64, most: usize },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..TIMERS, 0..40u64).prop_map(|(timer, deadline)| Step::Reset { timer, deadline }),
        1 => (0..TIMERS).prop_map(|timer| Step::Stop { timer }),
        1 => (0..40u64, 0..8usize).prop_map(|(now, most)| Step::Fire { now, most }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn behaves_like_a_sorted_list(steps in prop::collection::vec(step(), 0..200)) {
        let (repeats, is_background) = (|id: usize| id.is_multiple_of(4), |id: usize| id.is_multiple_of(3));
        let timers: [RawTimer; TIMERS] = std::array::from_fn(|id| {
            RawTimer::new(if repeats(id) { &REPEATING } else { &ONCE }, !is_background(id))
        });
        let pointer = |id: usize| NonNull::from_ref(&timers[id]);
        let mut queue = TimerQueue::new();
        let mut list: Vec<(u64, usize)> = Vec::new();
        let add = |list: &mut Vec<(u64, usize)>, deadline, id| {
            list.insert(list.partition_point(|entry| entry.0 <= deadline), (deadline, id));
        };
        for step in steps {
            if let Step::Reset { timer, .. } | Step::Stop { timer } = step {
                let was_pending = list.extract_if(.., |entry| entry.1 == timer).count() == 1;
                // SAFETY: the timers outlive the only queue.
                let removed = unsafe { queue.remove(pointer(timer)) };
                prop_assert_eq!(removed, was_pending);
            }
            match step {
                Step::Reset { timer, deadline } => {
                    // SAFETY: as above, and it has just been removed.
                    unsafe { queue.insert(pointer(timer), deadline) };
                    add(&mut list, deadline, timer);
                }
                Step::Stop { .. } => {}
                Step::Fire { now, most } => {
                    queue.run_due(&Guard::enter(), now, most);
                    let due = list.partition_point(|entry| entry.0 <= now).min(most);
                    let due = Vec::from_iter(list.drain(..due).map(|entry| entry.1));
                    prop_assert_eq!(FIRED.take(), Vec::from_iter(due.iter().map(|&id| pointer(id))));
                    for id in due.into_iter().filter(|&id| repeats(id)) {
                        add(&mut list, now + PERIOD, id);
                    }
                }
            }
            prop_assert_eq!(queue.earliest(), list.first().map_or(NEVER, |entry| entry.0));
            prop_assert_eq!(queue.has_foreground(), list.iter().any(|entry| !is_background(entry.1)));
        }
    }
}
