//! The protocols: smoltcp, driven one socket at a time.
//!
//! smoltcp searches its whole socket set for each frame, and asks every socket whether it has
//! something to send. So each socket here is alone in a set of its own. `frame` reads an arrival's
//! ports, a table finds its socket, and only that one is shown to smoltcp. A socket is asked to send
//! only when something has happened to it: a frame, a call, its own deadline, room in the device, or
//! an ARP reply. The tables are B-trees, which no peer can make slow and which shrink as they empty.
//!
//! One mutex guards the stack, and each connection has another, which is taken second. Reading and
//! filling a connection's buffers needs only its own. A goroutine that writes then sends its own
//! segments, and takes in a few frames while it holds the lock; the poller does the rest.

mod bare_ack;
mod connection;
mod datagrams;
mod frame;
mod lease;
mod link;
mod listeners;
mod progress;
mod quota;
mod tcp;
mod time_wait;

use alloc::sync::Arc;
use core::net::{Ipv4Addr, SocketAddrV4};

pub(super) use connection::Connection;
use datagrams::Datagrams;
pub(super) use datagrams::Inbox;
use frame::Kind;
use lease::Lease;
pub(super) use link::Link;
use quota::Quota;
pub use quota::{Stats, stats};
use tcp::Tcp;

use super::entropy::Random;
use super::poller::{self, PollTimer};
use super::wait::{self, Deadline};
use super::{Address, Config, Error, Result};
use crate::sync::{Condvar, MutexGuard};

/// The most frames, or sockets, to serve before the lock and the core are offered to others.
const BATCH: usize = 64;

/// Notified when the machine gets an address, or the device room.
static CAN_SEND: Condvar = Condvar::new();

pub(super) struct Stack {
    link: Link,
    lease: Lease,
    tcp: Tcp,
    udp: Datagrams,
    random: Random,
    timer: PollTimer,
    /// Whether a sender of a datagram waits for room.
    room_wanted: bool,
}

/// What an arrival leaves to be done once the device is no longer borrowed.
enum Sequel {
    Nothing,
    Connection(Arc<Connection>),
    Lease,
    Neighbors,
}

impl Stack {
    pub fn new(mut link: Link, config: &Config, random: Random) -> Result<Self> {
        let quota = Quota::new(config);
        Ok(Self {
            lease: Lease::new(&mut link, config.address)?,
            link,
            tcp: Tcp::new(quota, config.tcp_buffer_size),
            udp: Datagrams::new(quota),
            random,
            timer: PollTimer::new(),
            room_wanted: false,
        })
    }

    /// Does a batch of whatever is waiting, and tells whether there may be more.
    pub fn poll(&mut self) -> bool {
        self.link.read_clock();
        self.timer.clear_if_due(self.link.now);
        if self.lease.is_due(self.link.now) {
            self.serve_lease();
        }
        self.udp.retry(&mut self.link);
        let more = self.tcp.serve_waiting(&mut self.link) | self.receive();
        if self.room_wanted && self.link.has_room() {
            self.room_wanted = false;
            CAN_SEND.notify_all();
        }
        self.set_timer();
        more
    }

    /// Runs a socket's call. What it sent may be answered at once, by a loopback device always.
    #[inline]
    fn call<T>(&mut self, action: impl FnOnce(&mut Self) -> T) -> T {
        self.link.read_clock();
        let outcome = action(self);
        if poller::is_run_queue_long() || self.receive() {
            poller::notify();
        }
        self.set_timer();
        outcome
    }

    fn set_timer(&mut self) {
        let retry = self.room_wanted || self.tcp.is_stalled();
        let retry = retry.then(|| self.link.soon());
        let times = [
            self.tcp.next_deadline(),
            self.udp.next_deadline(),
            self.lease.next,
            retry,
        ];
        if let Some(time) = times.into_iter().flatten().min() {
            self.timer.wake_by(time);
        }
    }

    /// Takes in a batch of frames, and tells whether there may be more.
    fn receive(&mut self) -> bool {
        for _ in 0..BATCH {
            let Self {
                link,
                lease,
                tcp,
                udp,
                ..
            } = self;
            let (mut sequel, own) = (Sequel::Nothing, lease.address.map(|address| address.ip));
            let arrived = link.receive(&mut |arrival| match arrival.kind() {
                Kind::Tcp(segment) if Some(segment.to) == own => {
                    let connection = tcp.receive(arrival, &segment);
                    sequel = connection.map_or(Sequel::Nothing, Sequel::Connection);
                }
                Kind::Tcp(_) => {}
                Kind::Udp(flow) if lease.receive(arrival, flow) => sequel = Sequel::Lease,
                Kind::Udp(flow) => udp.receive(arrival, flow),
                Kind::Arp => {
                    arrival.deliver_to_nobody();
                    sequel = Sequel::Neighbors;
                }
                Kind::Other => arrival.deliver_to_nobody(),
            });
            match sequel {
                Sequel::Nothing if !arrived => return false,
                Sequel::Nothing => {}
                Sequel::Connection(connection) => tcp.serve(link, &connection),
                Sequel::Lease => self.serve_lease(),
                Sequel::Neighbors => {
                    tcp.serve_unresolved(link);
                    udp.retry(link);
                    self.serve_lease();
                }
            }
        }
        true
    }

    fn serve_lease(&mut self) {
        let before = self.lease.address.map(|address| address.ip);
        self.lease.serve(&mut self.link);
        if self.lease.address.map(|address| address.ip) != before {
            self.tcp.abort_all();
            CAN_SEND.notify_all();
        }
    }

    /// Checks the address that a socket asks for, and picks a port if it names none.
    fn local(
        &mut self,
        wanted: SocketAddrV4,
        is_free: impl Fn(&Self, u16) -> bool,
    ) -> Result<SocketAddrV4> {
        let own = self.lease.address.map(|address| address.ip);
        if *wanted.ip() != Ipv4Addr::UNSPECIFIED && Some(*wanted.ip()) != own {
            return Err(Error::AddrNotAvailable);
        }
        let port = match wanted.port() {
            0 => self.random.ports().find(|&port| is_free(self, port)),
            port => Some(port).filter(|&port| is_free(self, port)),
        };
        Ok(SocketAddrV4::new(
            *wanted.ip(),
            port.ok_or(Error::AddrInUse)?,
        ))
    }

    pub fn listen(
        &mut self,
        local: SocketAddrV4,
        backlog: usize,
        arrived: Arc<Condvar>,
    ) -> Result<SocketAddrV4> {
        let local = self.local(local, |stack, port| !stack.tcp.listeners.has(port))?;
        self.tcp.listeners.add(local, backlog, arrived);
        Ok(local)
    }

    pub fn stop_listening(&mut self, port: u16) {
        self.call(|stack| stack.tcp.stop_listening(&mut stack.link, port));
    }

    pub fn accept(&mut self, port: u16) -> Option<Arc<Connection>> {
        self.tcp.listeners.accept(port)
    }

    pub fn connect(&mut self, own: Address, peer: SocketAddrV4) -> Result<Arc<Connection>> {
        if !Address::is_host(*peer.ip()) || own.is_broadcast(*peer.ip()) {
            return Err(Error::InvalidInput("TCP connects to one host"));
        }
        own.check_route(*peer.ip())?;
        let any_port = SocketAddrV4::new(own.ip, 0);
        let local = self.local(any_port, |stack, port| stack.tcp.is_free(port, peer))?;
        self.call(|stack| stack.tcp.connect(&mut stack.link, local, peer))
    }

    /// Sends what the connection has to send.
    pub fn send(&mut self, connection: &Arc<Connection>) {
        self.call(|stack| stack.tcp.serve(&mut stack.link, connection));
    }

    /// Closes a connection that the program no longer holds.
    pub fn abandon(&mut self, connection: &Arc<Connection>) {
        self.call(|stack| {
            connection.lock().abandon(stack.link.now);
            stack.tcp.serve(&mut stack.link, connection);
        });
    }

    pub fn bind_udp(&mut self, local: SocketAddrV4, arrived: Arc<Condvar>) -> Result<SocketAddrV4> {
        let local = self.local(local, |stack, port| !stack.udp.has(port))?;
        self.udp.bind(local, arrived).map(|()| local)
    }

    pub fn unbind_udp(&mut self, port: u16) {
        self.udp.unbind(port);
    }

    pub fn inbox(&mut self, port: u16) -> &mut Inbox {
        self.udp.inbox(port)
    }
}

pub(super) fn wait_for_address(
    stack: &mut MutexGuard<Stack>,
    deadline: Deadline,
) -> Result<Address> {
    wait::until(&CAN_SEND, stack, deadline, |stack| {
        stack.lease.address.map(Ok)
    })
}

pub(super) fn send_datagram(
    stack: &mut MutexGuard<Stack>,
    local: SocketAddrV4,
    peer: SocketAddrV4,
    bytes: &[u8],
    deadline: Deadline,
) -> Result<()> {
    wait::until(&CAN_SEND, stack, deadline, |stack| {
        let own = stack.lease.address?;
        stack.call(|stack| {
            if !stack.link.has_room() {
                stack.room_wanted = true;
                return None;
            }
            Some(stack.udp.send(&mut stack.link, own, local, peer, bytes))
        })
    })
}
