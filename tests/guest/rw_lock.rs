//! The reader-writer lock.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicIsize, Ordering::SeqCst};

use gobare::{
    go,
    sync::{Barrier, Mutex, RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard},
    time::{Instant, sleep},
    yield_now,
};

use crate::support::{Flag, Rng, go_parked, in_parallel, ms, us};

#[gobare::test(cores = [1, 2, 4])]
fn readers_overlap_and_try_locks_follow_the_holder() {
    let (lock, together) = (RwLock::new(()), Barrier::new(8));
    in_parallel(8, |_| {
        let _reading = lock.read();
        together.wait();
        assert!(lock.try_write().is_none() && lock.try_read().is_some());
        assert!(lock.is_locked() && !lock.is_locked_exclusive());
    });
    let writing = lock.try_write().unwrap();
    assert!(lock.is_locked_exclusive());
    assert!(lock.try_write().is_none() && lock.try_read().is_none());
    drop(writing);
    assert!(!lock.is_locked());
}

#[gobare::test(cores = [1, 2, 4])]
fn readers_and_writers_take_turns() {
    static LOCK: RwLock<()> = RwLock::new(());
    static ORDER: Mutex<Vec<char>> = Mutex::new(Vec::new());
    let reading = LOCK.read();
    let waiters = ['w', 'r', 'w', 'r'].map(|role| {
        go_parked(move || {
            let _held = (
                (role == 'w').then(|| LOCK.write()),
                (role == 'r').then(|| LOCK.read()),
            );
            ORDER.lock().push(role);
        })
    });
    assert!(LOCK.try_read().is_none());
    drop(reading);
    waiters.into_iter().for_each(|waiter| waiter.join());
    assert_eq!(*ORDER.lock(), ['w', 'r', 'r', 'w']);
}

#[gobare::test(cores = [1, 4])]
fn a_crowd_on_either_side_starves_nobody_on_the_other() {
    for crowd_writes in [false, true] {
        let (lock, served) = (RwLock::new(()), Flag::new());
        let hold = |writes: bool| {
            let _held = (writes.then(|| lock.write()), (!writes).then(|| lock.read()));
            yield_now();
        };
        in_parallel(41, |id| {
            if id == 0 {
                (0..20).for_each(|_| hold(!crowd_writes));
                served.raise();
            }
            while !served.is_raised() {
                hold(crowd_writes);
            }
        });
        assert!(!lock.is_locked());
    }
}

#[gobare::test(cores = [1, 2, 4])]
fn a_writer_is_alone_whatever_the_mixture_of_time_outs_upgrades_and_downgrades() {
    let (lock, inside) = (RwLock::new(0), AtomicIsize::new(0));
    let visit = |weight: isize| {
        let others = inside.fetch_add(weight, SeqCst);
        assert!(others == 0 || (others > 0 && weight > 0));
        yield_now();
        inside.fetch_sub(weight, SeqCst);
    };
    let writes = in_parallel(8, |id| {
        let (mut rng, mut writes) = (Rng::new(id as u64), 0);
        let mut write = |count: &mut usize| {
            visit(-100);
            *count += 1;
            writes += 1;
        };
        for _ in 0..600 {
            let timeout = rng.duration_below(us(200));
            match rng.below(6) {
                0 => write(&mut lock.write()),
                1 => {
                    _ = lock
                        .try_write_for(timeout)
                        .map(|mut count| write(&mut count))
                }
                2 => {
                    let reading = lock.upgradable_read();
                    let before = *reading;
                    visit(1);
                    let mut writing = RwLockUpgradableReadGuard::upgrade(reading);
                    write(&mut writing);
                    let reading = RwLockWriteGuard::downgrade(writing);
                    visit(1);
                    assert_eq!(*reading, before + 1);
                }
                3 => _ = lock.try_read_for(timeout).map(|_reading| visit(1)),
                _ => drop((lock.read(), visit(1))),
            }
        }
        writes
    });
    assert_eq!(*lock.try_write().unwrap(), writes.iter().sum());
}

#[gobare::test(cores = 1, icount)]
fn a_writer_that_gives_up_lets_in_the_readers_behind_it() {
    static LOCK: RwLock<()> = RwLock::new(());
    let (start, _reading) = (Instant::now(), LOCK.read());
    let writer = go(|| LOCK.try_write_for(ms(5)).is_none());
    sleep(ms(1));
    assert!(LOCK.try_read_until(start + ms(2)).is_none());
    drop(LOCK.read());
    assert!((ms(5)..ms(5) + us(50)).contains(&start.elapsed()) && writer.join());
}
