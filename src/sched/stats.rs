//! What the scheduler counts. None of it is counted at a switch.

use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use super::clock;
use super::g::{G, GPtr};
use super::idle::bit;
use super::m::{BLOCKING, M, count};
use super::p::{P, global_len, gomaxprocs};
use super::wake::IDLE;
use crate::cpu::Guard;

/// One core's counters. Only that core writes them.
pub(super) struct Usage {
    pub steals: AtomicU64,
    pub preemptions: AtomicU64,
    /// Twice the ticks spent awake. While awake it is odd, and less twice the present time.
    busy: AtomicU64,
    charged_until: Cell<u64>,
}

impl Usage {
    pub const fn new() -> Self {
        Self {
            steals: AtomicU64::new(0),
            preemptions: AtomicU64::new(0),
            busy: AtomicU64::new(0),
            charged_until: Cell::new(0),
        }
    }

    pub fn set_awake(&self, awake: bool) {
        let now = clock::now();
        let busy = self.busy_at(now);
        let word = if awake {
            busy.wrapping_sub(now) << 1 | 1
        } else {
            busy << 1
        };
        self.busy.store(word, Relaxed);
    }

    fn busy_at(&self, now: u64) -> u64 {
        let word = self.busy.load(Relaxed);
        let doubled = if word & 1 == 1 {
            word.wrapping_add(now << 1)
        } else {
            word
        };
        // The core may have woken since `now` was read.
        (doubled.cast_signed() >> 1).max(0).cast_unsigned()
    }

    /// Puts the time since the last sample down to `g`. Samples are taken at each tick, and when
    /// the core runs out of goroutines.
    #[inline]
    pub fn charge(&self, g: GPtr) {
        let now = clock::now();
        count(&g.cpu_time, now - self.charged_until.replace(now));
    }
}

/// The CPU time that has been put down to `g`.
pub fn cpu_time(g: &G) -> Duration {
    clock::duration(g.cpu_time.load(Relaxed))
}

/// The scheduler at one moment, from [`sched_stats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SchedStats {
    /// How often a core has taken goroutines from another's queue.
    pub steals: u64,
    /// How often a goroutine has been made to give up its core.
    pub preemptions: u64,
    /// The number of Ps.
    pub gomaxprocs: usize,
    /// The Ps that no core holds.
    pub idle_procs: usize,
    /// The number of Ms, which is that of cores.
    pub threads: usize,
    /// The Ms that are searching for work.
    pub spinning_threads: usize,
    /// The Ms that are asleep.
    pub idle_threads: usize,
    /// The goroutines on the global queue.
    pub global_queue: usize,
    /// Each P, by its number.
    pub procs: Vec<ProcStats>,
    /// Each core, by its number.
    pub cores: Vec<CoreStats>,
}

/// One P in [`SchedStats`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ProcStats {
    /// The core that holds it.
    pub core: Option<usize>,
    /// The goroutines on its queue.
    pub queue: usize,
    /// How often it has looked for the next goroutine. The count wraps.
    pub schedules: u32,
}

/// One core in [`SchedStats`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CoreStats {
    /// The time that it has spent awake since boot.
    pub busy: Duration,
    /// Whether it is asleep.
    pub idle: bool,
    /// Whether it is inside [`blocking`](crate::runtime::blocking).
    pub blocking: bool,
    /// The number of the P that it holds.
    pub proc: Option<usize>,
}

/// The scheduler's counters and queues.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// for (id, core) in gobare::runtime::sched_stats().cores.iter().enumerate() {
///     gobare::println!("core {id} has been busy for {:?}", core.busy);
/// }
/// # }
/// ```
pub fn sched_stats() -> SchedStats {
    let idle = {
        let guard = Guard::enter();
        IDLE.with(&guard, |idle| *idle)
    };
    let holder = |p: &P| p.holder().filter(|_| idle.held & bit(p.index) != 0);
    let total =
        |counter: fn(&M) -> &AtomicU64| M::all().iter().map(|m| counter(m).load(Relaxed)).sum();
    let proc_stats = |p: &P| ProcStats {
        core: holder(p),
        queue: p.len(),
        schedules: p.switches(),
    };
    let core_stats = |m: &M| CoreStats {
        busy: clock::duration(m.usage.busy_at(clock::now())),
        idle: idle.sleeping & bit(m.index()) != 0,
        blocking: BLOCKING.has(m),
        proc: P::all().iter().position(|p| holder(p) == Some(m.index())),
    };
    let procs: Vec<_> = P::all().iter().take(gomaxprocs()).map(proc_stats).collect();
    SchedStats {
        steals: total(|m| &m.usage.steals),
        preemptions: total(|m| &m.usage.preemptions),
        gomaxprocs: procs.len(),
        idle_procs: idle.free().count_ones() as usize,
        threads: M::all().len(),
        spinning_threads: idle.spinning.into(),
        idle_threads: idle.sleeping.count_ones() as usize,
        global_queue: global_len(),
        procs,
        cores: M::all().iter().map(core_stats).collect(),
    }
}
