//! The goroutine that polls the stack when a frame arrives or one of the stack's deadlines comes.

use core::time::Duration;

use smoltcp::time::Instant;

use super::stack::Stack;
use super::{Error, Result};
use crate::runtime::{self, WaitReason};
use crate::sync::{Mutex, Notify};
use crate::time::{self, BackgroundTimer};
use crate::{Builder, yield_now};

/// The length of the local run queue from which the stack holds off receiving.
const LONG_RUN_QUEUE: usize = 64;

/// Wakes the poller. The device's driver and the [`PollTimer`] signal it.
pub(super) static WAKE: Notify = Notify::new();

/// Tells the network that its device has received a frame, or has room to send after having none.
/// Interrupt handlers may call it.
pub fn notify() {
    WAKE.notify_one();
}

/// Whether frames should stay in the device for now, where they keep their order. Waking more
/// readers would overflow the local run queue into the global one, which a busy core seldom polls.
pub(super) fn is_run_queue_long() -> bool {
    runtime::run_queue_len() >= LONG_RUN_QUEUE
}

/// Spawns the poller. It polls once unprompted, which sends the first DHCP request.
pub(super) fn start(stack: fn() -> &'static Mutex<Stack>) -> Result<()> {
    notify();
    let run = move || loop {
        WAKE.wait_with_reason(WaitReason::Interrupt, None);
        if is_run_queue_long() {
            yield_now();
        }
        while stack().lock().poll() {
            yield_now();
        }
    };
    let poller = Builder::new().name("runtime.netpoll").go::<_, ()>(run);
    poller.map(drop).or(Err(Error::OutOfMemory))
}

/// Wakes the poller at the stack's next deadline. Ignored by deadlock detection.
pub(super) struct PollTimer {
    timer: BackgroundTimer,
    deadline: Option<Instant>,
}

impl PollTimer {
    pub fn new() -> Self {
        Self {
            timer: BackgroundTimer::new(&WAKE),
            deadline: None,
        }
    }

    /// Has the poller run at `deadline` or sooner. The timer is only ever moved earlier, since an
    /// early wake-up costs less than resetting it for every frame.
    #[inline]
    pub fn wake_by(&mut self, deadline: Instant) {
        if self.deadline.is_some_and(|current| current <= deadline) {
            return;
        }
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
