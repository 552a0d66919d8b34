//! Model checks of the locks. What they protect is a loom cell, which fails on an unordered access.

use std::rc::Rc;

use loom::cell::Cell;
use loom::thread::{JoinHandle, spawn};

use super::*;
use crate::cpu::atomic::model;
use crate::cpu::clock::Instant;
use crate::sched::{CurrentG, Priority, set_priority};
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
                    set_priority(priority);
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
fn a_wait_group_keeps_its_count_and_waiters_at_the_first_go() {
    model(2, || {
        let shared = Rc::new((WaitGroup::new(), Cell::new(0)));
        shared.0.add(1);
        let worker = go(&shared, |(group, work)| {
            bump(work);
            group.done();
        });
        let spawner = go(&shared, |(group, _)| group.go(|| {}));
        shared.0.wait();
        assert_eq!(shared.1.get(), 1);
        worker.join().unwrap();
        spawner.join().unwrap();
        shared.0.wait();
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

fn priority() -> Priority {
    CurrentG::get().with(|g| g.attrs.priority())
}

/// Starts a High goroutine.
fn go_high<S: 'static, T: 'static>(
    shared: &Rc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    go(shared, |shared| {
        set_priority(Priority::High);
        work(shared)
    })
}

#[test]
fn a_boost_lasts_exactly_as_long_as_its_lender_waits() {
    model(3, || {
        let mutex = Rc::new(Mutex::new(()));
        let held = mutex.lock();
        let lender = go_high(&mutex, |mutex| mutex.try_lock_until(soon()).is_some());
        while priority() != Priority::High {
            loom::thread::yield_now();
        }
        pass_time();
        assert!(!lender.join().unwrap());
        assert_eq!(priority(), Priority::Normal);
        drop(held);
    });
}

#[test]
fn a_boost_that_races_unlocks_along_a_chain_is_given_back() {
    model(2, || {
        let locks = Rc::new([Mutex::new(Cell::new(0)), Mutex::new(Cell::new(0))]);
        let held = locks[0].lock();
        let middle = go(&locks, |[first, second]| {
            let own = second.lock();
            bump(&first.lock());
            drop(own);
            priority()
        });
        let lender = go_high(&locks, |[_, second]| bump(&second.lock()));
        bump(&held);
        drop(held);
        assert_eq!([priority(), middle.join().unwrap()], [Priority::Normal; 2]);
        lender.join().unwrap();
        assert_eq!(locks.each_ref().map(|lock| lock.lock().get()), [2, 1]);
    });
}

#[test]
fn a_boost_that_interrupts_a_wait_neither_loses_nor_repeats_its_notification() {
    model(3, || {
        let shared = Rc::new((Mutex::new(()), Notify::new()));
        let held = shared.0.lock();
        let lender = go_high(&shared, |(mutex, _)| drop(mutex.lock()));
        let notifier = go(&shared, |(_, notify)| notify.notify_one());
        shared.1.wait();
        drop(held);
        lender.join().unwrap();
        notifier.join().unwrap();
        assert!(!shared.1.try_wait());
    });
}

#[test]
fn a_boost_that_races_the_end_of_a_sleep_wakes_the_sleeper_once() {
    model(3, || {
        let mutex = Rc::new(Mutex::new(()));
        let held = mutex.lock();
        let lender = go_high(&mutex, |mutex| drop(mutex.lock()));
        let clock = spawn(pass_time);
        crate::wait::sleep(soon().deadline());
        assert!(Instant::now() >= soon());
        drop(held);
        lender.join().unwrap();
        clock.join().unwrap();
    });
}

#[test]
fn a_writer_gives_back_what_a_reader_lent_whether_that_gets_in_or_gives_up() {
    model(3, || {
        let lock = Rc::new(RwLock::new(Cell::new(0)));
        let held = lock.write();
        let reader = go_high(&lock, |lock| {
            lock.try_read_until(soon()).map(|count| count.get())
        });
        let clock = spawn(pass_time);
        bump(&held);
        drop(held);
        assert_eq!(priority(), Priority::Normal);
        clock.join().unwrap();
        assert_ne!(reader.join().unwrap(), Some(0));
        assert!(lock.try_write().is_some());
    });
}
