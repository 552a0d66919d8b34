//! A UDP socket as the program holds it.

use core::fmt;
use core::net::{SocketAddr, SocketAddrV4};
use core::time::Duration;

use triomphe::Arc;

use super::stack::{self, Ends, RecvQueue, Target, share};
use super::wait::{Timeout, Wait, timeout_methods};
use super::{Error, Result, ToSocketAddr, address, lock_started, start_if_needed, started};
use crate::sync::Condvar;

/// A UDP port. Any number of goroutines can use it, by reference or through clones.
#[derive(Clone)]
pub struct UdpSocket(Arc<Inner>);

struct Inner {
    local: SocketAddrV4,
    readable: Arc<Condvar>,
    read_timeout: Timeout,
    write_timeout: Timeout,
}

impl UdpSocket {
    /// Takes a port, or a free one for port 0. The address `0.0.0.0` stands for whichever the
    /// machine has, and does not wait for DHCP.
    pub fn bind(address: impl ToSocketAddr) -> Result<Self> {
        let (local, readable) = (address::ipv4(address)?, share(Condvar::new())?);
        let stack = start_if_needed()?;
        let recv_queue = RecvQueue::new(readable.clone())?;
        let local = stack.lock().bind_udp(local, recv_queue)?;
        let (read_timeout, write_timeout) = Default::default();
        let inner = Inner {
            local,
            readable,
            read_timeout,
            write_timeout,
        };
        share(inner).map(Self)
    }

    /// Sends one datagram, after waiting for DHCP and for room in the device if need be.
    pub fn send_to(&self, bytes: &[u8], address: impl ToSocketAddr) -> Result<usize> {
        let (local, peer) = (self.0.local, address::destination(address)?);
        let deadline = self.0.write_timeout.deadline();
        stack::send_datagram(started(), Ends { local, peer }, bytes, deadline)?;
        Ok(bytes.len())
    }

    /// Waits for a datagram, and gives its size and sender. What does not fit in `buffer` is lost.
    pub fn recv_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.receive(|recv_queue| recv_queue.take(buffer))
    }

    /// As [`recv_from`](Self::recv_from), but the datagram stays to be received again.
    pub fn peek_from(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.receive(|recv_queue| recv_queue.peek(buffer))
    }

    fn receive<T>(&self, mut attempt: impl FnMut(&mut RecvQueue) -> Option<T>) -> Result<T> {
        let Inner {
            local,
            readable,
            read_timeout,
            ..
        } = &*self.0;
        let wait = Wait::new(Target::Port(local.port()), read_timeout.deadline());
        wait.until(started(), readable, |stack| {
            attempt(stack.recv_queue(local.port())).map(Ok)
        })
    }

    /// Sets the peer of [`send`](Self::send), and from now on takes datagrams from no other.
    pub fn connect(&self, address: impl ToSocketAddr) -> Result<()> {
        let peer = address::destination(address)?;
        lock_started().recv_queue(self.0.local.port()).peer = Some(peer);
        Ok(())
    }

    /// Sends one datagram to the peer.
    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        self.send_to(bytes, self.peer_addr()?)
    }

    /// As [`recv_from`](Self::recv_from), without the sender.
    pub fn recv(&self, buffer: &mut [u8]) -> Result<usize> {
        self.recv_from(buffer).map(|(count, _)| count)
    }

    /// The address given to [`connect`](Self::connect).
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        let peer = lock_started().recv_queue(self.0.local.port()).peer;
        peer.map(Into::into).ok_or(Error::NotConnected)
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        Ok(self.0.local.into())
    }

    /// The same as `clone`, under `std`'s name.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(self.clone())
    }

    timeout_methods!();
}

impl Drop for Inner {
    fn drop(&mut self) {
        // Freed once the stack is unlocked.
        let _recv_queue = lock_started().unbind_udp(self.local.port());
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("UdpSocket").field(&self.0.local).finish()
    }
}
