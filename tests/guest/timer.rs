//! Timers, tickers and `after_func`.

use alloc::{sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::{
    chan::{self, TryRecvError},
    go, runtime, select,
    sync::WaitGroup,
    time::{Duration, Instant, Ticker, Timer, after_func, sleep},
};

use crate::support::{
    Drops, Flag, HOUR, Rng, SLICE, busy_for, compute, go_parked, in_parallel, ms, us, yield_until,
};

#[gobare::test(cores = 1, icount)]
fn a_timer_is_pending_until_its_message_is_received() {
    let timer = Timer::new(ms(1));
    assert!(timer.reset(ms(5)));
    sleep(ms(4));
    assert_eq!(timer.receiver().try_recv(), Err(TryRecvError::Empty));
    sleep(ms(2));
    assert_eq!(
        (timer.receiver().len(), timer.receiver().capacity()),
        (0, Some(0))
    );
    assert!(timer.stop() && !timer.stop());
    assert_eq!(timer.receiver().try_recv(), Err(TryRecvError::Empty));
    assert!(!timer.reset(ms(1)));
    timer.receiver().recv().unwrap();
    assert!(!timer.reset(HOUR));
}

#[gobare::test(cores = 1, icount)]
fn a_message_read_late_carries_the_time_it_was_due() {
    let start = Instant::now();
    let (once, exact, ticks) = (
        chan::after(ms(2)),
        chan::at(start + ms(3)),
        chan::tick(ms(4)),
    );
    sleep(ms(50));
    assert!((ms(2)..ms(2) + us(5)).contains(&(once.recv().unwrap() - start)));
    assert_eq!(exact.recv(), Ok(start + ms(3)));
    assert!((ms(4)..ms(4) + us(5)).contains(&(ticks.recv().unwrap() - start)));
    assert!((ms(52)..ms(52) + us(5)).contains(&(ticks.recv().unwrap() - start)));
}

#[gobare::test(cores = [1, 2, 4])]
fn timers_for_now_or_the_past_are_never_missed_and_the_longest_never_fires() {
    let longest = (Timer::new(Duration::MAX), Ticker::new(Duration::MAX));
    in_parallel(4, |_| {
        for _ in 0..500 {
            assert!(chan::after(Duration::ZERO).try_recv().is_ok());
            assert!(chan::at(Instant::now() - HOUR).try_recv().is_ok());
            let timer = Timer::new(HOUR);
            let waiter = timer.receiver().clone();
            let waiter = go(move || waiter.recv());
            assert!(timer.reset(Duration::ZERO) && waiter.join().is_ok());
        }
    });
    assert!(longest.1.receiver().try_recv().is_err() && longest.0.receiver().try_recv().is_err());
    assert!(longest.0.stop());
}

#[gobare::test(cores = 1, icount)]
fn timers_made_out_of_order_fire_in_order() {
    let (tx, rx) = chan::unbounded();
    for delay in [5, 3, 6, 1, 2, 7, 9, 4, 8, 0] {
        let (timer, tx) = (chan::after(ms(delay)), tx.clone());
        go(move || timer.recv().map(|_| tx.send(delay)));
    }
    assert!(rx.iter().take(10).eq(0..10));
}

#[gobare::test(cores = [1, 2, 4])]
fn stopping_at_the_moment_of_expiry_is_exact() {
    in_parallel(2, |id| {
        let mut rng = Rng::new(id as u64);
        let (timer, ticker) = (Timer::new(HOUR), Ticker::new(HOUR));
        for _ in 0..2_000 {
            assert!(timer.reset(rng.duration_below(us(20))));
            compute(rng.below(4_000));
            assert!(timer.stop());
            assert!(!timer.reset(HOUR));
            assert!(timer.receiver().try_recv().is_err());

            ticker.reset(us(1) + rng.duration_below(us(20)));
            compute(rng.below(4_000));
            ticker.stop();
            compute(rng.below(400));
            assert!(ticker.receiver().try_recv().is_err());
        }
    });
}

#[gobare::test(cores = [2, 4])]
fn a_stop_that_races_a_receiver_fails_exactly_when_that_got_the_message() {
    let timer = Timer::new(HOUR);
    let messages = timer.receiver().clone();
    let (finish, finished) = chan::bounded::<()>(0);
    let receiver = go(move || {
        let receive = || select! { recv(messages) -> due => due.ok(), recv(finished) -> _ => None };
        core::iter::from_fn(receive).count()
    });
    let mut rng = Rng::new(1);
    timer.stop();
    let too_late = (0..3_000).filter(|_| {
        assert!(!timer.reset(rng.duration_below(us(20))));
        compute(rng.below(8_000));
        !timer.stop()
    });
    let too_late = too_late.count();
    drop(finish);
    assert_eq!(receiver.join(), too_late);
}

#[gobare::test(cores = [1, 2, 4])]
fn shared_timers_moved_at_random_each_fire_once_in_the_end() {
    let timers = Vec::from_iter((0..100).map(|_| Timer::new(HOUR)));
    in_parallel(4, |id| {
        let mut rng = Rng::new(id as u64);
        for _ in 0..3_000 {
            let timer = &timers[rng.below(100)];
            match rng.below(3) {
                0 => timer.stop(),
                1 => timer.reset(rng.duration_below(HOUR)),
                _ => timer.reset(rng.duration_below(us(300))),
            };
        }
    });
    let start = Instant::now();
    timers.iter().for_each(|timer| _ = timer.reset(ms(5)));
    for timer in &timers {
        let due = timer.receiver().recv().unwrap();
        assert!(start + ms(5) <= due && due <= Instant::now());
    }
    assert!(timers.iter().all(|timer| !timer.stop()));
}

#[gobare::test(cores = 1, icount)]
fn a_ticker_does_not_drift_and_counts_what_it_skips() {
    // Not a whole number of the counter's ticks.
    let period = Duration::from_nanos(200_003);
    let ticker = Ticker::new(period);
    let first = ticker.receiver().recv().unwrap();
    for tick in 1..=500 {
        assert_eq!(ticker.receiver().recv(), Ok(first + period * tick));
    }
    assert!(first.elapsed() < period * 500 + us(5));
    assert_eq!(ticker.missed(), 0);

    sleep(period * 21 / 2);
    assert_eq!(ticker.receiver().recv(), Ok(first + period * 501));
    assert_eq!(ticker.receiver().recv(), Ok(first + period * 511));
    assert_eq!(ticker.missed(), 9);

    runtime::without_interrupts(|| busy_for(period * 11 / 2));
    assert_eq!(ticker.receiver().recv(), Ok(first + period * 512));
    assert_eq!(ticker.missed(), 13);

    sleep(ms(1));
    let start = Instant::now();
    ticker.reset(ms(3));
    assert!(ticker.receiver().recv().unwrap() >= start + ms(3));
}

#[gobare::test(cores = 1, icount)]
fn the_fastest_ticker_leaves_the_core_to_its_goroutines() {
    let time = || {
        let start = Instant::now();
        compute(500_000);
        start.elapsed()
    };
    let alone = time();
    let ticker = Ticker::new(Duration::from_nanos(1));
    assert!(time() < alone * 11 / 10);
    assert!(ticker.receiver().iter().take(100).is_sorted());
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "period cannot be zero")]
fn a_ticker_without_a_period_panics() {
    let _ = Ticker::new(Duration::ZERO);
}

#[gobare::test(cores = [1, 4])]
fn a_timer_lives_exactly_as_long_as_its_receivers() {
    let messages = Timer::new(ms(1)).receiver().clone();
    assert!(messages.recv().is_ok());
    let churn = || {
        for _ in 0..2_000 {
            drop((chan::after(HOUR), chan::tick(us(1)), chan::after(us(1))));
            after_func(HOUR, || ()).stop();
        }
        runtime::mem_stats().heap_in_use
    };
    assert!(churn() + 4096 > churn());
}

#[gobare::test(cores = [1, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn stopped_and_dropped_timers_hide_no_deadlock() {
    let (timer, ticker) = (Timer::new(HOUR), Ticker::new(ms(1)));
    drop((chan::after(HOUR), chan::tick(ms(1))));
    after_func(HOUR, || ()).stop();
    timer.stop();
    ticker.stop();
    select! { recv(timer.receiver()) -> _ => {}, recv(ticker.receiver()) -> _ => {} }
}

#[gobare::test(cores = [1, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn timers_that_nobody_waits_on_hide_no_deadlock() {
    let ticker = Ticker::new(ms(1));
    let _others = Vec::from_iter((0..1_000).map(|_| Timer::new(HOUR)));
    ticker.receiver().iter().take(5).for_each(drop);
    let _ = chan::never::<()>().recv();
}

#[gobare::test(cores = 1, icount)]
#[should_panic(expected = "all goroutines are asleep")]
fn a_ticker_that_outruns_the_search_hides_no_deadlock() {
    let _others = Vec::from_iter((0..5_000).map(|_| Timer::new(HOUR)));
    let _ticker = Ticker::new(us(20));
    let _ = chan::never::<()>().recv();
}

#[gobare::test(cores = [1, 2, 4])]
fn one_awaited_timer_among_many_is_no_deadlock() {
    let mut rng = Rng::new(1);
    let _others = Vec::from_iter((0..1_000).map(|_| Timer::new(HOUR)));
    let _ticker = Ticker::new(us(300));
    for _ in 0..500 {
        let timer = chan::after(rng.duration_below(us(200)));
        go(move || select! { recv(timer) -> _ => {}, recv(chan::never::<()>()) -> _ => {} }).join();
    }
    let timer = Timer::new(HOUR);
    let messages = timer.receiver().clone();
    let waiter = go_parked(move || messages.recv());
    timer.stop();
    timer.reset(ms(5));
    assert!(waiter.join().is_ok());
}

#[gobare::test(cores = 1, icount)]
fn an_awaited_timer_is_on_time_behind_many_that_nobody_waits_on() {
    let first = Instant::now() + ms(50);
    let at = |index| Timer::new((first + us(index)).duration_since(Instant::now()));
    let timers = Vec::from_iter((0..50_000).map(at));
    let due = timers.last().unwrap().receiver().recv().unwrap();
    assert!(due.elapsed() < us(100), "{:?} late", due.elapsed());
}

#[gobare::test(cores = [1, 2, 4])]
fn a_callback_runs_once_for_each_arming_that_was_not_taken_back() {
    let (calls, drops) = (Arc::new(AtomicUsize::new(0)), Drops::default());
    let (counter, token) = (calls.clone(), drops.token());
    let timer = after_func(HOUR, move || {
        let _owned = &token;
        gobare::yield_now();
        counter.fetch_add(1, SeqCst);
    });
    assert!(timer.stop());
    let armings = in_parallel(2, |id| {
        let mut rng = Rng::new(id as u64);
        let turn = |_| {
            let armed = !timer.reset(rng.duration_below(us(20)));
            compute(rng.below(4_000));
            isize::from(armed) - isize::from(timer.stop())
        };
        (0..2_000).map(turn).sum::<isize>()
    });
    drop(timer);
    yield_until(|| drops.count() == 1);
    assert_eq!(calls.load(SeqCst) as isize, armings.iter().sum());
}

#[gobare::test(cores = 1)]
fn a_callback_outlives_its_handle_and_may_park_as_it_is_dropped() {
    static DROPPED: WaitGroup = WaitGroup::new();
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            sleep(us(100));
            DROPPED.done();
        }
    }
    DROPPED.add(2);
    let (fired, stopped) = (Slow, Slow);
    after_func(ms(1), move || _ = core::hint::black_box(&fired));
    after_func(HOUR, move || _ = core::hint::black_box(&stopped)).stop();
    DROPPED.wait();
}

#[gobare::test(cores = 1, icount)]
fn timers_get_through_to_a_pair_that_hands_the_core_back_and_forth() {
    for _ in 0..5 {
        let (stop, start) = (Arc::new(Flag::new()), Instant::now());
        let (ping, pings) = chan::bounded(0);
        go(move || pings.iter().for_each(|()| ()));
        let flag = stop.clone();
        after_func(ms(1), move || flag.raise());
        while !stop.is_raised() {
            ping.send(()).unwrap();
        }
        let timer = chan::after(ms(1));
        while select! { send(ping, ()) -> _ => true, recv(timer) -> _ => false } {}
        assert!(start.elapsed() < 2 * SLICE);
    }
}
