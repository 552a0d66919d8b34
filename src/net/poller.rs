//! The goroutine that serves the stack when a frame arrives or one of its deadlines comes.

use core::mem;
use core::ptr::{self, NonNull};

use smoltcp::time::Instant;

use super::stack::Stack;
use super::{Error, Result};
use crate::cpu::{Guard, SpinLock};
use crate::goroutine::Builder;
use crate::sched::park::yield_now;
use crate::sched::wait_queue::WaitQueue;
use crate::sched::{Timer, WaitReason, alarm, clock, p};
use crate::sync::Mutex;

const CROWD: usize = 64;

struct Bell {
    rung: bool,
    poller: WaitQueue,
}

static BELL: SpinLock<Bell> = SpinLock::new(Bell {
    rung: true,
    poller: WaitQueue::new(),
});

/// Tells the network that its device has received a frame, or has room to send after having none.
/// Interrupt handlers may call it.
pub fn notify() {
    ring(&Guard::enter());
}

fn ring(guard: &Guard) {
    let mut bell = BELL.lock(guard);
    let poller = bell.poller.claim();
    bell.rung = poller.is_none();
    drop(bell);
    if let Some(poller) = poller {
        poller.wake(guard);
    }
}

fn wait_for_bell() {
    let mut guard = Guard::enter();
    let mut bell = BELL.lock(&guard);
    if !mem::take(&mut bell.rung) {
        let enqueued = bell
            .poller
            .enqueue(&guard, WaitReason::Interrupt, ptr::null_mut(), None);
        drop(bell);
        enqueued.park(&mut guard, |_, _| {});
    }
}

/// Whether this core has enough to run. Frames should then stay in the device, in order: waking
/// more readers would spill some onto the global queue, which a busy core seldom visits.
pub(super) fn is_core_crowded() -> bool {
    p::queued_here() >= CROWD
}

pub(super) fn start(stack: fn() -> &'static Mutex<Stack>) -> Result<()> {
    let serve = move || loop {
        wait_for_bell();
        if is_core_crowded() {
            yield_now();
        }
        while stack().lock().poll() {
            yield_now();
        }
    };
    let poller = Builder::new().name("runtime.netpoll").go::<_, ()>(serve);
    poller.map(drop).or(Err(Error::OutOfMemory))
}

/// Rings the bell at a time. Like every timer of the runtime's own, it hides no deadlock.
pub(super) struct Alarm {
    timer: &'static Timer,
    set_for: Option<Instant>,
}

impl Alarm {
    pub fn new() -> Self {
        fn fire(_: NonNull<Timer>, guard: &Guard, _: u64) -> Option<u64> {
            ring(guard);
            None
        }
        let timer = alloc::boxed::Box::leak(Timer::new(fire).background(true).into());
        Self {
            timer,
            set_for: None,
        }
    }

    /// Has the poller run at `time` or sooner. A ring that comes too soon costs less than moving
    /// the timer for every frame would.
    #[inline]
    pub fn ring_by(&mut self, time: Instant) {
        if self.set_for.is_some_and(|set_for| set_for <= time) {
            return;
        }
        self.set_for = Some(time);
        let since_boot = core::time::Duration::from_micros(time.total_micros() as u64);
        let now = clock::Instant::now();
        let deadline = now + since_boot.saturating_sub(now.since_boot());
        let (guard, timer) = (Guard::enter(), NonNull::from_ref(self.timer));
        // SAFETY: the timer lasts for good, only this borrow reaches it, and cancelling idles it.
        unsafe {
            alarm::cancel(&guard, timer);
            alarm::start(&guard, timer, deadline.deadline());
        }
    }

    /// Notes that the poller is running.
    pub fn heard(&mut self, now: Instant) {
        self.set_for.take_if(|set_for| *set_for <= now);
    }
}
