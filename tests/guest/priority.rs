//! Priorities, and their inheritance through `Mutex`.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::runtime::{self, blocking, core_id};
use gobare::sync::{Mutex, WaitGroup};
use gobare::time::{Duration, Instant, sleep, sleep_until};
use gobare::{Builder, JoinHandle, Priority, chan, current, go, yield_now};

use crate::support::{
    Flag, SLICE, busy_for, go_parked, in_parallel, info, ms, us, wait_until_other_cores_sleep,
};

fn go_at<T: Send + 'static>(
    priority: Priority,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    Builder::new().priority(priority).go(work).unwrap()
}

fn own_priority() -> Priority {
    info(current().id()).unwrap().priority
}

fn hog_until(stop: &'static Flag, count: usize) {
    for _ in 0..count {
        go(|| stop.spin());
    }
}

#[gobare::test(cores = 1, icount)]
fn a_higher_goroutine_runs_before_its_waker_goes_on() {
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    let (tx, rx) = chan::unbounded();
    go_at(Priority::High, move || {
        rx.iter().for_each(|n| SEEN.store(n, Relaxed))
    });
    for n in 1..=100 {
        tx.send(n).unwrap();
        assert_eq!(SEEN.load(Relaxed), n);
    }
}

#[gobare::test(cores = 1, icount)]
fn ready_goroutines_run_by_priority_and_then_in_order() {
    use Priority::*;
    let (tx, rx) = chan::unbounded();
    let spawner = go_at(Highest, move || {
        for entry in [
            (Normal, 0),
            (High, 1),
            (Higher, 2),
            (High, 3),
            (Highest, 4),
            (Higher, 5),
        ] {
            let tx = tx.clone();
            go_at(entry.0, move || tx.send(entry.1).unwrap());
        }
    });
    spawner.join();
    assert_eq!(Vec::from_iter(rx), [4, 2, 5, 1, 3, 0]);
}

#[gobare::test(cores = 1, icount)]
fn a_high_sleeper_is_not_kept_waiting_by_loops() {
    static STOP: Flag = Flag::new();
    hog_until(&STOP, 3);
    let overrun = || {
        let start = Instant::now();
        sleep(us(700));
        start.elapsed() - us(700)
    };
    let worst = go_at(Priority::High, move || {
        (0..100).map(|_| overrun()).max().unwrap()
    })
    .join();
    STOP.raise();
    assert!(worst < us(50), "{worst:?}");
}

/// The slice never ends, so only priority can preempt, and no goroutine is demoted for using it up.
#[gobare::test(cores = [2, 4], boot_args = "gobare.slice_us=1000000000")]
fn urgent_goroutines_take_a_core_each_from_loops() {
    go_at(Priority::Higher, meet_above_loops).join();
}

fn meet_above_loops() {
    static STOP: Flag = Flag::new();
    hog_until(&STOP, 2 * runtime::num_cpu());
    for _ in 0..20 {
        // They wait for each other with interrupts masked, so each needs a core of its own.
        let arrived = Arc::new(AtomicUsize::new(0));
        let meet = move || {
            runtime::without_interrupts(|| {
                arrived.fetch_add(1, Relaxed);
                while arrived.load(Relaxed) < runtime::num_cpu() {}
                core_id()
            })
        };
        sleep(ms(1));
        let urgent =
            Vec::from_iter((0..runtime::num_cpu()).map(|_| go_at(Priority::High, meet.clone())));
        let mut cores = Vec::from_iter(urgent.into_iter().map(JoinHandle::join));
        cores.sort_unstable();
        assert_eq!(cores, Vec::from_iter(0..runtime::num_cpu()));
    }
    STOP.raise();
}

#[gobare::test(cores = 1, icount)]
fn equals_share_by_slice_and_cannot_shut_out_what_they_spin_on() {
    static FIRST: Flag = Flag::new();
    static NORMAL: Flag = Flag::new();
    let start = Instant::now();
    let spawn = || {
        let spinner = go_at(Priority::High, || {
            (FIRST.spin(), NORMAL.spin(), own_priority()).2
        });
        (
            spinner,
            go_at(Priority::High, || (FIRST.raise(), Instant::now()).1),
        )
    };
    let (spinner, equal) = go_at(Priority::Higher, spawn).join();
    NORMAL.raise();
    assert!(equal.join() - start < SLICE + ms(1));
    assert_eq!(spinner.join(), Priority::Normal);
    assert!(start.elapsed() < 3 * SLICE);
}

#[gobare::test(cores = 1, icount)]
fn parking_restores_a_priority_that_was_forfeited() {
    let priorities = go_at(Priority::High, || {
        busy_for(3 * SLICE);
        let forfeited = own_priority();
        sleep(us(1));
        [forfeited, own_priority()]
    });
    assert_eq!(priorities.join(), [Priority::Normal, Priority::High]);
}

#[gobare::test(cores = 1, icount)]
fn a_high_goroutine_preempts_a_blocking_call() {
    let overrun = go_at(Priority::High, || {
        let start = Instant::now();
        sleep(ms(1));
        start.elapsed() - ms(1)
    });
    blocking(|| busy_for(ms(5)));
    assert!(overrun.join() < us(50));
}

#[gobare::test(cores = 1, icount)]
fn goroutines_that_one_interrupt_wakes_run_by_priority() {
    static STOP: Flag = Flag::new();
    hog_until(&STOP, 1);
    let (tx, rx) = chan::unbounded();
    let together = Instant::now() + ms(1);
    let sleepers = [
        Builder::new().priority(Priority::High),
        Builder::new().priority(Priority::Highest).core(0),
        Builder::new().priority(Priority::Higher),
    ];
    for (id, sleeper) in sleepers.into_iter().enumerate() {
        let tx = tx.clone();
        let report = move || {
            sleep_until(together);
            tx.send((id, together.elapsed() < us(50))).unwrap();
        };
        sleeper.go(report).unwrap();
    }
    drop(tx);
    assert_eq!(Vec::from_iter(rx), [(1, true), (2, true), (0, true)]);
    STOP.raise();
}

#[gobare::test(cores = 1, icount)]
fn an_outranked_goroutine_keeps_its_slice_and_no_more() {
    static RAN: Flag = Flag::new();
    let (tx, rx) = chan::bounded(1);
    // This goroutine is the one running at nearly every tick.
    go_at(Priority::High, move || {
        rx.iter().for_each(|()| busy_for(us(300)))
    });
    go(|| RAN.raise());
    go(|| ());
    let mut sent = 0;
    while !RAN.is_raised() {
        tx.send(()).unwrap();
        sent += 1;
    }
    assert!((20..=34).contains(&sent), "{sent}");
}

#[gobare::test(cores = [2, 4], boot_args = "gobare.slice_us=1000000000")]
fn a_high_goroutine_woken_from_a_critical_section_takes_another_core() {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let (tx, rx) = chan::bounded(1);
    let receiver = go_at(Priority::High, move || {
        rx.iter().for_each(|n| RAN.store(n, Relaxed))
    });
    for n in 1..=20 {
        // An idle core polls run-next for a while after a hand-off, hiding a lost wake-up.
        sleep(ms(1));
        busy_for(ms(1));
        wait_until_other_cores_sleep();
        runtime::without_interrupts(|| {
            tx.try_send(n).unwrap();
            while RAN.load(Relaxed) != n {}
        });
    }
    drop(tx);
    receiver.join();
}

const REGION: Duration = ms(2);

/// How long a Highest goroutine waits for `wanted`, beside a Higher one that
/// would keep the core for longer than the owner needs.
fn wait_behind_an_inversion(wanted: &'static Mutex<()>) -> Duration {
    let waited = go_at(Priority::Highest, move || {
        go_at(Priority::Higher, || busy_for(SLICE - ms(1)));
        let start = Instant::now();
        drop(wanted.lock());
        start.elapsed()
    });
    waited.join()
}

/// Takes `lock`, lets the caller go on, and holds it for `REGION` of its own time.
fn hold(lock: &'static Mutex<()>, priority: Priority) -> JoinHandle<Priority> {
    let (tx, rx) = chan::bounded(0);
    let owner = go_at(priority, move || {
        let held = lock.lock();
        tx.send(()).unwrap();
        yield_now();
        busy_for(REGION);
        drop(held);
        own_priority()
    });
    rx.recv().unwrap();
    owner
}

#[gobare::test(cores = 1, icount)]
fn an_inversion_ends_with_the_owners_region_wherever_it_is_queued() {
    static LOCK: Mutex<()> = Mutex::new(());
    // With no crowd the owner heads the local queue. With 600 it has spilled to the global queue.
    for crowd in [0, 100, 600] {
        let owner = hold(&LOCK, Priority::Normal);
        let crowd = Vec::from_iter((0..crowd).map(|_| go(|| busy_for(us(20)))));
        let waited = wait_behind_an_inversion(&LOCK);
        assert!((REGION..REGION + us(100)).contains(&waited), "{waited:?}");
        assert_eq!(owner.join(), Priority::Normal);
        crowd.into_iter().for_each(JoinHandle::join);
    }
}

#[gobare::test(cores = 1, icount)]
fn an_owner_that_sleeps_wakes_with_the_lent_priority() {
    static LOCK: Mutex<()> = Mutex::new(());
    let owner = go_parked(|| {
        let _held = LOCK.lock();
        sleep(REGION);
        own_priority()
    });
    let waited = wait_behind_an_inversion(&LOCK);
    assert!(waited < REGION + us(100), "{waited:?}");
    assert_eq!(owner.join(), Priority::Highest);
}

#[gobare::test(cores = 1, icount)]
fn priority_passes_along_a_chain_of_owners() {
    static LOCKS: [Mutex<()>; 3] = [const { Mutex::new(()) }; 3];
    let (release, released) = chan::bounded::<()>(1);
    go_parked(move || {
        let _held = LOCKS[0].lock();
        let _ = released.recv();
        busy_for(REGION);
    });
    for link in 1..3 {
        go_parked(move || drop((LOCKS[link].lock(), LOCKS[link - 1].lock())));
    }
    drop(release);
    let waited = wait_behind_an_inversion(&LOCKS[2]);
    assert!((REGION..REGION + us(100)).contains(&waited), "{waited:?}");
}

#[gobare::test(cores = 1, icount)]
fn a_mutex_serves_its_waiters_by_priority() {
    use Priority::*;
    static ORDER: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    let held = ORDER.lock();
    let waiters = [
        (Normal, 0),
        (High, 1),
        (Highest, 2),
        (Normal, 3),
        (Higher, 4),
    ]
    .map(|(priority, id)| {
        let waiter = go_at(priority, move || ORDER.lock().push(id));
        sleep(ms(1));
        waiter
    });
    drop(held);
    waiters.into_iter().for_each(JoinHandle::join);
    assert_eq!(*ORDER.lock(), [2, 4, 1, 0, 3]);
}

#[gobare::test(cores = [1, 2, 4])]
fn nested_mutexes_count_exactly_under_every_priority() {
    static OUTER: [Mutex<usize>; 2] = [const { Mutex::new(0) }; 2];
    static INNER: Mutex<usize> = Mutex::new(0);
    use Priority::*;
    let priorities = [Normal, Normal, High, Normal, Higher, Normal, Highest, High];
    in_parallel(priorities.len(), |id| {
        let work = move || {
            for round in 0..500 {
                let mut outer = OUTER[id % 2].lock();
                let mut inner = INNER.lock();
                if round % 8 == 0 {
                    sleep(us(5))
                } else {
                    yield_now()
                }
                (*outer, *inner) = (*outer + 1, *inner + 1);
            }
            sleep(us(1));
            own_priority()
        };
        assert!(go_at(priorities[id], work).join() <= priorities[id]);
    });
    assert_eq!(
        [*OUTER[0].lock(), *OUTER[1].lock(), *INNER.lock()],
        [2000, 2000, 4000]
    );
}

#[gobare::test(cores = [1, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn lending_does_not_hide_a_cycle_of_mutexes() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static HOLDERS: AtomicUsize = AtomicUsize::new(0);
    let grab = |first: usize| {
        move || {
            let _held = LOCKS[first].lock();
            HOLDERS.fetch_add(1, Relaxed);
            while HOLDERS.load(Relaxed) < 2 {
                sleep(us(100));
            }
            drop(LOCKS[1 - first].lock());
        }
    };
    go_at(Priority::High, grab(0));
    go_at(Priority::Highest, grab(1)).join();
}

#[gobare::test(cores = 2, boot_args = "gobare.poison=1")]
fn lending_to_an_owner_that_has_ended_is_harmless() {
    static LOCK: Mutex<()> = Mutex::new(());
    go(|| core::mem::forget(LOCK.lock())).join();
    // One of these reuses the owner's descriptor, and must not get the owner's boost.
    static GATE: WaitGroup = WaitGroup::new();
    GATE.add(1);
    let witnesses = Vec::from_iter((0..100).map(|_| go(|| (GATE.wait(), own_priority()).1)));
    assert!(go_at(Priority::Highest, || LOCK.try_lock_for(ms(2)).is_none()).join());
    GATE.done();
    assert!(
        witnesses
            .into_iter()
            .all(|witness| witness.join() == Priority::Normal)
    );
}
