//! The locks, each guarding a counter that goes wrong if exclusion fails.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::sync::{Barrier, Condvar, Mutex, OnceLock, RwLock, Semaphore};
use gobare::{Builder, scope};

use super::{priorities, shared::RacyCounter, worker::pause};
use crate::support::{HOUR, Rng, us};

const PERMITS: usize = 3;

pub struct Locks {
    mutex: Mutex<RacyCounter>,
    rw_lock: RwLock<RacyCounter>,
    inner: Mutex<RacyCounter>,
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
            inner: Mutex::default(),
            semaphore: Semaphore::new(PERMITS),
            permits_held: AtomicUsize::new(0),
            taken: Mutex::new(false),
            freed: Condvar::new(),
            while_taken: RacyCounter::default(),
        }
    }

    pub fn exercise(&self, rng: &mut Rng) {
        match rng.below(15) {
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
            11..14 => self.hold_several(0, rng),
            _ => meet(rng),
        }
    }

    /// Takes some of the locks from this one on, in a fixed order, so that boosts pass along chains.
    /// Some waits time out, and take their boosts back.
    fn hold_several(&self, first: usize, rng: &mut Rng) {
        let timeout = [HOUR, rng.duration_below(us(200))][rng.below(2)];
        let (lock, is_reader) = (first + rng.below(2), rng.below(2) == 0);
        let mut go_on = || self.hold_several(lock + 1, rng);
        match lock {
            0 => _ = (self.mutex.try_lock_for(timeout)).map(|held| held.increment(go_on)),
            1 if is_reader => _ = self.rw_lock.try_read_for(timeout).map(|_held| go_on()),
            1 => _ = (self.rw_lock.try_write_for(timeout)).map(|held| held.increment(go_on)),
            2 => _ = (self.inner.try_lock_for(timeout)).map(|held| held.increment(go_on)),
            _ if is_reader => self.hold_permits(rng),
            _ => self.take_by_condition(rng),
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
        self.inner.lock().check("the inner mutex");
        self.while_taken.check("the condition");
        assert_eq!(self.semaphore.available_permits(), PERMITS);
    }
}

/// Three goroutines race to fill a cell, and then meet at a barrier.
fn meet(rng: &mut Rng) {
    let (cell, barrier, seed) = (OnceLock::new(), Barrier::new(3), rng.word());
    let race = |id: usize| {
        let first = cell.get_or_init(|| {
            pause(&mut Rng::new(seed));
            id
        });
        (*first, barrier.wait().is_leader())
    };
    let seen = scope(|scope| {
        let racers = [0, 1, 2].map(|id| {
            let racer = Builder::new().priority(priorities::any(rng));
            racer.go_scoped(scope, move || race(id)).unwrap()
        });
        racers.map(|racer| racer.join())
    });
    assert!(seen.iter().all(|(first, _)| Some(first) == cell.get()));
    assert_eq!(seen.iter().filter(|(_, leader)| *leader).count(), 1);
}
