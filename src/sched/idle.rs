//! Which cores sleep, which Ps are free, and who must be woken.
//!
//! The danger is a core that falls asleep just as work becomes ready. Each side writes, passes a
//! full barrier, and then reads what the other wrote, so at least one of them notices:
//!
//! - Whoever adds work then calls [`Idle::needs_waking`]. It says no while a core is spinning in
//!   search of work, since that core will find it or look again.
//! - Whoever changes anything here looks at every queue again afterwards. So a spinner that has
//!   found work wakes the next if more waits, and parallelism grows one core at a time.
//!
//! Waking a core for a goroutine in run-next is usually a waste, since its waker is about to park
//! and run it. So while Ps are busy one sleeper is the *watcher*: it naps and looks for a run-next
//! that has been left waiting, and meanwhile filling run-next wakes nobody.
//!
//! A free P has an empty queue. A core is woken by granting it a P, so it never wakes in vain for
//! want of one.

use crate::cpu::atomic::{AtomicU8, Ordering::*, const_unless_loom, fence};
use crate::cpu::{Guard, MAX_CORES, SpinLock};

/// A set of cores or of Ps.
pub type Set = u8;
const _: () = assert!(MAX_CORES <= Set::BITS as usize);

pub const fn bit(index: usize) -> Set {
    1 << index
}

/// The member of `set` that is `index`, or else the next one round.
pub fn nearest(set: Set, index: usize) -> Option<usize> {
    (set != 0).then(|| (index + set.rotate_right(index as u32).trailing_zeros() as usize) % 8)
}

/// Where new work was put.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Work {
    Queued = 1,
    RunNext = 2,
}

/// What a sleeping core is woken with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// `None` for a reserved core, which runs its own goroutines without a P.
    pub proc: Option<u8>,
    pub spinning: bool,
}

/// The outcome of [`State::wake_core`].
#[derive(Debug, PartialEq, Eq)]
pub enum Summons {
    AwakeAlready,
    Granted,
    /// It will get the next P that is given up.
    WantsProc,
}

pub struct Idle {
    /// The kinds of [`Work`] that a sleeper should be woken for, kept in step with `state`.
    wake_for: AtomicU8,
    state: SpinLock<State>,
}

#[derive(Clone, Copy)]
pub struct State {
    /// The Ps that GOMAXPROCS allows.
    pub allowed: Set,
    /// The Ps that a core has or has been granted.
    pub held: Set,
    pub sleeping: Set,
    /// The sleepers that are not even serving an interrupt.
    pub quiet: Set,
    pub reserved: Set,
    /// The sleepers that have a pinned goroutine to run and no P.
    pub wanting: Set,
    pub spinning: u8,
    pub watcher: Option<u8>,
    /// For the search for deadlock. It returns to zero whenever a core has something to run.
    pub overtime: u64,
    grants: [Option<Grant>; MAX_CORES],
}

impl Idle {
    const_unless_loom! {
        pub fn new() -> Self {
            let state = State {
                allowed: 0,
                held: 0,
                sleeping: 0,
                quiet: 0,
                reserved: 0,
                wanting: 0,
                spinning: 0,
                watcher: None,
                overtime: 0,
                grants: [None; MAX_CORES],
            };
            Self { wake_for: AtomicU8::new(0), state: SpinLock::new(state) }
        }
    }

    /// Whether `work`, which the caller has just added or seen, calls for [`State::wake_spinner`].
    #[inline(always)]
    pub fn needs_waking(&self, work: Work) -> bool {
        fence(SeqCst);
        self.wake_for.load(Relaxed) & work as u8 != 0
    }

    /// Reads or changes the state. What the caller reads afterwards is ordered after the change.
    #[inline]
    pub fn with<R>(&self, guard: &Guard, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock(guard);
        let result = change(&mut state);
        self.wake_for.store(state.wake_for(), Relaxed);
        drop(state);
        fence(SeqCst);
        result
    }
}

impl State {
    pub fn free(&self) -> Set {
        self.allowed & !self.held
    }

    fn available(&self) -> Set {
        self.sleeping & !self.reserved
    }

    fn wake_for(&self) -> u8 {
        if self.free() == 0 || self.available() == 0 || self.spinning != 0 {
            0
        } else if self.watcher.is_some() {
            Work::Queued as u8
        } else {
            Work::Queued as u8 | Work::RunNext as u8
        }
    }

    fn grant(&mut self, core: usize, proc: Option<usize>, spinning: bool) -> usize {
        // As a spinner, the watcher will see to it that someone takes over its watch.
        let spinning = self
            .watcher
            .take_if(|watcher| usize::from(*watcher) == core)
            .is_some()
            || spinning;
        self.spinning += u8::from(spinning);
        self.overtime = 0;
        self.sleeping &= !bit(core);
        self.quiet &= !bit(core);
        self.wanting &= !bit(core);
        self.grants[core] = Some(Grant {
            proc: proc.map(|proc| proc as u8),
            spinning,
        });
        core
    }

    pub fn take_grant(&mut self, core: usize) -> Option<Grant> {
        self.grants[core].take()
    }

    /// Takes a free P, if possible `preferred`.
    pub fn acquire(&mut self, preferred: usize) -> Option<usize> {
        let proc = nearest(self.free(), preferred)?;
        self.held |= bit(proc);
        Some(proc)
    }

    /// Gives up an empty P. Returns the core that was waiting for one and must be interrupted.
    #[must_use]
    pub fn release(&mut self, proc: usize, from: usize) -> Option<usize> {
        self.held &= !bit(proc);
        self.serve_wanting(from)
    }

    /// Grants a free P to a core that wants one, and returns that core.
    #[must_use]
    pub fn serve_wanting(&mut self, from: usize) -> Option<usize> {
        nearest(self.wanting, from)?;
        let proc = self.acquire(from)?;
        self.pass_to_wanting(proc, from)
    }

    /// Passes a P, with its queue, to a core that wants one. They are served in rotation.
    #[must_use]
    pub fn pass_to_wanting(&mut self, proc: usize, from: usize) -> Option<usize> {
        Some(self.grant(nearest(self.wanting, from)?, Some(proc), false))
    }

    /// Passes a P, with its queue, to any sleeper.
    #[must_use]
    pub fn pass_on(&mut self, proc: usize, from: usize) -> Option<usize> {
        self.pass_to_wanting(proc, from)
            .or_else(|| Some(self.grant(self.best_sleeper(from)?, Some(proc), false)))
    }

    /// The caller's own core, which needs no interrupt; else the watcher, which sleeps lightly.
    fn best_sleeper(&self, from: usize) -> Option<usize> {
        match self.watcher {
            Some(watcher) if self.available() & bit(from) == 0 => Some(watcher.into()),
            _ => nearest(self.available(), from),
        }
    }

    /// Wakes a core to search for work, unless one is searching already.
    #[must_use]
    pub fn wake_spinner(&mut self, from: usize) -> Option<usize> {
        if self.spinning == 0 {
            self.wake_any(from)
        } else {
            None
        }
    }

    /// Wakes a core to search for work, if there is a P for it.
    #[must_use]
    pub fn wake_any(&mut self, from: usize) -> Option<usize> {
        let core = self.best_sleeper(from)?;
        let proc = self.acquire(core)?;
        Some(self.grant(core, Some(proc), true))
    }

    /// Wakes `core` for a goroutine that is pinned to it.
    #[must_use]
    pub fn wake_core(&mut self, core: usize) -> Summons {
        if self.sleeping & bit(core) == 0 {
            return Summons::AwakeAlready;
        }
        let reserved = self.reserved & bit(core) != 0;
        let proc = if reserved { None } else { self.acquire(core) };
        if proc.is_none() && !reserved {
            self.wanting |= bit(core);
            return Summons::WantsProc;
        }
        self.grant(core, proc, false);
        Summons::Granted
    }

    /// Puts `core` to sleep, and makes it the watcher if one is called for. Returns a core to
    /// interrupt, as [`release`](Self::release) does.
    #[must_use]
    pub fn fall_asleep(&mut self, core: usize, with: Grant) -> Option<usize> {
        self.spinning -= u8::from(with.spinning);
        self.sleeping |= bit(core);
        let woken = with.proc.and_then(|proc| self.release(proc.into(), core));
        if self.watcher.is_none() && self.is_worth_watching() && self.reserved & bit(core) == 0 {
            self.watcher = Some(core as u8);
        }
        woken
    }

    /// Whether some P is busy, and another is free to take work from it.
    pub fn is_worth_watching(&self) -> bool {
        self.held != 0 && self.free() != 0
    }

    pub fn is_watcher(&self, core: usize) -> bool {
        self.watcher == Some(core as u8)
    }
}

#[cfg(test)]
mod tests;
