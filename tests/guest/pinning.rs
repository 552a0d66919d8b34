//! `lock_os_thread`, `Builder::core` and `reserve_core`.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{
    Builder, chan, go,
    runtime::{self, blocking, core_id, lock_os_thread, without_interrupts},
    scope,
    time::sleep,
    yield_now,
};

use crate::support::{
    Cores, Flag, busy_for, compute, in_parallel, meet_on_distinct_cores, us, yield_until,
};

/// Gives up the core in every way there is, and counts the cores on which it resumes.
fn cores_seen_in(rounds: usize) -> usize {
    let cores = Cores::new();
    for round in 0..rounds {
        match round % 4 {
            0 => yield_now(),
            1 => sleep(us(20)),
            2 => go(|| compute(1_000)).join(),
            _ => blocking(|| cores.note()),
        }
        cores.note();
    }
    cores.count()
}

/// Runs `work` while other goroutines keep every core switching and stealing.
fn under_load(work: impl FnOnce()) {
    let stop = Flag::new();
    scope(|scope| {
        for _ in 0..6 {
            scope.go(|| {
                while !stop.is_raised() {
                    compute(2_000);
                    sleep(us(50));
                }
            });
        }
        work();
        stop.raise();
    });
}

/// Returns only if the caller can be moved: a masked goroutine occupies its core until then.
fn move_to_another_core() {
    let (moved, here) = (Flag::new(), core_id());
    scope(|scope| {
        let occupied = || without_interrupts(|| moved.spin());
        let occupier = Builder::new().core(here).go_scoped(scope, occupied);
        assert!(occupier.is_ok());
        yield_until(|| core_id() != here);
        moved.raise();
    });
}

#[gobare::test(cores = [2, 4])]
fn two_locks_need_two_unlocks() {
    let (outer, inner) = (lock_os_thread(), lock_os_thread());
    drop(outer);
    under_load(|| assert_eq!(cores_seen_in(1_000), 1));
    drop(inner);
    move_to_another_core();
}

#[gobare::test(cores = [2, 4])]
fn builder_core_holds_from_the_first_instruction_and_outlasts_a_lock() {
    under_load(|| {
        for core in 0..runtime::num_cpu() {
            let pinned = Builder::new().core(core).go(|| {
                let first = core_id();
                drop(lock_os_thread());
                (first, cores_seen_in(100), core_id())
            });
            assert_eq!(pinned.unwrap().join(), (core, 1, core));
        }
    });
}

#[gobare::test(cores = [2, 4], boot_args = "gobare.slice_us=500")]
fn pinned_goroutines_are_preempted_but_never_moved() {
    let turn = AtomicUsize::new(0);
    scope(|scope| {
        for id in 0..3 {
            let turn = &turn;
            let take_turns = move || {
                for own in (id..60).step_by(3) {
                    while turn.load(SeqCst) != own {
                        assert_eq!(core_id(), 1);
                    }
                    turn.store(own + 1, SeqCst);
                }
            };
            Builder::new().core(1).go_scoped(scope, take_turns).unwrap();
        }
    });
}

#[gobare::test(cores = 1)]
fn pinned_and_unpinned_goroutines_share_a_core() {
    let turn = AtomicUsize::new(0);
    in_parallel(4, |id| {
        let _pin = (id % 2 == 0).then(lock_os_thread);
        for own in (id..12).step_by(4) {
            while turn.load(SeqCst) != own {}
            turn.store(own + 1, SeqCst);
        }
    });
}

#[gobare::test(cores = 2)]
fn a_child_is_not_pinned() {
    let parent = Builder::new()
        .core(1)
        .go(|| go(move_to_another_core).join());
    parent.unwrap().join();
}

#[gobare::test(cores = [2, 4])]
fn ending_while_locked_costs_no_core_and_pins_no_successor() {
    for _ in 0..8 {
        go(|| core::mem::forget(lock_os_thread())).join();
        go(move_to_another_core).join();
    }
    meet_on_distinct_cores(runtime::num_cpu());
}

#[gobare::test(cores = [2, 4], boot_args = "GOMAXPROCS=1")]
fn the_only_p_travels_to_each_core_that_has_pinned_work() {
    let (first, mut last) = chan::bounded(0);
    for core in 0..runtime::num_cpu() {
        let (output, next) = chan::bounded(0);
        let input = core::mem::replace(&mut last, next);
        let relay = move || {
            for hops in input {
                assert_eq!(core_id(), core);
                output.send(hops + 1).unwrap();
            }
        };
        Builder::new().core(core).go(relay).unwrap();
    }
    for _ in 0..500 {
        first.send(0).unwrap();
        assert_eq!(last.recv(), Ok(runtime::num_cpu()));
    }
}

#[gobare::test(cores = 2, boot_args = "GOMAXPROCS=1")]
fn a_loop_that_never_yields_gives_the_only_p_to_another_cores_pinned_goroutine() {
    static RAN: Flag = Flag::new();
    let _pin = lock_os_thread();
    let elsewhere = Builder::new().core(1 - core_id());
    elsewhere.go(|| RAN.raise()).unwrap();
    RAN.spin();
}

#[gobare::test(cores = [2, 4])]
fn a_reserved_core_runs_only_what_is_pinned_to_it() {
    let reserved = runtime::num_cpu() - 1;
    runtime::reserve_core(reserved);
    in_parallel(200, |_| {
        for _ in 0..5 {
            compute(10_000);
            assert_ne!(core_id(), reserved);
            sleep(us(50));
        }
    });
    let resident = Builder::new().core(reserved).go(|| {
        let children = in_parallel(20, |_| core_id());
        (core_id(), children)
    });
    let (core, children) = resident.unwrap().join();
    assert_eq!(core, reserved);
    assert!(!children.contains(&reserved));
}

#[gobare::test(cores = 2)]
fn a_goroutine_leaves_a_reserved_core_with_its_pin() {
    let pin = lock_os_thread();
    let reserved = core_id();
    runtime::reserve_core(reserved);
    sleep(us(100));
    assert_eq!(core_id(), reserved);
    drop(pin);
    assert_ne!(core_id(), reserved);
}

#[gobare::test(cores = [2, 4])]
fn blocking_calls_and_sleeps_bring_nobody_to_a_reserved_core() {
    let reserved = core_id();
    runtime::reserve_core(reserved);
    let pinned = Builder::new().core(reserved).go(move || {
        let on_own_core = |_| {
            sleep(us(100));
            yield_now();
            blocking(core_id) == reserved
        };
        (0..200).all(on_own_core)
    });
    let seen = Cores::new();
    in_parallel(64, |_| {
        for _ in 0..50 {
            busy_for(us(20));
            seen.note();
            assert_ne!(blocking(core_id), reserved);
            sleep(us(10));
        }
    });
    assert!(pinned.unwrap().join());
    assert!(seen.count() < runtime::num_cpu());
}

#[gobare::test(cores = 2, boot_args = "GOMAXPROCS=1")]
fn a_reserved_core_needs_no_p() {
    static ANSWERED: Flag = Flag::new();
    runtime::reserve_core(1);
    let (tx, rx) = chan::bounded(1);
    Builder::new()
        .core(1)
        .go(move || rx.iter().for_each(|()| ANSWERED.raise()))
        .unwrap();
    runtime::without_interrupts(|| {
        tx.try_send(()).unwrap();
        ANSWERED.spin();
    });
}

#[gobare::test(cores = 2)]
#[should_panic(expected = "it is the last one")]
fn the_last_core_cannot_be_reserved() {
    runtime::reserve_core(0);
    runtime::reserve_core(1);
}
