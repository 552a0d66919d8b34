//! The check that no runnable goroutine waits behind a lower one for longer than the bound.
//!
//! A probe at each urgent priority waits for deadlines in every way there is, and publishes them. A
//! worker that finds itself running while a higher probe is overdue has caught the scheduler out. The
//! Highest probe also times itself, which catches a step that keeps the core too long.
//!
//! That means something only on one core under `--icount`. Elsewhere no probe is started.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use gobare::chan::{self, Receiver, Sender, TryRecvError};
use gobare::context::Context;
use gobare::sync::{Notify, Semaphore};
use gobare::time::{Duration, Instant, sleep_until};
use gobare::{JoinHandle, Priority, select};

use crate::support::{BOUND, Rng, go_at, own_priority, us};

const URGENT: [Priority; 3] = [Priority::High, Priority::Higher, Priority::Highest];
const NOT_DUE: u64 = u64::MAX;

static IS_PROBING: AtomicBool = AtomicBool::new(false);
/// When each probe must be running, in nanoseconds since boot.
static DUE: [AtomicU64; 3] = [const { AtomicU64::new(NOT_DUE) }; 3];
/// When the program's own handler or critical section last ended. The bound leaves those out.
static UNMASKED_AT: AtomicU64 = AtomicU64::new(0);

fn nanos(instant: Instant) -> u64 {
    instant.since_boot().as_nanos() as u64
}

/// A priority for a goroutine of the mixture. While there are probes, Highest is theirs alone.
pub fn any(rng: &mut Rng) -> Priority {
    let urgent = &URGENT[..3 - usize::from(IS_PROBING.load(Relaxed))];
    *urgent.get(rng.below(6)).unwrap_or(&Priority::Normal)
}

/// For the end of a handler or critical section.
pub fn note_unmasking() {
    UNMASKED_AT.store(nanos(Instant::now()), Relaxed);
}

/// How long the probe with this index has been kept waiting at `now`.
fn lateness(index: usize, now: Instant) -> Duration {
    let since = DUE[index].load(Relaxed).max(UNMASKED_AT.load(Relaxed));
    Duration::from_nanos(nanos(now).saturating_sub(since))
}

/// Checks that the caller is not running ahead of a higher probe.
pub fn check() {
    let now = Instant::now();
    for (index, priority) in URGENT.into_iter().enumerate() {
        // The caller's priority may fall at any time, so the deadline is read again after it.
        if lateness(index, now) > BOUND && own_priority() < priority {
            let late = lateness(index, now);
            assert!(late <= BOUND, "{priority:?} has waited {late:?}");
        }
    }
}

/// The probes, which run until this is dropped.
pub struct Probes {
    stop: Sender<()>,
    goroutines: Vec<JoinHandle<()>>,
}

impl Probes {
    pub fn start(seed: u64) -> Self {
        IS_PROBING.store(true, Relaxed);
        let (stop, stopped) = chan::bounded(0);
        let start = |index: usize| {
            let (stopped, rng) = (stopped.clone(), Rng::new(seed ^ index as u64));
            go_at(URGENT[index], move || probe(index, &stopped, rng))
        };
        let goroutines = Vec::from_iter((0..URGENT.len()).map(start));
        Self { stop, goroutines }
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.stop.close();
        self.goroutines.drain(..).for_each(JoinHandle::join);
    }
}

fn probe(index: usize, stopped: &Receiver<()>, mut rng: Rng) {
    let (notify, semaphore) = (Notify::new(), Semaphore::new(0));
    while stopped.try_recv() != Err(TryRecvError::Disconnected) {
        let due = Instant::now() + us(50) + rng.duration_below(us(200));
        let timer = chan::at(due);
        let (context, _cancel) = Context::background().with_deadline(due);
        // Setting those up may have taken longer than the wait.
        DUE[index].store(nanos(due.max(Instant::now())), Relaxed);
        match rng.below(6) {
            0 => sleep_until(due),
            1 => _ = stopped.recv_deadline(due),
            2 => _ = notify.wait_deadline(due),
            3 => _ = semaphore.try_acquire_until(due),
            4 => _ = context.done().recv(),
            _ => select! { recv(timer) -> _ => {}, recv(stopped) -> _ => {} },
        }
        let late = lateness(index, Instant::now());
        DUE[index].store(NOT_DUE, Relaxed);
        assert!(
            URGENT[index] < Priority::Highest || late <= BOUND,
            "Highest was {late:?} late"
        );
    }
}
