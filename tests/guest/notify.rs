//! `Notify`, and waits under a chosen reason.

use alloc::{format, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::irq::Trigger;
use gobare::runtime::{self, GoroutineInfo, State, WaitReason};
use gobare::sync::{Condvar, Mutex, Notify};
use gobare::time::{Instant, sleep};
use gobare::{JoinHandle, chan, go};

use crate::interrupts::spare;
use crate::support::{
    HOUR, Rng, go_high_until_parked, go_parked, go_parked_with_id, in_parallel, info, ms, rounds,
    us,
};

static NOTIFY: Notify = Notify::new();

fn state(id: u64) -> State {
    info(id).unwrap().state
}

#[gobare::test(cores = [1, 2, 4])]
fn one_permit_is_kept_when_nobody_waits() {
    let notify = Notify::default();
    assert!(!notify.try_wait());
    for take in [
        |notify: &Notify| notify.wait(),
        |notify: &Notify| assert!(notify.try_wait()),
        |notify: &Notify| assert!(notify.wait_timeout(ms(0))),
        |notify: &Notify| assert!(notify.wait_deadline(Instant::now() - HOUR)),
    ] {
        assert!(!notify.notify_one());
        assert!(!notify.notify_one());
        assert_eq!(format!("{notify:?}"), "Notify { permit: true, .. }");
        take(&notify);
        assert!(!notify.try_wait());
    }
}

#[gobare::test(cores = [1, 2, 4])]
fn notify_one_wakes_the_oldest_waiter_and_keeps_no_permit() {
    let (_, first) = go_parked_with_id(|| NOTIFY.wait());
    let (second_id, second) = go_parked_with_id(|| NOTIFY.wait_timeout(HOUR));
    assert!(NOTIFY.notify_one());
    first.join();
    assert_eq!(state(second_id), State::Waiting(WaitReason::Condvar));
    assert!(NOTIFY.notify_one());
    assert!(second.join());
    assert!(!NOTIFY.try_wait());
}

#[gobare::test(cores = [1, 2, 4])]
fn notify_all_neither_stores_nor_takes_a_permit() {
    assert_eq!(NOTIFY.notify_all(), 0);
    assert!(!NOTIFY.try_wait());
    NOTIFY.notify_one();
    assert_eq!(NOTIFY.notify_all(), 0);
    assert!(NOTIFY.try_wait());
}

#[gobare::test(cores = [1, 2, 4])]
fn notify_all_leaves_those_who_wait_again_between_its_batches() {
    let wait_twice = || (0..2).for_each(|_| NOTIFY.wait());
    let waiters = Vec::from_iter((0..200).map(|_| go_parked_with_id(wait_twice)));
    assert_eq!(NOTIFY.notify_all(), 200);
    for (id, _) in &waiters {
        while state(*id) != State::Waiting(WaitReason::Condvar) {
            gobare::yield_now();
        }
    }
    assert_eq!(NOTIFY.notify_all(), 200);
    waiters.into_iter().for_each(|(_, waiter)| waiter.join());
}

/// Parks 100 waiters behind a `High` one, which runs `interlude` between the batches of a broadcast.
fn broadcast_around(interlude: fn()) -> usize {
    let first = go_high_until_parked(move || {
        NOTIFY.wait();
        interlude();
    });
    let waiters = Vec::from_iter((0..100).map(|_| go_parked(|| NOTIFY.wait())));
    let woken = NOTIFY.notify_all();
    first.join();
    waiters.into_iter().for_each(JoinHandle::join);
    woken
}

#[gobare::test(cores = 1)]
fn notify_one_is_not_spent_on_a_waiter_that_a_broadcast_is_about_to_wake() {
    assert_eq!(broadcast_around(|| assert!(!NOTIFY.notify_one())), 101);
    assert!(NOTIFY.try_wait());
}

#[gobare::test(cores = 1)]
fn a_broadcast_that_is_overtaken_wakes_no_later_waiter() {
    static BY_SECOND: AtomicUsize = AtomicUsize::new(0);
    let by_first = broadcast_around(|| {
        let is_parked = |g: &GoroutineInfo| g.state == State::Waiting(WaitReason::Condvar);
        assert!(
            runtime::goroutines().iter().any(is_parked),
            "nothing came between the batches"
        );
        // Enough that the second broadcast takes several batches too.
        let between = Vec::from_iter((0..20).map(|_| go_high_until_parked(|| NOTIFY.wait())));
        BY_SECOND.store(NOTIFY.notify_all(), Relaxed);
        between.into_iter().for_each(JoinHandle::join);
        assert!(!NOTIFY.wait_timeout(ms(50)));
    });
    assert_eq!(by_first + BY_SECOND.load(Relaxed), 121);
}

#[gobare::test(cores = [2, 4])]
fn racing_broadcasts_and_notifications_wake_each_waiter_once() {
    for _ in rounds(10) {
        let waiters = Vec::from_iter((0..100).map(|_| go_parked(|| NOTIFY.wait())));
        let woken = in_parallel(4, |index| match index {
            0 => usize::from(NOTIFY.notify_one()),
            _ => NOTIFY.notify_all(),
        });
        assert_eq!(woken.iter().sum::<usize>(), 100);
        assert_eq!(NOTIFY.try_wait(), woken[0] == 0);
        waiters.into_iter().for_each(JoinHandle::join);
    }
}

#[gobare::test(cores = [1, 2, 4])]
fn a_handler_wakes_many_and_takes_a_permit() {
    let waiters = Vec::from_iter((0..100).map(|_| go_parked(|| NOTIFY.wait())));
    let (report, reports) = chan::bounded(1);
    let handler = spare(Trigger::Edge).attach(move || {
        let woken = (NOTIFY.notify_one(), NOTIFY.notify_all());
        let permit = (NOTIFY.notify_one(), NOTIFY.try_wait());
        report.try_send((woken, permit)).unwrap();
    });
    handler.raise();
    assert_eq!(reports.recv(), Ok(((true, 99), (false, true))));
    waiters.into_iter().for_each(JoinHandle::join);
}

#[gobare::test(cores = [1, 2, 4])]
fn no_notification_from_a_handler_is_lost() {
    let handler = spare(Trigger::Edge).attach(|| _ = NOTIFY.notify_one());
    for _ in rounds(2_500) {
        handler.raise();
        NOTIFY.wait();
    }
    assert!(!NOTIFY.try_wait());
}

#[gobare::test(cores = [1, 2, 4])]
fn a_notification_that_races_a_time_out_is_received_or_kept() {
    let mut rng = Rng::new(1);
    for _ in rounds(1_000) {
        let timeout = rng.duration_below(us(100));
        let waiter = go(move || NOTIFY.wait_timeout(timeout));
        sleep(rng.duration_below(us(100)));
        NOTIFY.notify_one();
        assert_ne!(waiter.join(), NOTIFY.try_wait());
    }
}

#[gobare::test(cores = 1, icount)]
fn a_time_out_ends_on_time() {
    let start = Instant::now();
    assert!(!NOTIFY.wait_timeout(ms(2)));
    assert!((ms(2)..ms(2) + us(20)).contains(&start.elapsed()));
    assert!(!NOTIFY.wait_deadline(start + ms(5)));
    assert!((ms(5)..ms(5) + us(20)).contains(&start.elapsed()));
    assert!(!NOTIFY.notify_one());
}

#[gobare::test(cores = 1)]
fn waiting_and_waking_allocate_nothing() {
    static DONE: Notify = Notify::new();
    go_parked(|| {
        NOTIFY.wait();
        DONE.notify_one();
        NOTIFY.wait();
    });
    let before = runtime::mem_stats().heap_in_use;
    NOTIFY.notify_all();
    DONE.wait();
    assert!(!DONE.wait_timeout(ms(1)));
    assert_eq!(runtime::mem_stats().heap_in_use, before);
}

#[gobare::test(cores = [1, 2, 4])]
fn a_notify_shows_the_reason_that_it_is_given() {
    let wait = |deadline| NOTIFY.wait_with_reason(WaitReason::Interrupt, deadline);
    let (id, waiter) = go_parked_with_id(move || wait(None));
    assert_eq!(state(id), State::Waiting(WaitReason::Interrupt));
    NOTIFY.notify_one();
    assert!(waiter.join());
    let deadline = Instant::now() + ms(1);
    assert!(!wait(Some(deadline)));
    assert!(Instant::now() >= deadline);
}

#[gobare::test(cores = [1, 2, 4])]
fn a_condvar_shows_the_reason_that_it_is_given() {
    static LOCK: Mutex<()> = Mutex::new(());
    static CHANGED: Condvar = Condvar::new();
    let wait = |deadline| CHANGED.wait_with_reason(&mut LOCK.lock(), WaitReason::Io, deadline);
    let (id, waiter) = go_parked_with_id(move || wait(None));
    assert_eq!(state(id), State::Waiting(WaitReason::Io));
    assert!(CHANGED.notify_one());
    assert!(!waiter.join().timed_out());
    let deadline = Instant::now() + ms(1);
    assert!(wait(Some(deadline)).timed_out());
    assert!(Instant::now() >= deadline);
}

#[gobare::test(cores = [1, 2, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn a_wait_that_nobody_can_end_is_a_deadlock_whatever_its_reason() {
    go(|| NOTIFY.wait());
    NOTIFY.wait_with_reason(WaitReason::Interrupt, None);
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "in an interrupt handler")]
fn waiting_in_a_handler_is_fatal() {
    let handler = spare(Trigger::Edge).attach(|| NOTIFY.wait());
    handler.raise();
    sleep(HOUR);
}
