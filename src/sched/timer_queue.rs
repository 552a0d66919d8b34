//! Timers in the order of their deadlines.
//!
//! A balanced tree whose links lie in the timers: starting one cannot run out of memory, and every
//! step is logarithmic at worst. An array heap stops to grow, and a pairing heap or a wheel is
//! cheap only on average, which would break the bound on time spent under the guard.

use core::cell::Cell;
use core::ptr::NonNull;

use intrusive_collections::{KeyAdapter, RBTree, RBTreeLink, UnsafeRef, intrusive_adapter};

use super::clock::NEVER;
use crate::cpu::Guard;

/// What a timer does when it is due. It runs like an interrupt handler, under the lock of its
/// core's timers, so it must not start or cancel one. It may return the timer's next deadline; if
/// it does not, the timer is not touched again.
pub type Fire = unsafe fn(timer: NonNull<Timer>, guard: &Guard, now: u64) -> Option<u64>;

/// A timer, to be embedded in whatever it wakes.
pub struct Timer {
    link: RBTreeLink,
    deadline: Cell<u64>,
    fire: Fire,
    /// The core whose queue it was last put on.
    pub(super) home: Cell<u8>,
    background: bool,
    /// It is the first field of a [`Herald`].
    herald: bool,
}

/// A timer that wakes only those who are waiting for it just then, as a channel's does. While it has
/// no audience it hides no deadlock.
#[repr(C)]
pub struct Herald {
    timer: Timer,
    has_audience: Audience,
}

/// It is asked under the lock of the timers, and only while every core is idle.
pub type Audience = unsafe fn(timer: NonNull<Timer>, guard: &Guard) -> bool;

impl Herald {
    /// The pointer that starts it must cover all of it.
    pub const fn new(fire: Fire, has_audience: Audience) -> Self {
        let mut timer = Timer::new(fire).background(true);
        timer.herald = true;
        Self {
            timer,
            has_audience,
        }
    }
}

// SAFETY: the link and the deadline change only under the lock of the queue that the timer is on or
// is joining, and whoever starts and cancels a timer does so one call at a time.
unsafe impl Sync for Timer {}

impl Timer {
    #[inline(always)]
    pub const fn new(fire: Fire) -> Self {
        Self {
            link: RBTreeLink::new(),
            deadline: Cell::new(NEVER),
            fire,
            home: Cell::new(0),
            background: false,
            herald: false,
        }
    }

    /// Marks the timer as the runtime's own: it is no reason to think that the program will wake.
    #[inline(always)]
    pub const fn background(mut self, background: bool) -> Self {
        self.background = background;
        self
    }

    /// When it was last due. For its `Fire` function and whoever starts it.
    #[inline(always)]
    pub fn deadline(&self) -> u64 {
        self.deadline.get()
    }
}

intrusive_adapter!(ByDeadline = UnsafeRef<Timer>: Timer { link => RBTreeLink });

impl KeyAdapter<'_> for ByDeadline {
    type Key = u64;

    #[inline(always)]
    fn get_key(&self, timer: &Timer) -> u64 {
        timer.deadline.get()
    }
}

pub struct TimerQueue {
    tree: RBTree<ByDeadline>,
    first: Option<NonNull<Timer>>,
    /// The last timer, if that is known. Those of equal length are started in the order in which
    /// they are due, so a new one usually belongs behind it.
    last: Option<NonNull<Timer>>,
    /// How many of the timers are not in the background.
    awaited: usize,
}

// SAFETY: `first` and `last` point into the tree, which is `Send`.
unsafe impl Send for TimerQueue {}

impl TimerQueue {
    pub const fn new() -> Self {
        Self {
            tree: RBTree::new(ByDeadline::NEW),
            first: None,
            last: None,
            awaited: 0,
        }
    }

    #[inline(always)]
    pub fn earliest(&self) -> u64 {
        // SAFETY: a queued timer is alive.
        self.first
            .map_or(NEVER, |timer| unsafe { timer.as_ref() }.deadline())
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited != 0
    }

    /// Whether some [`Herald`] has an audience. It says yes if it runs `out_of_time` to look.
    pub fn has_audience(&self, guard: &Guard, out_of_time: impl Fn() -> bool) -> bool {
        let mut cursor = self.tree.front();
        while let Some(timer) = cursor.get_ptr() {
            // SAFETY: a queued timer is alive, and only a `Herald` sets that flag.
            let heard = unsafe {
                timer.as_ref().herald
                    && (timer.cast::<Herald>().as_ref().has_audience)(timer, guard)
            };
            if heard || out_of_time() {
                return true;
            }
            cursor.move_next();
        }
        false
    }

    /// Adds `timer`, behind any with the same deadline.
    ///
    /// # Safety
    /// It is on no queue, and stays alive and in place until it has fired or been removed.
    #[inline]
    pub unsafe fn insert(&mut self, timer: NonNull<Timer>, deadline: u64) {
        // SAFETY: the caller's promise.
        let (fields, entry) = unsafe { (timer.as_ref(), UnsafeRef::from_raw(timer.as_ptr())) };
        fields.deadline.set(deadline);
        self.awaited += usize::from(!fields.background);
        let last = self.last.or_else(|| self.tree.back().get_ptr());
        // SAFETY: a queued timer is alive.
        if let Some(last) = last.filter(|last| unsafe { last.as_ref() }.deadline() <= deadline) {
            self.last = Some(timer);
            // SAFETY: it is on this queue.
            return unsafe { self.tree.cursor_mut_from_ptr(last.as_ptr()) }.insert_after(entry);
        }
        self.last = last;
        if last.is_none() || deadline < self.earliest() {
            self.first = Some(timer);
        }
        self.tree.insert(entry);
    }

    /// Takes `timer` off, and tells whether it was on.
    ///
    /// # Safety
    /// It is alive, and on this queue or none.
    #[inline(always)]
    pub unsafe fn remove(&mut self, timer: NonNull<Timer>) -> bool {
        // SAFETY: the caller's promise.
        let fields = unsafe { timer.as_ref() };
        if !fields.link.is_linked() {
            return false;
        }
        self.awaited -= usize::from(!fields.background);
        // SAFETY: it is linked, so it is on this queue.
        let mut cursor = unsafe { self.tree.cursor_mut_from_ptr(timer.as_ptr()) };
        cursor.remove();
        if self.first == Some(timer) {
            self.first = cursor.get_ptr();
        }
        self.last.take_if(|last| *last == timer);
        true
    }

    /// Fires up to `most` of the timers that are due.
    #[inline(always)]
    pub fn fire_due(&mut self, guard: &Guard, now: u64, most: usize) {
        for _ in 0..most {
            let Some(timer) = self.first.filter(|_| self.earliest() <= now) else {
                break;
            };
            // SAFETY: the timer is on this queue, so alive until its `Fire` function says not.
            unsafe {
                self.remove(timer);
                let fire = timer.as_ref().fire;
                if let Some(deadline) = fire(timer, guard, now) {
                    self.insert(timer, deadline);
                }
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
