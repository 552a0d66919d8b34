//! Each primitive of `sync`, alone and among 2 to 100,000 goroutines.

use crate::harness::{fan_out, measure};
use crate::{CROWDS, OPS, each, in_rounds};
use alloc::{format, sync::Arc};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use gobare::sync::{Barrier, Condvar, Mutex, Once, OnceLock, RwLock, Semaphore, WaitGroup};
use gobare::{scope, yield_now};

pub fn all() {
    alone();
    let mutex = Mutex::new(());
    contended("mutex", |_| holding(mutex.lock()));
    let table = RwLock::new(());
    contended("rwlock", |index| match index % 8 {
        0 => holding(table.write()),
        _ => holding(table.read()),
    });
    let permits = Semaphore::new(3);
    contended("semaphore", |_| holding(permits.acquire()));
    for size in CROWDS {
        in_rounds(&format!("sync/barrier/{size}"), size, || {
            let barrier = Barrier::new(size);
            fan_out(size, |_| _ = barrier.wait());
        });
    }
    for size in CROWDS {
        in_rounds(&format!("sync/notify_all/{size}"), size, || gather(size));
    }
    for size in CROWDS {
        in_rounds(&format!("sync/wait_group/{size}"), size, || {
            let group = Arc::new(WaitGroup::new());
            for _ in 0..size {
                group.go(|| ());
            }
            group.wait();
        });
    }
    measure("sync/notify_one", OPS, alternate);
}

fn alone() {
    let mutex = Mutex::new(0);
    each("sync/alone/mutex", || mutex.lock());
    each("sync/alone/try_lock", || mutex.try_lock().unwrap());
    let table = RwLock::new(0);
    each("sync/alone/read", || table.read());
    each("sync/alone/write", || table.write());
    let permits = Semaphore::new(1);
    each("sync/alone/semaphore", || permits.acquire());
    let condition = Condvar::new();
    each("sync/alone/notify", || condition.notify_one());
    each("sync/alone/once_first", || Once::new().call_once(|| ()));
    let cell = OnceLock::new();
    each("sync/alone/once_again", || *cell.get_or_init(|| 1));
    let group = WaitGroup::new();
    each("sync/alone/wait_group", || {
        group.add(1);
        group.done();
        group.wait();
    });
    each("sync/alone/critical_section", || {
        critical_section::with(|_| ())
    });
}

/// Reports the time of one `turn`, where each goroutine of a crowd passes its own index. The crowd
/// outlasts the timing, or a large one would be timed mostly for getting and freeing its stacks.
fn contended(lock: &str, turn: impl Fn(usize) + Sync) {
    for size in CROWDS {
        let turns = OPS.div_ceil(size).max(2);
        let (start, busy) = (Barrier::new(size + 1), WaitGroup::new());
        let dismissed = AtomicBool::new(false);
        let member = |index| {
            busy.done();
            start.wait();
            while !dismissed.load(Relaxed) {
                (0..turns).for_each(|_| turn(index));
                busy.done();
                start.wait();
            }
        };
        scope(|scope| {
            busy.add(size);
            scope.go(|| fan_out(size, member));
            busy.wait();
            measure(&format!("sync/{lock}/{size}"), turns * size, |_| {
                busy.add(size);
                start.wait();
                busy.wait();
            });
            dismissed.store(true, Relaxed);
            start.wait();
        });
    }
}

/// Lets others run while `guard` is held, so that they queue for it even on one core.
fn holding<Guard>(guard: Guard) {
    yield_now();
    drop(guard);
}

/// Every goroutine waits on one condition, which the last to arrive signals.
fn gather(size: usize) {
    let (arrived, complete) = (Mutex::new(0), Condvar::new());
    fan_out(size, |_| {
        let mut arrived = arrived.lock();
        *arrived += 1;
        if *arrived == size {
            complete.notify_all();
        }
        while *arrived < size {
            complete.wait(&mut arrived);
        }
    });
}

/// Two goroutines take `ops` turns in strict alternation.
fn alternate(ops: usize) {
    let (turn, changed) = (Mutex::new(0), Condvar::new());
    fan_out(2, |side| {
        for own in (side..ops).step_by(2) {
            let mut turn = turn.lock();
            while *turn != own {
                changed.wait(&mut turn);
            }
            *turn += 1;
            changed.notify_one();
        }
    });
    assert_eq!(*turn.lock(), ops);
}
