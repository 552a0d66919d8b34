//! Timers, tickers and contexts, stopped at about the moment that they are due, or too many to serve.

use alloc::vec::Vec;

use gobare::{
    JoinHandle, chan,
    context::Context,
    select,
    time::{Instant, Ticker, Timer, after_func, sleep_until},
};

use super::{priorities, worker::pause};
use crate::support::{HOUR, Rng, go_at, us};

pub fn exercise(rng: &mut Rng) {
    let operations = [reset_a_timer, stop_a_ticker, race_a_callback, end_a_context];
    operations[rng.below(operations.len())](rng);
}

/// A crowd wakes at once, and then asks for far more ticks than a core can serve.
pub fn overload(rng: &mut Rng) {
    let (start, period) = (Instant::now() + us(300), us(1) + rng.duration_below(us(20)));
    let _unread = Vec::from_iter((0..100).map(|_| Ticker::new(period)));
    let crowd = Vec::from_iter((0..rng.below(150)).map(|_| {
        go_at(priorities::any(rng), move || {
            sleep_until(start);
            let ticks = chan::tick(period);
            assert!(ticks.iter().take(4).is_sorted());
            priorities::check();
        })
    }));
    crowd.into_iter().for_each(JoinHandle::join);
}

fn reset_a_timer(rng: &mut Rng) {
    let timer = Timer::new(rng.duration_below(us(100)));
    pause(rng);
    let (start, delay) = (Instant::now(), rng.duration_below(us(200)));
    assert!(timer.reset(delay), "nothing had been received");
    timer.receiver().recv().unwrap();
    assert!(start.elapsed() >= delay);
    assert!(!timer.stop());
}

fn stop_a_ticker(rng: &mut Rng) {
    let ticker = Ticker::new(us(100) + rng.duration_below(us(200)));
    let first = ticker.receiver().recv().unwrap();
    assert!(ticker.receiver().recv().unwrap() > first);
    pause(rng);
    ticker.stop();
    pause(rng);
    assert!(ticker.receiver().try_recv().is_err());
}

fn race_a_callback(rng: &mut Rng) {
    let (call, calls) = chan::unbounded();
    let callback = after_func(rng.duration_below(us(100)), move || call.send(()).unwrap());
    pause(rng);
    let stopped = callback.stop();
    drop(callback);
    assert_eq!(calls.iter().count(), usize::from(!stopped));
}

fn end_a_context(rng: &mut Rng) {
    let (root, cancel) = Context::background().with_cancel();
    let timeout = [HOUR, rng.duration_below(us(200))][rng.below(2)];
    let (branch, _branch) = root.with_timeout(timeout);
    let waiter = go_at(priorities::any(rng), move || {
        let (leaf, _leaf) = branch.with_cancel();
        select! { recv(leaf.done()) -> _ => leaf.err() }
    });
    pause(rng);
    cancel.cancel();
    assert!(waiter.join().is_some());
}
