//! The timer takes the core from goroutines that never give it up.

use alloc::{vec, vec::Vec};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use gobare::{
    chan, current, go, runtime,
    sync::Mutex,
    time::{Instant, sleep},
    yield_now,
};

use crate::support::{Cores, Flag, SLICE, busy_for, compute, in_parallel, ms, us};

#[gobare::test(cores = [1, 2, 4])]
fn loops_without_calls_all_make_progress() {
    static COUNTERS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];
    for counter in &COUNTERS {
        go(move || {
            loop {
                counter.fetch_add(1, SeqCst);
            }
        });
    }
    for _ in 0..3 {
        for counter in &COUNTERS {
            let before = counter.load(SeqCst);
            while counter.load(SeqCst) == before {
                sleep(ms(1));
            }
        }
    }
    assert!(runtime::sched_stats().preemptions > 0);
}

#[gobare::test(cores = 4)]
fn every_core_preempts() {
    // For each core, a bit for each goroutine that ran there.
    let visitors = [const { AtomicUsize::new(0) }; 4];
    in_parallel(8, |id| {
        while visitors.iter().any(|ids| ids.load(SeqCst).count_ones() < 2) {
            visitors[runtime::core_id()].fetch_or(1 << id, SeqCst);
        }
    });
}

#[gobare::test(cores = 1, icount)]
fn three_loops_take_turns_in_slices_of_ten_milliseconds() {
    let (holder, turns) = (AtomicUsize::new(usize::MAX), AtomicUsize::new(0));
    let starts = in_parallel(3, |id| {
        let mut starts = Vec::with_capacity(8);
        while turns.load(SeqCst) < 10 {
            if holder.swap(id, SeqCst) != id {
                turns.fetch_add(1, SeqCst);
                starts.push((Instant::now(), id));
            }
            compute(1_000);
        }
        starts
    });
    let mut starts = starts.concat();
    starts.sort();
    // The first turn has only what main left of its slice.
    for turns in starts[1..].windows(2) {
        let length = turns[1].0 - turns[0].0;
        assert!(length.abs_diff(SLICE) <= SLICE / 20, "a turn of {length:?}");
    }
    for turns in starts.windows(4) {
        assert_eq!(turns[0].1, turns[3].1, "out of turn: {starts:?}");
    }
}

#[gobare::test(cores = [1, 2])]
fn goroutines_that_spin_on_each_other_keep_alternating() {
    let turn = AtomicUsize::new(0);
    in_parallel(2, |id| {
        for own in (id..10).step_by(2) {
            while turn.load(SeqCst) != own {}
            turn.store(own + 1, SeqCst);
        }
    });
    assert_eq!(turn.into_inner(), 10);
}

#[gobare::test(cores = 1, icount)]
fn a_goroutine_that_ran_alone_is_preempted_once_another_waits() {
    busy_for(SLICE * 2 + ms(3));
    static RAN: Flag = Flag::new();
    let start = Instant::now();
    go(|| RAN.raise());
    RAN.spin();
    assert!(start.elapsed() < SLICE + us(500), "{:?}", start.elapsed());
}

#[gobare::test(cores = 1, icount)]
fn a_loop_that_lives_inside_the_runtime_is_preempted_on_time() {
    go(|| {
        let ((sender, receiver), lock) = (chan::bounded(1), Mutex::new(0));
        loop {
            sender.send(vec![1_u8; 64]).unwrap();
            *lock.lock() += receiver.recv().unwrap().len();
        }
    });
    for _ in 0..5 {
        let start = Instant::now();
        yield_now();
        assert!(start.elapsed() < SLICE + us(500), "{:?}", start.elapsed());
    }
}

#[gobare::test(cores = 1, icount)]
fn masking_interrupts_puts_preemption_off_until_they_are_back() {
    static RAN: Flag = Flag::new();
    runtime::without_interrupts(|| {
        go(|| RAN.raise());
        busy_for(SLICE * 2);
        assert!(!RAN.is_raised());
    });
    compute(100);
    assert!(RAN.is_raised());
}

#[gobare::test(cores = [2, 4], boot_args = "gobare.slice_us=200", timeout = 240)]
fn a_goroutine_knows_itself_while_it_is_preempted_and_stolen() {
    let migrated = AtomicUsize::new(0);
    in_parallel(16, |_| {
        let (id, cores) = (current().id(), Cores::new());
        while runtime::sched_stats().preemptions < 3_000 || migrated.load(SeqCst) < 4 {
            let before = cores.count();
            for _ in 0..1_000 {
                assert_eq!(current().id(), id);
                assert!(!runtime::in_interrupt());
                cores.note();
            }
            migrated.fetch_add(usize::from(before == 1 && cores.count() > 1), SeqCst);
        }
    });
}
