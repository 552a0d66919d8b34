//! The sending side of a channel.

#![forbid(unsafe_code)]

use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use super::accessors::accessors;
use super::channel::Channel;
use super::state::{self, Timeout};
use super::{SendError, SendTimeoutError, TrySendError};
use crate::cpu::Guard;
use crate::cpu::atomic::Ordering::*;
use crate::cpu::clock::{self, Instant};
use crate::sched::Priority;

/// The sending side of a channel. Dropping the last clone closes the channel.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::chan::{self, SendError, TrySendError};
///
/// # #[gobare::main]
/// # fn main() {
/// let (tx, rx) = chan::bounded(1);
/// tx.send("first").unwrap();
/// assert_eq!(tx.try_send("second"), Err(TrySendError::Full("second")));
/// tx.close();
/// assert_eq!(tx.send("third"), Err(SendError("third")));
/// assert_eq!(rx.recv(), Ok("first"));
/// # }
/// ```
pub struct Sender<T> {
    pub(super) channel: Arc<Channel<T>>,
}

impl<T> Sender<T> {
    /// Sends `message`, waiting for room or a receiver.
    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        let mut slot = Some(message);
        self.channel.send(&mut slot, Timeout::Never);
        outcome(slot)
    }

    /// Sends `message` if that needs no waiting. Interrupt handlers may call it.
    #[inline]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.send_with(message, Timeout::Immediate, TrySendError::Full)
    }

    /// [`try_send`](Self::try_send) for an interrupt that runs no handler.
    #[inline(always)]
    pub(crate) fn send_from_interrupt(&self, guard: &Guard, message: T) {
        self.channel.send_from_interrupt(guard, &mut Some(message));
    }

    /// Sends `message`, waiting at most `timeout`.
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_by(message, clock::after(timeout))
    }

    /// Sends `message`, waiting until `deadline` at the latest.
    pub fn send_deadline(&self, message: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_by(message, deadline.deadline())
    }

    fn send_by(&self, message: T, deadline: u64) -> Result<(), SendTimeoutError<T>> {
        self.send_with(message, Timeout::until(deadline), SendTimeoutError::Timeout)
    }

    #[inline(always)]
    fn send_with<E: From<SendError<T>>>(
        &self,
        message: T,
        timeout: Timeout,
        timed_out: fn(T) -> E,
    ) -> Result<(), E> {
        let mut slot = Some(message);
        let done = self.channel.send(&mut slot, timeout);
        outcome(slot).map_err(|error| {
            if done {
                error.into()
            } else {
                timed_out(error.0)
            }
        })
    }

    /// Closes the channel now, for every sender. Receivers still get what it holds.
    pub fn close(&self) {
        state::close(&self.channel.state, Priority::Normal);
    }

    accessors!();
}

/// The result of a send: an error if the message is still in `slot`.
#[inline(always)]
pub fn outcome<T>(slot: Option<T>) -> Result<(), SendError<T>> {
    slot.map_or(Ok(()), |message| Err(SendError(message)))
}

impl<T> Clone for Sender<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.channel.senders.fetch_add(1, Relaxed);
        Self {
            channel: self.channel.clone(),
        }
    }
}

impl<T> Drop for Sender<T> {
    #[inline]
    fn drop(&mut self) {
        if self.channel.senders.fetch_sub(1, AcqRel) == 1 {
            self.close();
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}
