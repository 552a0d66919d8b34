//! The global allocator, and running out of memory.

use alloc::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use alloc::{boxed::Box, format, vec, vec::Vec};
use core::{array, hint::black_box, slice};

use gobare::{
    Builder, JoinHandle, chan, go,
    runtime::{self, mem_stats},
    sync::WaitGroup,
    time::sleep,
    yield_now,
};

use crate::support::{
    Flag, Rng, at_depth, in_parallel, ms, wait_until_other_cores_sleep, yield_until,
};

const PAGE: usize = 4096;
const MIB: usize = 1 << 20;

fn try_bytes(size: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).ok()?;
    Some(black_box(bytes))
}

/// The size of the largest block that can be had, in whole pages.
fn largest_block() -> usize {
    let (mut fits, mut fails) = (0, mem_stats().total / PAGE);
    while fails - fits > 1 {
        let pages = fits.midpoint(fails);
        *if try_bytes(pages * PAGE).is_some() {
            &mut fits
        } else {
            &mut fails
        } = pages;
    }
    fits * PAGE
}

#[gobare::test(cores = 1, memory = "256M")]
fn any_size_and_alignment_comes_back_whole() {
    let mut rng = Rng::new(1);
    let mut blocks = Vec::with_capacity(100_000);
    let (largest, in_use) = (largest_block(), mem_stats().heap_in_use);
    for id in 0..blocks.capacity() {
        let layout = Layout::from_size_align(1 + rng.below(200), 1 << rng.below(13)).unwrap();
        // SAFETY: the size is not zero.
        let block = unsafe { alloc(layout) };
        assert!(!block.is_null() && block.addr().is_multiple_of(layout.align()));
        // SAFETY: the block is this large.
        unsafe { block.write_bytes(id as u8, layout.size()) };
        blocks.push((block, layout, id as u8));
    }
    while !blocks.is_empty() {
        let (block, layout, id) = blocks.swap_remove(rng.below(blocks.len()));
        // SAFETY: the block was allocated with this layout, and filled.
        unsafe {
            assert!(
                slice::from_raw_parts(block, layout.size())
                    .iter()
                    .all(|&byte| byte == id)
            );
            dealloc(block, layout);
        }
    }
    assert_eq!(mem_stats().heap_in_use, in_use);
    assert_eq!(largest_block(), largest);
}

#[gobare::test(boot_args = "gobare.poison=1")]
fn zeroed_blocks_are_zero_and_aligned() {
    let small = (1..=4200).map(|size| (size, 1));
    for (size, align) in small.chain([(1, 8192), (5000, 1 << 21), (3 * MIB + 1, 64)]) {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: the size is not zero, and the block is read within it and then freed.
        unsafe {
            let block = black_box(alloc_zeroed(layout));
            assert!(!block.is_null() && block.addr().is_multiple_of(align));
            assert!(
                slice::from_raw_parts(block, size)
                    .iter()
                    .all(|&byte| byte == 0)
            );
            dealloc(block, layout);
        }
    }
}

#[gobare::test]
fn resizing_keeps_the_contents() {
    let (mut rng, mut words) = (Rng::new(2), Vec::new());
    let in_use = mem_stats().heap_in_use;
    for _ in 0..300 {
        let most = 1 << rng.below(17);
        let len = rng.below(most);
        words.truncate(len);
        words.shrink_to_fit();
        words.reserve_exact(len - words.len());
        words.extend(words.len()..len);
        assert!(words.iter().copied().eq(0..len));
    }
    drop(words);
    assert_eq!(mem_stats().heap_in_use, in_use);
}

#[gobare::test(memory = "64M")]
fn a_growing_block_is_never_in_memory_twice_and_survives_a_refusal() {
    let mut words: Vec<usize> = (0..1000).collect();
    while words.try_reserve_exact(words.len() / 8).is_ok() {
        words.extend(words.len()..words.capacity());
    }
    assert!(words.try_reserve_exact(words.len()).is_err());
    assert!(size_of_val(&words[..]) > 50 * MIB);
    assert!(words.iter().copied().eq(0..words.len()));
}

#[gobare::test(cores = [1, 4], boot_args = "gobare.poison=1 gobare.slice_us=500")]
fn blocks_are_freed_on_other_cores_under_preemption() {
    let churn = || {
        let (put, take) = chan::bounded(1024);
        in_parallel(8, |id| {
            let mut rng = Rng::new(id as u64);
            for _ in 0..100 {
                for _ in 0..20 {
                    let most = 1 << rng.below(15);
                    put.send(vec![id as u8; 1 + rng.below(most)]).unwrap();
                }
                for block in take.iter().take(20) {
                    assert!(block.iter().all(|&byte| byte == block[0] && byte < 8));
                }
            }
        });
    };
    let in_use = mem_stats().heap_in_use;
    churn();
    while mem_stats().heap_in_use != in_use {
        sleep(ms(1));
    }
}

#[gobare::test(memory = "64M")]
fn a_large_block_fits_among_scattered_frames() {
    let mut pages = Vec::with_capacity(64 * MIB / PAGE);
    pages.extend(core::iter::from_fn(|| try_bytes(PAGE)));
    let half = pages.len() / 2 * PAGE;
    pages.retain(|page| (page.as_ptr().addr() / PAGE).is_multiple_of(2));
    assert!(try_bytes(half - MIB).is_some());
}

#[gobare::test(cores = 2, memory = "64M")]
fn a_sleeping_core_gives_up_its_cache() {
    let _pinned = runtime::lock_os_thread();
    let largest = largest_block();
    let other_core = Builder::new().core(1 - runtime::core_id());
    other_core.go(scatter_the_cache).unwrap().join();
    wait_until_other_cores_sleep();
    let after = largest_block();
    assert!(after + 16 * PAGE >= largest, "{after} after {largest}");
}

#[gobare::test(cores = 2, memory = "64M")]
fn a_busy_core_gives_up_its_cache() {
    static SCATTERED: Flag = Flag::new();
    static STOP: Flag = Flag::new();
    let _pinned = runtime::lock_os_thread();
    let largest = largest_block();
    let busy = Builder::new().core(1 - runtime::core_id()).go(|| {
        scatter_the_cache();
        SCATTERED.raise();
        STOP.spin();
    });
    SCATTERED.spin();
    let after = largest_block();
    STOP.raise();
    busy.unwrap().join();
    assert!(after + 16 * PAGE >= largest, "{after} after {largest}");
}

fn scatter_the_cache() {
    // Freed in this order, nearly every cached block keeps a different page from being freed.
    let mut rng = Rng::new(3);
    let mut blocks: Vec<_> = (0..100_000)
        .map(|id| vec![0u8; 16 * (1 + id % 8)])
        .collect();
    while !blocks.is_empty() {
        blocks.swap_remove(rng.below(blocks.len()));
    }
}

#[gobare::test(cores = [1, 4], memory = "64M")]
fn heap_and_stack_each_take_nearly_all_memory_in_turn() {
    let nearly_all = mem_stats().free / 100 * 95;
    for _ in 0..2 {
        let mut blocks = Vec::with_capacity(nearly_all / 1024);
        blocks.resize_with(blocks.capacity(), || Box::new([1u8; 1024]));
        drop(black_box(blocks));
        at_depth(nearly_all, || ());
        assert_eq!(black_box(vec![2u8; nearly_all])[nearly_all - 1], 2);
    }
}

#[gobare::test(cores = [1, 2], memory = "32M")]
fn a_large_block_that_is_freed_in_a_critical_section_can_be_had_again() {
    let in_use = mem_stats().heap_in_use;
    let mut block = try_bytes(20 * MIB);
    for inside in [true, false, true] {
        runtime::without_interrupts(|| {
            block = None;
            assert_eq!(mem_stats().heap_in_use, in_use);
            block = inside.then(|| try_bytes(20 * MIB).unwrap());
        });
        block.get_or_insert_with(|| try_bytes(20 * MIB).unwrap());
    }
}

#[gobare::test(memory = "32M")]
fn an_impossible_request_is_refused_and_costs_nothing() {
    let in_use = mem_stats().heap_in_use;
    for size in [32 * MIB, 1 << 39, (1 << 39) + 1, isize::MAX as usize] {
        assert!(try_bytes(size).is_none());
    }
    assert!(Builder::new().min_stack(32 * MIB).go(|| ()).is_err());
    assert_eq!(mem_stats().heap_in_use, in_use);
    assert!(try_bytes(20 * MIB).is_some());
}

#[gobare::test(cores = [1, 4], memory = "32M")]
fn goroutines_go_on_while_the_heap_is_exhausted() {
    let (ask, asked) = chan::bounded(0);
    let (answer, answered) = chan::bounded(0);
    go(move || {
        asked
            .iter()
            .try_for_each(|number: usize| answer.send(number * 2))
    });
    let mut blocks = Vec::with_capacity(10_000);
    for size in [MIB, PAGE] {
        blocks.extend(core::iter::from_fn(|| try_bytes(size)));
    }
    assert!(Builder::new().go(|| ()).is_err());
    for number in 0..100 {
        ask.send(number).unwrap();
        assert_eq!(answered.recv(), Ok(number * 2));
        assert!(try_bytes(PAGE * 8).is_none());
    }
    drop(blocks);
    assert_eq!(Builder::new().go(|| format!("{}", 7)).unwrap().join(), "7");
}

#[gobare::test(cores = [1, 2], memory = "16M")]
fn every_goroutine_that_a_builder_accepts_runs_to_its_end() {
    static RUNNING: WaitGroup = WaitGroup::new();
    let free = mem_stats().free;
    let (release, gate) = chan::bounded::<()>(0);
    let mut accepted = 0;
    loop {
        let gate = gate.clone();
        RUNNING.add(1);
        let spawned = Builder::new().go(move || {
            let locals = [accepted; 40];
            black_box(&locals);
            gate.recv().unwrap_err();
            assert_eq!(*black_box(&locals), [accepted; 40]);
            RUNNING.done();
        });
        if spawned.is_err() {
            RUNNING.done();
            break;
        }
        accepted += 1usize;
    }
    assert!(accepted > free / 2048, "only {accepted} fitted");
    drop(release);
    RUNNING.wait();
    assert!(try_bytes(free - 2 * MIB).is_some());
}

#[gobare::test(cores = 2, memory = "16M")]
fn a_builder_refuses_only_once_the_stacks_before_it_are_packed() {
    for _ in 0..3 {
        let (release, gate) = chan::bounded::<()>(0);
        let fill = || {
            let spawn = || {
                let gate = gate.clone();
                Builder::new().go(move || _ = gate.recv()).ok()
            };
            core::iter::from_fn(spawn).count()
        };
        let accepted = fill();
        // Once the other core has nothing to run, every goroutine has parked.
        wait_until_other_cores_sleep();
        let late = fill();
        assert!(late < accepted / 100, "{late} more fitted after {accepted}");
        drop(release);
        yield_until(|| runtime::num_goroutine() == 1);
    }
}

#[gobare::test(cores = 1, memory = "16M", icount)]
fn a_builder_waits_for_its_closure_and_settings_as_for_its_stack() {
    /// Asks for `last` when memory is full, but for `spare` bytes and the stacks of goroutines that
    /// have yet to start.
    fn when_full(spare: usize, last: impl FnOnce() -> bool) {
        let (release, gate) = chan::bounded::<()>(0);
        let (spare, mut blocks) = (try_bytes(spare), Vec::with_capacity(10_000));
        blocks.extend(try_bytes(mem_stats().free - 2 * MIB));
        // A slice has just begun, so none of these runs before `last` waits.
        sleep(ms(20));
        for gate in vec![gate; 100] {
            Builder::new().go(move || gate.recv()).unwrap();
        }
        for size in [64 << 10, PAGE].into_iter().chain((16..=512).step_by(16)) {
            blocks.extend(core::iter::from_fn(|| try_bytes(size)));
        }
        drop(spare);
        assert!(last());
        drop((blocks, release));
        yield_until(|| runtime::num_goroutine() == 2);
    }
    let roomy = Builder::new().min_stack(2 * MIB).go(|| {
        let bytes = [1u8; 128 << 10];
        // There is room for its stack at once.
        when_full(64 << 10, || {
            Builder::new().go(move || black_box(bytes)[0]).is_ok()
        });
        when_full(0, || Builder::new().core(0).go(|| ()).is_ok());
    });
    roomy.unwrap().join();
}

#[gobare::test(cores = 1, memory = "16M")]
fn a_builder_that_reuses_one_stack_leaves_the_runtime_its_reserve() {
    let mut finished = Vec::with_capacity(mem_stats().free / 192);
    while let Ok(handle) = Builder::new().go(|| ()) {
        finished.push(handle);
        yield_now();
    }
    let late: [_; 100] = array::from_fn(|number| go(move || number));
    assert!(late.into_iter().map(JoinHandle::join).eq(0..100));
}

#[gobare::test(memory = "32M")]
#[should_panic(expected = "fatal error: out of memory")]
fn an_allocation_that_cannot_fail_is_reported() {
    loop {
        black_box(Box::leak(Box::new([0u8; 3000])));
    }
}

#[gobare::test(memory = "32M")]
#[should_panic(expected = "KiB stacks")]
fn a_stack_that_cannot_grow_is_reported_with_where_memory_went() {
    at_depth(40 * MIB, || ());
}

#[gobare::test(cores = [1, 2], memory = "16M")]
#[should_panic(expected = "fatal error: out of memory")]
fn too_many_goroutines_are_reported() {
    let (_release, gate) = chan::bounded::<()>(0);
    loop {
        let gate = gate.clone();
        go(move || gate.recv());
    }
}
