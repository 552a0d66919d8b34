//! Priority inheritance.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::chan::{self, Select};
use gobare::runtime::{blocking, without_interrupts};
use gobare::sync::{Condvar, Mutex, Notify, Once, RwLock, Semaphore, WaitGroup};
use gobare::time::{Duration, Instant, sleep};
use gobare::{Builder, JoinHandle, Priority, go, select, yield_now};

use crate::support::{
    BOUND, Flag, HOUR, Rng, SLICE, busy_for, busy_time, compute, go_at, go_parked,
    go_parked_with_id, hog_until, in_parallel, info, ms, own_priority, rounds, timed, us,
};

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

/// How long a High goroutine takes over `wait`, while this one works for `REGION` more with `held`,
/// from the back of a queue of busy loops.
fn wait_behind_loops<H>(held: H, wait: fn()) -> Duration {
    let high = go_at(Priority::High, move || timed(wait));
    yield_now();
    busy_for(REGION);
    drop(held);
    assert_eq!(own_priority(), Priority::Normal);
    high.join()
}

#[gobare::test(cores = 1, icount)]
fn every_holder_of_an_rw_lock_inherits_from_every_kind_of_waiter() {
    static LOCK: RwLock<()> = RwLock::new(());
    static STOP: Flag = Flag::new();
    hog_until(&STOP, 5);
    for waited in [
        wait_behind_loops(LOCK.write(), || drop(LOCK.read())),
        wait_behind_loops(LOCK.write(), || drop(LOCK.write())),
        wait_behind_loops(LOCK.read(), || drop(LOCK.write())),
        wait_behind_loops(LOCK.upgradable_read(), || drop(LOCK.write())),
        wait_behind_loops([LOCK.read(), LOCK.read()], || drop(LOCK.write())),
    ] {
        assert!(waited < REGION + us(100), "{waited:?}");
    }
    STOP.raise();
}

#[gobare::test(cores = 1, icount)]
fn a_high_reader_boosts_a_waiting_writer_and_through_it_every_reader() {
    static LOCK: RwLock<()> = RwLock::new(());
    static STOP: Flag = Flag::new();
    let (release, released) = chan::bounded::<()>(0);
    for _ in 0..100 {
        let released = released.clone();
        go_parked(move || {
            let _held = LOCK.read();
            let _ = released.recv();
            busy_for(us(10));
        });
    }
    go_parked(|| drop(LOCK.write()));
    drop(release);
    hog_until(&STOP, 3);
    let waited = go_at(Priority::High, || timed(|| drop(LOCK.read()))).join();
    assert!(waited < ms(2), "{waited:?}");
    STOP.raise();
}

#[gobare::test(cores = 1, icount)]
fn the_closure_of_a_once_inherits_from_callers_and_from_earlier_waiters() {
    static ONCE: [Once; 2] = [const { Once::new() }; 2];
    let waiter = go_at(Priority::High, || ONCE[0].wait());
    ONCE[0].call_once(|| assert_eq!(own_priority(), Priority::High));
    ONCE[1].call_once(|| {
        go_at(Priority::Higher, || ONCE[1].call_once(|| unreachable!()));
        assert_eq!(own_priority(), Priority::Higher);
    });
    assert_eq!(own_priority(), Priority::Normal);
    waiter.join();
}

#[gobare::test(cores = 1, icount)]
fn each_boost_ends_with_its_own_lock_or_its_own_lender() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    let [first, second] = LOCKS.each_ref().map(Mutex::lock);
    go_at(Priority::High, || drop(LOCKS[0].lock()));
    go_at(Priority::Higher, || drop(LOCKS[1].lock()));
    go_at(Priority::Highest, || LOCKS[0].try_lock_for(ms(1)).is_none());
    assert_eq!(own_priority(), Priority::Highest);
    busy_for(ms(2));
    assert_eq!(own_priority(), Priority::Higher);
    drop(second);
    assert_eq!(own_priority(), Priority::High);
    drop(first);
    assert_eq!(own_priority(), Priority::Normal);
}

#[gobare::test(cores = 1, icount)]
fn a_lender_times_out_on_time_while_the_holder_runs_at_its_priority() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static RW: RwLock<()> = RwLock::new(());
    fn check<H>(held: H, give_up: fn(Instant) -> bool) {
        let due = Instant::now() + us(200);
        let late = go_at(Priority::Highest, move || {
            (assert!(give_up(due)), due.elapsed()).1
        });
        busy_for(ms(1));
        assert_eq!(own_priority(), Priority::Normal);
        drop(held);
        let late = late.join();
        assert!(late < BOUND, "{late:?}");
    }
    check(MUTEX.lock(), |due| MUTEX.try_lock_until(due).is_none());
    check(RW.write(), |due| RW.try_read_until(due).is_none());
    check(RW.read(), |due| RW.try_write_until(due).is_none());
}

#[gobare::test(cores = 1, icount)]
fn a_time_out_takes_a_boost_back_along_a_whole_chain() {
    static LOCKS: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];
    static RW: RwLock<()> = RwLock::new(());
    let held = RW.read();
    let mut ids = Vec::from([go_parked_with_id(|| drop((LOCKS[0].lock(), RW.write()))).0]);
    for link in 1..4 {
        ids.push(go_parked_with_id(move || drop((LOCKS[link].lock(), LOCKS[link - 1].lock()))).0);
    }
    let all_are = |priority| {
        assert_eq!(own_priority(), priority);
        assert!(ids.iter().all(|&id| info(id).unwrap().priority == priority));
    };
    go_at(Priority::Higher, || LOCKS[3].try_lock_for(ms(1)).is_none());
    all_are(Priority::Higher);
    busy_for(ms(1) + us(100));
    all_are(Priority::Normal);
    drop(held);
}

/// A Normal holder parks in `wait` behind another goroutine. Once it is boosted, one `release` is its.
fn assert_boost_moves_waiter(wait: fn(), release: fn()) {
    static LOCK: Mutex<()> = Mutex::new(());
    let earlier = go_parked(wait);
    let holder = go_parked(move || drop((LOCK.lock(), wait())));
    let lender = go_at(Priority::High, || drop(LOCK.lock()));
    release();
    assert!(lender.is_finished());
    release();
    [earlier, holder, lender]
        .into_iter()
        .for_each(JoinHandle::join);
}

#[gobare::test(cores = 1, icount)]
fn a_boost_moves_the_holder_forward_in_whatever_it_waits_for() {
    static CHANNEL: gobare::sync::LazyLock<(chan::Sender<()>, chan::Receiver<()>)> =
        gobare::sync::LazyLock::new(|| chan::bounded(0));
    static NOTIFY: Notify = Notify::new();
    static PERMITS: Semaphore = Semaphore::new(0);
    static CHANGED: Condvar = Condvar::new();
    static OTHER: Mutex<()> = Mutex::new(());
    let send = || CHANNEL.0.send(()).unwrap();
    assert_boost_moves_waiter(|| CHANNEL.1.recv().unwrap(), send);
    assert_boost_moves_waiter(
        || select! { recv(CHANNEL.1) -> _ => {}, default(HOUR) => panic!() },
        send,
    );
    let select_among_many = || {
        let mut select = Select::new();
        (0..20).for_each(|_| _ = select.recv(&CHANNEL.1));
        select.select().recv(&CHANNEL.1).unwrap();
    };
    assert_boost_moves_waiter(select_among_many, send);
    assert_boost_moves_waiter(|| NOTIFY.wait(), || _ = NOTIFY.notify_one());
    assert_boost_moves_waiter(|| PERMITS.acquire().forget(), || PERMITS.release(1));
    assert_boost_moves_waiter(
        || CHANGED.wait(&mut OTHER.lock()),
        || _ = CHANGED.notify_one(),
    );
}

#[gobare::test(cores = 1, icount)]
fn a_boost_moves_the_timer_that_the_holder_waits_for() {
    static LOCK: Mutex<()> = Mutex::new(());
    let waits: [fn(Duration); 2] = [sleep, |delay| _ = chan::after(delay).recv()];
    for wait in waits {
        go_parked(move || drop((LOCK.lock(), wait(REGION))));
        let waited = wait_behind_an_inversion(&LOCK);
        assert!(waited < REGION + us(100), "{waited:?}");
    }
}

#[gobare::test(cores = 1, icount)]
fn a_boost_does_not_let_a_spinner_starve_what_it_spins_on() {
    static LOCK: Mutex<()> = Mutex::new(());
    static RELEASED: Flag = Flag::new();
    let start = Instant::now();
    let spinners = [1_000, 4_331].map(|delay| {
        go_at(Priority::High, move || {
            sleep(us(delay));
            drop((LOCK.lock(), RELEASED.spin()));
        })
    });
    // A lender that comes and goes must not renew the spinner's slice either.
    let fickle = go_at(Priority::Higher, || {
        sleep(ms(2));
        while LOCK.try_lock_for(ms(1)).is_none() {}
    });
    compute(5_000_000);
    RELEASED.raise();
    spinners
        .into_iter()
        .chain([fickle])
        .for_each(JoinHandle::join);
    assert!(start.elapsed() < ms(150), "{:?}", start.elapsed());
}

#[gobare::test(cores = 1, icount)]
fn ten_thousand_lenders_cost_nothing_while_they_wait() {
    static LOCK: Mutex<usize> = Mutex::new(0);
    let held = LOCK.lock();
    let priorities = [
        Priority::High,
        Priority::Higher,
        Priority::Highest,
        Priority::Normal,
    ];
    let start = Instant::now();
    let all = priorities.into_iter().cycle().take(10_000);
    let all = Vec::from_iter(all.map(|priority| go_at(priority, || *LOCK.lock() += 1)));
    sleep(ms(50));
    let before = busy_time();
    sleep(ms(200));
    assert!(busy_time() - before < us(20), "{:?}", busy_time() - before);
    drop(held);
    all.into_iter().for_each(JoinHandle::join);
    assert_eq!(*LOCK.lock(), 10_000);
    assert!(start.elapsed() < ms(400), "{:?}", start.elapsed());
}

#[gobare::test(cores = 2)]
fn a_lender_parks_while_the_holder_has_interrupts_masked() {
    static LOCK: Mutex<()> = Mutex::new(());
    static INSIDE: Flag = Flag::new();
    static LENDER_PARKED: Flag = Flag::new();
    let hold = || {
        let _held = LOCK.lock();
        blocking(|| without_interrupts(|| (INSIDE.raise(), LENDER_PARKED.spin())));
    };
    let lend = || {
        INSIDE.spin();
        let lender = Builder::new()
            .core(0)
            .priority(Priority::High)
            .go(|| drop(LOCK.lock()));
        let is_parked = |g: &gobare::runtime::GoroutineInfo| {
            g.state == gobare::runtime::State::Waiting(gobare::runtime::WaitReason::Mutex)
        };
        while !gobare::runtime::goroutines().iter().any(is_parked) {}
        LENDER_PARKED.raise();
        lender.unwrap().join();
    };
    let lender = Builder::new().core(0).go(lend).unwrap();
    Builder::new().core(1).go(hold).unwrap().join();
    lender.join();
}

#[gobare::test(cores = [1, 2, 4])]
fn no_boost_is_left_over_however_waits_time_outs_and_unlocks_race() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static RW: RwLock<()> = RwLock::new(());
    use Priority::*;
    let priorities = [Normal, Normal, Normal, High, High, Higher, Highest, Normal];
    in_parallel(priorities.len(), |id| {
        let work = move || {
            let mut rng = Rng::new(id as u64);
            for _ in rounds(300) {
                let patience = [rng.duration_below(us(100)), HOUR][rng.below(2)];
                let outer = LOCKS[rng.below(2)].try_lock_for(patience);
                let read = (rng.below(3) != 0).then(|| RW.try_read_for(patience));
                let write = read.is_none().then(|| RW.try_write_for(patience));
                match rng.below(4) {
                    0 => sleep(us(5)),
                    1 => yield_now(),
                    2 => go(|| ()).join(),
                    _ => _ = chan::after(us(5)).recv(),
                }
                drop((outer, read, write));
                assert!(own_priority() <= priorities[id]);
            }
        };
        go_at(priorities[id], work).join();
    });
}

#[gobare::test(cores = 1, icount)]
fn a_failed_second_read_leaves_a_reader_its_boost() {
    let lock = Arc::new(RwLock::new(()));
    let (held, shared) = (lock.read(), lock.clone());
    let writer = go_at(Priority::High, move || drop(shared.write()));
    assert_eq!(own_priority(), Priority::High);
    assert!(lock.try_read().is_none() && lock.try_read_for(us(50)).is_none());
    assert_eq!(own_priority(), Priority::High);
    drop(held);
    writer.join();
}

#[gobare::test(cores = 1, icount)]
fn a_boost_along_a_chain_of_locks_does_not_hold_up_a_higher_goroutine() {
    const LINKS: usize = 500;
    let locks = Arc::new(Vec::from_iter((0..=LINKS).map(|_| Mutex::new(()))));
    let held = locks[0].lock();
    let links = Vec::from_iter((0..LINKS).map(|id| {
        let locks = locks.clone();
        go_parked(move || {
            let _own = locks[id + 1].lock();
            drop(locks[id].lock());
        })
    }));
    let naps = || (0..100).map(|_| timed(|| sleep(us(20))) - us(20)).max();
    let (probe, last) = (go_at(Priority::Highest, naps), locks.clone());
    let lender = go_at(Priority::High, move || drop(last[LINKS].lock()));
    let worst = probe.join().unwrap();
    assert_eq!(own_priority(), Priority::High);
    drop(held);
    links
        .into_iter()
        .chain([lender])
        .for_each(|link| link.join());
    assert!(worst < BOUND, "{worst:?}");
}
