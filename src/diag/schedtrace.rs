//! `GODEBUG=schedtrace`: the scheduler's state at intervals, in Go's format.
//!
//! A timer prints it rather than a goroutine, which would hold a P and change what it reports.

#![forbid(unsafe_code)]

use alloc::boxed::Box;
use core::fmt;
use core::pin::Pin;
use core::time::Duration;

use super::goroutines::{State, goroutines};
use crate::console::print;
use crate::cpu::Guard;
use crate::cpu::clock::{self, Instant};
use crate::sched::sched_stats;
use crate::timer::{Callback, Timer};

/// Displays one report. Its timer's state is when the report was due.
struct Tracer {
    period: u64,
    detail: bool,
}

pub fn start(period: Duration, detail: bool) {
    let (period, now) = (clock::ticks(period), clock::now());
    let timer = Box::leak(Box::new(Timer::new(Tracer { period, detail }, now)));
    Pin::static_ref(timer).start_unless_pending(&Guard::enter(), now);
}

impl Callback<u64> for Tracer {
    const BACKGROUND: bool = true;

    fn expire(&self, due: &mut u64, _: &Guard, _now: u64) -> Option<u64> {
        print!("{self}");
        // If printing takes longer than the period, the program must still get to run.
        let earliest = clock::now().saturating_add(self.period / 2);
        *due = due.saturating_add(self.period).max(earliest);
        Some(*due)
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

impl fmt::Display for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let stats = sched_stats();
        write!(
            f,
            "SCHED {}ms: gomaxprocs={} idleprocs={} threads={} spinningthreads={} idlethreads={} runqueue={}",
            Instant::now().since_boot().as_millis(),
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
        for g in goroutines() {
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
