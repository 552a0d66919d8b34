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

mod buffer;
mod channel;
mod error;
mod receiver;
pub(crate) mod select;
mod select_macro;
mod sender;

use channel::Channel;
pub use error::*;
pub use receiver::{IntoIter, Iter, Receiver, TryIter};
pub use sender::Sender;

/// A channel that holds up to `capacity` messages, with the room allocated now. With none it is a
/// rendezvous: a send waits for a receive.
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
