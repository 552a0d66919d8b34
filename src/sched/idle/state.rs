//! The idle state: which cores are idle or spinning, and which Ps are free. It is Go's `sched.midle`,
//! `sched.pidle` and `sched.nmspinning`, under the *idle lock*. Only this file changes its fields.

#![forbid(unsafe_code)]

use crate::cpu::atomic::{AtomicU8, Ordering::*, fence};
use crate::cpu::{CpuSet, Guard, MAX_CORES, ONLINE, SpinLock};

static IDLE: Idle = Idle {
    wake_for: AtomicU8::new(0),
    state: SpinLock::new(State::new()),
};

struct Idle {
    /// The kinds of [`Work`] that an idle core should be woken for. It is derived from `state`, so
    /// that the fast path needs no lock.
    wake_for: AtomicU8,
    state: SpinLock<State>,
}

/// Where new work was put.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Work {
    Queued = 1,
    RunNext = 2,
}

/// Whether `work`, which the caller has just added or seen, calls for [`State::wake_unless_spinning`].
#[inline(always)]
pub(super) fn needs_wakeup(work: Work) -> bool {
    fence(SeqCst);
    IDLE.wake_for.load(Relaxed) & work as u8 != 0
}

/// Reads or changes the state. What the caller reads afterwards is ordered after the change.
#[inline]
pub(super) fn with_state<R>(guard: &Guard, change: impl FnOnce(&mut State) -> R) -> R {
    let mut state = IDLE.state.lock(guard);
    let result = change(&mut state);
    IDLE.wake_for.store(state.wake_for(), Relaxed);
    drop(state);
    fence(SeqCst);
    result
}

/// A copy of the state.
#[inline]
pub fn snapshot(guard: &Guard) -> State {
    with_state(guard, |state| *state)
}

/// What an idle core is woken with (Go's `m.nextp` and `m.spinning`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wakeup {
    /// `None` for a reserved core, which runs its pinned goroutines without a P.
    pub p: Option<u8>,
    pub spinning: bool,
}

/// The outcome of [`State::wake_core`].
#[derive(Debug, PartialEq, Eq)]
pub(super) enum WakeResult {
    AlreadyAwake,
    /// It has a [`Wakeup`], and must be interrupted.
    Woken,
    /// It will get the next P that is released.
    WaitsForP,
}

/// A method that returns a core has given that core a [`Wakeup`]; the caller must interrupt it.
#[derive(Clone, Copy)]
pub struct State {
    /// The Ps that GOMAXPROCS allows.
    allowed: CpuSet,
    /// The Ps that a core has, or has been given in a [`Wakeup`].
    owned: CpuSet,
    idle: CpuSet,
    /// The idle cores that are not even handling an interrupt.
    in_wfi: CpuSet,
    reserved: CpuSet,
    /// The idle cores that have a pinned goroutine to run and no P.
    waiting_for_p: CpuSet,
    spinning: u8,
    watcher: Option<u8>,
    wakeups: [Option<Wakeup>; MAX_CORES],
}

/// What anyone may read from a [`snapshot`].
impl State {
    pub fn free_ps(&self) -> CpuSet {
        self.allowed - self.owned
    }

    pub fn owned_ps(&self) -> CpuSet {
        self.owned
    }

    pub fn idle_cores(&self) -> CpuSet {
        self.idle
    }

    pub fn spinning_count(&self) -> usize {
        self.spinning.into()
    }
}

/// Ps.
impl State {
    pub(super) const fn new() -> Self {
        Self {
            allowed: CpuSet::EMPTY,
            owned: CpuSet::EMPTY,
            idle: CpuSet::EMPTY,
            in_wfi: CpuSet::EMPTY,
            reserved: CpuSet::EMPTY,
            waiting_for_p: CpuSet::EMPTY,
            spinning: 0,
            watcher: None,
            wakeups: [None; MAX_CORES],
        }
    }

    pub(super) fn allow_ps(&mut self, count: usize) {
        self.allowed = CpuSet::first(count);
    }

    pub(super) fn has_excess_ps(&self) -> bool {
        !(self.owned - self.allowed).is_empty()
    }

    /// Takes a free P for `core`, if possible `preferred`. A reserved core gets none.
    pub(super) fn acquire_p(&mut self, core: usize, preferred: usize) -> Option<usize> {
        if self.reserved.contains(core) {
            return None;
        }
        let p = self.free_ps().next_from(preferred)?;
        self.owned.insert(p);
        Some(p)
    }

    /// Frees a P whose queue is empty. A core that waits for a P gets one.
    #[must_use]
    pub(super) fn release_p(&mut self, p: usize, from: usize) -> Option<usize> {
        self.owned.remove(p);
        self.give_p_to_waiting_core(from)
    }

    /// The next core after `from` that waits for a P, so that such cores are served in rotation.
    pub(super) fn next_waiting_core(&self, from: usize) -> Option<usize> {
        self.waiting_for_p.next_from(from)
    }

    #[must_use]
    pub(super) fn give_p_to_waiting_core(&mut self, from: usize) -> Option<usize> {
        let core = self.next_waiting_core(from)?;
        let p = self.acquire_p(core, from)?;
        Some(self.wake(core, Some(p), false))
    }

    /// Passes a P, with its queue, to a core that waits for one, or else to any idle core.
    #[must_use]
    pub(super) fn pass_p(&mut self, p: usize, from: usize) -> Option<usize> {
        let core = self
            .next_waiting_core(from)
            .or_else(|| self.best_idle_core(from))?;
        Some(self.wake(core, Some(p), false))
    }

    /// Reserves `core`, unless that would leave no other.
    pub(super) fn reserve(&mut self, core: usize) -> bool {
        let mut reserved = self.reserved;
        reserved.insert(core);
        if reserved == ONLINE.get() {
            return false;
        }
        self.reserved = reserved;
        self.waiting_for_p.remove(core);
        self.stop_watching(core);
        true
    }
}

/// Waking cores.
impl State {
    fn available_cores(&self) -> CpuSet {
        self.idle - self.reserved
    }

    fn wake_for(&self) -> u8 {
        if self.free_ps().is_empty() || self.available_cores().is_empty() || self.spinning != 0 {
            0
        } else if self.watcher.is_some() {
            Work::Queued as u8
        } else {
            Work::Queued as u8 | Work::RunNext as u8
        }
    }

    fn wake(&mut self, core: usize, p: Option<usize>, spinning: bool) -> usize {
        // The watcher wakes as a spinning core: when that stops spinning, it rechecks the queues.
        let spinning = self.stop_watching(core) || spinning;
        self.spinning += u8::from(spinning);
        self.idle.remove(core);
        self.in_wfi.remove(core);
        self.waiting_for_p.remove(core);
        let p = p.map(|p| p as u8);
        self.wakeups[core] = Some(Wakeup { p, spinning });
        core
    }

    /// The caller's own core, which needs no interrupt; else the watcher, which wakes soon anyway.
    fn best_idle_core(&self, from: usize) -> Option<usize> {
        match self.watcher {
            Some(watcher) if !self.available_cores().contains(from) => Some(watcher.into()),
            _ => self.available_cores().next_from(from),
        }
    }

    /// Wakes a core to search for work, if there is a P for it.
    #[must_use]
    pub(super) fn wake_any(&mut self, from: usize) -> Option<usize> {
        let core = self.best_idle_core(from)?;
        let p = self.acquire_p(core, core)?;
        Some(self.wake(core, Some(p), true))
    }

    /// Like [`wake_any`](Self::wake_any), unless a core is searching already.
    #[must_use]
    pub(super) fn wake_unless_spinning(&mut self, from: usize) -> Option<usize> {
        (self.spinning == 0).then(|| self.wake_any(from))?
    }

    /// Wakes `core` for a goroutine that is pinned to it.
    #[must_use]
    pub(super) fn wake_core(&mut self, core: usize) -> WakeResult {
        if !self.idle.contains(core) {
            return WakeResult::AlreadyAwake;
        }
        let p = self.acquire_p(core, core);
        if p.is_none() && !self.reserved.contains(core) {
            self.waiting_for_p.insert(core);
            return WakeResult::WaitsForP;
        }
        self.wake(core, p, false);
        WakeResult::Woken
    }
}

/// A core's own changes.
impl State {
    pub(super) fn start_spinning(&mut self) {
        self.spinning += 1;
    }

    pub(super) fn stop_spinning(&mut self) {
        self.spinning -= 1;
    }

    /// Makes `core` idle, and frees its P as [`release_p`](Self::release_p) does. It becomes the
    /// watcher if one is needed.
    #[must_use]
    pub(super) fn go_idle(
        &mut self,
        core: usize,
        p: Option<usize>,
        was_spinning: bool,
    ) -> Option<usize> {
        self.spinning -= u8::from(was_spinning);
        self.idle.insert(core);
        let woken = p.and_then(|p| self.release_p(p, core));
        if self.watcher.is_none() && self.needs_watcher() && !self.reserved.contains(core) {
            self.watcher = Some(core as u8);
        }
        woken
    }

    pub(super) fn take_wakeup(&mut self, core: usize) -> Option<Wakeup> {
        self.wakeups[core].take()
    }

    /// Notes that `core` is about to enter WFI. Returns whether every core then is, and none has been
    /// woken.
    pub(super) fn enter_wfi(&mut self, core: usize) -> bool {
        if self.idle.contains(core) {
            self.in_wfi.insert(core);
        }
        self.in_wfi == ONLINE.get()
    }

    pub(super) fn leave_wfi(&mut self, core: usize) {
        self.in_wfi.remove(core);
    }

    /// Whether some P is busy, and another is free to take work from it.
    pub(super) fn needs_watcher(&self) -> bool {
        !self.owned.is_empty() && !self.free_ps().is_empty()
    }

    pub(super) fn is_watcher(&self, core: usize) -> bool {
        self.watcher == Some(core as u8)
    }

    /// Returns whether `core` was the watcher.
    pub(super) fn stop_watching(&mut self, core: usize) -> bool {
        let was_watcher = self.is_watcher(core);
        if was_watcher {
            self.watcher = None;
        }
        was_watcher
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
