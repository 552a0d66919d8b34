use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const NODES: usize = 16;

#[derive(Clone, Debug)]
enum Step {
    /// Joins one of two queues, after leaving any that it is on.
    Insert {
        node: usize,
        queue: usize,
        priority: Priority,
        ahead: bool,
    },
    Remove {
        node: usize,
    },
    Pop {
        queue: usize,
    },
    Append,
}

fn step() -> impl Strategy<Value = Step> {
    let priority = prop::sample::select(&Priority::ALL[..]);
    let insert = |(node, queue, priority, ahead)| Step::Insert {
        node,
        queue,
        priority,
        ahead,
    };
    prop_oneof![
        6 => (0..NODES, 0..2usize, priority, any::<bool>()).prop_map(insert),
        2 => (0..NODES).prop_map(|node| Step::Remove { node }),
        3 => (0..2usize).prop_map(|queue| Step::Pop { queue }),
        1 => Just(Step::Append),
    ]
}

/// Puts `entry` in a list that is sorted as a queue should be.
fn insert_sorted(list: &mut Vec<(Priority, usize)>, entry: (Priority, usize), ahead: bool) {
    let goes_before = |other: &(Priority, usize)| other.0 > entry.0 || other.0 == entry.0 && !ahead;
    list.insert(list.partition_point(goes_before), entry);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn serves_by_priority_and_then_in_order(steps in prop::collection::vec(step(), 0..300)) {
        let new = |node: usize, priority| {
            Waiter::new(GPtr(NonNull::dangling()), core::ptr::without_provenance_mut(node), 0, priority)
        };
        let mut nodes: [Waiter; NODES] = std::array::from_fn(|node| new(node, Priority::Normal));
        let first = NonNull::from_mut(&mut nodes).cast::<Waiter>();
        let (mut queues, mut lists) = ([WaitQueue::new(), WaitQueue::new()], [vec![], vec![]]);
        for step in steps.into_iter().chain((0..2 * NODES).map(|n| Step::Pop { queue: n % 2 })) {
            if let Step::Insert { node, .. } | Step::Remove { node } = step {
                for (queue, list) in queues.iter_mut().zip(&mut lists) {
                    if list.extract_if(.., |entry: &mut (_, _)| entry.1 == node).count() == 1 {
                        // SAFETY: it is on this queue.
                        unsafe { queue.remove(first.add(node)) };
                    }
                }
            }
            match step {
                Step::Insert { node, queue, priority, ahead } => {
                    // SAFETY: it is on no queue, and outlives both. Its goroutine is never looked at.
                    unsafe {
                        first.add(node).write(new(node, priority));
                        queues[queue].insert(first.add(node), priority, ahead);
                    }
                    insert_sorted(&mut lists[queue], (priority, node), ahead);
                }
                Step::Remove { .. } => {}
                Step::Pop { queue } => {
                    let popped = queues[queue].claim().ok().flatten();
                    let expected = (!lists[queue].is_empty()).then(|| lists[queue].remove(0));
                    prop_assert_eq!(popped.map(|node| (node.priority(), node.slot().addr())), expected);
                }
                Step::Append => {
                    let [to, from] = &mut queues;
                    // SAFETY: the lists say where each node is.
                    unsafe { to.append(from) };
                    for entry in std::mem::take(&mut lists[1]) {
                        insert_sorted(&mut lists[0], entry, false);
                    }
                }
            }
            for (queue, list) in queues.iter().zip(&lists) {
                prop_assert_eq!(queue.highest(), list.first().map(|entry| entry.0));
            }
        }
    }
}
