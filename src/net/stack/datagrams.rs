//! UDP. A port's socket only receives. Each datagram is sent from a socket of its own, because in
//! smoltcp one for a host that ignores ARP would hold up all those behind it for good.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec;
use core::net::{SocketAddr, SocketAddrV4};

use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, Socket};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{IPV4_HEADER_LEN, UDP_HEADER_LEN};

use super::frame::Flow;
use super::link::{Alone, Arrival, Link};
use super::quota::{self, Quota, Share};
use crate::net::{Address, Error, Result};
use crate::sync::Condvar;

const INBOX_BYTES: usize = 64 << 10;
const INBOX_DATAGRAMS: usize = 128;
/// How many datagrams may wait for an ARP reply, and for how long.
const MOST_UNSENT: usize = 64;
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Inbox {
    /// If there is one, the only sender to listen to.
    pub peer: Option<SocketAddrV4>,
    socket: Alone<Socket<'static>>,
    arrived: Arc<Condvar>,
    _share: Share,
}

impl Inbox {
    pub fn peek(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        let (bytes, about) = self.socket.get().peek().ok()?;
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        Some((count, about.endpoint.into()))
    }

    pub fn take(&mut self, buffer: &mut [u8]) -> Option<(usize, SocketAddr)> {
        self.peek(buffer).inspect(|_| _ = self.socket.get().recv())
    }
}

struct Unsent {
    socket: Alone<Socket<'static>>,
    expires: Instant,
    next: Instant,
}

impl Unsent {
    /// Tries to send it, and tells whether it should be kept.
    fn stays(&mut self, link: &mut Link) -> bool {
        self.next = link.send(&mut self.socket.set).next.unwrap_or(link.soon());
        !self.socket.get().can_send() && link.now < self.expires
    }
}

pub struct Datagrams {
    inboxes: BTreeMap<u16, Inbox>,
    unsent: VecDeque<Unsent>,
    quota: Quota,
}

impl Datagrams {
    pub fn new(quota: Quota) -> Self {
        Self {
            inboxes: BTreeMap::new(),
            unsent: VecDeque::new(),
            quota,
        }
    }

    pub fn has(&self, port: u16) -> bool {
        self.inboxes.contains_key(&port)
    }

    pub fn bind(&mut self, local: SocketAddrV4, arrived: Arc<Condvar>) -> Result<()> {
        let _share = self.quota.take(0, INBOX_BYTES)?;
        let socket = socket(local, packets(INBOX_DATAGRAMS, INBOX_BYTES)?, no_packets());
        self.inboxes.insert(
            local.port(),
            Inbox {
                peer: None,
                socket,
                arrived,
                _share,
            },
        );
        Ok(())
    }

    pub fn unbind(&mut self, port: u16) {
        self.inboxes.remove(&port);
    }

    pub fn inbox(&mut self, port: u16) -> &mut Inbox {
        self.inboxes
            .get_mut(&port)
            .expect("a socket keeps its port")
    }

    pub fn receive(&mut self, arrival: &mut dyn Arrival, flow: Flow) {
        match self.inboxes.get_mut(&flow.local_port()) {
            Some(inbox) if inbox.peer.is_none_or(|peer| peer == flow.peer()) => {
                arrival.deliver(&mut inbox.socket.set);
                inbox.arrived.notify_all();
            }
            _ => arrival.deliver_to_nobody(),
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
        let most =
            link.capabilities.ip_mtu().min(u16::MAX.into()) - IPV4_HEADER_LEN - UDP_HEADER_LEN;
        if bytes.len() > most {
            return Err(Error::MessageTooLong(most));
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
            expires: link.now + PATIENCE,
            next: link.now,
        };
        if unsent.stays(link) {
            if self.unsent.len() == MOST_UNSENT {
                self.unsent.pop_front();
            }
            self.unsent.push_back(unsent);
        }
        Ok(())
    }

    pub fn retry(&mut self, link: &mut Link) {
        self.unsent.retain_mut(|unsent| unsent.stays(link));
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
) -> Alone<Socket<'static>> {
    let mut socket = Socket::new(incoming, outgoing);
    let bound = if local.ip().is_unspecified() {
        socket.bind(local.port())
    } else {
        socket.bind(local)
    };
    bound.expect("the socket is new, and the port is not 0");
    Alone::new(socket)
}
