//! What the runtime reports about its goroutines and cores.

use alloc::{format, vec::Vec};

use gobare::{
    Builder, Priority, chan, current, go,
    runtime::{self, State},
    select,
    sync::{Mutex, WaitGroup},
    time::{Duration, Instant, sleep, sleep_until},
};

use crate::support::{
    Flag, HOUR, SLICE, busy_for, compute, go_parked, go_parked_with_id, in_parallel, info, ms,
    rounds, us, yield_until,
};

#[gobare::test(cores = [1, 4])]
fn the_count_follows_goroutines_as_they_come_and_go() {
    assert_eq!(runtime::num_goroutine(), 1);
    let (release, released) = chan::bounded::<()>(0);
    for _ in 0..1_000 {
        let released = released.clone();
        go(move || released.recv());
    }
    assert_eq!(runtime::num_goroutine(), 1_001);
    assert_eq!(runtime::goroutines().len(), 1_001);
    drop(release);
    yield_until(|| runtime::num_goroutine() == 1);
    assert_eq!(runtime::goroutines().len(), 1);
}

#[gobare::test(cores = 1, icount)]
fn the_list_gives_name_state_and_birthplace() {
    let (_worker, line) = (Builder::new().name("worker").go(|| ()), line!());
    let listed = runtime::goroutines();
    let worker = listed.iter().find(|g| g.name.as_deref() == Some("worker"));
    let worker = worker.unwrap();
    assert_eq!(worker.state, State::Runnable);
    let spawn_site = (worker.spawned_at.file(), worker.spawned_at.line());
    assert_eq!(spawn_site, (file!(), line));
    assert_eq!(info(current().id()).unwrap().state, State::Running);
}

#[gobare::test(cores = 1)]
fn every_way_to_spawn_records_its_caller() {
    static GROUP: WaitGroup = WaitGroup::new();
    let spawn_site = || assert_eq!(info(current().id()).unwrap().spawned_at.file(), file!());
    go(spawn_site).join();
    GROUP.go(spawn_site);
    GROUP.wait();
    gobare::scope(|scope| {
        scope.go(spawn_site);
        Builder::new().go_scoped(scope, spawn_site).unwrap();
    });
}

#[gobare::test(cores = 2)]
fn each_kind_of_wait_has_its_own_reason() {
    static LOCK: Mutex<()> = Mutex::new(());
    static GROUP: WaitGroup = WaitGroup::new();
    let _held = LOCK.lock();
    GROUP.add(1);
    let waits: [(&str, fn()); 6] = [
        ("chan receive", || {
            let (_sender, receiver) = chan::bounded::<()>(0);
            receiver.recv().unwrap();
        }),
        ("chan send", || {
            let (sender, _receiver) = chan::bounded(0);
            sender.send(()).unwrap();
        }),
        ("select", || {
            let (sender, receiver) = chan::bounded(0);
            select! { send(sender, ()) -> _ => {}, recv(receiver) -> _ => {} }
        }),
        ("sleep", || sleep(HOUR)),
        ("Mutex", || drop(LOCK.lock())),
        ("WaitGroup", || GROUP.wait()),
    ];
    for (expected, wait) in waits {
        let (id, _handle) = go_parked_with_id(wait);
        let State::Waiting(reason) = info(id).unwrap().state else {
            panic!("{expected} did not stay parked");
        };
        assert!(format!("{reason}").contains(expected), "{reason}");
    }
}

#[gobare::test(cores = 1, icount)]
fn cpu_time_goes_to_those_who_use_it() {
    let used = in_parallel(3, |id| {
        match id {
            0 => sleep(SLICE * 10),
            // Four instructions a step, and an instruction a nanosecond.
            _ => compute(id * 10_000_000),
        }
        info(current().id()).unwrap().cpu_time
    });
    let total = runtime::sched_stats().cores[0].busy;
    assert!(used[0] < SLICE / 100, "{used:?}");
    assert!(used[1].abs_diff(total / 3) <= SLICE * 3 / 2, "{used:?}");
    assert!(used[2].abs_diff(total * 2 / 3) <= SLICE * 3 / 2, "{used:?}");
}

#[gobare::test(cores = 1, icount)]
fn a_cores_busy_time_leaves_out_its_sleep() {
    let busy = || runtime::sched_stats().cores[0].busy;
    let before = busy();
    for _ in 0..10 {
        busy_for(ms(3));
        sleep(ms(7));
    }
    let counted = busy() - before;
    assert!(counted.abs_diff(ms(30)) < ms(1), "{counted:?}");
}

#[gobare::test(cores = 4, boot_args = "GOMAXPROCS=1")]
fn the_scheduler_counts_its_ps_and_ms() {
    yield_until(|| runtime::sched_stats().idle_threads == 3);
    let stats = runtime::sched_stats();
    assert_eq!((stats.gomaxprocs, stats.idle_procs), (1, 0));
    assert_eq!((stats.threads, stats.cores.len()), (4, 4));
}

#[gobare::test(cores = [2, 4])]
fn the_list_can_be_taken_while_goroutines_come_and_go() {
    static STOP: Flag = Flag::new();
    let (steady, _handle) = go_parked_with_id(|| sleep(HOUR));
    let churn = || {
        while !STOP.is_raised() {
            let child = Builder::new().name("short-lived").go(|| compute(100));
            child.unwrap().join();
        }
    };
    let churners = [go(churn), go(churn)];
    go_parked(|| sleep(HOUR));
    for _ in 0..5_000 {
        let listed = runtime::goroutines();
        for name in listed.iter().filter_map(|g| g.name.as_deref()) {
            assert!(["main", "short-lived"].contains(&name), "{name:?}");
        }
        let mut ids: Vec<_> = listed.iter().map(|g| g.id).collect();
        ids.sort_unstable();
        assert!(ids.contains(&steady) && ids.is_sorted_by(|a, b| a < b));
    }
    STOP.raise();
    churners.into_iter().for_each(|churner| churner.join());
}

#[gobare::test(cores = [1, 2, 4], boot_args = "gobare.slice_us=100")]
fn lists_that_are_taken_at_once_each_have_every_long_name_whole() {
    let name = |id: usize| format!("{id}{}", "€".repeat(500 * id));
    for id in 0..10 {
        Builder::new().name(name(id)).go(|| sleep(HOUR)).unwrap();
    }
    let expected = Vec::from_iter((0..10).map(name));
    in_parallel(40, |_| {
        for _ in 0..10 {
            let names = runtime::goroutines().into_iter().filter_map(|g| g.name);
            let mut names = Vec::from_iter(names.filter(|name| name != "main"));
            names.sort();
            assert!(names == expected);
        }
    });
}

/// The most by which a Highest goroutine's naps overrun while `work` runs.
fn lateness_during(work: impl FnOnce()) -> Duration {
    let stop = Flag::new();
    let probe = || {
        let mut worst = Duration::ZERO;
        while !stop.is_raised() {
            let due = Instant::now() + us(10);
            sleep_until(due);
            worst = worst.max(due.elapsed());
        }
        worst
    };
    gobare::scope(|scope| {
        let highest = Builder::new().priority(Priority::Highest);
        let probe = highest.go_scoped(scope, probe).unwrap();
        work();
        stop.raise();
        probe.join()
    })
}

#[gobare::test(cores = 1, icount, boot_args = "GODEBUG=schedtrace=5,scheddetail=1")]
fn a_detailed_schedtrace_holds_up_no_urgent_goroutine() {
    for _ in 0..200 {
        go(|| sleep(HOUR));
    }
    sleep(ms(10));
    let late = lateness_during(|| sleep(ms(20)));
    assert!(late < us(20), "{late:?}");
}

#[gobare::test(cores = [1, 2, 4])]
fn dumps_can_be_taken_while_goroutines_come_and_go() {
    static STOP: Flag = Flag::new();
    let churn = || {
        while !STOP.is_raised() {
            Builder::new()
                .name("short-lived")
                .go(gobare::yield_now)
                .unwrap()
                .join();
        }
    };
    let churners = [go(churn), go(churn)];
    rounds(100).for_each(|_| runtime::dump_goroutines());
    STOP.raise();
    churners.into_iter().for_each(|churner| churner.join());
}
