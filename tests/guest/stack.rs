//! Stacks double in place, wherever the fault lands, and stop at their limit.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{hint::black_box, mem::MaybeUninit};

use gobare::{
    Builder, chan, current, go,
    runtime::{self, mem_stats},
    time::sleep,
    yield_now,
};

use crate::support::{Flag, at_depth, go_parked, in_parallel, ms, stack_pointer, timed};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn stack_size() -> usize {
    current().stack_size()
}

/// Each frame checks a local of its caller after all the growth below it.
fn recurse(depth: usize, above: &usize, sizes: &mut Vec<usize>) {
    let own = above + 1;
    if sizes.last() != Some(&stack_size()) {
        sizes.push(stack_size());
    }
    if depth > 1 {
        recurse(depth - 1, black_box(&own), sizes);
    }
    assert_eq!(*black_box(above) + 1, own);
}

#[gobare::test(icount)]
fn doubles_through_a_hundred_thousand_frames() {
    let sizes = go(|| {
        let mut sizes = Vec::with_capacity(32);
        recurse(100_000, &0, &mut sizes);
        sizes
    })
    .join();
    assert_eq!(sizes[0], 4 * KIB);
    assert!(
        sizes.windows(2).all(|pair| pair[1] == 2 * pair[0]),
        "{sizes:?}"
    );
    assert!(sizes[sizes.len() - 1] >= 4 * MIB);
}

#[gobare::test(memory = "2G")]
fn doubles_from_256_to_512_mib() {
    let deep = Builder::new()
        .max_stack(1 << 30)
        .go(|| at_depth(255 * MIB, || (stack_size(), at_depth(2 * MIB, stack_size))));
    assert_eq!(deep.unwrap().join(), (256 * MIB, 512 * MIB));
}

/// Runs `operation` at every depth in the last KiB of a fresh page, so that each of its stores in
/// turn is the one that faults.
fn with_the_fault_anywhere(operation: impl Fn() + Sync) {
    let growths = |operation: &(dyn Fn() + Sync)| {
        let grows_with = |&room: &usize| {
            let size = in_parallel(1, |_| {
                at_depth(stack_pointer() % (4 * KIB) - room, operation);
                stack_size()
            });
            size[0] > 4 * KIB
        };
        (0..KIB).step_by(16).filter(grows_with).count()
    };
    assert!(growths(&operation) > growths(&|| ()));
}

#[gobare::test(cores = [1, 4])]
fn grows_inside_the_allocator() {
    with_the_fault_anywhere(|| {
        // Enough to refill and overflow a cache, and to map a region.
        let blocks: Vec<_> = (0..40).map(|id| Box::new([id; 500])).collect();
        assert!(
            blocks
                .iter()
                .enumerate()
                .all(|(id, block)| block[499] == id)
        );
        assert_eq!(black_box(vec![7u8; 9000])[8999], 7);
    });
}

#[gobare::test(cores = [1, 4])]
fn grows_inside_a_channel_operation() {
    let (ask, asked) = chan::bounded(0);
    let (answer, answered) = chan::bounded(0);
    go(move || {
        asked
            .iter()
            .try_for_each(|number: usize| answer.send(number + 1))
    });
    with_the_fault_anywhere(|| {
        ask.send(41).unwrap();
        assert_eq!(answered.recv(), Ok(42));
    });
}

#[gobare::test(cores = [1, 4])]
fn grows_inside_a_critical_section() {
    let size = go(|| critical_section::with(|_| at_depth(600 * KIB, stack_size)));
    assert_eq!(size.join(), MIB);
}

#[gobare::test]
fn a_large_frame_written_from_its_low_end_harms_no_neighbour() {
    let (release, gate) = chan::bounded::<()>(0);
    let neighbour = |id: u8| {
        let gate = gate.clone();
        go_parked(move || {
            let pattern = [id; 1500];
            black_box(&pattern);
            gate.recv().unwrap_err();
            *black_box(&pattern) == [id; 1500]
        })
    };
    let (start, started) = chan::bounded(0);
    let below = neighbour(1);
    let large = go_parked(move || {
        started.recv().unwrap();
        fill_and_sum::<{ 256 * KIB }>()
    });
    let above = neighbour(2);
    start.send(()).unwrap();
    assert_eq!(large.join(), 256 * KIB / 256 * (0..256).sum::<usize>());
    drop(release);
    assert!(below.join() && above.join());
}

#[inline(never)]
fn fill_and_sum<const BYTES: usize>() -> usize {
    let mut frame = [MaybeUninit::<u8>::uninit(); BYTES];
    let bytes = black_box(&mut frame).iter_mut().enumerate();
    bytes
        .map(|(index, byte)| usize::from(*byte.write(index as u8)))
        .sum()
}

#[gobare::test]
#[should_panic(expected = "fatal error: stack overflow")]
fn a_frame_larger_than_the_limit_overflows() {
    Builder::new()
        .max_stack(MIB)
        .go(fill_and_sum::<{ 80 * MIB }>)
        .unwrap()
        .join();
}

#[gobare::test]
#[should_panic(expected = "fatal error: stack overflow")]
fn endless_recursion_overflows() {
    recurse(usize::MAX, &0, &mut Vec::new());
}

#[gobare::test]
fn a_limit_that_is_no_power_of_two_can_be_used_to_the_end() {
    let full = Builder::new()
        .max_stack(100 * KIB)
        .go(|| at_depth(97 * KIB, stack_size));
    assert_eq!(full.unwrap().join(), 100 * KIB);
}

#[gobare::test(cores = 1, icount)]
fn a_minimum_size_is_mapped_from_the_start_and_kept() {
    let before = mem_stats().stack_in_use;
    let roomy = Builder::new().min_stack(3 * MIB).go(move || {
        assert!(mem_stats().stack_in_use + 16 * KIB >= before + 4 * MIB);
        sleep(ms(1500));
        stack_size()
    });
    assert_eq!(roomy.unwrap().join(), 4 * MIB);
}

#[gobare::test(cores = [2, 4])]
fn no_core_keeps_a_translation_of_a_reused_stack() {
    fn mark_pages(pages: usize, id: usize) {
        let page = [id; 512];
        black_box(&page);
        if pages > 0 {
            mark_pages(pages - 1, id);
        } else {
            let core = runtime::core_id();
            (0..20)
                .take_while(|_| runtime::core_id() == core)
                .for_each(|_| yield_now());
        }
        assert!(black_box(&page).iter().all(|&word| word == id));
    }
    for wave in 0..200 {
        in_parallel(16, |member| {
            mark_pages((wave + member) % 24, wave * 16 + member)
        });
    }
}

#[gobare::test(cores = 1, icount)]
fn shrinks_while_its_goroutine_keeps_busy() {
    at_depth(6 * MIB, || ());
    assert!(stack_size() == 8 * MIB && mem_stats().stack_in_use >= 6 * MIB);
    for _ in 0..100 {
        sleep(ms(10));
    }
    assert!(stack_size() <= 8 * KIB);
    assert!(mem_stats().stack_in_use < 64 * KIB);
}

/// Runs `request` while a goroutine that was once 40 MiB deep loops over `turn`, on the last core and
/// beside another that does the same.
fn beside_a_dead_stack(turn: fn(), request: impl FnOnce()) {
    let (returned, stop) = (Flag::new(), Flag::new());
    let last_core = || Builder::new().core(runtime::num_cpu() - 1);
    let keep_busy = || {
        while !stop.is_raised() {
            turn();
        }
    };
    gobare::scope(|scope| {
        let worker = last_core().go_scoped(scope, || {
            let local = black_box([7u8; 1000]);
            at_depth(40 * MIB, || ());
            returned.raise();
            keep_busy();
            // The stack grows again as before.
            at_depth(MIB, || *black_box(&local) == [7; 1000])
        });
        returned.spin();
        let rival = last_core().go_scoped(scope, keep_busy);
        request();
        stop.raise();
        assert!(worker.unwrap().join());
        rival.unwrap().join();
    });
}

/// Runs each kind of request for 30 MiB, from core 0.
fn requests_succeed_beside_a_dead_stack(turn: fn()) {
    let requests: [fn(); 3] = [
        || drop(black_box(Vec::<u8>::with_capacity(30 * MIB))),
        || Builder::new().min_stack(30 * MIB).go(|| ()).unwrap().join(),
        || at_depth(30 * MIB, || ()),
    ];
    for request in requests {
        let run = move || beside_a_dead_stack(turn, request);
        Builder::new().core(0).go(run).unwrap().join();
    }
}

#[gobare::test(cores = [1, 2, 4], memory = "64M")]
fn a_busy_goroutines_dead_stack_is_taken_back_for_a_large_request() {
    requests_succeed_beside_a_dead_stack(|| ());
}

#[gobare::test(cores = [1, 2, 4], memory = "64M")]
fn a_dead_stack_is_taken_back_while_its_goroutine_keeps_switching() {
    requests_succeed_beside_a_dead_stack(yield_now);
}

#[gobare::test(memory = "256M", icount)]
fn bursts_of_deep_goroutines_leave_nothing_behind() {
    let large = mem_stats().free - 2 * MIB;
    let burst = || {
        let meeting = gobare::sync::WaitGroup::new();
        meeting.add(1000);
        in_parallel(1000, |_| {
            at_depth(40 * KIB, || {
                meeting.done();
                meeting.wait();
            })
        });
        mem_stats().free
    };
    let free: Vec<_> = (0..20).map(|_| burst()).collect();
    assert!(free[19] + 2 * MIB >= free[1], "{free:?}");
    assert!(Vec::<u8>::new().try_reserve_exact(large).is_ok());
}

#[gobare::test(cores = 2, memory = "64M")]
fn refusals_do_not_each_wait_for_a_reserved_cores_dead_stack() {
    static RETURNED: Flag = Flag::new();
    static STOP: Flag = Flag::new();
    runtime::reserve_core(1);
    let poll = || (at_depth(MIB, || ()), RETURNED.raise(), STOP.spin());
    let poller = Builder::new().core(1).go(poll).unwrap();
    RETURNED.spin();
    let refuse = || {
        assert!(
            Vec::<u8>::new()
                .try_reserve_exact(mem_stats().free)
                .is_err()
        )
    };
    refuse();
    // Waiting would take 100 ms each time, so the best of several cannot be as quick by luck.
    let quickest = (0..20).map(|_| timed(refuse)).min().unwrap();
    STOP.raise();
    poller.join();
    assert!(quickest < ms(100), "{quickest:?}");
}
