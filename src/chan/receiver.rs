//! The receiving side of a channel.

#![forbid(unsafe_code)]

use alloc::sync::Arc;
use core::fmt;
use core::iter::FusedIterator;
use core::time::Duration;

use super::accessors::accessors;
use super::channel::Channel;
use super::state::{self, Timeout};
use super::{RecvError, RecvTimeoutError, TryRecvError};
use crate::cpu::atomic::Ordering::*;
use crate::cpu::clock::{self, Instant};
use crate::sched::{Priority, WaitReason};

/// The receiving side of a channel. Each message goes to one clone. Dropping the last closes the
/// channel and drops what it holds.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::chan::{self, RecvError, RecvTimeoutError};
/// use gobare::time::Duration;
///
/// # #[gobare::main]
/// # fn main() {
/// let (tx, rx) = chan::unbounded();
/// assert_eq!(rx.recv_timeout(Duration::from_millis(1)), Err(RecvTimeoutError::Timeout));
/// tx.send(7).unwrap();
/// drop(tx);
/// assert_eq!(rx.recv(), Ok(7));
/// assert_eq!(rx.recv(), Err(RecvError));
/// # }
/// ```
pub struct Receiver<T> {
    pub(super) channel: Arc<Channel<T>>,
}

impl<T> Receiver<T> {
    /// Waits for a message. It fails once the channel is closed and empty.
    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn recv(&self) -> Result<T, RecvError> {
        let mut slot = None;
        self.channel
            .recv(WaitReason::ChanReceive, &mut slot, Timeout::Never);
        slot.ok_or(RecvError)
    }

    /// Takes a message if that needs no waiting. Interrupt handlers may call it.
    #[inline]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.recv_with(Timeout::Immediate, TryRecvError::Empty)
    }

    /// Waits at most `timeout` for a message.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_by(clock::after(timeout))
    }

    /// Waits for a message until `deadline` at the latest.
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_by(deadline.deadline())
    }

    /// As `recv`, for an interrupt's driver, which is usually urgent. Dumps and traces show the wait as `reason`.
    #[inline(always)]
    pub(crate) fn recv_as(&self, reason: WaitReason, deadline: Option<u64>) -> Option<T> {
        let (mut slot, timeout) = (None, deadline.map_or(Timeout::Never, Timeout::until));
        self.channel.recv_urgent(reason, &mut slot, timeout);
        slot
    }

    fn recv_by(&self, deadline: u64) -> Result<T, RecvTimeoutError> {
        self.recv_with(Timeout::until(deadline), RecvTimeoutError::Timeout)
    }

    #[inline(always)]
    fn recv_with<E: From<RecvError>>(&self, timeout: Timeout, timed_out: E) -> Result<T, E> {
        let mut slot = None;
        let done = self
            .channel
            .recv(WaitReason::ChanReceive, &mut slot, timeout);
        slot.ok_or(if done { RecvError.into() } else { timed_out })
    }

    /// Every message, waiting for each, until the channel is closed and empty.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// The messages that can be received without waiting.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.channel.is_closed()
    }

    /// Closes a channel that has no sender to do it, and wakes those of at least priority `least`.
    pub(crate) fn close(&self, least: Priority) {
        state::close(&self.channel.state, least);
    }

    accessors!();
}

impl<T> Clone for Receiver<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.channel.receivers.fetch_add(1, Relaxed);
        Self {
            channel: self.channel.clone(),
        }
    }
}

impl<T> Drop for Receiver<T> {
    #[inline]
    fn drop(&mut self) {
        if self.channel.receivers.fetch_sub(1, AcqRel) == 1 {
            self.channel.disconnect_receivers();
        }
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}

/// See [`Receiver::iter`].
#[derive(Debug)]
pub struct Iter<'a, T>(&'a Receiver<T>);

/// See [`Receiver::try_iter`].
#[derive(Debug)]
pub struct TryIter<'a, T>(&'a Receiver<T>);

/// As [`Iter`], but it owns its receiver.
#[derive(Debug)]
pub struct IntoIter<T>(Receiver<T>);

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> FusedIterator for Iter<'_, T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}
