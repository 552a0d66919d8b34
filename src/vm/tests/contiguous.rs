//! Runs of neighbouring frames.

use std::collections::{BTreeSet, HashSet};

use proptest::prelude::*;

use super::hardware::{self, with_space};
use super::{config, list_of, space_of};
use crate::vm::PAGE;
use crate::vm::contiguous::FrameRun;
use crate::vm::space::AddressSpace;

const FRAME: u64 = PAGE as u64;

#[test]
fn contiguous_frames_are_aligned_within_bounds_and_not_allocated_again() {
    hardware::install(space_of(200));
    assert!(FrameRun::new(0x8000, 0x8000, &(0x9000..0x17000)).is_none());
    let run = FrameRun::new(0x8000, 0x8000, &(0x9000..0x18000)).unwrap();
    assert_eq!(run.physical(), 0x10000..0x18000);
    assert_eq!(with_space(|space| space.pool.ready()), 192);
    let alloc = |_| with_space(|space| space.pool.alloc().physical());
    let rest: HashSet<_> = (0..192).map(alloc).collect();
    assert_eq!(rest.len(), 192);
    assert!(!rest.iter().any(|frame| run.physical().contains(frame)));
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn a_run_is_the_lowest_that_is_free_among_freed_frames_and_holes(
        hole in (1..2500u64, 1..1200u64),
        kept in prop::collection::hash_set(1..4000u64, 0..12),
        requests in prop::collection::vec((1..700u64, 0..10u32, 0..4000u64, any::<bool>()), 1..20),
    ) {
        hardware::reset(4000);
        let (mut space, mut free) = (Box::new(AddressSpace::new()), BTreeSet::new());
        space.set_total(4000);
        for ram in [1..1 + hole.0, 1 + hole.0 + hole.1..4001] {
            // SAFETY: the ranges ascend, are apart, and lie in the simulated RAM.
            unsafe {
                space.pool.add(ram.start * FRAME..ram.end * FRAME);
                space.pool.map.cover(ram.start * FRAME..ram.end * FRAME);
            }
            free.extend(ram);
        }
        // Most of RAM has been used once, and a few frames still are.
        for frame in Vec::from_iter((0..2600).map(|_| space.pool.alloc())) {
            if kept.contains(&(frame.physical() / FRAME)) {
                free.remove(&(frame.physical() / FRAME));
            } else {
                space.pool.retire_all(list_of(frame), 1);
            }
        }
        hardware::install(space);

        let mut runs = Vec::new();
        for (len, order, from, keeps) in requests {
            let is_free = |&start: &u64| (start..start + len).all(|frame| free.contains(&frame));
            let lowest = (from.next_multiple_of(1 << order)..4001).step_by(1 << order).find(is_free);
            let lowest = lowest.filter(|_| free.len() as u64 >= len + 96);
            let run = FrameRun::new(len as usize * PAGE, PAGE << order, &(from * FRAME..u64::MAX));
            prop_assert_eq!(run.as_ref().map(|run| run.physical().start / FRAME), lowest);
            if let Some(start) = lowest.filter(|_| keeps) {
                free.retain(|frame| !(start..start + len).contains(frame));
                runs.push(run);
            }
        }
        prop_assert_eq!(with_space(|space| space.free_frames()), free.len());
        with_space(AddressSpace::invalidate);
        while !free.is_empty() {
            prop_assert!(free.remove(&with_space(|space| space.pool.alloc().physical() / FRAME)));
        }
    }
}
