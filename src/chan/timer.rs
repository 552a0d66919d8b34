//! The timer that sends on the channel of `after`, `tick`, a `Timer` or a `Ticker`.
//!
//! The channel owns the timer, and dropping the last receiver stops it. The timer's callback sends
//! the tick, so once the timer is stopped, a tick is either in the buffer or will never come.
//! Draining the buffer then gives Go 1.23's guarantee of no stale ticks.

use alloc::boxed::Box;
use core::num::NonZeroU64;
use core::pin::Pin;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use super::Receiver;
use super::channel::Channel;
use super::state::{Side, Timeout};
use crate::cpu::Guard;
use crate::cpu::clock::{self, Instant, NEVER};
use crate::sched::WaitReason;
use crate::timer::{Callback, Stopped, Timer};

/// After a tick that found the channel full, the next comes no sooner than this. Otherwise an unread
/// ticker with a short period would leave the core no time outside its interrupt.
const MIN_DELAY_WHEN_FULL: Duration = Duration::from_micros(100);

/// In nanoseconds.
pub type Period = NonZeroU64;

pub struct ChanTimer(Pin<Box<Timer<SendTick, Schedule>>>);

struct SendTick {
    missed: AtomicU64,
}

struct Schedule {
    /// The channel that owns the timer. It is set before the timer is first started.
    channel: NonNull<Channel<Instant>>,
    /// When the next tick is due. An `Instant` rather than a counter value, whose rounding errors
    /// would accumulate.
    due: Option<Instant>,
    period: Option<Period>,
}

// SAFETY: a channel of `Instant`s is `Sync`.
unsafe impl Send for Schedule {}

#[track_caller]
pub fn period(period: Duration) -> Period {
    let nanos = period.as_nanos().try_into().unwrap_or(u64::MAX);
    Period::new(nanos).expect("a ticker's period cannot be zero")
}

/// Creates a timer's channel and starts the timer. A `due` of `None` is never reached.
pub fn started(due: Option<Instant>, period: Option<Period>) -> Receiver<Instant> {
    let (missed, channel) = (AtomicU64::new(0), NonNull::dangling());
    let schedule = Schedule {
        channel,
        due,
        period,
    };
    let timer = ChanTimer(Box::pin(Timer::new(SendTick { missed }, schedule)));
    let receiver = Receiver {
        channel: Channel::with(Some(1), Some(timer)),
    };
    let (timer, guard) = (ChanTimer::of(&receiver), Guard::enter());
    let mut stopped = timer.0.as_ref().stop(&guard);
    stopped.channel = NonNull::from_ref(&receiver.channel);
    timer.start(stopped);
    drop(guard);
    receiver
}

impl ChanTimer {
    pub fn of(receiver: &Receiver<Instant>) -> &Self {
        let timer = receiver.channel.timer.as_ref();
        timer.expect("it is a timer's channel")
    }

    /// Stops the timer and discards any buffered tick. Returns whether a tick was pending or
    /// buffered.
    pub fn stop(&self) -> bool {
        Self::discard_tick(&self.0.as_ref().stop(&Guard::enter()))
    }

    /// Stops it as [`stop`](Self::stop) does, and starts it again.
    pub fn reset(&self, due: Option<Instant>, period: Option<Period>) -> bool {
        let guard = Guard::enter();
        let mut stopped = self.0.as_ref().stop(&guard);
        let was_pending = Self::discard_tick(&stopped);
        (stopped.due, stopped.period) = (due, period);
        self.start(stopped);
        was_pending
    }

    pub fn missed(&self) -> u64 {
        self.0.callback().missed.load(Relaxed)
    }

    /// Empties the channel, and returns whether a tick was there or was still to be sent.
    fn discard_tick(stopped: &Stopped<SendTick, Schedule>) -> bool {
        let (mut was_pending, channel) = (stopped.was_pending(), stopped.channel());
        while channel.recv(WaitReason::ChanReceive, &mut None, Timeout::Immediate) {
            was_pending = true;
        }
        was_pending
    }

    fn start(&self, mut stopped: Stopped<SendTick, Schedule>) {
        let (deadline, now) = (stopped.due.map_or(NEVER, Instant::deadline), clock::now());
        // A tick that is due can be received at once, without waiting for the interrupt.
        let next = if deadline <= now {
            self.0.callback().send(&mut stopped, now)
        } else {
            Some(deadline)
        };
        if let Some(deadline) = next {
            stopped.start(deadline);
        }
    }
}

impl Schedule {
    fn channel(&self) -> &Channel<Instant> {
        // SAFETY: the channel owns the timer, and its last receiver stops that before it is dropped.
        unsafe { self.channel.as_ref() }
    }
}

impl SendTick {
    /// Sends the tick that is due, and returns the deadline of the next.
    fn send(&self, schedule: &mut Schedule, now: u64) -> Option<u64> {
        let due = schedule.due?;
        let sent = schedule.channel().send(&mut Some(due), Timeout::Immediate);
        let period = schedule.period?;
        let late = Instant::at_tick(now).duration_since(due).as_nanos() as u64;
        let skipped = late / period;
        self.missed.fetch_add(skipped + u64::from(!sent), Relaxed);
        let step = Duration::from_nanos(period.get().saturating_mul(skipped + 1));
        schedule.due = due.checked_add(step);
        let earliest = match sent {
            true => 0,
            false => now + clock::ticks(MIN_DELAY_WHEN_FULL),
        };
        Some(schedule.due.map_or(NEVER, Instant::deadline).max(earliest))
    }
}

impl Callback<Schedule> for SendTick {
    const BACKGROUND: bool = true;

    fn expire(&self, schedule: &mut Schedule, _: &Guard, now: u64) -> Option<u64> {
        self.send(schedule, now)
    }

    fn has_waiters(&self, schedule: &Schedule, guard: &Guard) -> bool {
        let mut state = schedule.channel().state.lock(guard);
        !state.queue(Side::Receive).is_empty()
    }
}
