//! The timers of one core, by level, and what their expiry does.

use core::iter;
use core::ptr::NonNull;

use super::queue::TimerQueue;
use super::raw::{CallbackTimer, Kind, Level, RawTimer};
use crate::cpu::clock::NEVER;
use crate::cpu::{Guard, GuardToken, SpinLockGuard};
use crate::sched::{self, Waiting};
use crate::upcall;

pub struct Levels {
    queues: [TimerQueue; Level::COUNT],
    /// The [bits](Level::bit) of the levels that may have a timer that can fall due.
    occupied: u32,
    /// How many of the timers are not in the background.
    foreground: usize,
}

impl Levels {
    pub const fn new() -> Self {
        Self {
            queues: [const { TimerQueue::new() }; Level::COUNT],
            occupied: 0,
            foreground: 0,
        }
    }

    pub fn has_foreground(&self) -> bool {
        self.foreground != 0
    }

    /// Each level that has a timer, most urgent first, with its earliest deadline.
    #[inline(always)]
    pub fn occupied(&mut self) -> impl Iterator<Item = (Level, u64)> {
        let mut left = self.occupied;
        iter::from_fn(move || {
            loop {
                let level = Level::most_urgent_in(left)?;
                left ^= level.bit();
                match self.earliest(level) {
                    NEVER => self.occupied ^= level.bit(),
                    earliest => return Some((level, earliest)),
                }
            }
        })
    }

    #[inline(always)]
    pub fn earliest(&self, level: Level) -> u64 {
        self.queues[level.index()].earliest()
    }

    /// Returns whether it is the earliest of its level.
    ///
    /// # Safety
    /// As for [`TimerQueue::insert`].
    #[inline(always)]
    pub unsafe fn insert(&mut self, timer: NonNull<RawTimer>, level: Level, deadline: u64) -> bool {
        // SAFETY: the caller's promise.
        let is_first = unsafe {
            timer.as_ref().level.set(level);
            self.foreground += usize::from(timer.as_ref().foreground);
            self.queues[level.index()].insert(timer, deadline)
        };
        if is_first {
            self.occupied |= level.bit();
        }
        is_first
    }

    /// Takes `timer` off, and returns whether it was on.
    ///
    /// # Safety
    /// It is alive, and on one of these queues or none.
    #[inline(always)]
    pub unsafe fn cancel(&mut self, timer: NonNull<RawTimer>) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let is_queued = timer.as_ref().link.is_linked();
            if is_queued {
                self.remove(timer, timer.as_ref().level.get());
            }
            is_queued
        }
    }

    /// # Safety
    /// `timer` is on the queue of `level`.
    #[inline(always)]
    unsafe fn remove(&mut self, timer: NonNull<RawTimer>, level: Level) {
        // SAFETY: the caller's promise.
        unsafe {
            self.foreground -= usize::from(timer.as_ref().foreground);
            self.queues[level.index()].remove(timer);
        }
    }
}

/// Fires the earliest timer of `level`, if it is due and its owner is not busy, and releases the lock.
/// `before_unlock` sees the queues as that leaves them. Returns a goroutine for the caller to wake.
#[inline(always)]
pub fn fire_first(
    guard: &Guard,
    mut levels: SpinLockGuard<Levels>,
    level: Level,
    now: u64,
    before_unlock: impl FnOnce(&Levels),
) -> Option<Waiting> {
    let (mut woken, mut callback) = (None, None);
    if let Some(timer) = levels.queues[level.index()].first_due(now) {
        // SAFETY: a queued timer is alive, and its kind says what it is part of. A goroutine takes
        // this lock to cancel its timer, unless that has woken it.
        unsafe {
            if timer.as_ref().kind != Kind::Callback {
                levels.remove(timer, level);
                woken = upcall::expire_wait(guard.token(), timer);
            } else if (timer.cast::<CallbackTimer>().as_ref().ops.try_lock)(timer, guard.token()) {
                levels.remove(timer, level);
                callback = Some(timer);
            }
        }
    }
    before_unlock(&levels);
    drop(levels);
    match callback {
        // SAFETY: it has just left its queue, with its owner's lock taken.
        Some(timer) => unsafe { run_callback(guard.token(), timer, now) },
        None => woken,
    }
}

/// # Safety
/// As for [`TimerOps::expire`](super::TimerOps::expire).
#[inline(never)]
unsafe fn run_callback(token: GuardToken, timer: NonNull<RawTimer>, now: u64) -> Option<Waiting> {
    let guard = &token.guard();
    // SAFETY: the caller's promise; its owner's lock keeps it alive.
    sched::in_handler(guard, || unsafe {
        (timer.cast::<CallbackTimer>().as_ref().ops.expire)(timer, guard, now)
    })
}
