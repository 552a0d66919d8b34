//! The bound UDP ports, and the datagrams that they have received.

use core::net::{SocketAddr, SocketAddrV4};

use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, Socket};
use triomphe::Arc;

use super::frame::Flow;
use super::link::{RxFrame, SingleSocket};
use super::map::Map;
use super::quota::{self, Charge, Quota};
use crate::Priority;
use crate::net::waiters::Waiters;
use crate::net::{Error, Result};
use crate::sync::Condvar;

const RECV_QUEUE_BYTES: usize = 64 << 10;
const RECV_QUEUE_DATAGRAMS: usize = 128;

/// The receiving side of a port.
pub struct RecvQueue {
    /// If set, datagrams from any other sender are refused.
    pub peer: Option<SocketAddrV4>,
    pub(super) waiters: Waiters,
    socket: SingleSocket<Socket<'static>>,
    /// Notified once for each datagram.
    readable: Arc<Condvar>,
    /// Set once it is bound.
    charge: Option<Charge>,
}

impl RecvQueue {
    /// It needs no lock, so nobody waits for its allocation.
    pub fn new(readable: Arc<Condvar>) -> Result<Self> {
        let incoming = packets(RECV_QUEUE_DATAGRAMS, RECV_QUEUE_BYTES)?;
        Ok(Self {
            peer: None,
            waiters: Waiters::new(),
            socket: SingleSocket::new(Socket::new(incoming, packets(0, 0)?))?,
            readable,
            charge: None,
        })
    }

    pub fn peek(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        // The datagram stays, so its notification goes to the next reader.
        self.copy(buffer)
            .inspect(|_| _ = self.readable.notify_one())
    }

    pub fn take(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        self.copy(buffer).inspect(|_| _ = self.socket.get().recv())
    }

    fn copy(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        let (bytes, metadata) = self.socket.get().peek().ok()?;
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        Some((count, metadata.endpoint.into()))
    }

    fn accepts(&self, flow: Flow) -> bool {
        self.peer.is_none_or(|peer| peer == flow.peer())
    }
}

pub struct Udp {
    recv_queues: Map<u16, RecvQueue>,
    quota: Quota,
}

impl Udp {
    pub fn new(quota: Quota) -> Self {
        Self {
            recv_queues: Map::default(),
            quota,
        }
    }

    pub fn contains(&self, port: u16) -> bool {
        self.recv_queues.contains(port)
    }

    pub fn bind(&mut self, local: SocketAddrV4, mut recv_queue: RecvQueue) -> Result<()> {
        recv_queue.charge = Some(self.quota.charge(0, RECV_QUEUE_BYTES)?);
        let reserved = self.recv_queues.reserve(self.recv_queues.len() + 1);
        reserved.or(Err(Error::OutOfMemory))?;
        bind(recv_queue.socket.get(), local);
        self.recv_queues.insert(local.port(), recv_queue);
        Ok(())
    }

    pub fn unbind(&mut self, port: u16) -> Option<RecvQueue> {
        self.recv_queues.remove(port)
    }

    pub fn recv_queue(&mut self, port: u16) -> &mut RecvQueue {
        self.recv_queues
            .get_mut(port)
            .expect("a socket keeps its port")
    }

    /// The priority of whoever waits for a datagram of `flow`.
    pub fn priority_of(&self, flow: Flow) -> Priority {
        match self.recv_queues.get(flow.local_port()) {
            Some(recv_queue) if recv_queue.accepts(flow) => recv_queue.waiters.priority(),
            _ => Priority::Normal,
        }
    }

    pub fn receive(&mut self, rx: &mut dyn RxFrame, flow: Flow) {
        match self.recv_queues.get_mut(flow.local_port()) {
            Some(recv_queue) if recv_queue.accepts(flow) => {
                rx.deliver(&mut recv_queue.socket.set);
                recv_queue.readable.notify_one();
            }
            _ => rx.deliver_unmatched(),
        }
    }
}

/// A queue for `count` datagrams of `bytes` in all.
pub fn packets(count: usize, bytes: usize) -> Result<PacketBuffer<'static>> {
    let mut metadata = quota::with_capacity(count)?;
    metadata.resize(count, PacketMetadata::EMPTY);
    Ok(PacketBuffer::new(metadata, quota::buffer(bytes)?))
}

pub fn bind(socket: &mut Socket, local: SocketAddrV4) {
    let bound = if local.ip().is_unspecified() {
        socket.bind(local.port())
    } else {
        socket.bind(local)
    };
    bound.expect("the socket is closed, and the port is not 0");
}
