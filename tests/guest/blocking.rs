//! `runtime::blocking`: the call keeps its core, and its P is handed off.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{
    Builder, Priority, chan, current, go,
    runtime::{self, State, blocking, without_interrupts},
    scope,
    time::{Instant, sleep},
    yield_now,
};

use crate::support::{
    Flag, Rng, SLICE, busy_for, compute, in_parallel, info, meet_on_distinct_cores, ms, us,
    yield_until,
};

/// A call that nothing but `release` can end or interrupt.
fn stuck_until(release: &Flag) {
    blocking(|| without_interrupts(|| release.spin()));
}

#[gobare::test(cores = [1, 4])]
fn a_call_borrows_returns_and_nests() {
    let mut calls = 0;
    for round in 0..1_000 {
        let nested = blocking(|| {
            calls += 1;
            blocking(|| round)
        });
        assert_eq!(nested, round);
    }
    assert_eq!(calls, 1_000);
}

#[gobare::test(cores = [2, 4], boot_args = "GOMAXPROCS=1")]
fn the_only_p_moves_to_an_idle_core_with_its_queue_and_timers() {
    for _ in 0..20 {
        let release = Flag::new();
        scope(|scope| {
            scope.go(|| {
                sleep(ms(1));
                in_parallel(10, |_| sleep(us(100)));
                release.raise();
            });
            // Lets it arm its timer on the P that is about to be given up.
            yield_now();
            stuck_until(&release);
        });
    }
    assert_eq!(runtime::gomaxprocs(), 1);
}

#[gobare::test(cores = [2, 4])]
fn with_no_idle_m_the_other_cores_drain_the_queue() {
    let (left, release) = (AtomicUsize::new(200), Flag::new());
    scope(|scope| {
        for _ in 0..200 {
            scope.go(|| {
                compute(10_000);
                sleep(us(100));
                if left.fetch_sub(1, SeqCst) == 1 {
                    release.raise();
                }
            });
        }
        stuck_until(&release);
    });
}

#[gobare::test(cores = 4, boot_args = "GOMAXPROCS=1")]
fn one_p_keeps_every_core_in_a_call_at_once() {
    let (inside, all_inside) = (AtomicUsize::new(0), Flag::new());
    in_parallel(4, |_| {
        blocking(|| {
            without_interrupts(|| {
                if inside.fetch_add(1, SeqCst) == 3 {
                    all_inside.raise();
                }
                all_inside.spin();
            });
        });
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn calls_on_every_core_are_preempted_for_waiting_work() {
    let (inside, release) = (AtomicUsize::new(0), Flag::new());
    let callers = runtime::num_cpu() + 1;
    scope(|scope| {
        for _ in 0..callers {
            scope.go(|| {
                blocking(|| {
                    inside.fetch_add(1, SeqCst);
                    release.spin();
                });
            });
        }
        while inside.load(SeqCst) < callers {
            sleep(ms(1));
        }
        release.raise();
    });
}

#[gobare::test(cores = 1, icount)]
fn a_call_on_the_only_core_delays_a_sleeper_by_a_slice_at_most() {
    go(|| blocking(|| Flag::new().spin()));
    for _ in 0..4 {
        let start = Instant::now();
        sleep(ms(1));
        assert!(start.elapsed() < SLICE + ms(2), "{:?}", start.elapsed());
    }
}

#[gobare::test(cores = 1, icount)]
fn a_sleeper_that_is_due_during_a_call_goes_ahead_of_the_queue() {
    for _ in 0..500 {
        go(|| blocking(|| busy_for(us(300))));
    }
    for _ in 0..10 {
        let start = Instant::now();
        sleep(ms(1));
        assert!(start.elapsed() < ms(2), "{:?}", start.elapsed());
    }
}

#[gobare::test(cores = [2, 4], boot_args = "GOMAXPROCS=1")]
fn a_goroutine_back_from_a_call_waits_for_a_p() {
    let running = AtomicUsize::new(0);
    in_parallel(20, |id| {
        let mut rng = Rng::new(id as u64);
        for _ in 0..50 {
            blocking(|| compute(rng.below(10_000)));
            without_interrupts(|| {
                assert_eq!(running.fetch_add(1, SeqCst), 0);
                compute(2_000);
                running.fetch_sub(1, SeqCst);
            });
        }
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn a_call_may_spawn_wake_and_park() {
    in_parallel(8, |_| {
        for round in 0..100 {
            let (sender, receiver) = chan::bounded(0);
            let received = blocking(|| {
                go(move || sender.send(round).unwrap());
                yield_now();
                sleep(us(10));
                receiver.recv()
            });
            assert_eq!(received, Ok(round));
        }
    });
}

#[gobare::test(cores = [2, 4])]
fn no_p_or_m_is_lost_in_a_storm_of_calls() {
    in_parallel(100, |id| {
        let mut rng = Rng::new(id as u64);
        for _ in 0..20 {
            blocking(|| busy_for(rng.duration_below(us(100))));
            assert_eq!(runtime::sched_stats().threads, runtime::num_cpu());
        }
    });
    meet_on_distinct_cores(runtime::num_cpu());
}

#[gobare::test(cores = 2)]
fn a_goroutine_in_a_call_is_listed_as_blocking() {
    let (id, release) = (current().id(), Flag::new());
    scope(|scope| {
        scope.go(|| {
            yield_until(|| matches!(info(id).unwrap().state, State::Blocking));
            release.raise();
        });
        stuck_until(&release);
    });
    assert!(matches!(info(id).unwrap().state, State::Running));
}

#[gobare::test(cores = [1, 2], icount)]
fn a_pinned_goroutine_in_calls_lets_unpinned_ones_run() {
    (1..runtime::num_cpu()).for_each(runtime::reserve_core);
    sleep(ms(1));
    let _pinned = runtime::lock_os_thread();
    let calls: [fn(&Flag); 2] = [
        |ran| blocking(|| ran.spin()),
        |_| blocking(|| without_interrupts(|| busy_for(SLICE + ms(1)))),
    ];
    for call in calls {
        let (ran, start) = (Flag::new(), Instant::now());
        scope(|scope| {
            scope.go(|| ran.raise());
            while !ran.is_raised() {
                call(&ran);
            }
        });
        assert!(start.elapsed() < 3 * SLICE, "{:?}", start.elapsed());
    }
}

#[gobare::test(cores = [1, 2], icount, boot_args = "GOMAXPROCS=1")]
fn a_p_that_keeps_changing_cores_still_ends_its_slices() {
    let calls: [fn(); 2] = [|| busy_for(us(100)), || sleep(us(100))];
    for call in calls {
        let (ran, stop) = (Flag::new(), Flag::new());
        scope(|scope| {
            let control = || {
                while !stop.is_raised() {
                    sleep(us(500));
                    blocking(call);
                }
            };
            Builder::new()
                .priority(Priority::High)
                .go_scoped(scope, control)
                .unwrap();
            sleep(ms(5));
            scope.go(|| ran.raise());
            scope.go(|| ran.raise());
            let start = Instant::now();
            while !ran.is_raised() {
                compute(1_000);
                // The cores take turns under `icount`, and this lets the other have one.
                core::hint::spin_loop();
                assert!(start.elapsed() < 3 * SLICE);
            }
            stop.raise();
        });
    }
}
