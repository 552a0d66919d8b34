//! The goroutines that poll the stack when a frame arrives or one of the stack's deadlines comes.
//!
//! There is one for each priority. It does the work of that priority and above, so the Normal one
//! does whatever the others leave. An urgent one runs only while there is a [`Demand`] for it, and
//! only within its [`Budget`]. The waiters do not poll for themselves, since one frame would then
//! wake them all, and an unsent datagram has no waiter.
//!
//! A device signals only after it has been found empty. So every poller in demand hears each
//! signal, and then receives until the device is empty. A loopback device never signals, so whoever
//! sends and does not then find the device empty calls [`notify`] in its place.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use smoltcp::time::Instant;

use super::budget::Budget;
use super::stack::BatchEnd;
use super::waiters::{PRIORITIES, Waiters};
use super::{Error, Result, lock_started};
use crate::runtime::{self, WaitReason};
use crate::sync::Notify;
use crate::time::{self, BackgroundTimer};
use crate::{Builder, Priority, yield_now};

/// The length of the local run queue from which the stack holds off receiving.
const LONG_RUN_QUEUE: usize = 64;

const NAMES: [&str; PRIORITIES.len()] = [
    "runtime.netpoll",
    "runtime.netpoll.high",
    "runtime.netpoll.higher",
    "runtime.netpoll.highest",
];

static WAKE: [Notify; PRIORITIES.len()] = [const { Notify::new() }; _];
static DEMANDS: Waiters = Waiters::new();

/// Tells the network that its device has received a frame, or has room to send after having none.
/// Interrupt handlers may call it.
pub fn notify() {
    wake(Priority::Normal);
    in_demand().for_each(wake);
}

/// Has one poller look for work.
pub(super) fn wake(priority: Priority) {
    WAKE[priority as usize].notify_one();
}

/// The urgent pollers that are at work.
#[inline]
pub(super) fn in_demand() -> impl Iterator<Item = Priority> {
    DEMANDS.urgent()
}

/// Keeps the poller of a priority at work.
pub(super) struct Demand(Priority);

impl Demand {
    pub fn new(priority: Priority) -> Self {
        DEMANDS.add(priority);
        if priority > Priority::Normal {
            // It has missed the device's signals, or has deferred what is now wanted.
            wake(priority);
        }
        Self(priority)
    }

    pub fn priority(&self) -> Priority {
        self.0
    }
}

impl Drop for Demand {
    fn drop(&mut self) {
        DEMANDS.remove(self.0);
    }
}

/// Whether frames should stay in the device for now, where they keep their order. Waking more
/// readers would overflow the local run queue into the global one, which a busy core seldom polls.
pub(super) fn is_run_queue_long() -> bool {
    runtime::run_queue_len() >= LONG_RUN_QUEUE
}

/// Spawns the pollers that an earlier, failed start has not. They are all spawned now, so that no
/// wait needs memory. The Normal one polls once unprompted, which sends the first DHCP request.
pub(super) fn start() -> Result<()> {
    static SPAWNED: AtomicUsize = AtomicUsize::new(0);
    notify();
    for &priority in &PRIORITIES[SPAWNED.load(Relaxed)..] {
        let builder = Builder::new().name(NAMES[priority as usize]);
        let poller = builder
            .priority(priority)
            .go::<_, ()>(move || match priority {
                Priority::Normal => run_normal(),
                _ => run_urgent(priority),
            });
        poller.map(drop).or(Err(Error::OutOfMemory))?;
        SPAWNED.fetch_add(1, Relaxed);
    }
    Ok(())
}

fn wait(priority: Priority) {
    WAKE[priority as usize].wait_with_reason(WaitReason::Interrupt, None);
}

fn run_normal() -> ! {
    loop {
        wait(Priority::Normal);
        if is_run_queue_long() {
            yield_now();
        }
        loop {
            let end = lock_started().poll();
            if end == BatchEnd::Idle {
                break;
            }
            in_demand().for_each(wake);
            // An outranked batch goes on at once, or each urgent call would cost it a turn.
            if end == BatchEnd::Full {
                yield_now();
            }
        }
    }
}

fn run_urgent(priority: Priority) -> ! {
    let mut budget = Budget::new();
    loop {
        wait(priority);
        let mut had_work = false;
        while DEMANDS.has(priority) && !budget.is_spent() {
            had_work = budget.charge(|| lock_started().step(priority));
            if !had_work {
                break;
            }
            // Goroutines of the same priority, the waiter among them, do not preempt this.
            yield_now();
        }
        if had_work {
            notify();
        }
        if budget.is_spent() {
            budget.refill();
        }
    }
}

/// Wakes a poller at its next deadline. Ignored by deadlock detection.
pub(super) struct PollTimer {
    timer: BackgroundTimer,
    deadline: Option<Instant>,
}

impl PollTimer {
    pub fn new(priority: Priority) -> Self {
        Self {
            timer: BackgroundTimer::new(&WAKE[priority as usize]),
            deadline: None,
        }
    }

    /// Whether it is set for `deadline` or sooner.
    #[inline]
    pub fn fires_by(&self, deadline: Instant) -> bool {
        self.deadline.is_some_and(|current| current <= deadline)
    }

    /// Has the poller run at `deadline` or sooner. The timer is only ever moved earlier, since an
    /// early wake-up costs less than resetting it for every frame.
    #[inline]
    pub fn wake_by(&mut self, deadline: Instant) {
        if !self.fires_by(deadline) {
            self.reset(deadline);
        }
    }

    #[cold]
    fn reset(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
        let since_boot = Duration::from_micros(deadline.total_micros() as u64);
        let now = time::Instant::now();
        self.timer
            .reset(now + since_boot.saturating_sub(now.since_boot()));
    }

    /// Forgets a deadline that has passed, so that `wake_by` sets the timer again.
    pub fn clear_if_due(&mut self, now: Instant) {
        self.deadline.take_if(|deadline| *deadline <= now);
    }
}
