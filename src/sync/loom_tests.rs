//! Model checks of the locks. What they protect is a loom cell, which fails on an unordered access.

use std::rc::Rc;

use loom::cell::Cell;
use loom::thread::{JoinHandle, spawn};

use super::*;
use crate::cpu::atomic::model;
use crate::cpu::clock::Instant;
use crate::sched::{CurrentG, Priority};
use crate::timer::pass_time;

fn go<S: 'static, T: 'static>(
    shared: &Rc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    spawn(move || work(&shared))
}

fn soon() -> Instant {
    Instant::at_tick(1)
}

fn bump(count: &Cell<usize>) {
    count.set(count.get() + 1);
}

#[test]
fn a_mutex_excludes_and_strands_no_waiter() {
    for priority in [Priority::Normal, Priority::High] {
        model(3, move || {
            let mutex = Rc::new(Mutex::new(Cell::new(0)));
            let held = mutex.lock();
            let others = [Priority::Normal, priority].map(|priority| {
                go(&mutex, move |mutex| {
                    CurrentG::get().with(|g| g.attrs.boost(priority));
                    bump(&mutex.lock());
                })
            });
            drop(held);
            bump(&mutex.lock());
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!(mutex.try_lock().unwrap().get(), 3);
        });
    }
}

#[test]
fn a_waiter_that_gives_up_on_a_mutex_strands_nobody_behind_it() {
    model(2, || {
        let mutex = Rc::new(Mutex::new(Cell::new(0)));
        let held = mutex.lock();
        let hasty = go(&mutex, |mutex| {
            mutex.try_lock_until(soon()).map(|count| bump(&count))
        });
        let patient = go(&mutex, |mutex| bump(&mutex.lock()));
        drop(held);
        let held = mutex.lock();
        pass_time();
        drop(held);
        patient.join().unwrap();
        let turns = 1 + usize::from(hasty.join().unwrap().is_some());
        assert_eq!(mutex.try_lock().unwrap().get(), turns);
    });
}

#[test]
fn every_waiter_of_a_wait_group_sees_all_the_work() {
    model(3, || {
        let shared = Rc::new((WaitGroup::new(), Cell::new(0), Cell::new(0)));
        shared.0.add(2);
        let finish = |group: &WaitGroup, own: &Cell<usize>, other: &Cell<usize>| {
            bump(own);
            group.done();
            group.wait();
            assert_eq!(other.get(), 1);
        };
        let workers = [
            go(&shared, move |(group, a, b)| finish(group, a, b)),
            go(&shared, move |(group, a, b)| finish(group, b, a)),
        ];
        shared.0.wait();
        assert_eq!((shared.1.get(), shared.2.get()), (1, 1));
        workers
            .into_iter()
            .for_each(|worker| worker.join().unwrap());
    });
}

#[test]
fn a_reader_never_overlaps_a_writer() {
    model(3, || {
        let lock = Rc::new(RwLock::new(Cell::new(0)));
        let others = [
            go(&lock, |lock| bump(&lock.write())),
            go(&lock, |lock| assert!(lock.read().get() <= 2)),
        ];
        bump(&lock.write());
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(lock.try_write().unwrap().get(), 2);
    });
}

#[test]
fn a_reader_and_a_writer_that_give_up_leave_the_lock_free() {
    model(2, || {
        let lock = Rc::new(RwLock::new(Cell::new(0)));
        let held = lock.read();
        let writer = go(&lock, |lock| {
            lock.try_write_until(soon()).map(|count| bump(&count))
        });
        let reader = go(&lock, |lock| {
            lock.try_read_until(soon()).map(|count| count.get())
        });
        let clock = spawn(pass_time);
        drop(held);
        clock.join().unwrap();
        reader.join().unwrap();
        let writes = usize::from(writer.join().unwrap().is_some());
        assert_eq!(lock.try_write().unwrap().get(), writes);
    });
}

#[test]
fn a_notification_is_not_lost_between_the_unlock_and_the_wait() {
    model(3, || {
        let shared = Rc::new((Mutex::new(false), Condvar::new()));
        let waiters = [(); 2].map(|()| {
            go(&shared, |(ready, changed)| {
                changed.wait_while(&mut ready.lock(), |ready| !*ready)
            })
        });
        *shared.0.lock() = true;
        shared.1.notify_all();
        waiters
            .into_iter()
            .for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn a_permit_that_races_a_time_out_is_passed_on() {
    model(3, || {
        let permits = Rc::new(Semaphore::new(0));
        let waiters = [
            go(&permits, |permits| drop(permits.try_acquire_until(soon()))),
            go(&permits, |permits| drop(permits.acquire_many(2))),
        ];
        permits.release(1);
        pass_time();
        permits.release(1);
        waiters
            .into_iter()
            .for_each(|waiter| waiter.join().unwrap());
        assert_eq!(permits.available_permits(), 2);
    });
}

#[test]
fn a_notify_wakes_its_waiter_or_keeps_a_permit_and_publishes_what_came_before() {
    model(3, || {
        let shared = Rc::new((Notify::new(), Cell::new(0)));
        let waiter = go(&shared, |(notify, count)| {
            notify.wait();
            bump(count);
        });
        bump(&shared.1);
        shared.0.notify_one();
        waiter.join().unwrap();
        assert_eq!((shared.0.try_wait(), shared.1.get()), (false, 2));
    });
}

#[test]
fn a_notify_that_races_a_time_out_is_received_or_kept() {
    model(3, || {
        let notify = Rc::new(Notify::new());
        let waiter = go(&notify, |notify| notify.wait_deadline(soon()));
        let clock = spawn(pass_time);
        notify.notify_one();
        clock.join().unwrap();
        assert_ne!(waiter.join().unwrap(), notify.try_wait());
    });
}

#[test]
fn a_notify_to_all_counts_exactly_those_that_it_wakes() {
    model(2, || {
        let notify = Rc::new(Notify::new());
        let waiters = [(); 2].map(|()| go(&notify, |notify| notify.wait_deadline(soon())));
        let woken = notify.notify_all();
        pass_time();
        let notified = waiters.map(|waiter| usize::from(waiter.join().unwrap()));
        assert_eq!(notified.iter().sum::<usize>(), woken);
        assert!(!notify.try_wait());
    });
}
