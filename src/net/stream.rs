//! A TCP connection as the program holds it.

use core::fmt;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::time::Duration;

use triomphe::Arc;

use super::stack::{self, Connection};
use super::wait::{self, Deadline, timeout_methods};
use super::{Error, Result, ToSocketAddr, address, lock_started, start_if_needed};
use crate::runtime;

/// The halves of a stream to shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Reads give 0, and what arrives is thrown away.
    Read,
    /// The peer reads to the end of what has been written. Further writes fail.
    Write,
    /// Both of those.
    Both,
}

/// A TCP connection. One goroutine can read while another writes, by reference or through a clone.
///
/// Dropping the last clone closes it, and what has been written is still delivered. If data is
/// left unread, or more arrives, the connection is reset instead.
pub struct TcpStream(Arc<Connection>);

impl TcpStream {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        connection.streams.fetch_add(1, Relaxed);
        Self(connection)
    }

    /// Connects, after waiting for DHCP if the machine has no address yet.
    pub fn connect(address: impl ToSocketAddr) -> Result<Self> {
        Self::connect_by(address, None)
    }

    /// Connects, or fails with [`Error::TimedOut`].
    pub fn connect_timeout(address: impl ToSocketAddr, timeout: Duration) -> Result<Self> {
        Self::connect_by(address, wait::deadline(Some(timeout)))
    }

    fn connect_by(peer: impl ToSocketAddr, deadline: Deadline) -> Result<Self> {
        let peer = address::destination(peer)?;
        let stream = Self::new(stack::connect(start_if_needed()?, peer, deadline)?);
        stream.0.wait_until_open(deadline)?;
        Ok(stream)
    }

    /// Waits for some bytes, and tells how many it read. 0 means the end of the stream.
    pub fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        let (count, window_opened) = self.0.read(buffer, self.0.read_timeout.deadline())?;
        if window_opened {
            self.send();
        }
        Ok(count)
    }

    /// As [`read`](Self::read), but the bytes stay to be read again.
    pub fn peek(&self, buffer: &mut [u8]) -> Result<usize> {
        self.0.peek(buffer, self.0.read_timeout.deadline())
    }

    /// Fills `buffer`, or fails with [`Error::UnexpectedEof`].
    pub fn read_exact(&self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            match self.read(buffer)? {
                0 => return Err(Error::UnexpectedEof),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }

    /// Waits for room, starts to send as many bytes as fit, and tells how many.
    pub fn write(&self, bytes: &[u8]) -> Result<usize> {
        let count = self.0.write(bytes, self.0.write_timeout.deadline())?;
        self.send();
        Ok(count)
    }

    /// Writes all of `bytes`.
    pub fn write_all(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes)?..];
        }
        Ok(())
    }

    /// Waits until the peer has acknowledged all that was written. Sending does not need it, but
    /// powering off without loss does.
    pub fn flush(&self) -> Result<()> {
        self.0.wait_until_delivered(self.0.write_timeout.deadline())
    }

    /// Shuts down one half or both, for every clone, and wakes the goroutines that wait on them.
    pub fn shutdown(&self, how: Shutdown) -> Result<()> {
        let mut state = self.0.lock();
        if how != Shutdown::Write {
            state.stop_reading();
        }
        if how != Shutdown::Read {
            state.stop_writing();
        }
        self.0.wake(state);
        self.send();
        Ok(())
    }

    fn send(&self) {
        let priority = runtime::priority();
        while lock_started().send(&self.0, priority) {}
    }

    /// The other end.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        Ok(self.0.flow.peer().into())
    }

    /// This end.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        Ok(self.0.local.into())
    }

    /// The same as `clone`, under `std`'s name.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(self.clone())
    }

    /// With `false`, small writes are coalesced while data is in flight (Nagle's algorithm).
    /// The default is `true`, as in Go.
    pub fn set_nodelay(&self, nodelay: bool) -> Result<()> {
        self.0.lock().socket().set_nagle_enabled(!nodelay);
        self.send();
        Ok(())
    }

    /// Whether each write is sent at once.
    pub fn nodelay(&self) -> Result<bool> {
        Ok(!self.0.lock().socket().nagle_enabled())
    }

    timeout_methods!();
}

impl Clone for TcpStream {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        if self.0.streams.fetch_sub(1, AcqRel) == 1 {
            let priority = runtime::priority();
            if lock_started().orphan(&self.0, priority) {
                self.send();
            }
        }
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Connection { local, flow, .. } = &*self.0;
        let mut fields = f.debug_struct("TcpStream");
        fields
            .field("addr", local)
            .field("peer", &flow.peer())
            .finish()
    }
}

macro_rules! io_traits {
    ($($type:ty),*) => {$(
        impl embedded_io::ErrorType for $type {
            type Error = Error;
        }

        impl embedded_io::Read for $type {
            fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
                TcpStream::read(self, buffer)
            }
        }

        impl embedded_io::ReadReady for $type {
            fn read_ready(&mut self) -> Result<bool> {
                Ok(self.0.lock().is_readable())
            }
        }

        impl embedded_io::Write for $type {
            fn write(&mut self, bytes: &[u8]) -> Result<usize> {
                TcpStream::write(self, bytes)
            }

            fn flush(&mut self) -> Result<()> {
                TcpStream::flush(self)
            }
        }

        impl embedded_io::WriteReady for $type {
            fn write_ready(&mut self) -> Result<bool> {
                Ok(self.0.lock().is_writable())
            }
        }
    )*};
}

io_traits!(TcpStream, &TcpStream);
