//! What sends on a timer's channel.
//!
//! The channel owns it, and its last receiver stops it. A tick is sent under the lock of the core's
//! timers, so once `alarm::cancel` has returned the tick is either in the buffer or not coming; that
//! is what makes stopping exact. Locks are taken in the order: control, timers, channel.

use alloc::boxed::Box;
use core::cell::Cell;
use core::num::NonZeroU64;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use super::Receiver;
use super::channel::Channel;
use super::state::{Patience, Side};
use crate::cpu::{Guard, SpinLock};
use crate::sched::clock::{self, Instant, NEVER};
use crate::sched::{Herald, Timer, alarm};

/// A ticker that nobody keeps up with rests for this long, or a short period would leave the core
/// no time outside its interrupt.
const REST: Duration = Duration::from_micros(100);

/// In nanoseconds.
pub type Period = NonZeroU64;

#[repr(C)]
pub struct Clockwork {
    timer: Herald,
    channel: Cell<NonNull<Channel<Instant>>>,
    /// Keeps those who start and stop the timer apart.
    control: SpinLock<()>,
    /// The first tick that has been neither sent nor missed. It is not kept in the counter's ticks,
    /// whose rounding would add up.
    due: Cell<Option<Instant>>,
    period: Cell<Option<Period>>,
    missed: AtomicU64,
}

// SAFETY: `channel` is set once, before anyone shares it. The other cells belong to `fire` while the
// timer is pending, and otherwise to the holder of `control`.
unsafe impl Sync for Clockwork {}
// SAFETY: as above.
unsafe impl Send for Clockwork {}

#[track_caller]
pub fn period(period: Duration) -> Period {
    let nanos = period.as_nanos().try_into().unwrap_or(u64::MAX);
    Period::new(nanos).expect("a ticker's period cannot be zero")
}

/// A timer's channel. A `due` of `None` lies beyond the end of the clock.
pub fn started(due: Option<Instant>, period: Option<Period>) -> Receiver<Instant> {
    let clockwork = Box::new(Clockwork {
        timer: Herald::new(fire, has_audience),
        channel: Cell::new(NonNull::dangling()),
        control: SpinLock::new(()),
        due: Cell::new(due),
        period: Cell::new(period),
        missed: AtomicU64::new(0),
    });
    let receiver = Receiver {
        channel: Channel::with(Some(1), Some(clockwork)),
    };
    let clockwork = Clockwork::of(&receiver);
    clockwork.channel.set(NonNull::from_ref(&receiver.channel));
    // SAFETY: it is new, and nobody else has it.
    unsafe { clockwork.start(&Guard::enter()) };
    receiver
}

impl Clockwork {
    pub fn of(receiver: &Receiver<Instant>) -> &Self {
        receiver
            .channel
            .clockwork
            .as_ref()
            .expect("it is a timer's channel")
    }

    /// Tells whether a tick was still to be received. None is afterwards.
    pub fn stop(&self) -> bool {
        let guard = Guard::enter();
        let _control = self.control.lock(&guard);
        // SAFETY: `control` is held.
        unsafe { self.withdraw(&guard) }
    }

    /// Stops it as [`stop`](Self::stop) does, and starts it again.
    pub fn reset(&self, due: Option<Instant>, period: Option<Period>) -> bool {
        let guard = Guard::enter();
        let _control = self.control.lock(&guard);
        // SAFETY: `control` is held, and the timer is idle between the two.
        unsafe {
            let was_pending = self.withdraw(&guard);
            self.due.set(due);
            self.period.set(period);
            self.start(&guard);
            was_pending
        }
    }

    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    /// # Safety
    /// Nobody else is starting or stopping the timer.
    unsafe fn withdraw(&self, guard: &Guard) -> bool {
        // SAFETY: the caller's promise.
        let mut withdrawn = unsafe { alarm::cancel(guard, self.timer()) };
        while self
            .channel()
            .transfer(Side::Receive, &mut None, Patience::None)
        {
            withdrawn = true;
        }
        withdrawn
    }

    /// # Safety
    /// The timer is idle, and nobody else is starting or stopping it.
    unsafe fn start(&self, guard: &Guard) {
        let deadline = self.due.get().map_or(NEVER, Instant::deadline);
        let now = clock::now();
        // A tick that is due can be received at once, without waiting for the interrupt.
        let next = if deadline <= now {
            self.tick(now)
        } else {
            Some(deadline)
        };
        if let Some(deadline) = next {
            // SAFETY: the caller's promise; the last receiver stops it before the channel goes.
            unsafe { alarm::start(guard, self.timer(), deadline) };
        }
    }

    /// Sends the tick that is due, and returns the deadline of the next.
    fn tick(&self, now: u64) -> Option<u64> {
        let due = self.due.get()?;
        let sent = self
            .channel()
            .transfer(Side::Send, &mut Some(due), Patience::None);
        let period = self.period.get()?;
        let late = Instant::at_tick(now).duration_since(due).as_nanos() as u64;
        let skipped = late / period;
        self.missed.fetch_add(skipped + u64::from(!sent), Relaxed);
        let next = due.checked_add(Duration::from_nanos(
            period.get().saturating_mul(skipped + 1),
        ));
        self.due.set(next);
        let rested = if sent { 0 } else { now + clock::ticks(REST) };
        Some(next.map_or(NEVER, Instant::deadline).max(rested))
    }

    fn timer(&self) -> NonNull<Timer> {
        NonNull::from_ref(self).cast()
    }

    fn channel(&self) -> &Channel<Instant> {
        // SAFETY: the channel owns this.
        unsafe { self.channel.get().as_ref() }
    }
}

unsafe fn fire(timer: NonNull<Timer>, _: &Guard, now: u64) -> Option<u64> {
    // SAFETY: only a `Clockwork`, which begins with its timer, uses this function.
    unsafe { timer.cast::<Clockwork>().as_ref() }.tick(now)
}

unsafe fn has_audience(timer: NonNull<Timer>, guard: &Guard) -> bool {
    // SAFETY: as in `fire`.
    let channel = unsafe { timer.cast::<Clockwork>().as_ref() }.channel();
    !channel.state.lock(guard).queue(Side::Receive).is_empty()
}
