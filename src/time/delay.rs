//! Delays for embedded-hal drivers.

use core::task::Poll;
use core::time::Duration;

use crate::cpu::{Guard, clock};
use crate::future::timer_queue::Alarm;
use crate::wait;

/// Below this, parking and being woken would take about as long as the delay.
const MIN_PARK_TIME: Duration = Duration::from_micros(10);

/// The blocking and the async `DelayNs` of embedded-hal.
///
/// A delay of under 10 µs spins, and so does a blocking one in a handler or a critical section. Any
/// other lets goroutines, or other futures, run meanwhile.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use embedded_hal::delay::DelayNs;
///
/// # #[gobare::main]
/// # fn main() {
/// gobare::time::Delay.delay_ms(5);
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Delay;

fn spin_until(deadline: u64) {
    while clock::now() < deadline {}
}

fn delay_blocking(duration: Duration) {
    let deadline = clock::after(duration);
    if duration < MIN_PARK_TIME || Guard::enter().is_nested() {
        spin_until(deadline);
    } else {
        wait::sleep(deadline);
    }
}

async fn delay_async(duration: Duration) {
    let deadline = clock::after(duration);
    if duration < MIN_PARK_TIME {
        return spin_until(deadline);
    }
    let mut alarm = Alarm::default();
    core::future::poll_fn(|context| {
        if clock::now() >= deadline {
            return Poll::Ready(());
        }
        alarm.set(deadline, context.waker());
        Poll::Pending
    })
    .await;
}

impl embedded_hal::delay::DelayNs for Delay {
    fn delay_ns(&mut self, ns: u32) {
        delay_blocking(Duration::from_nanos(ns.into()));
    }

    fn delay_us(&mut self, us: u32) {
        delay_blocking(Duration::from_micros(us.into()));
    }

    fn delay_ms(&mut self, ms: u32) {
        delay_blocking(Duration::from_millis(ms.into()));
    }
}

impl embedded_hal_async::delay::DelayNs for Delay {
    async fn delay_ns(&mut self, ns: u32) {
        delay_async(Duration::from_nanos(ns.into())).await;
    }

    async fn delay_us(&mut self, us: u32) {
        delay_async(Duration::from_micros(us.into())).await;
    }

    async fn delay_ms(&mut self, ms: u32) {
        delay_async(Duration::from_millis(ms.into())).await;
    }
}
