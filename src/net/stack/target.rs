//! Counting an urgent goroutine among the waiters of what it waits for.

use super::frame::Kind;
use super::{Connection, Stack};
use crate::Priority;
use crate::net::waiters::Waiters;

/// What a call waits for.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Connection(&'a Connection),
    /// A connection to this TCP port.
    Listener(u16),
    /// A datagram for this UDP port.
    Port(u16),
    /// An address, or room in the device.
    Link,
}

impl Stack {
    /// Counts an urgent waiter, and raises the frames and deadlines that its target already has.
    pub fn add_waiter(&mut self, target: Target, priority: Priority) {
        self.waiters(target, |waiters| waiters.add(priority));
        match target {
            Target::Connection(connection) => self.tcp.promote(connection, priority),
            Target::Listener(port) => self.tcp.promote_handshakes(port, priority),
            Target::Port(_) | Target::Link => {}
        }
        self.backlog.promote(priority, |kind| match (target, kind) {
            (Target::Connection(connection), Kind::Tcp(segment)) => segment.flow == connection.flow,
            (Target::Listener(port), Kind::Tcp(segment)) => {
                segment.flow.local_port() == port && self.tcp.priority_of(segment.flow) >= priority
            }
            (Target::Port(port), Kind::Udp(flow)) => flow.local_port() == port,
            (Target::Link, Kind::Udp(flow)) => self.lease.accepts(*flow),
            _ => false,
        });
    }

    pub fn remove_waiter(&mut self, target: Target, priority: Priority) {
        self.waiters(target, |waiters| waiters.remove(priority));
    }

    fn waiters(&mut self, target: Target, change: impl FnOnce(&Waiters)) {
        change(match target {
            Target::Connection(connection) => &connection.waiters,
            Target::Listener(port) => &self.tcp.listeners.held(port).waiters,
            Target::Port(port) => &self.udp.recv_queue(port).waiters,
            Target::Link => &self.link_waiters,
        });
    }
}
