//! The number of Ps, at boot and changed at run time.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{
    Builder, go,
    runtime::{self, gomaxprocs, set_gomaxprocs},
    scope,
    time::sleep,
    yield_now,
};

use crate::support::{
    Flag, Rng, compute, in_parallel, meet_on_distinct_cores, ms, us, yield_until,
};

/// Checks that `procs` goroutines can run at once, and that no more do.
fn assert_parallelism(procs: usize) {
    assert_eq!(gomaxprocs(), procs);
    meet_on_distinct_cores(procs);
    let running = AtomicUsize::new(0);
    in_parallel(100, |_| {
        runtime::without_interrupts(|| {
            assert!(running.fetch_add(1, SeqCst) < procs);
            compute(50_000);
            running.fetch_sub(1, SeqCst);
        });
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn there_is_a_p_for_each_core_by_default() {
    assert_parallelism(runtime::num_cpu());
}

#[gobare::test(cores = 4, boot_args = "GOMAXPROCS=2")]
fn the_boot_argument_sets_the_number() {
    assert_eq!(runtime::num_cpu(), 4);
    assert_parallelism(2);
}

#[gobare::test(cores = 2, boot_args = "GOMAXPROCS=64")]
fn there_are_never_more_ps_than_cores() {
    assert_eq!(gomaxprocs(), 2);
    assert_eq!(set_gomaxprocs(usize::MAX), 2);
    assert_parallelism(2);
}

#[gobare::test(cores = 4, boot_args = "GOMAXPROCS=1")]
fn a_change_returns_the_old_number_and_takes_effect() {
    let mut old = 1;
    for procs in [4, 2, 3, 1, 4, 1] {
        assert_eq!(set_gomaxprocs(procs), old);
        assert_parallelism(procs);
        old = procs;
    }
}

#[gobare::test(cores = 4)]
fn the_goroutines_and_timers_of_a_retired_p_live_on() {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static RETIRED: Flag = Flag::new();
    static STOP: Flag = Flag::new();
    let sleeper = || {
        STARTED.fetch_add(1, SeqCst);
        while !RETIRED.is_raised() {
            sleep(ms(50));
        }
    };
    let spinner = || {
        STARTED.fetch_add(1, SeqCst);
        STOP.spin();
    };
    let sleepers = [1, 2, 3].map(|core| Builder::new().core(core).go(sleeper));
    let spinners = [(); 6].map(|()| go(spinner));
    yield_until(|| STARTED.load(SeqCst) == sleepers.len() + spinners.len());
    set_gomaxprocs(1);
    RETIRED.raise();
    for sleeper in sleepers {
        sleeper.unwrap().join();
    }
    STOP.raise();
    spinners.into_iter().for_each(|spinner| spinner.join());
    assert_parallelism(1);
}

#[gobare::test(cores = [2, 4])]
fn racing_changes_lose_no_work_and_no_core() {
    let (cores, stop) = (runtime::num_cpu(), Flag::new());
    scope(|scope| {
        for id in 0..8 {
            let stop = &stop;
            scope.go(move || {
                while !stop.is_raised() {
                    match id % 3 {
                        0 => sleep(us(50)),
                        1 => runtime::blocking(|| compute(1_000)),
                        _ => go(|| compute(1_000)).join(),
                    }
                    yield_now();
                }
            });
        }
        in_parallel(2, |id| {
            let mut rng = Rng::new(id as u64);
            for _ in 0..500 {
                let old = set_gomaxprocs(1 + rng.below(cores));
                assert!((1..=cores).contains(&old));
                yield_now();
            }
        });
        stop.raise();
    });
    set_gomaxprocs(cores);
    assert_parallelism(cores);
}
