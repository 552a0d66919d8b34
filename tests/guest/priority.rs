//! Priorities: who runs, and whom each kind of wait serves first.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::chan::{self, Select};
use gobare::context::Context;
use gobare::irq::Trigger;
use gobare::runtime::{self, blocking, core_id};
use gobare::sync::{Barrier, Condvar, Mutex, Notify, RwLock, Semaphore, WaitGroup};
use gobare::time::{BackgroundTimer, Instant, sleep, sleep_until};
use gobare::{Builder, JoinHandle, Priority, current, go, scope, select};

use crate::interrupts::spare;
use crate::support::{
    BOUND, Flag, HOUR, SLICE, busy_for, go_at, hog_until, info, ms, own_priority, timed, us,
    wait_until_other_cores_sleep,
};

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

/// Parks five goroutines of mixed priorities in `wait`, and calls `release` once for each. They must
/// come out by priority, and equals in order.
fn assert_served_by_priority(wait: impl Fn() + Sync, mut release: impl FnMut()) {
    use Priority::*;
    let order = Mutex::new(Vec::new());
    scope(|scope| {
        for (id, priority) in [Normal, High, Highest, High, Higher]
            .into_iter()
            .enumerate()
        {
            let (wait, order) = (&wait, &order);
            let waiter = move || (wait(), order.lock().push(id));
            Builder::new()
                .priority(priority)
                .go_scoped(scope, waiter)
                .unwrap();
            sleep(us(50));
        }
        for _ in 0..5 {
            release();
            sleep(us(50));
        }
    });
    assert_eq!(order.into_inner(), [2, 4, 1, 3, 0]);
}

#[gobare::test(cores = 1, icount)]
fn channels_serve_the_most_urgent_waiter_first() {
    let ((tx, rx), never) = (chan::bounded(0), chan::never::<()>());
    let (send, receive) = (|| tx.send(()).unwrap(), || rx.recv().unwrap());
    assert_served_by_priority(receive, send);
    assert_served_by_priority(send, receive);
    assert_served_by_priority(|| rx.recv_timeout(HOUR).unwrap(), send);
    assert_served_by_priority(
        || select! { recv(rx) -> _ => {}, recv(never) -> _ => {} },
        send,
    );
    let select_among_many = || {
        let mut select = Select::new();
        (0..20).for_each(|_| _ = select.recv(&never));
        select.recv(&rx);
        select.select().recv(&rx).unwrap();
    };
    assert_served_by_priority(select_among_many, send);
    let ticks = chan::tick(ms(1));
    assert_served_by_priority(|| _ = ticks.recv(), || ());
}

#[gobare::test(cores = 1, icount)]
fn locks_and_signals_serve_the_most_urgent_waiter_first() {
    let (notify, permits) = (Notify::new(), Semaphore::new(0));
    assert_served_by_priority(|| notify.wait(), || _ = notify.notify_one());
    assert_served_by_priority(|| permits.acquire().forget(), || permits.release(1));
    let (mutex, changed) = (Mutex::new(()), Condvar::new());
    assert_served_by_priority(
        || changed.wait(&mut mutex.lock()),
        || _ = changed.notify_one(),
    );
    let lock = RwLock::new(());
    let mut held = Some(lock.write());
    assert_served_by_priority(|| drop(lock.write()), || held = None);
}

#[gobare::test(cores = 1, icount)]
fn an_urgent_request_for_permits_overtakes_a_larger_one() {
    static PERMITS: Semaphore = Semaphore::new(1);
    let large = go(|| PERMITS.acquire_many(2).forget());
    sleep(us(50));
    assert!(PERMITS.try_acquire().is_none());
    assert!(go_at(Priority::High, || PERMITS.try_acquire_for(ms(1)).is_some()).join());
    PERMITS.release(1);
    large.join();
}

/// Parks a crowd in `wait`, and a High goroutine last. That must be back at once after `release`.
fn assert_heard_before_a_crowd(crowd: usize, wait: impl Fn() + Sync, release: impl FnOnce()) {
    scope(|scope| {
        (0..crowd).for_each(|_| _ = scope.go(|| (wait(), busy_for(us(2)))));
        sleep(us(5 * crowd as u64));
        let high = Builder::new().priority(Priority::High);
        let high = high
            .go_scoped(scope, || (wait(), Instant::now()).1)
            .unwrap();
        let start = Instant::now();
        release();
        let waited = high.join() - start;
        assert!(waited < 2 * BOUND, "{waited:?}");
    });
}

#[gobare::test(cores = 1, icount)]
fn a_broadcast_reaches_an_urgent_waiter_before_a_crowd() {
    const CROWD: usize = 5_000;
    let (tx, rx) = chan::bounded::<()>(0);
    assert_heard_before_a_crowd(CROWD, || _ = rx.recv(), || drop(tx));
    let (notify, group, barrier) = (Notify::new(), WaitGroup::new(), Barrier::new(CROWD + 2));
    assert_heard_before_a_crowd(CROWD, || notify.wait(), || _ = notify.notify_all());
    group.add(1);
    assert_heard_before_a_crowd(CROWD, || group.wait(), || group.done());
    assert_heard_before_a_crowd(CROWD, || _ = barrier.wait(), || _ = barrier.wait());
    let lock = RwLock::new(());
    let held = lock.write();
    assert_heard_before_a_crowd(CROWD, || drop(lock.read()), || drop(held));
}

#[gobare::test(cores = 1, icount)]
fn a_cancellation_reaches_an_urgent_descendant_before_a_crowd_at_any_level() {
    let (root, cancel) = Context::background().with_cancel();
    let (parent, _cancel) = root.with_timeout(HOUR);
    let turn = AtomicUsize::new(0);
    let wait = || {
        let ancestor = [&root, &parent][turn.fetch_add(1, Relaxed) % 2];
        let (child, _cancel) = ancestor.with_cancel();
        let done = child.done().clone();
        select! { recv(done) -> _ => {} }
    };
    assert_heard_before_a_crowd(20_001, wait, || cancel.cancel());
}

#[gobare::test(cores = 1, icount)]
fn every_kind_of_deadline_is_kept_at_its_waiters_priority() {
    static STOP: Flag = Flag::new();
    static NOTIFY: Notify = Notify::new();
    let waits: [fn(Instant); 6] = [
        |due| _ = chan::at(due).recv(),
        |due| _ = chan::never::<()>().recv_deadline(due),
        |due| select! { recv(chan::at(due)) -> _ => {}, recv(chan::after(HOUR)) -> _ => {} },
        |due| {
            let (parent, _cancel) = Context::background().with_deadline(due);
            let (child, _cancel) = parent.with_cancel();
            let _ = child.done().recv();
        },
        |due| _ = Notify::new().wait_deadline(due),
        |due| {
            let timer = BackgroundTimer::new(&NOTIFY);
            timer.reset(due);
            NOTIFY.wait();
        },
    ];
    hog_until(&STOP, 2);
    // A Normal goroutine has been woken, and waits for its turn.
    go(|| {
        while !STOP.is_raised() {
            sleep(us(100))
        }
    });
    sleep(SLICE);
    for (index, wait) in waits.into_iter().enumerate() {
        let due = Instant::now() + ms(1);
        let late = go_at(Priority::High, move || (wait(due), due.elapsed()).1);
        busy_for(ms(2));
        let late = late.join();
        assert!(late < BOUND, "wait {index} was {late:?} late");
    }
    STOP.raise();
}

#[gobare::test(cores = 1, icount)]
fn a_normal_goroutine_that_a_device_wakes_waits_one_slice_at_most() {
    static WANTED: Flag = Flag::new();
    let (tx, rx) = chan::bounded(1);
    let handler = Arc::new(spare(Trigger::Edge).attach(move || _ = tx.try_send(Instant::now())));
    for _ in 0..20 {
        let handler = handler.clone();
        go(move || {
            loop {
                busy_for(ms(3));
                if WANTED.is_raised() {
                    handler.raise();
                }
            }
        });
    }
    WANTED.raise();
    for _ in 0..5 {
        let _ = rx.try_recv();
        let waited = rx.recv().unwrap().elapsed();
        assert!(waited < SLICE, "{waited:?}");
    }
}

#[gobare::test(cores = 1, icount)]
fn time_in_handlers_neither_counts_as_a_goroutines_nor_demotes_it() {
    let handler = spare(Trigger::Edge).attach(|| busy_for(ms(1)));
    let interrupted = go_at(Priority::High, move || {
        let elapsed = timed(|| (0..50).for_each(|_| (handler.raise(), busy_for(us(20))).0));
        (elapsed, info(current().id()).unwrap())
    });
    let (elapsed, info) = interrupted.join();
    assert!(elapsed > 5 * SLICE);
    assert_eq!(info.priority, Priority::High);
    assert!(info.cpu_time < ms(3), "{:?}", info.cpu_time);
}
