//! Published embedded crates, unchanged, and the traits that they go through.

use alloc::vec::Vec;
use core::future::poll_fn;
use core::pin::pin;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use core::task::Poll;

use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::{channel::Channel, signal::Signal};
use embedded_hal::delay;
use embedded_hal_async::delay::DelayNs as _;
use gobare::irq::Trigger;
use gobare::time::{Delay, Duration, Instant};
use gobare::{future::block_on, go, runtime};

use crate::interrupts::spare;
use crate::support::*;

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Polls both futures until one is ready.
pub async fn race(first: impl Future, second: impl Future) {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| {
        let done =
            first.as_mut().poll(context).is_ready() || second.as_mut().poll(context).is_ready();
        if done { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

#[gobare::test(cores = 4)]
fn once_cell_initialises_each_cell_once_through_the_critical_section() {
    let cells: Vec<_> = (0..2000)
        .map(|_| once_cell::sync::OnceCell::new())
        .collect();
    let runs = AtomicUsize::new(0);
    let seen = in_parallel(4, |_| {
        let first = || runs.fetch_add(1, SeqCst);
        cells
            .iter()
            .map(|cell| *cell.get_or_init(first))
            .collect::<Vec<_>>()
    });
    assert!(
        seen.into_iter()
            .all(|values| values.into_iter().eq(0..2000))
    );
}

#[gobare::test(cores = [1, 4])]
fn embassy_channels_carry_messages_between_goroutines() {
    static CHANNEL: Channel<CriticalSectionRawMutex, usize, 4> = Channel::new();
    for _ in 0..3 {
        go(|| {
            block_on(async {
                for number in 1..=500 {
                    CHANNEL.send(number).await;
                }
            })
        });
    }
    let total: usize = (0..1500).map(|_| block_on(CHANNEL.receive())).sum();
    assert_eq!(total, 3 * 500 * 501 / 2);
}

#[gobare::test(cores = 2)]
fn a_handler_wakes_a_future() {
    static SIGNAL: Signal<CriticalSectionRawMutex, ()> = Signal::new();
    let handler = spare(Trigger::Edge).attach(|| SIGNAL.signal(()));
    for round in 0..500 {
        handler.aim_at(round % 2).unwrap();
        handler.raise();
        block_on(SIGNAL.wait());
    }
}

#[gobare::test(cores = 1, icount)]
fn short_delays_spin_and_long_ones_let_others_run() {
    static RAN: Flag = Flag::new();
    go(|| RAN.raise());
    let short = timed(|| delay::DelayNs::delay_ns(&mut Delay, 1500));
    assert!((Duration::from_nanos(1500)..us(2)).contains(&short) && !RAN.is_raised());
    let masked = timed(|| runtime::without_interrupts(|| delay::DelayNs::delay_us(&mut Delay, 50)));
    assert!((us(50)..us(51)).contains(&masked) && !RAN.is_raised());
    let long = timed(|| delay::DelayNs::delay_ms(&mut Delay, 5000));
    assert!((ms(5000)..ms(5001)).contains(&long) && RAN.is_raised());
}

#[gobare::test(cores = 1, icount)]
fn async_delays_in_one_future_overlap() {
    let steps = async {
        for _ in 0..3 {
            Delay.delay_ms(2).await;
        }
    };
    let took = timed(|| block_on(race(async { Delay.delay_ms(50).await }, steps)));
    assert!((ms(6)..ms(7)).contains(&took));
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "all goroutines are asleep")]
fn the_time_out_of_a_finished_future_hides_no_deadlock() {
    block_on(race(Delay.delay_ms(3_600_000), Delay.delay_ms(1)));
    block_on(core::future::pending::<()>());
}

#[cfg(feature = "embassy-time")]
#[gobare::test(cores = 1, icount)]
fn embassy_timers_keep_the_runtimes_time() {
    use embassy_time::{Ticker, Timer, with_timeout};
    let millis = embassy_time::Duration::from_millis;
    let took = timed(|| {
        block_on(async {
            assert!(with_timeout(millis(3), Timer::after_secs(9)).await.is_err());
            assert!(
                with_timeout(millis(9000), Timer::after_millis(2))
                    .await
                    .is_ok()
            );
            let mut ticker = Ticker::every(millis(1));
            for _ in 0..5 {
                ticker.next().await;
            }
        });
    });
    assert!((ms(10)..us(10_200)).contains(&took), "{took:?}");
    let theirs = us(embassy_time::Instant::now().as_micros());
    assert!(Instant::now().since_boot() - theirs < us(3));
}
