//! What the scheduler counts. None of it is counted at a switch.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::time::Duration;

use super::idle::{self, gomaxprocs};
use super::m::{M, ThisM};
use super::p::P;
use super::policy::blocking::blocking_cores;
use super::queue::global;
use super::task::g::G;
use crate::cpu::atomic::{AtomicU64, Ordering::Relaxed};
use crate::cpu::{Guard, clock, num_online};

/// One core's counters. Only that core writes them.
pub struct Counters {
    pub steals: AtomicU64,
    pub preemptions: AtomicU64,
    /// Bit 0: awake. Upper bits: busy ticks, minus the wake-up time while awake. One word, so that
    /// another core reads both together.
    busy: AtomicU64,
}

impl Counters {
    pub const fn new() -> Self {
        Self {
            steals: AtomicU64::new(0),
            preemptions: AtomicU64::new(0),
            busy: AtomicU64::new(0),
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
}

/// Adds to a counter that only one core writes.
#[inline(always)]
pub(super) fn count(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// Charges the time since the last charge to `g`. That is done at each tick, and when the core runs
/// out of goroutines.
#[inline]
pub(super) fn charge_cpu_time(m: &ThisM, g: &G) {
    let now = clock::now();
    let used = now.saturating_sub(m.charged_until.replace(now));
    count(&g.cpu_ticks, used);
    m.uncounted.update(|uncounted| uncounted + used);
}

/// Runs `interrupt`, and keeps its time from being charged to any goroutine.
#[inline(always)]
pub(super) fn uncharged<R>(m: &ThisM, interrupt: impl FnOnce() -> R) -> R {
    let start = clock::roughly_now();
    let result = interrupt();
    let time = clock::roughly_now().wrapping_sub(start);
    m.charged_until.update(|until| until.wrapping_add(time));
    result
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
    sched_stats_in(Vec::new(), Vec::new())
}

/// Like [`sched_stats`], in empty vectors. It does not allocate if they have room for every core.
pub fn sched_stats_in(mut procs: Vec<ProcStats>, mut cores: Vec<CoreStats>) -> SchedStats {
    let state = idle::snapshot(&Guard::enter());
    let owner = |p: &P| p.owner().filter(|_| state.owned_ps().contains(p.index));
    let total = |counter: fn(&Counters) -> &AtomicU64| {
        M::all().map(|m| counter(&m.counters).load(Relaxed)).sum()
    };
    let proc_stats = |p: &P| ProcStats {
        core: owner(p),
        queue: p.queue.len(),
        schedules: p.queue.switches(),
    };
    let core_stats = |m: &M| CoreStats {
        busy: clock::duration(m.counters.busy_at(clock::now())),
        idle: state.idle_cores().contains(m.index()),
        blocking: blocking_cores().contains(m.index()),
        proc: P::all().iter().position(|p| owner(p) == Some(m.index())),
    };
    procs.extend(P::all().iter().take(gomaxprocs()).map(proc_stats));
    cores.extend(M::all().map(core_stats));
    SchedStats {
        steals: total(|counters| &counters.steals),
        preemptions: total(|counters| &counters.preemptions),
        gomaxprocs: procs.len(),
        idle_procs: state.free_ps().len(),
        threads: num_online(),
        spinning_threads: state.spinning_count(),
        idle_threads: state.idle_cores().len(),
        global_queue: global::len(),
        procs,
        cores,
    }
}
