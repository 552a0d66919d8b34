//! The protocols: smoltcp, driven one socket at a time.
//!
//! smoltcp searches its whole socket set for each frame, and asks every socket whether it has
//! something to send. So each socket here has a set of its own. `frame` parses a received frame's
//! ports, a table finds its socket, and only that one is given to smoltcp. A socket is polled only
//! after an event that concerns it: a frame, a call, its own deadline, room in the device, or an ARP
//! reply. The tables are balanced trees, so no peer can make them slow. A socket gets all the room
//! that it will need in them when it is made, and so goes on working when RAM is full.
//!
//! One mutex guards the stack, and each connection has another, which is taken second. Reading and
//! filling a connection's buffers needs only its own. A goroutine that writes then sends its own
//! segments. A Normal one also receives a batch of frames while it holds the lock; the pollers do the
//! rest. Whoever finds that it has inherited a priority unlocks after its present frame.

mod ack_tracker;
mod agenda;
mod backlog;
mod bare_ack;
mod connection;
mod frame;
mod lease;
mod link;
mod listeners;
mod map;
mod poll;
mod quota;
mod target;
mod tcp;
mod time_wait;
mod udp;
mod udp_sender;

use core::net::{Ipv4Addr, SocketAddrV4};

use backlog::Backlog;
pub(super) use connection::Connection;
use lease::Lease;
pub(super) use link::Link;
use link::SendStatus;
pub(super) use poll::BatchEnd;
use quota::Quota;
pub(super) use quota::share;
pub use quota::{Stats, stats};
pub(super) use target::Target;
use tcp::Tcp;
use triomphe::Arc;
pub(super) use udp::RecvQueue;
use udp::Udp;
pub(super) use udp_sender::Ends;
use udp_sender::Sender;

use super::entropy::Random;
use super::poller::PollTimer;
use super::wait::{Deadline, Wait};
use super::waiters::{PRIORITIES, Waiters};
use super::{Address, Config, Error, Result};
use crate::Priority;
use crate::sync::{Condvar, Mutex};

/// Notified when the machine gets an address, or the device has room to transmit again. There is
/// one for each priority, so that an urgent poller does not wake a crowd of Normal senders.
static CAN_SEND: [Condvar; PRIORITIES.len()] = [const { Condvar::new() }; _];

pub(super) struct Stack {
    link: Link,
    lease: Lease,
    tcp: Tcp,
    udp: Udp,
    sender: Sender,
    backlog: Backlog,
    random: Random,
    /// One for each poller.
    timers: [PollTimer; PRIORITIES.len()],
    /// Those who wait for [`Target::Link`].
    link_waiters: Waiters,
    /// A bit for each priority at which a goroutine waits for room in the device to send a datagram.
    stalled_senders: u8,
}

impl Stack {
    pub fn new(mut link: Link, config: &Config, random: Random) -> Result<Self> {
        let quota = Quota::new(config);
        Ok(Self {
            lease: Lease::new(&mut link, config.address)?,
            tcp: Tcp::new(quota, config.tcp_buffer_size),
            udp: Udp::new(quota),
            sender: Sender::new(&link)?,
            backlog: Backlog::new(link.capabilities.max_transmission_unit)?,
            link,
            random,
            timers: PRIORITIES.map(PollTimer::new),
            link_waiters: Waiters::new(),
            stalled_senders: 0,
        })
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
        self.tcp.listeners.add(local, backlog, acceptable)?;
        Ok(local)
    }

    /// Takes one step in closing a listener, and tells whether there are more.
    pub fn stop_listening(&mut self, port: u16, priority: Priority) -> bool {
        self.call(priority, |stack| {
            stack.tcp.stop_listening(&mut stack.link, port)
        })
    }

    pub fn accept(&mut self, port: u16) -> Option<Arc<Connection>> {
        self.tcp.listeners.held(port).accept_queue.pop_front()
    }

    fn connect(
        &mut self,
        own: Address,
        peer: SocketAddrV4,
        priority: Priority,
    ) -> Result<Arc<Connection>> {
        if !Address::is_unicast(*peer.ip()) || own.is_broadcast(*peer.ip()) {
            return Err(Error::InvalidInput("TCP connects to one host"));
        }
        own.check_route(*peer.ip())?;
        let any_port = SocketAddrV4::new(own.ip, 0);
        let local = self.resolve_local(any_port, |stack, port| stack.tcp.is_free(port, peer))?;
        self.call(priority, |stack| {
            stack.tcp.connect(&mut stack.link, local, peer)
        })
    }

    /// Sends what the connection has to send. Returns true if it stopped early for a more urgent
    /// goroutine, so that the caller should unlock and call again.
    pub fn send(&mut self, connection: &Connection, priority: Priority) -> bool {
        let status = self.call(priority, |stack| {
            stack.tcp.poll(&mut stack.link, connection)
        });
        status == SendStatus::Outranked
    }

    /// Closes a connection that the program no longer holds. Returns as [`send`](Self::send) does.
    pub fn orphan(&mut self, connection: &Connection, priority: Priority) -> bool {
        self.call(priority, |stack| {
            connection.lock().orphan(stack.link.now);
            stack.tcp.poll(&mut stack.link, connection) == SendStatus::Outranked
        })
    }

    pub fn bind_udp(&mut self, local: SocketAddrV4, recv_queue: RecvQueue) -> Result<SocketAddrV4> {
        let local = self.resolve_local(local, |stack, port| !stack.udp.contains(port))?;
        self.udp.bind(local, recv_queue).map(|()| local)
    }

    pub fn unbind_udp(&mut self, port: u16) -> Option<RecvQueue> {
        self.udp.unbind(port)
    }

    pub fn recv_queue(&mut self, port: u16) -> &mut RecvQueue {
        self.udp.recv_queue(port)
    }
}

/// Waits for an address, and then until `attempt` returns `Some`.
#[inline]
fn with_address<T>(
    stack: &Mutex<Stack>,
    deadline: Deadline,
    mut attempt: impl FnMut(&mut Stack, Address, Priority) -> Option<Result<T>>,
) -> Result<T> {
    let wait = Wait::new(Target::Link, deadline);
    let priority = wait.priority;
    wait.until(stack, &CAN_SEND[priority as usize], |stack| {
        attempt(stack, stack.lease.address?, priority)
    })
}

pub(super) fn wait_for_address(stack: &Mutex<Stack>, deadline: Deadline) -> Result<Address> {
    with_address(stack, deadline, |_, own, _| Some(Ok(own)))
}

/// Starts to connect, once there is an address.
pub(super) fn connect(
    stack: &Mutex<Stack>,
    peer: SocketAddrV4,
    deadline: Deadline,
) -> Result<Arc<Connection>> {
    with_address(stack, deadline, |stack, own, priority| {
        Some(stack.connect(own, peer, priority))
    })
}

pub(super) fn send_datagram(
    stack: &Mutex<Stack>,
    ends: Ends,
    bytes: &[u8],
    deadline: Deadline,
) -> Result<()> {
    with_address(stack, deadline, |stack, own, priority| {
        stack.call(priority, |stack| {
            if !stack.link.can_transmit() {
                stack.stalled_senders |= 1 << priority as u8;
                return None;
            }
            Some(stack.sender.send(&mut stack.link, own, ends, bytes))
        })
    })
}
