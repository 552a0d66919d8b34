//! `GODEBUG=schedtrace`: the scheduler's state at intervals, in Go's format.
//!
//! A timer takes the sample, since a goroutine would hold a P and change what it reports. It then
//! starts a goroutine for the long part, which is printing.

#![forbid(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::pin::Pin;
use core::time::Duration;
use core::{fmt, mem};

use super::goroutines::{State, goroutines};
use crate::console::print;
use crate::cpu::clock::{self, Instant};
use crate::cpu::{Guard, MAX_CORES, SpinLock};
use crate::goroutine::current;
use crate::sched::{self, CoreStats, ProcStats, SchedStats, sched_stats_in};
use crate::timer::{Callback, Timer};

/// The memory for a sample. While a report has it, no other is taken.
static BUFFERS: SpinLock<Option<(Vec<ProcStats>, Vec<CoreStats>)>> = SpinLock::new(None);

/// Its timer's state is when the next report is due.
struct Tracer {
    period: u64,
    detail: bool,
}

pub fn start(period: Duration, detail: bool) {
    let (period, now) = (clock::ticks(period), clock::now());
    let buffers = (Vec::with_capacity(MAX_CORES), Vec::with_capacity(MAX_CORES));
    *BUFFERS.lock(&Guard::enter()) = Some(buffers);
    let timer = Box::leak(Box::new(Timer::new(Tracer { period, detail }, now)));
    Pin::static_ref(timer).start_unless_pending(&Guard::enter(), now);
}

impl Callback<u64> for Tracer {
    const BACKGROUND: bool = true;

    fn expire(&self, due: &mut u64, guard: &Guard, now: u64) -> Option<u64> {
        let buffers = BUFFERS.lock(guard).take();
        if let Some((procs, cores)) = buffers {
            let report = Report {
                time: Instant::at_tick(now),
                stats: sched_stats_in(procs, cores),
                detail: self.detail,
            };
            // Without memory for the goroutine, this report is left out.
            let _ = sched::spawn(move || print!("{report}"), || (), None);
        }
        *due = due.saturating_add(self.period).max(now);
        Some(*due)
    }
}

struct Report {
    time: Instant,
    stats: SchedStats,
    detail: bool,
}

impl Drop for Report {
    fn drop(&mut self) {
        let SchedStats { procs, cores, .. } = &mut self.stats;
        procs.clear();
        cores.clear();
        *BUFFERS.lock(&Guard::enter()) = Some((mem::take(procs), mem::take(cores)));
    }
}

/// Go's way to write an absent P, M or G.
struct OrNil(Option<usize>);

impl fmt::Display for OrNil {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(number) => number.fmt(f),
            None => f.write_str("nil"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stats = &self.stats;
        write!(
            f,
            "SCHED {}ms: gomaxprocs={} idleprocs={} threads={} spinningthreads={} idlethreads={} runqueue={}",
            self.time.since_boot().as_millis(),
            stats.gomaxprocs,
            stats.idle_procs,
            stats.threads,
            stats.spinning_threads,
            stats.idle_threads,
            stats.global_queue,
        )?;
        if !self.detail {
            for (id, p) in stats.procs.iter().enumerate() {
                write!(f, " {}{}", if id == 0 { "[" } else { "" }, p.queue)?;
            }
            return writeln!(f, "]");
        }
        writeln!(f)?;
        for (id, p) in stats.procs.iter().enumerate() {
            let (status, m) = (u8::from(p.core.is_some()), OrNil(p.core));
            writeln!(
                f,
                "  P{id}: status={status} schedtick={} m={m} runqsize={}",
                p.schedules, p.queue
            )?;
        }
        for (id, m) in stats.cores.iter().enumerate() {
            writeln!(
                f,
                "  M{id}: p={} blocked={} syscall={}",
                OrNil(m.proc),
                m.idle,
                m.blocking
            )?;
        }
        let own_id = current().id();
        for g in goroutines().iter().filter(|g| g.id != own_id) {
            let (status, reason) = match g.state {
                State::Runnable => (1, ""),
                State::Running => (2, ""),
                State::Blocking => (3, ""),
                State::Waiting(reason) => (4, reason.text()),
            };
            writeln!(
                f,
                "  G{}: status={status}({reason}) lockedm={}",
                g.id,
                OrNil(g.pinned_to)
            )?;
        }
        Ok(())
    }
}
