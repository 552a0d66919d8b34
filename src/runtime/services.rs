//! What a driver or a service such as `net` needs from the runtime.

use crate::sched::{p, rest};

/// Suspends deadlock detection for as long as it exists.
///
/// Hold one while waiting for something that deadlock detection ignores: a handler attached with
/// [`attach_in_background`](crate::irq::Interrupt::attach_in_background), a
/// [`BackgroundTimer`](crate::time::BackgroundTimer), or a goroutine in
/// [`sleep_in_background`](crate::time::sleep_in_background). Interrupt handlers may make and drop it.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::time::{Duration, sleep_in_background};
///
/// # #[gobare::main]
/// # fn main() {
/// let chore = gobare::go(|| sleep_in_background(Duration::from_millis(1)));
/// let _wake_source = gobare::runtime::WakeSource::new();
/// chore.join();
/// # }
/// ```
#[derive(Debug)]
#[must_use = "it has an effect only until it is dropped"]
pub struct WakeSource {
    _registration: rest::WakeSource,
}

impl WakeSource {
    /// Declares that something may yet wake a goroutine.
    #[inline]
    pub fn new() -> Self {
        Self {
            _registration: rest::WakeSource::new(),
        }
    }
}

impl Default for WakeSource {
    fn default() -> Self {
        Self::new()
    }
}

/// How many goroutines are in the local run queue of this core's P, not counting run-next. It is 0
/// on a core without a P.
///
/// Unlike [`sched_stats`](super::sched_stats) it takes no lock and does not allocate, so a producer
/// can ask before each batch of wake-ups. Interrupt handlers may call it.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// for _ in 0..1000 {
///     if gobare::runtime::run_queue_len() >= 64 {
///         gobare::yield_now();
///     }
///     gobare::go(|| ());
/// }
/// # }
/// ```
#[inline]
pub fn run_queue_len() -> usize {
    p::queued_here()
}

/// The words of [`boot_args`](super::boot_args), split as the runtime splits them: at white space,
/// and at a byte-order mark that an editor may have added. Quotes have no special meaning.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// // As with the runtime's own arguments, the last one wins.
/// let baud = gobare::runtime::boot_words().rev().find_map(|word| word.strip_prefix("baud="));
/// gobare::println!("{} baud", baud.unwrap_or("115200"));
/// # }
/// ```
pub fn boot_words() -> impl DoubleEndedIterator<Item = &'static str> {
    crate::machine::boot_words(super::boot_args()).filter(|word| !word.is_empty())
}
