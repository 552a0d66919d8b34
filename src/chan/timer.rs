//! Channels that the clock makes ready: those of `after`, `tick`, a `Timer`, a `Ticker` and a context.
//!
//! As in Go 1.23, the channel's timer is queued only while a goroutine waits on it, so one that nobody
//! reads costs nothing. Whoever looks at the channel works out from the clock what should have
//! happened by then. The timer has the priority of the first waiter, and each expiry serves only that
//! one.
//!
//! All of it happens under the channel's lock. So once a timer has been stopped or reset, no old tick
//! can be received.

use alloc::boxed::Box;
use alloc::sync::Weak;
use core::cell::UnsafeCell;
use core::num::NonZeroU64;
use core::ptr::NonNull;
use core::time::Duration;

use super::Receiver;
use super::channel::{Channel, slot_of};
use super::state::{Side, State};
use crate::cpu::clock::{self, Instant, NEVER};
use crate::cpu::{Guard, GuardToken, SpinLock};
use crate::sched::{CurrentG, Priority, Waiting};
use crate::timer::{self, CallbackTimer, Level, RawTimer, TimerOps};

/// In nanoseconds.
pub type Period = NonZeroU64;

/// Whatever closes a channel of [`closing_at`], as it learns who waits for that.
pub trait Closer: Send + Sync {
    /// An urgent goroutine is about to wait on the channel. No lock is held.
    fn expedite(&self, priority: Priority);
}

/// Owns a channel's timer. It is no `Box`, since the timer's queue points to that too.
pub struct Source(NonNull<Inner>);

// SAFETY: the channel's lock guards all that changes.
unsafe impl Send for Source {}

#[repr(C)]
struct Inner {
    timer: CallbackTimer,
    /// The first field of the channel.
    state: NonNull<SpinLock<State>>,
    /// With it, the deadline closes the channel. Without, it sends a tick on a channel of `Instant`s.
    closer: Option<Weak<dyn Closer>>,
    schedule: UnsafeCell<Schedule>,
}

#[derive(Default)]
struct Schedule {
    /// The counter's value at `due`, or `None` once nothing more is to come.
    deadline: Option<u64>,
    /// When the next tick is due, unless that is never. Adding periods to the counter's value instead
    /// would accumulate rounding errors.
    due: Option<Instant>,
    period: Option<Period>,
    missed: u64,
    /// The priority and deadline that the timer is queued with.
    queued: Option<(Priority, u64)>,
}

impl Schedule {
    fn set_due(&mut self, due: Option<Instant>) {
        (self.due, self.deadline) = (due, Some(due.map_or(NEVER, Instant::deadline)));
    }

    /// Moves past every tick that is due at `now`, and returns the first.
    fn advance(&mut self, now: u64) -> Option<Instant> {
        let due = self.due;
        self.deadline = None;
        if let Some((due, period)) = due.zip(self.period) {
            let skipped = Instant::at_tick(now).duration_since(due).as_nanos() as u64 / period;
            self.missed += skipped;
            let step = Duration::from_nanos(period.get().saturating_mul(skipped + 1));
            self.set_due(due.checked_add(step));
        }
        due
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        // SAFETY: it came from a box. Nobody waits on a channel that is dropped, so it is on no queue.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

const OPS: TimerOps = TimerOps {
    try_lock: |timer, token| {
        // SAFETY: only an `Inner` has these ops. It is queued, so a waiter keeps its channel alive.
        unsafe { timer.cast::<Inner>().as_ref().state.as_ref() }.try_lock_raw(&token.guard())
    },
    expire,
};

/// Serves the first waiter.
///
/// # Safety
/// See [`TimerOps::expire`].
unsafe fn expire(timer: NonNull<RawTimer>, guard: &Guard, _now: u64) -> Option<Waiting> {
    // SAFETY: as in `OPS`. Every waiter that is left takes the lock before it returns, and the one that
    // is claimed has yet to be woken. Only a tick is ever in the buffer.
    unsafe {
        let lock = timer.cast::<Inner>().as_ref().state;
        let state = &mut *lock.as_ref().data();
        state.schedule().queued = None;
        let receiver = state
            .poll_clock()
            .then(|| state.queue(Side::Receive).claim().ok()?)
            .flatten();
        if let Some(receiver) = receiver.as_ref().filter(|_| state.len > 0) {
            let channel = lock.cast::<Channel<Instant>>().as_ref();
            channel.exchange(state, Side::Receive, slot_of(receiver), None);
        }
        state.update_timer(guard.token());
        lock.as_ref().unlock_raw();
        receiver.map(|receiver| receiver.into_waiting())
    }
}

/// For a channel that has a source.
impl State {
    #[inline(always)]
    fn inner(&self) -> NonNull<Inner> {
        self.source().expect("the channel has a source").0
    }

    #[inline(always)]
    fn schedule(&mut self) -> &mut Schedule {
        // SAFETY: the state owns it, and is locked.
        unsafe { &mut *self.inner().as_ref().schedule.get() }
    }

    /// Does what the deadline does, if that has come. Returns whether a receive would not wait.
    #[inline(never)]
    pub(super) fn poll_clock(&mut self) -> bool {
        if let Some(deadline) = self.schedule().deadline
            && let now = clock::now()
            && deadline <= now
        {
            let mut tick = self.schedule().advance(now);
            // SAFETY: the state owns it.
            let Inner { state, closer, .. } = unsafe { self.inner().as_ref() };
            if closer.is_some() {
                self.set_closed();
            } else if self.len > 0 {
                self.schedule().missed += 1;
            } else if tick.is_some() {
                // SAFETY: without a closer it is a channel of `Instant`s, and this is its state.
                unsafe {
                    state
                        .cast::<Channel<Instant>>()
                        .as_ref()
                        .store(self, &mut tick)
                };
            }
        }
        self.is_closed() || self.len > 0
    }

    /// [`poll_clock`](Self::poll_clock) for a goroutine that is not waiting yet. A tick is for those that
    /// are, and the timer gives it to the first.
    #[inline(never)]
    pub(super) fn poll_for_newcomer(&mut self) -> bool {
        let me = CurrentG::get().ptr();
        self.poll_clock()
            && (self.is_closed() || matches!(self.queue(Side::Receive).has_open(me), Ok(false)))
    }

    /// Has the timer queued for the first waiter, or not at all. It may stay queued for too early a
    /// time, since its expiry looks again.
    #[inline(never)]
    pub(super) fn update_timer(&mut self, token: GuardToken) {
        let (guard, timer) = (&token.guard(), self.inner().cast());
        let is_ready = self.is_closed() || self.len > 0;
        let deadline = match is_ready {
            true => Some(clock::now()),
            false => self.schedule().deadline,
        };
        let wanted = self.queue(Side::Receive).highest().zip(deadline);
        let queued = &mut self.schedule().queued;
        if queued
            .zip(wanted)
            .is_some_and(|(old, new)| old.0 == new.0 && old.1 <= new.1)
        {
            return;
        }
        // SAFETY: the channel's lock is held. The timer is cancelled when the last waiter leaves.
        unsafe {
            if core::mem::replace(queued, wanted).is_some() {
                timer::cancel_raw(guard, timer);
            }
            if let Some((priority, deadline)) = wanted {
                // Each waiter in turn must not go behind all the timers that have fallen due since.
                let deadline = if is_ready { 0 } else { deadline };
                timer::start_raw(guard, timer, Level::of(priority), deadline);
            }
        }
    }
}

/// Tells the channel's [`Closer`], if it has one, of the running goroutine, if that is urgent.
#[inline]
pub(super) fn expedite(state: &SpinLock<State>) {
    let priority = CurrentG::get().with(|g| g.attrs.wait_priority());
    if priority == Priority::Normal {
        return;
    }
    let inner = state.lock(&Guard::enter()).source().map(|source| source.0);
    // SAFETY: the borrowed channel owns it, and the field never changes.
    let closer = inner.and_then(|inner| unsafe { inner.as_ref() }.closer.as_ref()?.upgrade());
    closer.inspect(|closer| closer.expedite(priority));
}

fn with_source<T>(
    capacity: usize,
    closer: Option<Weak<dyn Closer>>,
    schedule: Schedule,
) -> Receiver<T> {
    // As in Go, it looks like a rendezvous although it can hold a tick.
    let channel = Channel::with_buffer(Some(0), capacity);
    let inner = Box::new(Inner {
        timer: CallbackTimer::new(&OPS, true),
        state: NonNull::from_ref(&*channel).cast(),
        closer,
        schedule: UnsafeCell::new(schedule),
    });
    let guard = Guard::enter();
    let mut state = channel.state.lock(&guard);
    state.set_source(Source(NonNull::from_mut(Box::leak(inner))));
    drop(state);
    Receiver { channel }
}

/// A channel that carries nothing, and is closed at `deadline` unless `closer` comes first.
pub fn closing_at(deadline: Option<Instant>, closer: Weak<dyn Closer>) -> Receiver<()> {
    let deadline = deadline.map(Instant::deadline);
    with_source(
        0,
        Some(closer),
        Schedule {
            deadline,
            ..Schedule::default()
        },
    )
}

/// Creates a timer's channel. A `due` of `None` is never reached.
pub fn started(due: Option<Instant>, period: Option<Period>) -> Receiver<Instant> {
    let mut schedule = Schedule {
        period,
        ..Schedule::default()
    };
    schedule.set_due(due);
    with_source(1, None, schedule)
}

#[track_caller]
pub fn period(period: Duration) -> Period {
    let nanos = period.as_nanos().try_into().unwrap_or(u64::MAX);
    Period::new(nanos).expect("a ticker's period cannot be zero")
}

/// Controls the channel of [`started`].
pub struct ChanTimer<'a>(&'a Channel<Instant>);

impl<'a> ChanTimer<'a> {
    pub fn of(receiver: &'a Receiver<Instant>) -> Self {
        Self(&receiver.channel)
    }

    /// Stops the timer and discards any tick. Returns whether one was due or still to come.
    pub fn stop(&self) -> bool {
        self.change(|schedule| schedule.deadline = None)
    }

    /// Stops it as [`stop`](Self::stop) does, and starts it again.
    pub fn reset(&self, due: Option<Instant>, period: Option<Period>) -> bool {
        self.change(|schedule| {
            schedule.period = period;
            schedule.set_due(due);
        })
    }

    pub fn missed(&self) -> u64 {
        let guard = Guard::enter();
        let mut state = self.0.state.lock(&guard);
        state.poll_clock();
        state.schedule().missed
    }

    #[inline]
    fn change(&self, change: impl FnOnce(&mut Schedule)) -> bool {
        let guard = Guard::enter();
        let mut state = self.0.state.lock(&guard);
        let was_pending = state.poll_clock() || state.schedule().deadline.is_some();
        while state.len > 0 {
            // SAFETY: it is this channel's state, locked.
            unsafe { self.0.exchange(&mut state, Side::Receive, &mut None, None) };
        }
        change(state.schedule());
        state.update_timer(guard.token());
        was_pending
    }
}
