//! The locks, each guarding a counter that goes wrong if exclusion fails.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::sync::{Barrier, Condvar, Mutex, OnceLock, RwLock, Semaphore};

use super::{shared::RacyCounter, worker::pause};
use crate::support::{Rng, in_parallel, us};

const PERMITS: usize = 3;

pub struct Locks {
    mutex: Mutex<RacyCounter>,
    rw_lock: RwLock<RacyCounter>,
    semaphore: Semaphore,
    permits_held: AtomicUsize,
    /// A lock made of a flag and a condition variable.
    taken: Mutex<bool>,
    freed: Condvar,
    while_taken: RacyCounter,
}

impl Locks {
    pub fn new() -> Self {
        Self {
            mutex: Mutex::default(),
            rw_lock: RwLock::default(),
            semaphore: Semaphore::new(PERMITS),
            permits_held: AtomicUsize::new(0),
            taken: Mutex::new(false),
            freed: Condvar::new(),
            while_taken: RacyCounter::default(),
        }
    }

    pub fn exercise(&self, rng: &mut Rng) {
        match rng.below(12) {
            0..4 => self.mutex.lock().increment(|| pause(rng)),
            4 => {
                if let Some(counter) = self.mutex.try_lock() {
                    counter.increment(|| pause(rng));
                }
            }
            5 => self.rw_lock.write().increment(|| pause(rng)),
            6 => {
                let counter = self.rw_lock.read();
                let before = counter.check("the read-write lock");
                pause(rng);
                assert_eq!(counter.check("the read-write lock"), before);
            }
            7 | 8 => self.hold_permits(rng),
            9 | 10 => self.take_by_condition(rng),
            _ => meet(rng.word()),
        }
    }

    fn hold_permits(&self, rng: &mut Rng) {
        let (count, permit) = match rng.below(PERMITS + 1) {
            0 => (1, self.semaphore.try_acquire_for(us(100))),
            count => (count, Some(self.semaphore.acquire_many(count))),
        };
        if permit.is_some() {
            assert!(self.permits_held.fetch_add(count, SeqCst) + count <= PERMITS);
            pause(rng);
            self.permits_held.fetch_sub(count, SeqCst);
        }
    }

    fn take_by_condition(&self, rng: &mut Rng) {
        let mut taken = self.taken.lock();
        while *taken {
            if rng.below(4) == 0 {
                self.freed.wait_for(&mut taken, rng.duration_below(us(200)));
            } else {
                self.freed.wait(&mut taken);
            }
        }
        *taken = true;
        drop(taken);
        self.while_taken.increment(|| pause(rng));
        *self.taken.lock() = false;
        self.freed.notify_one();
    }

    pub fn check(&self) {
        self.mutex.lock().check("the mutex");
        self.rw_lock.read().check("the read-write lock");
        self.while_taken.check("the condition");
        assert_eq!(self.semaphore.available_permits(), PERMITS);
    }
}

/// Three goroutines race to fill a cell, and then meet at a barrier.
fn meet(seed: u64) {
    let (cell, barrier) = (OnceLock::new(), Barrier::new(3));
    let seen = in_parallel(3, |id| {
        let first = cell.get_or_init(|| {
            pause(&mut Rng::new(seed));
            id
        });
        (*first, barrier.wait().is_leader())
    });
    assert!(seen.iter().all(|(first, _)| Some(first) == cell.get()));
    assert_eq!(seen.iter().filter(|(_, leader)| *leader).count(), 1);
}
