//! `GODEBUG=schedtrace`: the scheduler's state at intervals, in Go's format.
//!
//! A timer prints it rather than a goroutine, which would hold a P and change what it reports.

use alloc::boxed::Box;
use core::fmt;
use core::ptr::NonNull;
use core::time::Duration;

use super::goroutines::{State, goroutines};
use crate::console::print;
use crate::cpu::Guard;
use crate::sched::clock::{self, Instant};
use crate::sched::stats::sched_stats;
use crate::sched::{Timer, alarm};

#[repr(C)]
struct Tracer {
    timer: Timer,
    period: u64,
    detail: bool,
}

pub fn start(period: Duration, detail: bool) {
    let tracer = Tracer {
        timer: Timer::new(fire).background(true),
        period: clock::ticks(period),
        detail,
    };
    let timer = NonNull::from_mut(Box::leak(Box::new(tracer))).cast();
    // SAFETY: it is new, and lives for ever.
    unsafe { alarm::start(&Guard::enter(), timer, clock::now()) };
}

unsafe fn fire(timer: NonNull<Timer>, _: &Guard, _now: u64) -> Option<u64> {
    // SAFETY: only `start` uses this function, for the timer that a `Tracer` begins with.
    let tracer = unsafe { timer.cast::<Tracer>().as_ref() };
    print!("{tracer}");
    // If printing takes longer than the period, the program must still get to run.
    let earliest = clock::now().saturating_add(tracer.period / 2);
    Some(
        tracer
            .timer
            .deadline()
            .saturating_add(tracer.period)
            .max(earliest),
    )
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
