//! Timers and sleeps that deadlock detection ignores, and `WakeSource`, which suspends it.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gobare::irq::Trigger;
use gobare::runtime::WakeSource;
use gobare::sync::Notify;
use gobare::time::{BackgroundTimer, Instant, sleep, sleep_in_background};
use gobare::{chan, go};

use crate::interrupts::spare;
use crate::support::{HOUR, Rng, busy_for, in_parallel, ms, rounds, us};

static NOTIFY: Notify = Notify::new();

#[gobare::test(cores = [1, 2, 4])]
fn a_timer_fires_once_for_each_reset_and_never_early() {
    let (timer, _wake_source) = (BackgroundTimer::new(&NOTIFY), WakeSource::new());
    assert!(!timer.stop());
    for delay in [ms(0), ms(1), ms(3)] {
        let deadline = Instant::now() + delay;
        assert!(!timer.reset(deadline));
        NOTIFY.wait();
        assert!(Instant::now() >= deadline);
        assert!(!NOTIFY.wait_timeout(ms(5)));
    }
    assert!(!timer.reset(Instant::now() - HOUR));
    NOTIFY.wait();
    assert!(!timer.reset(Instant::now() + HOUR));
    assert!(timer.reset(Instant::now()));
    NOTIFY.wait();
}

#[gobare::test(cores = 1, icount)]
fn a_reset_replaces_the_deadline_and_a_stop_or_a_drop_cancels_it() {
    let (timer, start) = (BackgroundTimer::new(&NOTIFY), Instant::now());
    timer.reset(start + ms(1));
    assert!(timer.reset(start + ms(3)));
    assert!(NOTIFY.wait_timeout(HOUR));
    assert!((ms(3)..ms(3) + us(20)).contains(&start.elapsed()));

    timer.reset(Instant::now() + ms(1));
    assert!(timer.stop());
    assert!(!NOTIFY.wait_timeout(ms(2)));

    timer.reset(Instant::now() + ms(1));
    drop(timer);
    assert!(!NOTIFY.wait_timeout(ms(2)));
}

#[gobare::test(cores = [1, 2, 4], boot_args = "gobare.poison=1")]
fn a_timer_that_is_stopped_or_dropped_as_it_fires_does_one_or_the_other() {
    in_parallel(4, |id| {
        let (notify, mut rng) = (Arc::new(Notify::new()), Rng::new(id as u64));
        for round in rounds(1_000) {
            let timer = BackgroundTimer::new(notify.clone());
            timer.reset(Instant::now() + rng.duration_below(us(100)));
            sleep(rng.duration_below(us(100)));
            if round % 2 == 0 {
                assert_ne!(timer.stop(), notify.try_wait());
            }
            drop(timer);
            assert_eq!(Arc::strong_count(&notify), 1);
            let _ = notify.try_wait();
        }
        assert!(!notify.wait_timeout(ms(1)));
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn goroutines_may_reset_one_timer_at_once() {
    let timer = BackgroundTimer::new(&NOTIFY);
    let starts = in_parallel(4, |_| {
        let found_it_stopped = |_: &usize| !timer.reset(Instant::now() + HOUR);
        rounds(2_000).filter(found_it_stopped).count()
    });
    assert_eq!(starts.iter().sum::<usize>(), 1);
    assert!(timer.stop());
}

#[gobare::test(cores = [1, 2, 4])]
fn a_handler_may_stop_and_reset_a_timer_and_make_a_wake_source() {
    let (timer, (sender, receiver)) = (BackgroundTimer::new(&NOTIFY), chan::bounded(1));
    timer.reset(Instant::now() + HOUR);
    let handler = spare(Trigger::Edge).attach(move || {
        let pending = (timer.stop(), timer.reset(Instant::now() + ms(20)));
        sender.try_send((pending, WakeSource::new())).unwrap();
    });
    handler.raise();
    let (pending, _wake_source) = receiver.recv().unwrap();
    assert_eq!(pending, (true, false));
    NOTIFY.wait();
}

#[gobare::test(cores = [1, 2, 4])]
fn a_background_sleep_ends_while_the_program_runs_or_sleeps() {
    static NAPS: AtomicUsize = AtomicUsize::new(0);
    go(|| {
        for duration in [ms(0), ms(1), ms(2), ms(3)].into_iter().cycle() {
            let start = Instant::now();
            sleep_in_background(duration);
            assert!(start.elapsed() >= duration);
            NAPS.fetch_add(1, SeqCst);
        }
    });
    for pass_time in [busy_for, sleep] {
        let goal = NAPS.load(SeqCst) + 4;
        while NAPS.load(SeqCst) < goal {
            pass_time(ms(1));
        }
    }
}

#[gobare::test(cores = [1, 2, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn deadlock_detection_ignores_a_pending_timer() {
    let timer = BackgroundTimer::new(&NOTIFY);
    timer.reset(Instant::now() + HOUR);
    NOTIFY.wait();
}

#[gobare::test(cores = [1, 2, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn deadlock_detection_ignores_a_background_sleep() {
    go(|| sleep_in_background(HOUR)).join();
}

#[gobare::test(cores = [1, 2, 4])]
fn any_one_wake_source_suspends_deadlock_detection() {
    let (first, _second) = (WakeSource::new(), WakeSource::default());
    drop(first);
    let start = Instant::now();
    go(|| sleep_in_background(ms(50))).join();
    assert!(start.elapsed() >= ms(50));
}

#[gobare::test(cores = [1, 2, 4])]
#[should_panic(expected = "all goroutines are asleep")]
fn deadlock_is_reported_once_a_handler_drops_the_last_wake_source() {
    let mut wake_source = Some(WakeSource::new());
    let handler = spare(Trigger::Edge).attach_in_background(move || drop(wake_source.take()));
    go(move || {
        sleep_in_background(ms(20));
        handler.raise();
        NOTIFY.wait();
    })
    .join();
}
