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
#[derive(Default)]
pub struct WaitGroup {
    /// An `Arc`, made at first use, so that the goroutines of `go` may outlive the group.
    counter: AtomicPtr<Counter>,
}

impl WaitGroup {
    /// A group with a count of zero.
    pub const fn new() -> Self {
        Self {
            counter: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Adds `delta`, an integer of any type, to the count. At zero all waiters are released.
    ///
    /// # Panics
    /// If the count would become negative.
    #[inline]
    #[track_caller]
    pub fn add(&self, delta: impl TryInto<isize>) {
        self.counter().add(delta.try_into().unwrap_or(isize::MAX));
    }

    /// Takes one off the count. Interrupt handlers may call it.
    ///
    /// # Panics
    /// If the count is zero.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        self.counter().add(-1);
    }

    /// Parks until the count is zero.
    #[inline]
    pub fn wait(&self) {
        self.counter().wait();
    }

    /// Runs `f` in a new goroutine, which counts until it has returned.
    #[inline]
    #[track_caller]
    pub fn go(&self, f: impl FnOnce() + Send + 'static) {
        // Only the pointer that `into_raw` gave reaches the `Arc`'s counts; a reference does not.
        self.counter();
        let counter = self.counter.load(Relaxed);
        // SAFETY: the group holds a reference to that `Arc`.
        let counter = unsafe {
            Arc::increment_strong_count(counter);
            Arc::from_raw(counter)
        };
        let member = Member::new(counter);
        sched::or_die(sched::spawn(f, move || drop(member), None));
    }

    #[inline(always)]
    fn counter(&self) -> &Counter {
        // SAFETY: once set, the pointer is an `Arc` that the group keeps.
        unsafe { self.counter.load(Acquire).as_ref() }.unwrap_or_else(|| self.make_counter())
    }

    #[cold]
    fn make_counter(&self) -> &Counter {
        let made = Arc::into_raw(Counter::new()).cast_mut();
        if self
            .counter
            .compare_exchange(ptr::null_mut(), made, Release, Relaxed)
            .is_err()
        {
            // SAFETY: another goroutine was first, so nobody has seen this one.
            drop(unsafe { Arc::from_raw(made) });
        }
        self.counter()
    }
}

impl Drop for WaitGroup {
    fn drop(&mut self) {
        let counter = *self.counter.get_mut();
        if !counter.is_null() {
            // SAFETY: the group's own reference.
            drop(unsafe { Arc::from_raw(counter) });
        }
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count = self.counter().word.load(Relaxed) / ONE;
        f.debug_struct("WaitGroup").field("count", &count).finish()
    }
}

pub(crate) struct Counter {
    /// The count in units of `ONE`, and `HAS_WAITERS`. The flag changes only under the lock, and is
    /// cleared by the update that takes the count to zero, so a later waiter is not released with
    /// earlier ones.
    word: AtomicUsize,
    waiters: NotifyList<()>,
}

const HAS_WAITERS: usize = 1;
const ONE: usize = 2;

impl Counter {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            word: AtomicUsize::new(0),
            waiters: NotifyList::new(()),
        })
    }

    #[inline(always)]
    #[track_caller]
    fn add(&self, delta: isize) {
        let unless_waking = |word| Self::sum(word, delta).filter(|&sum| sum != HAS_WAITERS);
        if self
            .word
            .try_update(Release, Relaxed, unless_waking)
            .is_err()
        {
            self.add_and_release(delta);
        }
    }

    #[inline(always)]
    fn sum(word: usize, delta: isize) -> Option<usize> {
        word.checked_add_signed(delta.checked_mul(ONE as isize)?)
    }

    #[inline(never)]
    #[track_caller]
    fn add_and_release(&self, delta: isize) {
        let waiters = self.waiters.lock();
        let add_and_clear =
            |word| Self::sum(word, delta).map(|sum| if sum == HAS_WAITERS { 0 } else { sum });
        let before = self.word.try_update(AcqRel, Relaxed, add_and_clear);
        let at_zero = before.is_ok_and(|word| add_and_clear(word) == Some(0));
        if at_zero {
            waiters.notify_all();
        } else {
            drop(waiters);
        }
        assert!(before.is_ok() || delta > 0, "negative WaitGroup counter");
        assert!(before.is_ok(), "WaitGroup counter overflow");
    }

    pub fn wait(&self) {
        if self.word.load(Acquire) == 0 {
            return;
        }
        let waiters = self.waiters.lock();
        if self
            .word
            .try_update(Relaxed, Acquire, |word| {
                (word != 0).then_some(word | HAS_WAITERS)
            })
            .is_ok()
        {
            waiters.wait(WaitReason::WaitGroup, None);
        }
    }
}

/// Adds one to the counter until it is dropped.
pub(crate) struct Member(Arc<Counter>);

impl Member {
    #[inline]
    pub fn new(counter: Arc<Counter>) -> Self {
        counter.add(1);
        Self(counter)
    }
}

impl Drop for Member {
    #[inline]
    fn drop(&mut self) {
        self.0.add(-1);
    }
}
