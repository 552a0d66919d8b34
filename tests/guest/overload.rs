//! More timers, and more waiters, than a core can serve.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::chan::{self, Select};
use gobare::context::Context;
use gobare::irq::Trigger;
use gobare::runtime::{self, reserve_core};
use gobare::sync::{Notify, WaitGroup};
use gobare::time::{BackgroundTimer, Duration, Instant, Ticker, sleep, sleep_until};
use gobare::{Builder, JoinHandle, Priority, go, select, yield_now};

use crate::interrupts::spare;
use crate::support::{
    BOUND, Flag, HOUR, SLICE, busy_for, busy_time, compute, go_at, go_parked, hog_until, ms, timed,
    us,
};

const TICKERS: usize = 2_000;

/// Goroutines that each receive from a ticker of their own, until this is dropped.
struct TickerCrowd {
    shared: Arc<(AtomicUsize, Flag)>,
    goroutines: Vec<JoinHandle<()>>,
}

impl TickerCrowd {
    fn start(period: Duration, priority: Priority) -> Self {
        let shared = Arc::<(AtomicUsize, Flag)>::default();
        let first = Instant::now() + ms(20);
        let start = |id: usize| {
            let shared = shared.clone();
            go_at(priority, move || {
                sleep_until(first + period * id as u32 / TICKERS as u32);
                let ticks = chan::tick(period);
                while ticks.recv().is_ok() && !shared.1.is_raised() {
                    shared.0.fetch_add(1, Relaxed);
                }
            })
        };
        let goroutines = Vec::from_iter((0..TICKERS).map(start));
        Self { shared, goroutines }
    }

    /// The ticks received in each millisecond, once it has settled, as a Highest goroutine sees them.
    fn rate(&self) -> usize {
        let shared = self.shared.clone();
        let count = go_at(Priority::Highest, move || {
            sleep(4 * SLICE);
            let before = shared.0.load(Relaxed);
            sleep(4 * SLICE);
            shared.0.load(Relaxed) - before
        });
        count.join() / 40
    }
}

impl Drop for TickerCrowd {
    fn drop(&mut self) {
        self.shared.1.raise();
        self.goroutines.drain(..).for_each(JoinHandle::join);
    }
}

/// The period at which a crowd's ticks fall due at `rate` in each millisecond.
fn period_for(rate: usize) -> Duration {
    ms(1) * TICKERS as u32 / rate as u32
}

#[gobare::test(cores = 1, icount, timeout = 240)]
fn throughput_levels_off_however_many_timers_fall_due() {
    let served = |period| TickerCrowd::start(period, Priority::Normal).rate();
    let capacity = served(period_for(4_000));
    let rates = [1, 2, 10].map(|load| served(period_for(load * capacity)));
    let peak = rates.into_iter().fold(capacity, usize::max);
    gobare::println!("ticks in a millisecond at 1, 2 and 10 times {capacity}: {rates:?}");
    assert!(capacity < 3_900, "the first run was no overload");
    assert!(
        rates.iter().all(|&rate| rate * 5 >= peak * 4),
        "{rates:?} of {peak}"
    );
}

#[gobare::test(cores = 1, icount, timeout = 240)]
fn overloaded_timers_and_a_goroutine_without_any_share_the_core_evenly() {
    // With the most that each leaves to the tickers, in tenths. A yield gives the rest of a slice away.
    let works: [(fn(), usize); 3] = [
        (|| compute(250), 6),
        (|| go(|| compute(2_500)).join(), 6),
        (|| (compute(2_500), yield_now()).0, 10),
    ];
    let crowd = TickerCrowd::start(us(100), Priority::Normal);
    let alone = crowd.rate();
    for (work, most) in works {
        let stop = Arc::new(Flag::new());
        let stopped = stop.clone();
        let worker = go(move || {
            let (mut last, mut longest_wait) = (Instant::now(), Duration::ZERO);
            while !stopped.is_raised() {
                work();
                longest_wait = longest_wait.max(last.elapsed());
                last = Instant::now();
            }
            longest_wait
        });
        let beside = crowd.rate();
        stop.raise();
        let longest_wait = worker.join();
        assert!(
            (alone * 4 / 10..alone * most / 10).contains(&beside),
            "{beside} of {alone}"
        );
        assert!(longest_wait < SLICE + ms(1), "{longest_wait:?}");
    }
}

#[gobare::test(cores = 1, icount, timeout = 240)]
fn a_sleeper_keeps_its_priority_and_its_time_above_overloaded_timers() {
    for priority in [Priority::Normal, Priority::High] {
        let control = go_at(Priority::Highest, move || {
            let _crowd = TickerCrowd::start(us(100), priority);
            // The crowd is started at this priority, and that takes slices.
            sleep(ms(1));
            (0..60)
                .map(|_| timed(|| sleep(ms(1))) - ms(1))
                .max()
                .unwrap()
        });
        let worst = control.join();
        assert!(worst < BOUND, "{worst:?}");
    }
}

#[gobare::test(cores = 1, icount)]
fn a_burst_of_lower_timers_does_not_take_the_core_from_an_urgent_goroutine() {
    let due = Instant::now() + ms(150);
    (0..20_000).for_each(|_| _ = go(move || sleep_until(due)));
    (0..1_000).for_each(|_| _ = go_at(Priority::High, move || sleep_until(due)));
    let longest_gap = go_at(Priority::Higher, move || {
        sleep_until(due - us(100));
        let (mut last, mut gap) = (Instant::now(), Duration::ZERO);
        while last < due + us(100) {
            let now = Instant::now();
            (gap, last) = (gap.max(now - last), now);
        }
        gap
    });
    let gap = longest_gap.join();
    assert!(gap < BOUND, "{gap:?}");
}

#[gobare::test(cores = [1, 4], icount)]
fn timers_and_deadlines_that_nobody_waits_on_leave_every_core_asleep() {
    let tickers = Vec::from_iter((0..100_000).map(|_| Ticker::new(us(100))));
    let root = Context::background();
    let contexts = Vec::from_iter((0..1_000).map(|id| root.with_timeout(ms(3_000) + us(100 * id))));
    // The scavenger has finished by then.
    sleep(ms(2_900));
    let (before, start) = (busy_time(), Instant::now());
    let schedules = || {
        runtime::sched_stats()
            .procs
            .iter()
            .map(|p| p.schedules)
            .sum::<u32>()
    };
    let schedules_before = schedules();
    sleep(ms(300));
    assert!(busy_time() - before < us(200), "{:?}", busy_time() - before);
    assert!(schedules() - schedules_before < 20);
    assert!(start.elapsed() < ms(301));
    assert!(contexts.iter().all(|(context, _)| context.err().is_some()));
    assert!(tickers.iter().all(|ticker| ticker.missed() > 30_000));
}

#[gobare::test(cores = 1, icount)]
fn a_tick_costs_the_same_however_many_wait_for_it() {
    let (ticks, start) = (chan::tick(ms(1)), Instant::now());
    let priorities = [Priority::Normal, Priority::High].into_iter().cycle();
    for priority in priorities.take(10_000) {
        let ticks = ticks.clone();
        go_at(priority, move || ticks.iter().for_each(drop));
    }
    sleep_until(start + ms(100));
    let before = busy_time();
    sleep(ms(100));
    assert!(
        busy_time() - before < 100 * BOUND,
        "{:?}",
        busy_time() - before
    );
}

#[gobare::test(cores = 1, icount)]
fn timers_that_wake_nobody_do_not_hold_up_a_sleeper_behind_them() {
    static STOP: Flag = Flag::new();
    static NOBODY: Notify = Notify::new();
    hog_until(&STOP, 1);
    for (priority, limit) in [(Priority::Normal, SLICE + ms(5)), (Priority::High, ms(5))] {
        let late = go_at(priority, || {
            let timers = Vec::from_iter((0..1_000).map(|_| BackgroundTimer::new(&NOBODY)));
            let due = Instant::now() + ms(3);
            timers.iter().for_each(|timer| _ = timer.reset(due));
            // They are marked as due, and left to the scheduler.
            go_at(Priority::Highest, move || {
                (sleep_until(due - us(100)), busy_for(us(200)))
            });
            sleep_until(due + us(1));
            due.elapsed()
        });
        let late = late.join();
        assert!(late < limit, "{late:?}");
    }
    STOP.raise();
}

/// The slice never ends, so only another core can fire the timers.
#[gobare::test(cores = [2, 4], boot_args = "gobare.slice_us=1000000000")]
fn another_core_fires_the_timers_that_an_urgent_goroutine_holds_up() {
    for priority in [Priority::Normal, Priority::High] {
        let (woken, on_core_0) = (Arc::new(AtomicUsize::new(0)), Builder::new().core(0));
        let parked = Arc::new(WaitGroup::new());
        parked.add(50);
        for _ in 0..50 {
            let (woken, parked) = (woken.clone(), parked.clone());
            go_at(priority, move || {
                parked.done();
                sleep(ms(20));
                woken.fetch_add(1, Relaxed);
            });
        }
        parked.wait();
        let hog = move || while woken.load(Relaxed) < 50 {};
        on_core_0
            .priority(Priority::Highest)
            .go(hog)
            .unwrap()
            .join();
    }
}

#[gobare::test(cores = 2)]
fn a_reserved_core_serves_its_own_overload() {
    reserve_core(1);
    let priorities = [Priority::Normal, Priority::High, Priority::Highest]
        .into_iter()
        .cycle();
    let sleepers = Vec::from_iter(priorities.take(300).map(|priority| {
        let naps = || (0..20).for_each(|_| sleep(us(10)));
        Builder::new().core(1).priority(priority).go(naps).unwrap()
    }));
    sleepers.into_iter().for_each(JoinHandle::join);
}

#[gobare::test(cores = [1, 2, 4])]
fn a_message_passes_any_number_of_stale_waiters() {
    let (sender, receiver) = chan::bounded::<u8>(0);
    let parked = Arc::new(WaitGroup::new());
    let sends: [fn(&chan::Sender<u8>); 3] = [
        |tx| tx.send(7).unwrap(),
        |tx| select! { send(tx, 7) -> sent => sent.unwrap() },
        |tx| {
            let mut select = Select::new();
            select.send(tx);
            select.select().send(tx, 7).unwrap();
        },
    ];
    for send in sends {
        let (release, released) = chan::bounded::<()>(0);
        parked.add(500);
        let crowd = Vec::from_iter((0..500).map(|_| {
            let (released, rx, parked) = (released.clone(), receiver.clone(), parked.clone());
            go(move || {
                parked.done();
                select! { recv(released) -> _ => None, recv(rx) -> got => got.ok() }
            })
        }));
        parked.wait();
        let (rx, tx) = (receiver.clone(), sender.clone());
        let last = go_parked(move || rx.recv_timeout(HOUR).ok());
        go_at(Priority::High, move || (drop(release), send(&tx)).1).join();
        let received = crowd.into_iter().filter_map(JoinHandle::join).count();
        if received == 1 {
            sender.send(7).unwrap();
        }
        assert!(received <= 1 && last.join() == Some(7));
    }
}

#[gobare::test(cores = 1, icount)]
fn timers_that_wake_nobody_do_not_shut_out_an_urgent_timer_or_a_device() {
    static NOBODY: Notify = Notify::new();
    let timers = Vec::from_iter((0..2_000).map(|_| BackgroundTimer::new(&NOBODY)));
    let due = Instant::now() + ms(20);
    timers.iter().for_each(|timer| _ = timer.reset(due));
    let worst = go_at(Priority::Highest, move || {
        let line = spare(Trigger::Edge);
        sleep_until(due);
        let nap = || timed(|| sleep(us(10))) - us(10);
        let interrupt = || timed(|| (line.raise(), line.wait()).1);
        (0..20).map(|_| nap().max(interrupt())).max().unwrap()
    });
    let worst = worst.join();
    assert!(worst < BOUND, "{worst:?}");
}

#[gobare::test(cores = 1, icount, timeout = 240)]
fn every_waiter_hears_of_a_deadline_after_one_pass_over_overloaded_timers() {
    let _crowd = TickerCrowd::start(us(100), Priority::Normal);
    let due = Instant::now() + ms(100);
    let (context, _cancel) = Context::background().with_deadline(due);
    let waiters = Vec::from_iter((0..100).map(|_| {
        let context = context.clone();
        go(move || (context.done().recv().unwrap_err(), due.elapsed()).1)
    }));
    let last = waiters.into_iter().map(JoinHandle::join).max().unwrap();
    assert!(last < 2 * SLICE, "{last:?}");
}

#[gobare::test(cores = 2)]
fn a_reserved_core_comes_back_for_timers_behind_one_that_wakes_nobody() {
    static NOBODY: Notify = Notify::new();
    static WOKEN: Flag = Flag::new();
    reserve_core(1);
    let (due, on_core) = (Instant::now() + ms(100), |core| Builder::new().core(core));
    let start_timer = move || {
        let timer = BackgroundTimer::new(&NOBODY);
        timer.reset(due);
        timer
    };
    let _timer = on_core(1)
        .priority(Priority::High)
        .go(start_timer)
        .unwrap()
        .join();
    on_core(1)
        .go(move || (sleep_until(due), WOKEN.raise()))
        .unwrap();
    // No other core can fire them.
    critical_section::with(|_| WOKEN.spin());
}

#[gobare::test(cores = 1, icount)]
fn a_tick_goes_to_the_goroutine_that_was_waiting_for_it() {
    let timer = chan::after(ms(1));
    let awaited = timer.clone();
    let waiter = go_parked(move || awaited.recv().is_ok());
    let newcomer = go_at(Priority::High, move || {
        busy_for(ms(2));
        (
            timer.try_recv().is_ok(),
            select! { recv(timer) -> _ => true, default => false },
        )
    });
    assert_eq!((newcomer.join(), waiter.join()), ((false, false), true));
}
