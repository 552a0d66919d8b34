//! Timers that fall due together, or faster than the core can serve them.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gobare::context::Context;
use gobare::sync::{Notify, WaitGroup};
use gobare::time::{BackgroundTimer, Duration, Instant, Ticker, after_func, sleep, sleep_until};
use gobare::{Priority, chan, select};

use crate::Load::{self, Sized};
use crate::crowd::{Crowd, after_start_of};

pub const LOADS: &[Load] = &[
    Sized("sleepers", |size| {
        together(size, Priority::Normal, sleep_until)
    }),
    Sized("high_sleepers", |size| {
        together(size, Priority::High, sleep_until)
    }),
    Sized("scattered_sleepers", scattered_sleepers),
    Sized("time_outs", time_outs),
    Sized("contexts", |size| together(size, Priority::Normal, expire)),
    Sized("one_context", one_context),
    Sized("tickers", |size| {
        together(size, Priority::Normal, tick_once)
    }),
    Sized("ticker_overload", ticker_overload),
    Sized("unread_tickers", unread_tickers),
    Sized("after_funcs", after_funcs),
    Sized("timers_for_nobody", timers_for_nobody),
];

/// Has `size` goroutines `wait` for one instant.
fn together(size: usize, priority: Priority, wait: impl Fn(Instant) + Sync) {
    let due = after_start_of(size);
    Crowd::new(size, priority).run_alone(|_| wait(due));
}

/// Their deadlines are out of order, so that the timers go in the tree.
fn scattered_sleepers(size: usize) {
    let first = after_start_of(size);
    let nap = |id| sleep_until(first + Duration::from_nanos((id * 7_919 % size) as u64));
    Crowd::new(size, Priority::Normal).run_alone(nap);
}

fn time_outs(size: usize) {
    let never = chan::never::<()>();
    together(size, Priority::Normal, |due| {
        assert!(never.recv_deadline(due).is_err())
    });
}

fn expire(due: Instant) {
    let (context, _cancel) = Context::background().with_deadline(due);
    assert!(context.done().recv().is_err());
}

fn one_context(size: usize) {
    let (context, _cancel) = Context::background().with_deadline(after_start_of(size));
    Crowd::new(size, Priority::Normal).run_alone(|_| assert!(context.done().recv().is_err()));
}

fn tick_once(due: Instant) {
    let period = (due - Instant::now()).max(Duration::from_nanos(1));
    Ticker::new(period).receiver().recv().unwrap();
}

/// Ten ticks fall due each microsecond, which is over ten times what the core can serve.
fn ticker_overload(size: usize) {
    let (period, stop) = (
        Duration::from_nanos(100 * size as u64),
        AtomicBool::new(false),
    );
    let never = chan::never::<()>();
    let tick = |_| {
        let ticks = chan::tick(period);
        while !stop.load(Relaxed) {
            select! { recv(ticks) -> _ => {}, recv(never) -> _ => {} }
        }
    };
    Crowd::new(size, Priority::Normal).run(tick, || {
        sleep(Duration::from_millis(30));
        stop.store(true, Relaxed);
    });
}

fn unread_tickers(size: usize) {
    let _tickers = Vec::from_iter((0..size).map(|_| Ticker::new(Duration::from_micros(100))));
    sleep(Duration::from_millis(20));
}

fn after_funcs(size: usize) {
    static CALLS: WaitGroup = WaitGroup::new();
    let due = after_start_of(size / 2);
    CALLS.add(size);
    for _ in 0..size {
        after_func(due - Instant::now(), || CALLS.done());
    }
    CALLS.wait();
}

fn timers_for_nobody(size: usize) {
    static NOBODY: Notify = Notify::new();
    let due = after_start_of(size / 2);
    let timers = Vec::from_iter((0..size).map(|_| BackgroundTimer::new(&NOBODY)));
    timers.iter().for_each(|timer| _ = timer.reset(due));
    sleep_until(due + Duration::from_nanos(100));
    assert!(timers.iter().all(|timer| !timer.stop()));
}
