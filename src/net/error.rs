//! Why a network call failed.

use core::fmt;

use embedded_io::ErrorKind;

/// The outcome of a network call.
pub type Result<T> = core::result::Result<T, Error>;

/// Why a network call failed. Where `std::io::ErrorKind` has a name for it, this is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no virtio network card.
    NoDevice,
    /// The card is there, but cannot be used for this reason.
    Device(&'static str),
    /// The network can be started only once.
    AlreadyStarted,
    /// An argument, a setting or a boot argument breaks this rule.
    InvalidInput(&'static str),
    /// Another socket has the port, or no port is free.
    AddrInUse,
    /// The address is not this machine's.
    AddrNotAvailable,
    /// The peer is on another network, and there is no gateway.
    NetworkUnreachable,
    /// Nothing listens there, or it has no room.
    ConnectionRefused,
    /// The peer has reset the connection.
    ConnectionReset,
    /// This machine has lost the connection's address.
    ConnectionAborted,
    /// The peer has stopped answering, and the connection is closed.
    HostUnreachable,
    /// The UDP socket has no peer.
    NotConnected,
    /// The stream is shut down for writing.
    BrokenPipe,
    /// The call's time ran out. The socket can still be used.
    TimedOut,
    /// The stream ended before the buffer was full.
    UnexpectedEof,
    /// A datagram can hold at most this many bytes.
    MessageTooLong(usize),
    /// [`Config::max_connections`](super::Config::max_connections) are open.
    TooManyConnections,
    /// [`Config::max_buffer_memory`](super::Config::max_buffer_memory) is in use, or RAM is full.
    OutOfMemory,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NoDevice => "there is no virtio network card (`gobare run --forward` adds one)",
            Self::Device(cause) => return write!(f, "cannot use the network card: {cause}"),
            Self::AlreadyStarted => "the network has already been started",
            Self::InvalidInput(rule) => rule,
            Self::AddrInUse => "address in use",
            Self::AddrNotAvailable => "the address is not this machine's",
            Self::NetworkUnreachable => "no route to that network",
            Self::ConnectionRefused => "connection refused",
            Self::ConnectionReset => "connection reset by the peer",
            Self::ConnectionAborted => "the connection's local address was lost",
            Self::HostUnreachable => "the peer does not answer",
            Self::NotConnected => "the socket has no peer",
            Self::BrokenPipe => "the stream is shut down for writing",
            Self::TimedOut => "timed out",
            Self::UnexpectedEof => "the stream ended early",
            Self::MessageTooLong(max) => {
                return write!(f, "a datagram holds at most {max} bytes");
            }
            Self::TooManyConnections => "too many connections",
            Self::OutOfMemory => "no memory for the socket's buffers",
        })
    }
}

impl core::error::Error for Error {}

impl embedded_io::Error for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NoDevice => ErrorKind::NotFound,
            Self::AlreadyStarted => ErrorKind::AlreadyExists,
            Self::InvalidInput(_) | Self::MessageTooLong(_) => ErrorKind::InvalidInput,
            Self::AddrInUse => ErrorKind::AddrInUse,
            Self::AddrNotAvailable => ErrorKind::AddrNotAvailable,
            Self::ConnectionRefused => ErrorKind::ConnectionRefused,
            Self::ConnectionReset => ErrorKind::ConnectionReset,
            Self::ConnectionAborted | Self::HostUnreachable => ErrorKind::ConnectionAborted,
            Self::NotConnected => ErrorKind::NotConnected,
            Self::BrokenPipe => ErrorKind::BrokenPipe,
            Self::TimedOut => ErrorKind::TimedOut,
            Self::TooManyConnections | Self::OutOfMemory => ErrorKind::OutOfMemory,
            Self::Device(_) | Self::NetworkUnreachable | Self::UnexpectedEof => ErrorKind::Other,
        }
    }
}
