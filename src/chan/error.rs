//! How channel operations fail. A failed send returns its message.

#![forbid(unsafe_code)]

use core::error::Error;
use core::fmt;

/// The channel is closed, or has no receiver left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendError<T>(pub T);

/// Why [`Sender::try_send`](super::Sender::try_send) failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// It would have had to wait.
    Full(T),
    /// The channel is closed, or has no receiver left.
    Disconnected(T),
}

/// Why a send with a time limit failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendTimeoutError<T> {
    /// The time ran out.
    Timeout(T),
    /// The channel is closed, or has no receiver left.
    Disconnected(T),
}

/// The channel is empty, and closed or without a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecvError;

/// Why [`Receiver::try_recv`](super::Receiver::try_recv) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// It would have had to wait.
    Empty,
    /// The channel is empty, and closed or without a sender.
    Disconnected,
}

/// Why a receive with a time limit failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecvTimeoutError {
    /// The time ran out.
    Timeout,
    /// The channel is empty, and closed or without a sender.
    Disconnected,
}

/// No operation of a [`Select`](super::Select) was ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrySelectError;

/// No operation of a [`Select`](super::Select) became ready in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelectTimeoutError;

impl fmt::Display for TrySelectError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("no operation of the select is ready")
    }
}

impl Error for TrySelectError {}

impl fmt::Display for SelectTimeoutError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("timed out waiting on a select")
    }
}

impl Error for SelectTimeoutError {}

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SendError(..)")
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("sending on a disconnected channel")
    }
}

impl<T> Error for SendError<T> {}

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("receiving on an empty and disconnected channel")
    }
}

impl Error for RecvError {}

/// Implements the methods and traits of an error with two variants: `Disconnected` and `$cause`.
macro_rules! impl_error {
    ($error:ident$(<$message:ident>)?, $cause:ident, $is_cause:ident, $text:literal, $disconnected:expr) => {
        impl$(<$message>)? $error$(<$message>)? {
            #[doc = concat!("Whether it is `", stringify!($cause), "`.")]
            pub fn $is_cause(&self) -> bool {
                matches!(self, Self::$cause { .. })
            }

            /// Whether it is `Disconnected`.
            pub fn is_disconnected(&self) -> bool {
                !self.$is_cause()
            }

            $(
                /// The message that was not sent.
                pub fn into_inner(self) -> $message {
                    let (Self::$cause(message) | Self::Disconnected(message)) = self;
                    message
                }
            )?
        }

        impl$(<$message>)? fmt::Display for $error$(<$message>)? {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                if self.$is_cause() { f.write_str($text) } else { $disconnected.fmt(f) }
            }
        }

        impl$(<$message>)? Error for $error$(<$message>)? {}

        $(
            impl<$message> fmt::Debug for $error<$message> {
                fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                    let cause = if self.$is_cause() { stringify!($cause) } else { "Disconnected" };
                    write!(f, "{cause}(..)")
                }
            }

            impl<$message> From<SendError<$message>> for $error<$message> {
                fn from(SendError(message): SendError<$message>) -> Self {
                    Self::Disconnected(message)
                }
            }
        )?
    };
}

impl_error!(
    TrySendError<T>,
    Full,
    is_full,
    "sending on a full channel",
    SendError(())
);
impl_error!(
    SendTimeoutError<T>,
    Timeout,
    is_timeout,
    "timed out waiting to send",
    SendError(())
);
impl_error!(
    TryRecvError,
    Empty,
    is_empty,
    "receiving on an empty channel",
    RecvError
);
impl_error!(
    RecvTimeoutError,
    Timeout,
    is_timeout,
    "timed out waiting to receive",
    RecvError
);

impl From<RecvError> for TryRecvError {
    fn from(RecvError: RecvError) -> Self {
        Self::Disconnected
    }
}

impl From<RecvError> for RecvTimeoutError {
    fn from(RecvError: RecvError) -> Self {
        Self::Disconnected
    }
}
