//! The protocols: smoltcp, driven one socket at a time.
//!
//! smoltcp searches its whole socket set for each frame, and asks every socket whether it has
//! something to send. So each socket here has a set of its own. `frame` parses a received frame's
//! ports, a table finds its socket, and only that one is given to smoltcp. A socket is polled only
//! after an event that concerns it: a frame, a call, its own deadline, room in the device, or an ARP
//! reply. The tables are B-trees: no peer can make them slow, and they shrink as they empty.
//!
//! One mutex guards the stack, and each connection has another, which is taken second. Reading and
//! filling a connection's buffers needs only its own. A goroutine that writes then sends its own
//! segments, and receives a batch of frames while it holds the lock; the poller does the rest.

mod ack_tracker;
mod bare_ack;
mod connection;
mod frame;
mod lease;
mod link;
mod listeners;
mod quota;
mod tcp;
mod time_wait;
mod udp;

use alloc::sync::Arc;
use core::net::{Ipv4Addr, SocketAddrV4};

pub(super) use connection::Connection;
use frame::Kind;
use lease::Lease;
pub(super) use link::Link;
use quota::Quota;
pub use quota::{Stats, stats};
use tcp::Tcp;
pub(super) use udp::RecvQueue;
use udp::Udp;

use super::entropy::Random;
use super::poller::{self, PollTimer};
use super::wait::{self, Deadline};
use super::{Address, Config, Error, Result};
use crate::sync::{Condvar, MutexGuard};

/// The most frames, or sockets, to process before unlocking the stack and yielding.
const BATCH: usize = 64;

/// Notified when the machine gets an address, or the device has room to transmit again.
static CAN_SEND: Condvar = Condvar::new();

pub(super) struct Stack {
    link: Link,
    lease: Lease,
    tcp: Tcp,
    udp: Udp,
    random: Random,
    timer: PollTimer,
    /// Whether a goroutine waits for room in the device to send a datagram.
    sender_waits: bool,
}

/// What to poll after a received frame, once the device is no longer borrowed.
enum FollowUp {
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
            udp: Udp::new(quota),
            random,
            timer: PollTimer::new(),
            sender_waits: false,
        })
    }

    /// Processes a batch of deadlines and frames, and tells whether there may be more.
    pub fn poll(&mut self) -> bool {
        self.link.read_clock();
        self.timer.clear_if_due(self.link.now);
        if self.lease.is_due(self.link.now) {
            self.poll_lease();
        }
        self.udp.retry(&mut self.link);
        let more = self.tcp.poll_due(&mut self.link) | self.receive();
        if self.sender_waits && self.link.can_transmit() {
            self.sender_waits = false;
            CAN_SEND.notify_all();
        }
        self.set_timer();
        more
    }

    /// Runs a socket's operation, and then receives, since a reply may already be there. On a
    /// loopback device it always is.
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
        let retry = self.sender_waits || self.tcp.is_stalled();
        let retry = retry.then(|| self.link.next_tick());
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

    /// Receives a batch of frames, and tells whether there may be more.
    fn receive(&mut self) -> bool {
        for _ in 0..BATCH {
            let Self {
                link,
                lease,
                tcp,
                udp,
                ..
            } = self;
            let (mut follow_up, own) = (FollowUp::Nothing, lease.address.map(|address| address.ip));
            let received = link.receive(&mut |rx| match rx.kind() {
                Kind::Tcp(segment) if Some(segment.to) == own => {
                    let connection = tcp.receive(rx, &segment);
                    follow_up = connection.map_or(FollowUp::Nothing, FollowUp::Connection);
                }
                Kind::Tcp(_) => {}
                Kind::Udp(flow) if lease.receive(rx, flow) => follow_up = FollowUp::Lease,
                Kind::Udp(flow) => udp.receive(rx, flow),
                Kind::Arp => {
                    rx.deliver_unmatched();
                    follow_up = FollowUp::Neighbors;
                }
                Kind::Other => rx.deliver_unmatched(),
            });
            match follow_up {
                FollowUp::Nothing if !received => return false,
                FollowUp::Nothing => {}
                FollowUp::Connection(connection) => tcp.poll(link, &connection),
                FollowUp::Lease => self.poll_lease(),
                FollowUp::Neighbors => {
                    tcp.poll_unresolved(link);
                    udp.retry(link);
                    self.poll_lease();
                }
            }
        }
        true
    }

    fn poll_lease(&mut self) {
        let before = self.lease.address.map(|address| address.ip);
        self.lease.poll(&mut self.link);
        if self.lease.address.map(|address| address.ip) != before {
            self.tcp.abort_all();
            CAN_SEND.notify_all();
        }
    }

    /// Checks the address that a socket asks for, and picks a port if it asks for port 0.
    fn resolve_local(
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
        acceptable: Arc<Condvar>,
    ) -> Result<SocketAddrV4> {
        let local = self.resolve_local(local, |stack, port| !stack.tcp.listeners.contains(port))?;
        self.tcp.listeners.add(local, backlog, acceptable);
        Ok(local)
    }

    pub fn stop_listening(&mut self, port: u16) {
        self.call(|stack| stack.tcp.stop_listening(&mut stack.link, port));
    }

    pub fn accept(&mut self, port: u16) -> Option<Arc<Connection>> {
        self.tcp.listeners.accept(port)
    }

    pub fn connect(&mut self, own: Address, peer: SocketAddrV4) -> Result<Arc<Connection>> {
        if !Address::is_unicast(*peer.ip()) || own.is_broadcast(*peer.ip()) {
            return Err(Error::InvalidInput("TCP connects to one host"));
        }
        own.check_route(*peer.ip())?;
        let any_port = SocketAddrV4::new(own.ip, 0);
        let local = self.resolve_local(any_port, |stack, port| stack.tcp.is_free(port, peer))?;
        self.call(|stack| stack.tcp.connect(&mut stack.link, local, peer))
    }

    /// Sends what the connection has to send.
    pub fn send(&mut self, connection: &Arc<Connection>) {
        self.call(|stack| stack.tcp.poll(&mut stack.link, connection));
    }

    /// Closes a connection that the program no longer holds.
    pub fn orphan(&mut self, connection: &Arc<Connection>) {
        self.call(|stack| {
            connection.lock().orphan(stack.link.now);
            stack.tcp.poll(&mut stack.link, connection);
        });
    }

    pub fn bind_udp(
        &mut self,
        local: SocketAddrV4,
        readable: Arc<Condvar>,
    ) -> Result<SocketAddrV4> {
        let local = self.resolve_local(local, |stack, port| !stack.udp.contains(port))?;
        self.udp.bind(local, readable).map(|()| local)
    }

    pub fn unbind_udp(&mut self, port: u16) {
        self.udp.unbind(port);
    }

    pub fn recv_queue(&mut self, port: u16) -> &mut RecvQueue {
        self.udp.recv_queue(port)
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
            if !stack.link.can_transmit() {
                stack.sender_waits = true;
                return None;
            }
            Some(stack.udp.send(&mut stack.link, own, local, peer, bytes))
        })
    })
}
