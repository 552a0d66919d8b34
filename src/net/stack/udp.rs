//! UDP. A port's socket only receives. Each datagram is sent from a socket of its own, because in
//! smoltcp a datagram for a host that ignores ARP would block all those behind it for ever.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec;
use core::net::{SocketAddr, SocketAddrV4};

use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, Socket};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{IPV4_HEADER_LEN, UDP_HEADER_LEN};

use super::frame::Flow;
use super::link::{Link, RxFrame, SingleSocket};
use super::quota::{self, Charge, Quota};
use crate::net::{Address, Error, Result};
use crate::sync::Condvar;

const RECV_QUEUE_BYTES: usize = 64 << 10;
const RECV_QUEUE_DATAGRAMS: usize = 128;
/// How many datagrams may wait for an ARP reply, and for how long.
const MAX_UNSENT: usize = 64;
const ARP_TIMEOUT: Duration = Duration::from_secs(3);

/// The receiving side of a bound port.
pub struct RecvQueue {
    /// If set, datagrams from any other sender are refused.
    pub peer: Option<SocketAddrV4>,
    socket: SingleSocket<Socket<'static>>,
    readable: Arc<Condvar>,
    _charge: Charge,
}

impl RecvQueue {
    pub fn peek(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        let (bytes, metadata) = self.socket.get().peek().ok()?;
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        Some((count, metadata.endpoint.into()))
    }

    pub fn take(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        self.peek(buffer).inspect(|_| _ = self.socket.get().recv())
    }
}

/// A datagram that waits for an ARP reply, or for room in the device.
struct Unsent {
    socket: SingleSocket<Socket<'static>>,
    expires: Instant,
    next: Instant,
}

impl Unsent {
    /// Tries to send it. Returns true if it is still unsent and has not expired.
    fn needs_retry(&mut self, link: &mut Link) -> bool {
        self.next = link
            .send(&mut self.socket.set)
            .next
            .unwrap_or(link.next_tick());
        !self.socket.get().can_send() && link.now < self.expires
    }
}

pub struct Udp {
    recv_queues: BTreeMap<u16, RecvQueue>,
    unsent: VecDeque<Unsent>,
    quota: Quota,
}

impl Udp {
    pub fn new(quota: Quota) -> Self {
        Self {
            recv_queues: BTreeMap::new(),
            unsent: VecDeque::new(),
            quota,
        }
    }

    pub fn contains(&self, port: u16) -> bool {
        self.recv_queues.contains_key(&port)
    }

    pub fn bind(&mut self, local: SocketAddrV4, readable: Arc<Condvar>) -> Result<()> {
        let _charge = self.quota.charge(0, RECV_QUEUE_BYTES)?;
        let socket = socket(
            local,
            packets(RECV_QUEUE_DATAGRAMS, RECV_QUEUE_BYTES)?,
            no_packets(),
        );
        self.recv_queues.insert(
            local.port(),
            RecvQueue {
                peer: None,
                socket,
                readable,
                _charge,
            },
        );
        Ok(())
    }

    pub fn unbind(&mut self, port: u16) {
        self.recv_queues.remove(&port);
    }

    pub fn recv_queue(&mut self, port: u16) -> &mut RecvQueue {
        self.recv_queues
            .get_mut(&port)
            .expect("a socket keeps its port")
    }

    pub fn receive(&mut self, rx: &mut dyn RxFrame, flow: Flow) {
        match self.recv_queues.get_mut(&flow.local_port()) {
            Some(recv_queue) if recv_queue.peer.is_none_or(|peer| peer == flow.peer()) => {
                rx.deliver(&mut recv_queue.socket.set);
                recv_queue.readable.notify_all();
            }
            _ => rx.deliver_unmatched(),
        }
    }

    pub fn send(
        &mut self,
        link: &mut Link,
        own: Address,
        local: SocketAddrV4,
        peer: SocketAddrV4,
        bytes: &[u8],
    ) -> Result<()> {
        let max =
            link.capabilities.ip_mtu().min(u16::MAX.into()) - IPV4_HEADER_LEN - UDP_HEADER_LEN;
        if bytes.len() > max {
            return Err(Error::MessageTooLong(max));
        }
        if !local.ip().is_unspecified() && *local.ip() != own.ip {
            return Err(Error::AddrNotAvailable);
        }
        own.check_route(*peer.ip())?;
        let mut socket = socket(local, no_packets(), packets(1, bytes.len())?);
        socket
            .get()
            .send_slice(bytes, peer)
            .expect("it has an address and room");
        let mut unsent = Unsent {
            socket,
            expires: link.now + ARP_TIMEOUT,
            next: link.now,
        };
        if unsent.needs_retry(link) {
            if self.unsent.len() == MAX_UNSENT {
                self.unsent.pop_front();
            }
            self.unsent.push_back(unsent);
        }
        Ok(())
    }

    pub fn retry(&mut self, link: &mut Link) {
        self.unsent.retain_mut(|unsent| unsent.needs_retry(link));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.unsent.iter().map(|unsent| unsent.next).min()
    }
}

fn packets(count: usize, bytes: usize) -> Result<PacketBuffer<'static>> {
    Ok(PacketBuffer::new(
        vec![PacketMetadata::EMPTY; count],
        quota::buffer(bytes)?,
    ))
}

fn no_packets() -> PacketBuffer<'static> {
    PacketBuffer::new(vec![], vec![])
}

fn socket(
    local: SocketAddrV4,
    incoming: PacketBuffer<'static>,
    outgoing: PacketBuffer<'static>,
) -> SingleSocket<Socket<'static>> {
    let mut socket = Socket::new(incoming, outgoing);
    let bound = if local.ip().is_unspecified() {
        socket.bind(local.port())
    } else {
        socket.bind(local)
    };
    bound.expect("the socket is new, and the port is not 0");
    SingleSocket::new(socket)
}
