//! The clock of the running machine.

use core::ops::{Add, AddAssign, Sub, SubAssign};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use crate::arch::counter;
pub use crate::arch::counter::{now, roughly_now};

/// The counter when the runtime began. It has been running since power-on.
static BOOT: AtomicU64 = AtomicU64::new(0);

/// Makes this moment the time of boot.
pub fn start() {
    BOOT.store(now(), Relaxed);
}

#[inline(always)]
pub fn ticks(duration: Duration) -> u64 {
    super::ticks_at(counter::frequency(), duration)
}

#[inline(always)]
pub fn duration(ticks: u64) -> Duration {
    super::duration_at(counter::frequency(), ticks)
}

/// The deadline that is `duration` from now.
#[inline(always)]
pub fn after(duration: Duration) -> u64 {
    now().saturating_add(ticks(duration))
}

/// A reading of the monotonic clock that all cores share. It reaches 292 years either side of boot.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::time::{Duration, Instant, sleep};
///
/// # #[gobare::main]
/// # fn main() {
/// let start = Instant::now();
/// sleep(Duration::from_millis(2));
/// assert!(start.elapsed() >= Duration::from_millis(2));
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant {
    nanos_since_boot: i64,
}

impl Instant {
    /// The present.
    #[inline]
    pub fn now() -> Self {
        // Unlike a deadline, the present is in range.
        let ticks = now().wrapping_sub(BOOT.load(Relaxed));
        let (seconds, nanos) = super::split_at(counter::frequency(), ticks);
        Self {
            nanos_since_boot: (seconds * super::NANOS_PER_SECOND + nanos).cast_signed(),
        }
    }

    #[inline]
    pub(crate) fn at_tick(tick: u64) -> Self {
        let since_boot = duration(tick.saturating_sub(BOOT.load(Relaxed)));
        Self {
            nanos_since_boot: since_boot.as_nanos().try_into().unwrap_or(i64::MAX),
        }
    }

    /// The first tick of the counter at which this instant has come.
    #[inline]
    pub(crate) fn deadline(self) -> u64 {
        BOOT.load(Relaxed).saturating_add(ticks(self.since_boot()))
    }

    /// The time from boot to this instant, or zero if it lies before boot.
    #[inline]
    pub fn since_boot(&self) -> Duration {
        self.duration_since(Self {
            nanos_since_boot: 0,
        })
    }

    /// The time since this instant, or zero if it is yet to come.
    #[inline]
    pub fn elapsed(&self) -> Duration {
        Self::now().duration_since(*self)
    }

    /// The time from `earlier` to this instant, or zero if `earlier` is later.
    #[inline]
    pub fn duration_since(&self, earlier: Self) -> Duration {
        self.saturating_duration_since(earlier)
    }

    /// The time from `earlier` to this instant, or zero if `earlier` is later.
    #[inline]
    pub fn saturating_duration_since(&self, earlier: Self) -> Duration {
        self.checked_duration_since(earlier).unwrap_or_default()
    }

    /// The time from `earlier` to this instant, unless `earlier` is later.
    #[inline]
    pub fn checked_duration_since(&self, earlier: Self) -> Option<Duration> {
        (*self >= earlier)
            .then(|| Duration::from_nanos(self.nanos_since_boot.abs_diff(earlier.nanos_since_boot)))
    }

    /// The instant `duration` later, if it is in range.
    #[inline]
    pub fn checked_add(&self, duration: Duration) -> Option<Self> {
        let nanos = duration.as_nanos().try_into().ok()?;
        Some(Self {
            nanos_since_boot: self.nanos_since_boot.checked_add_unsigned(nanos)?,
        })
    }

    /// The instant `duration` earlier, if it is in range.
    #[inline]
    pub fn checked_sub(&self, duration: Duration) -> Option<Self> {
        let nanos = duration.as_nanos().try_into().ok()?;
        Some(Self {
            nanos_since_boot: self.nanos_since_boot.checked_sub_unsigned(nanos)?,
        })
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        self.checked_add(duration)
            .expect("overflow when adding a duration to an instant")
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        self.checked_sub(duration)
            .expect("overflow when subtracting a duration from an instant")
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        self.duration_since(earlier)
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}
