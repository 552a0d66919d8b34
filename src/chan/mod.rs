//! Channels, with the names and behaviour of `crossbeam-channel`.
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use gobare::{chan, go};
//!
//! # #[gobare::main]
//! # fn main() {
//! let (tx, rx) = chan::bounded(0);
//! go(move || (1..=3).for_each(|n| tx.send(n).unwrap()));
//! // The loop ends when the last sender is dropped.
//! assert_eq!(rx.iter().sum::<i32>(), 6);
//! # }
//! ```

mod accessors;
mod buffer;
mod channel;
mod error;
mod receiver;
mod reservation;
mod scratch;
pub(crate) mod select;
mod select_list;
mod select_macro;
mod sender;
mod state;
pub(crate) mod timer;

use core::time::Duration;

use crate::cpu::clock::Instant;
use channel::Channel;
pub use error::*;
pub use receiver::{IntoIter, Iter, Receiver, TryIter};
pub use select_list::{Select, SelectedOperation};
pub use sender::Sender;

/// A channel that holds up to `capacity` messages, like Go's `make(chan T, capacity)`. The buffer
/// is allocated now. With a capacity of 0 it is a rendezvous: a send waits for a receive.
#[inline]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    pair(Some(capacity))
}

/// A channel whose sends never wait. Its memory grows and shrinks with its contents.
#[inline]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    pair(None)
}

/// A receiver that is never ready, like Go's nil channel: it switches a select's case off.
pub fn never<T>() -> Receiver<T> {
    Receiver {
        channel: Channel::new(Some(0)),
    }
}

/// A channel that gets one message, the time that it was due, once `delay` has passed. Dropping the
/// last receiver cancels it. To stop or move it, use a [`Timer`](crate::time::Timer).
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{chan, select, time::Duration};
///
/// # #[gobare::main]
/// # fn main() {
/// let (_tx, replies) = chan::bounded::<u32>(0);
/// let too_late = chan::after(Duration::from_millis(2));
/// select! {
///     recv(replies) -> _ => unreachable!(),
///     recv(too_late) -> due => assert!(due.is_ok()),
/// }
/// # }
/// ```
pub fn after(delay: Duration) -> Receiver<Instant> {
    timer::started(Instant::now().checked_add(delay), None)
}

/// As [`after`], at `deadline`.
pub fn at(deadline: Instant) -> Receiver<Instant> {
    timer::started(Some(deadline), None)
}

/// A channel that gets the time every `period`, and skips ticks while one waits to be received.
/// Dropping the last receiver cancels it. To stop or change it, use a [`Ticker`](crate::time::Ticker).
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{chan, time::Duration};
///
/// # #[gobare::main]
/// # fn main() {
/// let ticks = chan::tick(Duration::from_millis(1));
/// assert!(ticks.iter().take(3).is_sorted());
/// # }
/// ```
///
/// # Panics
/// If `period` is zero.
#[track_caller]
pub fn tick(period: Duration) -> Receiver<Instant> {
    timer::started(
        Instant::now().checked_add(period),
        Some(timer::period(period)),
    )
}

#[inline]
fn pair<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    let channel = Channel::new(capacity);
    (
        Sender {
            channel: channel.clone(),
        },
        Receiver { channel },
    )
}

#[cfg(all(loom, test))]
mod loom_tests;
