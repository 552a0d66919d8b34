//! The time driver of the embassy-time crate, at whatever tick rate the program has chosen for it.

#![forbid(unsafe_code)]

use core::task::Waker;
use core::time::Duration;

use embassy_time_driver::{Driver, TICK_HZ, time_driver_impl};

use super::timer_queue;
use crate::cpu::clock::{self, Instant};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

struct Clock;

time_driver_impl!(static CLOCK: Clock = Clock);

impl Driver for Clock {
    fn now(&self) -> u64 {
        let time = Instant::now().since_boot();
        let fraction = u128::from(time.subsec_nanos()) * u128::from(TICK_HZ) / NANOS_PER_SECOND;
        time.as_secs() * TICK_HZ + fraction as u64
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        // The end of time is how embassy says "never".
        if at == u64::MAX {
            return;
        }
        let nanos = (u128::from(at % TICK_HZ) * NANOS_PER_SECOND).div_ceil(TICK_HZ.into());
        let since_boot =
            Duration::from_secs(at / TICK_HZ).saturating_add(Duration::from_nanos(nanos as u64));
        let remaining = since_boot.saturating_sub(Instant::now().since_boot());
        timer_queue::wake_by(clock::after(remaining), waker);
    }
}
