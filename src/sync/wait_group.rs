//! Go's `WaitGroup`.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicPtr, Ordering::*};
use core::{fmt, ptr};

use crate::cpu::atomic::AtomicUsize;
use crate::sched::{self, WaitReason};
use crate::wait::NotifyList;

/// Waits for a number of tasks to finish. Share it by reference or in an `Arc`; it can be used again.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{println, sync::WaitGroup};
///
/// # #[gobare::main]
/// # fn main() {
/// let workers = WaitGroup::new();
/// for id in 0..4 {
///     workers.go(move || println!("worker {id} is done"));
/// }
/// workers.wait();
/// # }
/// ```
pub struct WaitGroup {
    /// The count until the first `go`, so that nothing else needs memory.
    own: Counter,
    /// The count from then on: an `Arc`, since the goroutines of `go` may outlive the group.
    shared: AtomicPtr<Counter>,
}

impl WaitGroup {
    /// A group with a count of zero.
    pub const fn new() -> Self {
        Self {
            own: Counter::new(),
            shared: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Adds `delta`, an integer of any type, to the count. At zero all waiters are released.
    ///
    /// # Panics
    /// If the count would become negative.
    #[inline]
    #[track_caller]
    pub fn add(&self, delta: impl TryInto<isize>) {
        let delta = delta.try_into().unwrap_or(isize::MAX);
        while self.counter().add(delta).is_err() {}
    }

    /// Takes one off the count. Interrupt handlers may call it.
    ///
    /// # Panics
    /// If the count is zero.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        self.add(-1);
    }

    /// Parks until the count is zero.
    #[inline]
    pub fn wait(&self) {
        let mut round = None;
        while self.counter().wait(&mut round).is_err() {}
    }

    /// Runs `f` in a new goroutine, which counts until it has returned.
    #[inline]
    #[track_caller]
    pub fn go(&self, f: impl FnOnce() + Send + 'static) {
        // Only the pointer that `into_raw` gave reaches the `Arc`'s counts; a reference does not.
        let mut shared = self.shared.load(Acquire);
        if shared.is_null() {
            shared = self.share();
        }
        // SAFETY: the group holds a reference to that `Arc`.
        let counter = unsafe {
            Arc::increment_strong_count(shared);
            Arc::from_raw(shared)
        };
        let member = Member::new(counter);
        sched::or_die(sched::spawn(f, move || drop(member), None));
    }

    #[inline(always)]
    fn counter(&self) -> &Counter {
        // SAFETY: once set, the pointer is an `Arc` that the group keeps.
        unsafe { self.shared.load(Acquire).as_ref() }.unwrap_or(&self.own)
    }

    /// Moves the count to the heap, and has the waiters follow it.
    #[cold]
    fn share(&self) -> *mut Counter {
        let shared = Arc::new(Counter::new());
        let waiters = self.own.waiters.lock();
        if self.shared.load(Relaxed).is_null() {
            shared
                .word
                .store(self.own.word.swap(MOVED, Acquire), Relaxed);
            *shared.waiters.lock() = *waiters;
            self.shared.store(Arc::into_raw(shared).cast_mut(), Release);
            waiters.notify_all();
        }
        self.shared.load(Relaxed)
    }
}

impl Default for WaitGroup {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for WaitGroup {
    fn drop(&mut self) {
        let shared = *self.shared.get_mut();
        if !shared.is_null() {
            // SAFETY: the group's own reference.
            drop(unsafe { Arc::from_raw(shared) });
        }
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count = (self.counter().word.load(Relaxed).cast_signed()).max(0) / ONE as isize;
        f.debug_struct("WaitGroup").field("count", &count).finish()
    }
}

pub(crate) struct Counter {
    /// The count in units of `ONE`, and flags, which change only under the lock. `HAS_WAITERS` is
    /// cleared by the update that takes the count to zero, so a later waiter is not released with
    /// earlier ones.
    word: AtomicUsize,
    /// With the number of times that waiters have been released.
    waiters: NotifyList<usize>,
}

const HAS_WAITERS: usize = 1;
const ONE: usize = 2;
/// So far below zero that every [sum](Counter::sum) with it is too, and `add` needs no other test.
const MOVED: usize = 0b11 << (usize::BITS - 2);

/// The count has moved to [`WaitGroup::shared`]. It is learnt under the lock, so that is set by now.
pub(crate) struct Moved;

impl Counter {
    pub const fn new() -> Self {
        Self {
            word: AtomicUsize::new(0),
            waiters: NotifyList::new(0),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn add(&self, delta: isize) -> Result<(), Moved> {
        let unless_waking = |word| Self::sum(word, delta).filter(|&sum| sum != HAS_WAITERS);
        match self.word.try_update(Release, Relaxed, unless_waking) {
            Ok(_) => Ok(()),
            Err(_) => self.add_and_release(delta),
        }
    }

    #[inline(always)]
    fn sum(word: usize, delta: isize) -> Option<usize> {
        let sum = word.wrapping_add_signed(delta.checked_mul(4 * ONE as isize)? / 4);
        (sum.cast_signed() >= 0).then_some(sum)
    }

    #[inline(never)]
    #[track_caller]
    fn add_and_release(&self, delta: isize) -> Result<(), Moved> {
        let mut waiters = self.waiters.lock();
        let add_and_clear =
            |word| Self::sum(word, delta).map(|sum| if sum == HAS_WAITERS { 0 } else { sum });
        match self.word.try_update(AcqRel, Relaxed, add_and_clear) {
            Ok(word) if add_and_clear(word) == Some(0) => {
                *waiters += 1;
                waiters.notify_all();
            }
            Ok(_) => {}
            Err(MOVED) => return Err(Moved),
            Err(_) => {
                drop(waiters);
                assert!(delta > 0, "negative WaitGroup counter");
                panic!("WaitGroup counter overflow");
            }
        }
        Ok(())
    }

    /// `round` tells a waiter that follows the count whether it has been released on the way.
    pub fn wait(&self, round: &mut Option<usize>) -> Result<(), Moved> {
        while self.word.load(Acquire) != 0 {
            let waiters = self.waiters.lock();
            if round.is_some_and(|round| round != *waiters) {
                break;
            }
            let mark = |word| (word != 0 && word != MOVED).then_some(word | HAS_WAITERS);
            match self.word.try_update(Relaxed, Acquire, mark) {
                Ok(_) => *round = Some(*waiters),
                Err(MOVED) => return Err(Moved),
                Err(_) => break,
            }
            waiters.wait(WaitReason::WaitGroup, None);
        }
        Ok(())
    }
}

/// Adds one to the counter until it is dropped.
pub(crate) struct Member(Arc<Counter>);

impl Member {
    #[inline]
    pub fn new(counter: Arc<Counter>) -> Self {
        // One on the heap does not move.
        _ = counter.add(1);
        Self(counter)
    }
}

impl Drop for Member {
    #[inline]
    fn drop(&mut self) {
        _ = self.0.add(-1);
    }
}
