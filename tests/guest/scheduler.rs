//! Who runs next and where: order, fairness, stealing, and waking idle cores.

use alloc::{sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{
    Builder, JoinHandle, chan, go, runtime,
    time::{Duration, Instant, sleep},
    yield_now,
};

use crate::support::{
    Cores, Flag, HOUR, Rng, SLICE, busy_for, compute, in_parallel, meet_on_distinct_cores, ms,
    rounds, rounds_within, us, wait_until_other_cores_sleep, yield_until,
};

/// Two goroutines that wake each other until `stop`. Joining gives the number of round trips.
fn busy_pair(stop: &Arc<Flag>, steps_a_turn: usize) -> JoinHandle<usize> {
    let (serve, served) = chan::bounded(0);
    let (reply, replied) = chan::bounded(0);
    go(move || served.iter().for_each(|()| reply.send(()).unwrap()));
    let stop = stop.clone();
    go(move || {
        let mut trips = 0;
        while !stop.is_raised() {
            compute(steps_a_turn);
            serve.send(()).unwrap();
            replied.recv().unwrap();
            trips += 1;
        }
        trips
    })
}

#[gobare::test(cores = 1, icount)]
fn the_newest_goroutine_runs_first_and_the_rest_in_order() {
    let next = AtomicUsize::new(0);
    assert_eq!(in_parallel(4, |_| next.fetch_add(1, SeqCst)), [1, 2, 3, 0]);
}

#[gobare::test(cores = 1, icount)]
fn yielding_goroutines_share_the_core_evenly() {
    let total = AtomicUsize::new(0);
    let turns = in_parallel(5, |_| {
        let mut turns = 0;
        while total.fetch_add(1, SeqCst) < 5_000 {
            turns += 1;
            yield_now();
        }
        turns
    });
    assert!(turns.iter().all(|n| (950..=1_050).contains(n)), "{turns:?}");
}

#[gobare::test(cores = [2, 4, 8])]
fn work_spawned_on_one_core_is_stolen_by_all() {
    let cores = Cores::new();
    // Repeats, because a busy host may not run some core at all during one round.
    while cores.count() < runtime::num_cpu() || runtime::sched_stats().steals == 0 {
        let ran = in_parallel(1_000, |id| {
            compute(20_000);
            cores.note();
            id
        });
        assert!(ran.into_iter().eq(0..1_000));
    }
}

#[gobare::test(cores = [2, 4])]
fn no_core_sleeps_through_work_that_arrives_as_it_parks() {
    let cores = runtime::num_cpu();
    let mut rng = Rng::new(3);
    for _ in rounds(2_000) {
        busy_for(rng.duration_below(us(200)));
        meet_on_distinct_cores(cores);
    }
}

#[gobare::test(cores = 2)]
fn a_goroutine_in_run_next_is_taken_from_a_core_that_never_switches() {
    let mut rng = Rng::new(4);
    for _ in rounds(1_000) {
        busy_for(rng.duration_below(us(300)));
        let ran = Arc::new(Flag::new());
        let raise = ran.clone();
        runtime::without_interrupts(|| {
            go(move || raise.raise());
            ran.spin();
        });
    }
}

// Each message waits for the host to schedule a sleeping core, which a busy host does slowly.
#[gobare::test(cores = [2, 4], timeout = 240)]
fn wake_ups_cross_cores_with_no_timer_to_rescue_them() {
    let (ask, asked) = chan::bounded(0);
    let (answer, answered) = chan::bounded(0);
    let echo = Builder::new().core(runtime::num_cpu() - 1).go(move || {
        let mut rng = Rng::new(5);
        for number in asked {
            compute(rng.below(2_000));
            answer.send(number + 1).unwrap();
        }
    });
    let caller = Builder::new().core(0).go(move || {
        let mut rng = Rng::new(6);
        for number in rounds_within(25_000, Duration::from_secs(120)) {
            compute(rng.below(2_000));
            ask.send(number).unwrap();
            assert_eq!(answered.recv(), Ok(number + 1));
        }
    });
    caller.unwrap().join();
    echo.unwrap().join();
}

#[gobare::test(cores = [2, 4])]
fn cores_go_back_to_sleep_when_the_work_is_done() {
    in_parallel(100, |_| compute(20_000));
    wait_until_other_cores_sleep();
}

/// Under `icount` the clock jumps ahead only while every core is in WFI. So this ends only if no
/// core polls or takes a periodic tick.
#[gobare::test(cores = 4, icount)]
fn an_idle_machine_halts_every_core_and_takes_no_tick() {
    for core in 0..4 {
        let burst = Builder::new()
            .core(core)
            .go(|| in_parallel(25, |_| yield_now()));
        burst.unwrap().join();
    }
    let busy = || -> Duration {
        runtime::sched_stats()
            .cores
            .iter()
            .map(|core| core.busy)
            .sum()
    };
    let before = busy();
    sleep(HOUR * 24 * 365);
    let awake = busy() - before;
    assert!(awake < ms(60), "{awake:?}");
}

#[gobare::test(cores = 1, icount)]
fn a_busy_pair_does_not_hide_a_due_timer() {
    let stop = Arc::default();
    let pair = busy_pair(&stop, 0);
    for _ in 0..20 {
        let start = Instant::now();
        sleep(ms(1));
        assert!(start.elapsed() < ms(1) + SLICE, "{:?}", start.elapsed());
    }
    stop.raise();
    assert!(pair.join() > 1_000);
}

#[gobare::test(cores = 1, icount)]
fn a_busy_pair_shares_one_slice() {
    let stop = Arc::default();
    let pair = busy_pair(&stop, 1_000);
    let start = Instant::now();
    for _ in 0..5 {
        let queued = Instant::now();
        yield_now();
        assert!(queued.elapsed() < SLICE + ms(1), "{:?}", queued.elapsed());
    }
    assert!(start.elapsed() > SLICE, "the pair never had its slice");
    stop.raise();
    pair.join();
}

#[gobare::test(cores = 1, icount)]
fn a_heavy_pair_and_a_light_pair_get_like_shares() {
    const HEAVY: usize = 100_000;
    const LIGHT: usize = 1_000;
    let stop = Arc::default();
    let (heavy, light) = (busy_pair(&stop, HEAVY), busy_pair(&stop, LIGHT));
    sleep(SLICE * 10);
    stop.raise();
    let (heavy, light) = (heavy.join() * HEAVY, light.join() * LIGHT);
    assert!(heavy < light * 3 && light < heavy * 3, "{heavy} to {light}");
}

#[gobare::test(cores = 1, icount)]
fn a_chain_of_spawns_shares_one_slice() {
    let waited = wait_behind_a_chain_of_spawns(100);
    assert!(waited < SLICE + ms(1), "{waited:?}");
}

#[gobare::test(cores = 1, icount)]
fn a_parent_and_the_children_that_it_joins_share_one_slice() {
    static STOP: Flag = Flag::new();
    let parent = go(|| {
        while !STOP.is_raised() {
            go(|| ()).join();
        }
    });
    for _ in 0..5 {
        let queued = Instant::now();
        yield_now();
        assert!(queued.elapsed() < SLICE + ms(1), "{:?}", queued.elapsed());
    }
    STOP.raise();
    parent.join();
}

#[gobare::test(cores = 1, icount)]
fn a_chain_of_spawns_holds_up_the_global_queue_for_few_slices() {
    let waited = wait_behind_a_chain_of_spawns(600);
    // The first tick finds the local queue full, and each later one draws 128.
    assert!(waited < (1 + 600_u32.div_ceil(128)) * SLICE, "{waited:?}");
}

fn wait_behind_a_chain_of_spawns(count: usize) -> Duration {
    static STOP: Flag = Flag::new();
    fn relay() {
        if !STOP.is_raised() {
            go(relay);
        }
        // So that the tick finds a successor in run-next.
        compute(100_000);
    }
    let waiting: Vec<_> = (0..count).map(|_| go(Instant::now)).collect();
    let start = Instant::now();
    go(relay);
    let last = waiting.into_iter().map(JoinHandle::join).max().unwrap();
    STOP.raise();
    last - start
}

#[gobare::test(cores = 1, icount)]
fn the_global_queue_is_served_while_the_local_one_never_empties() {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    fn keep_the_local_queue_full() {
        if RAN.load(SeqCst) < 600 {
            go(keep_the_local_queue_full);
            // Pushes the one above out of run-next, into the queue.
            go(|| ());
        }
    }
    for _ in 0..600 {
        go(|| RAN.fetch_add(1, SeqCst));
    }
    go(keep_the_local_queue_full);
    go(keep_the_local_queue_full);
    sleep(SLICE * 5);
    assert_eq!(RAN.load(SeqCst), 600);
}

#[gobare::test(cores = [1, 2])]
fn polling_with_yield_lets_a_sleeper_through() {
    for pinned in [false, true] {
        let _pin = pinned.then(runtime::lock_os_thread);
        let (wake, woken) = chan::bounded(0);
        go(move || {
            sleep(ms(5));
            wake.send(()).unwrap();
        });
        yield_until(|| woken.try_recv().is_ok());
    }
}
