//! A core with nothing to run: it sleeps in WFI with no tick, serves interrupts, and may keep watch.
//! The last core to fall quiet looks for deadlock.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use super::clock::{self, NEVER};
use super::idle::{Grant, State, Work, bit};
use super::m::{M, ONLINE, RESERVED};
use super::p::{Held, P};
use super::wake::{self, IDLE};
use super::{alarm, interrupt, preempt, search};
use crate::arch::interrupts;
use crate::cpu::Guard;
use crate::heap;
use crate::vm::scavenger;

const NAP: Duration = Duration::from_micros(100);

static WAKE_SOURCES: AtomicUsize = AtomicUsize::new(0);

/// While one of these exists, an interrupt may yet wake a goroutine, so the program is not
/// deadlocked however idle it is.
#[derive(Debug)]
pub struct WakeSource(());

impl WakeSource {
    pub fn new() -> Self {
        WAKE_SOURCES.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for WakeSource {
    fn drop(&mut self) {
        WAKE_SOURCES.fetch_sub(1, Relaxed);
    }
}

/// Gives up the P and sleeps until there is reason to run. Returns whether it is then a spinner.
pub(super) fn until_granted(guard: &Guard, spinning: bool) -> bool {
    let m = M::current(guard);
    let core = m.index();
    let proc = Held::current(guard).map(|held| held.let_go() as u8);
    let (woken, watching) = IDLE.with(guard, |idle| {
        (
            idle.fall_asleep(core, Grant { proc, spinning }),
            idle.is_watcher(core),
        )
    });
    interrupt::wake(guard, woken);
    if let Some(priority) = m.pinned.highest() {
        wake::for_pinned(guard, m, priority);
    }
    wake::for_waiting_work(guard);

    m.usage.set_awake(false);
    scavenger::note_activity();
    let mut watch = watching.then(Watch::begin);
    let grant = loop {
        if let Some(grant) = IDLE.with(guard, |idle| idle.take_grant(core)) {
            break grant;
        }
        doze(guard, watch.as_ref().map_or(NEVER, |watch| watch.until));
        if watch
            .as_ref()
            .is_some_and(|watch| clock::now() >= watch.until)
        {
            watch = watch.and_then(|watch| watch.look(guard));
        }
    };
    m.usage.set_awake(true);
    m.alarm.own_deadline.set(clock::now() + preempt::slice());
    alarm::rearm(guard);
    if let Some(proc) = grant.proc {
        Held::take(guard, proc.into());
    }
    grant.spinning
}

/// Waits for one interrupt, until `deadline` at the latest, and serves it.
fn doze(guard: &Guard, deadline: u64) {
    unsafe extern "Rust" {
        safe fn gobare_deadlock() -> !;
    }
    let m = M::current(guard);
    let chores = if RESERVED.has(m) {
        NEVER
    } else {
        scavenger::before_sleep(guard, deadline, heap::drain_caches)
    };
    m.alarm.own_deadline.set(deadline.min(chores));
    alarm::end_slack(guard);
    alarm::rearm(guard);
    let deadlocked = IDLE.with(guard, |idle| {
        idle.quiet |= idle.sleeping & bit(m.index());
        is_deadlocked(guard, idle)
    });
    if deadlocked {
        gobare_deadlock();
    }
    // SAFETY: the wait does not allocate, and no handler runs while the guard is held.
    unsafe { heap::with_cache_offered(guard, interrupts::wait) };
    IDLE.with(guard, |idle| idle.quiet &= !bit(m.index()));
    interrupt::serve(guard, None);
    guard.core().in_handler.store(false, Relaxed);
}

/// Whether nothing can ever run again.
///
/// A core must take the lock of `IDLE` to stop being quiet, so nothing changes while that is held:
/// no goroutine is between a timer or handler that woke it and a queue.
fn is_deadlocked(guard: &Guard, idle: &mut State) -> bool {
    // The locks of timers and channels come before `IDLE`, but no quiet core holds one.
    idle.quiet == ONLINE.get()
        && WAKE_SOURCES.load(Relaxed) == 0
        && !alarm::is_awaited(guard, &mut idle.overtime)
}

/// One nap of the watcher.
struct Watch {
    until: u64,
    switches: u32,
}

impl Watch {
    fn begin() -> Self {
        Self {
            until: clock::after(NAP),
            switches: Self::all_switches(),
        }
    }

    fn all_switches() -> u32 {
        P::all().iter().map(P::switches).fold(0, u32::wrapping_add)
    }

    /// Goes for a run-next that has been left waiting. Returns the next nap, unless hand-offs have
    /// stopped.
    fn look(self, guard: &Guard) -> Option<Self> {
        let neglected = P::all().iter().any(|p| search::neglected_next(p).is_some());
        let next = Self::begin();
        let watching = IDLE.with(guard, |idle| {
            let active = idle.is_worth_watching() && (neglected || next.switches != self.switches);
            let core = guard.core_index();
            if idle.is_watcher(core) && !active {
                idle.watcher = None;
            }
            idle.is_watcher(core)
        });
        if !watching {
            wake::for_waiting_work(guard);
        } else if neglected {
            wake::for_work(guard, Work::Queued);
        }
        watching.then_some(next)
    }
}
