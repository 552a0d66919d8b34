use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::timer::Kind;

/// Enough to fill both the list and the tree.
const TIMERS: usize = 4 * MAX_WALK;

#[derive(Clone, Debug)]
enum Step {
    Reset { timer: usize, deadline: u64 },
    Stop { timer: usize },
    Fire { now: u64 },
}

fn step() -> impl Strategy<Value = Step> {
    let deadline = prop_oneof![20 => 0..40u64, 1 => Just(NEVER)];
    prop_oneof![
        4 => (0..TIMERS, deadline).prop_map(|(timer, deadline)| Step::Reset { timer, deadline }),
        1 => (0..TIMERS).prop_map(|timer| Step::Stop { timer }),
        1 => (0..40u64).prop_map(|now| Step::Fire { now }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn gives_the_earliest_timer_first(steps in prop::collection::vec(step(), 0..400)) {
        let timers: [RawTimer; TIMERS] = std::array::from_fn(|_| RawTimer::new(Kind::Sleep, true));
        let pointer = |id: usize| NonNull::from_ref(&timers[id]);
        let (mut queue, mut deadlines) = (TimerQueue::new(), [None; TIMERS]);
        for step in steps {
            let earliest = deadlines.iter().flatten().min().copied();
            prop_assert_eq!(queue.earliest(), earliest.unwrap_or(NEVER));
            let leaving = match step {
                Step::Reset { timer, .. } | Step::Stop { timer } => Some(timer),
                Step::Fire { now } => {
                    let due = (0..TIMERS).find(|&id| Some(pointer(id)) == queue.first_due(now));
                    prop_assert_eq!(due.and_then(|id| deadlines[id]), earliest.filter(|&at| at <= now));
                    due
                }
            };
            if let Some(timer) = leaving.filter(|&timer| deadlines[timer].take().is_some()) {
                // SAFETY: it has a deadline, so it is queued.
                unsafe { queue.remove(pointer(timer)) };
            }
            if let Step::Reset { timer, deadline } = step {
                // SAFETY: the timers outlive the only queue, and this one is not on it.
                unsafe { queue.insert(pointer(timer), deadline) };
                deadlines[timer] = Some(deadline);
            }
            prop_assert!((0..TIMERS).all(|id| timers[id].link.is_linked() == deadlines[id].is_some()));
        }
    }
}
