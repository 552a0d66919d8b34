use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use proptest::prelude::*;

use super::{config, hardware, list_of};
use crate::vm::PAGE;
use crate::vm::bitmap::SummaryBitmap;
use crate::vm::pool::Pool;
use crate::vm::ranges::{frames_within, subtract};
use crate::vm::slabs::{MIN_ALIGN, SizeClass, Spans};

fn ranges() -> impl Strategy<Value = Vec<Range<u64>>> {
    prop::collection::vec(
        (0..64u64, 0..24u64).prop_map(|(start, len)| start..start + len),
        0..6,
    )
}

#[test]
fn every_size_gets_the_smallest_class_that_holds_it() {
    for size in 1..=PAGE {
        assert_eq!(
            SizeClass::of(size),
            SizeClass::all().find(|class| class.size() >= size)
        );
        assert!(SizeClass::of(size).is_some_and(|class| class.size().is_multiple_of(MIN_ALIGN)));
        if size.is_power_of_two() && size >= MIN_ALIGN {
            assert_eq!(SizeClass::of(size).map(SizeClass::size), Some(size));
        }
    }
    assert_eq!([0, PAGE + 1, usize::MAX].map(SizeClass::of), [None; 3]);
}

#[test]
fn only_whole_frames_are_usable() {
    assert_eq!(frames_within(0x1001..0x3fff), Some(0x2000..0x3000));
    assert_eq!(frames_within(0x1001..0x2fff), None);
    assert_eq!(frames_within(u64::MAX - 1..u64::MAX), None);
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn usable_ram_is_the_ranges_less_the_holes(ram in ranges(), holes in ranges()) {
        let usable: Vec<_> = subtract(ram.iter().cloned(), holes.iter().cloned()).collect();
        let holds = |ranges: &[Range<u64>], address| ranges.iter().any(|range| range.contains(&address));
        for address in 0..100 {
            prop_assert_eq!(holds(&usable, address), holds(&ram, address) && !holds(&holes, address));
        }
        prop_assert!(usable.windows(2).all(|pair| pair[0].end < pair[1].start));
    }

    #[test]
    fn a_summary_bitmap_finds_the_next_member(steps in prop::collection::vec((0..130usize, 0..3usize), 0..200)) {
        let (bitmap, mut members) = (SummaryBitmap::<130, 3>::new(), BTreeSet::new());
        for number in steps.into_iter().map(|(word, bit)| word * 64 + bit * 31) {
            if members.insert(number) {
                bitmap.insert(number);
            } else {
                members.remove(&number);
                bitmap.remove(number);
            }
            for from in [0, number, number + 1, 130 * 64] {
                prop_assert_eq!(bitmap.next(from), members.range(from..).next().copied());
            }
        }
    }

    #[test]
    fn the_pool_hands_out_each_frame_once(ram in ranges(), steps in prop::collection::vec(0..5u8, 0..200)) {
        let base = hardware::reset(100).start;
        let mut pool = Pool::new();
        let mut available = HashSet::new();
        for frames in subtract(ram.into_iter(), [].into_iter()) {
            let bytes = base + frames.start * PAGE as u64..base + frames.end * PAGE as u64;
            available.extend(bytes.clone().step_by(PAGE));
            // SAFETY: the ranges are apart, and lie in the simulated RAM.
            unsafe { pool.add(bytes) };
        }
        let (mut taken, mut retired) = (Vec::new(), Vec::new());
        for step in steps.into_iter().chain([0; 100]) {
            prop_assert_eq!((pool.ready(), pool.retired()), (available.len(), retired.len()));
            match step {
                0 | 1 if pool.ready() > 0 => {
                    let frame = pool.alloc();
                    prop_assert!(available.remove(&frame.physical()));
                    // SAFETY: the frame is the test's.
                    unsafe { frame.start().write_bytes(0xee, PAGE) };
                    taken.push(frame);
                }
                2 => if let Some(frame) = taken.pop() {
                    pool.free(frame);
                    available.insert(frame.physical());
                },
                3 => if let Some(frame) = taken.pop() {
                    pool.retire_all(list_of(frame), 1);
                    retired.push(frame.physical());
                },
                4 => {
                    pool.release_retired();
                    available.extend(retired.drain(..));
                }
                _ => {}
            }
        }
        prop_assert!(available.is_empty());
    }

    #[test]
    fn blocks_never_overlap_and_every_span_comes_back(
        size in 1..=PAGE,
        steps in prop::collection::vec(prop::option::weighted(0.4, any::<prop::sample::Index>()), 0..400),
    ) {
        let mut pool = Pool::new();
        // SAFETY: the simulated machine has just been reset.
        unsafe { pool.add(hardware::reset(400)) };
        let (class, mut spans, mut live) = (SizeClass::of(size).unwrap(), Spans::new(), BTreeMap::new());
        let free = |block, spans: &mut Spans, pool: &mut Pool| {
            // SAFETY: the block came from these spans.
            if let Some(span) = unsafe { spans.free(block) } {
                pool.free(span);
            }
        };
        for step in steps {
            match step {
                Some(index) if !live.is_empty() => {
                    let address = *live.keys().nth(index.index(live.len())).unwrap();
                    free(live.remove(&address).unwrap(), &mut spans, &mut pool);
                }
                _ => {
                    // SAFETY: the frame is new.
                    let block = spans.alloc().unwrap_or_else(|| unsafe { spans.add_span(class, pool.alloc()) });
                    let address = block.addr().get();
                    prop_assert!(address % PAGE + size <= PAGE);
                    prop_assert!(live.range(address - size + 1..address + size).next().is_none());
                    // SAFETY: the block is the test's.
                    unsafe { block.write_bytes(0xee, size) };
                    live.insert(address, block);
                }
            }
        }
        live.into_values().for_each(|block| free(block, &mut spans, &mut pool));
        prop_assert_eq!(pool.ready(), 400);
    }
}
