//! Time: the counter's ticks inside the runtime, and nanoseconds for programs.

#![forbid(unsafe_code)]

use core::time::Duration;

mod instant;
pub use instant::{Instant, after, duration, now, roughly_now, start, ticks};

/// A deadline that never comes.
pub const NEVER: u64 = u64::MAX;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Rounds up, so that no wait ends early. `frequency` fits in 32 bits, as its register does.
#[inline(always)]
fn ticks_at(frequency: u64, duration: Duration) -> u64 {
    let fraction = (u64::from(duration.subsec_nanos()) * frequency).div_ceil(NANOS_PER_SECOND);
    duration
        .as_secs()
        .saturating_mul(frequency)
        .saturating_add(fraction)
}

/// Whole seconds, and the nanoseconds beyond them, rounded down.
#[inline(always)]
fn split_at(frequency: u64, ticks: u64) -> (u64, u64) {
    (
        ticks / frequency,
        ticks % frequency * NANOS_PER_SECOND / frequency,
    )
}

#[inline(always)]
fn duration_at(frequency: u64, ticks: u64) -> Duration {
    let (seconds, nanos) = split_at(frequency, ticks);
    Duration::new(seconds, nanos as u32)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_deadline_is_the_first_tick_that_is_not_early(
            frequency in prop::sample::select(&[19_200_000, 54_000_000, 62_500_000, 99_999_001, 1_000_000_000][..]),
            nanos in prop_oneof![1..10_000u64, 1..u64::MAX / 2],
        ) {
            let wanted = Duration::from_nanos(nanos);
            let ticks = ticks_at(frequency, wanted);
            prop_assert!(duration_at(frequency, ticks) >= wanted);
            prop_assert!(duration_at(frequency, ticks - 1) < wanted);
        }
    }

    #[test]
    fn the_longest_duration_never_comes() {
        assert_eq!(ticks_at(19_200_000, Duration::MAX), NEVER);
    }
}
