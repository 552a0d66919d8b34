use std::num::NonZero;

use super::*;

type Queue = Ring<Number>;

#[derive(Debug, PartialEq)]
struct Number(usize);

impl Entry for Number {
    type Target = u8;

    fn into_pointer(self) -> NonNull<u8> {
        address(self.0)
    }

    unsafe fn from_pointer(pointer: NonNull<u8>) -> Self {
        Self(pointer.addr().get())
    }
}

fn address(number: usize) -> NonNull<u8> {
    NonNull::without_provenance(NonZero::new(number).unwrap())
}

/// A queue whose indices are about to wrap.
fn queue() -> Queue {
    let start = u32::MAX - 1;
    Ring {
        next: AtomicPtr::new(ptr::null_mut()),
        head: AtomicU32::new(start),
        tail: AtomicU32::new(start),
        slots: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
    }
}

fn owner(queue: &Queue) -> Owner<'_, Number> {
    // SAFETY: each test gives a queue to one thread at a time.
    unsafe { queue.owner() }
}

fn drain(queue: &Queue) -> Vec<usize> {
    let owner = owner(queue);
    let entries = std::iter::from_fn(|| owner.take_next().or_else(|| owner.pop()));
    entries.map(|entry| entry.0).collect()
}

#[cfg(not(loom))]
mod sequential {
    use super::*;

    #[test]
    fn holds_its_capacity_in_order_across_the_wrap() {
        let queue = queue();
        assert!((1..=CAPACITY).all(|number| owner(&queue).push(Number(number)).is_ok()));
        assert_eq!(owner(&queue).push(Number(999)), Err(Number(999)));
        assert_eq!(queue.len(), CAPACITY);
        assert_eq!(drain(&queue), Vec::from_iter(1..=CAPACITY));
        assert!(queue.has_no_entry());
    }

    #[test]
    fn a_thief_takes_the_older_half_of_any_length() {
        for len in 0..=CAPACITY {
            let (victim, thief) = (queue(), queue());
            assert!((1..=len).all(|number| owner(&victim).push(Number(number)).is_ok()));
            let half = len.div_ceil(2);
            assert_eq!(owner(&thief).steal_half(&victim), half);
            assert_eq!(drain(&thief), Vec::from_iter(1..=half));
            assert_eq!(drain(&victim), Vec::from_iter(half + 1..=len));
        }
    }

    #[test]
    fn run_next_goes_first_and_displaces_its_predecessor() {
        let queue = queue();
        owner(&queue).push(Number(1)).unwrap();
        assert_eq!(owner(&queue).replace_next(Number(2)), None);
        assert_eq!(owner(&queue).replace_next(Number(3)), Some(Number(2)));
        assert_eq!(queue.steal_next(address(2)), None);
        assert_eq!(drain(&queue), [3, 1]);
    }
}

#[cfg(loom)]
mod models {
    use loom::sync::Arc;
    use loom::thread::{self, JoinHandle};

    use super::*;
    use crate::cpu::atomic::model;

    fn filled(len: usize) -> Arc<Queue> {
        let queue = Arc::new(queue());
        assert!((1..=len).all(|number| owner(&queue).push(Number(number)).is_ok()));
        queue
    }

    fn thief(victim: &Arc<Queue>) -> JoinHandle<Vec<usize>> {
        let victim = victim.clone();
        thread::spawn(move || {
            let own = queue();
            owner(&own).steal_half(&victim);
            drain(&own)
        })
    }

    fn thief_of_one(victim: &Arc<Queue>) -> JoinHandle<Option<usize>> {
        let victim = victim.clone();
        thread::spawn(move || victim.steal_first().map(|entry| entry.0))
    }

    fn assert_each_once(mut taken: Vec<usize>, count: usize) {
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter(1..=count));
    }

    #[test]
    fn loom_a_thief_never_keeps_a_slot_that_the_owner_refills() {
        model(None, || {
            let queue = filled(CAPACITY);
            let thief = thief(&queue);
            let mut taken = Vec::from_iter(owner(&queue).take_half().map(|entry| entry.0));
            owner(&queue).push(Number(CAPACITY + 1)).unwrap();
            taken.extend(thief.join().unwrap());
            taken.extend(drain(&queue));
            assert_each_once(taken, CAPACITY + 1);
        });
    }

    #[test]
    fn loom_stealing_one_never_keeps_a_slot_that_the_owner_refills() {
        model(None, || {
            let queue = filled(CAPACITY);
            let thief = thief_of_one(&queue);
            let mut taken = Vec::from_iter(owner(&queue).pop().map(|entry| entry.0));
            owner(&queue).push(Number(CAPACITY + 1)).unwrap();
            taken.extend(thief.join().unwrap());
            taken.extend(drain(&queue));
            assert_each_once(taken, CAPACITY + 1);
        });
    }

    #[test]
    fn loom_stealing_one_never_takes_an_entry_that_the_owner_has_popped() {
        model(None, || {
            let queue = filled(0);
            let thief = thief_of_one(&queue);
            owner(&queue).push(Number(1)).unwrap();
            let mut taken = Vec::from_iter(owner(&queue).pop().map(|entry| entry.0));
            taken.extend(thief.join().unwrap());
            assert_each_once(taken, 1);
            assert!(queue.has_no_entry());
        });
    }

    #[test]
    fn loom_two_thieves_and_the_owner_share_every_entry_once() {
        model(2, || {
            let queue = filled(3);
            let thieves = [thief(&queue), thief(&queue)];
            let mut taken = Vec::from_iter(owner(&queue).pop().map(|entry| entry.0));
            taken.extend(thieves.into_iter().flat_map(|thief| thief.join().unwrap()));
            taken.extend(drain(&queue));
            assert_each_once(taken, 3);
        });
    }

    #[test]
    fn loom_a_thief_sees_what_was_written_before_the_push() {
        model(None, || {
            let queue = filled(0);
            let context = Arc::new(loom::cell::UnsafeCell::new(0));
            let reader = thread::spawn({
                let (queue, context) = (queue.clone(), context.clone());
                move || {
                    let from_next = queue
                        .peek_next()
                        .is_some_and(|next| queue.steal_next(next).is_some());
                    if from_next || owner(&super::queue()).steal_half(&queue) == 1 {
                        // SAFETY: loom checks that the write happened before.
                        assert_eq!(context.with(|value| unsafe { *value }), 7);
                    }
                }
            });
            // SAFETY: as above.
            context.with_mut(|value| unsafe { *value = 7 });
            owner(&queue).push(Number(1)).unwrap();
            owner(&queue).replace_next(Number(2));
            reader.join().unwrap();
        });
    }

    #[test]
    fn loom_run_next_goes_to_the_owner_or_the_thief() {
        model(None, || {
            let queue = filled(0);
            owner(&queue).replace_next(Number(1));
            let thief = thread::spawn({
                let queue = queue.clone();
                move || queue.steal_next(address(1)).is_some()
            });
            let kept = owner(&queue).take_next().is_some();
            assert_ne!(kept, thief.join().unwrap());
        });
    }

    #[test]
    fn loom_it_never_looks_empty_while_run_next_moves_to_the_ring() {
        model(None, || {
            let queue = filled(0);
            owner(&queue).replace_next(Number(1));
            let observer = thread::spawn({
                let queue = queue.clone();
                move || queue.has_no_entry()
            });
            let displaced = owner(&queue).replace_next(Number(2)).unwrap();
            owner(&queue).push(displaced).unwrap();
            assert_eq!(owner(&queue).take_next(), Some(Number(2)));
            assert!(!observer.join().unwrap());
        });
    }
}
