//! Listening ports and their backlogs.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use core::net::SocketAddrV4;

use smoltcp::time::Instant;

use super::Connection;
use super::frame::{Flow, Segment};
use crate::sync::Condvar;

pub struct Listener {
    local: SocketAddrV4,
    backlog: usize,
    /// The handshakes under way, by the time that they expire.
    pub opening: BTreeSet<(Instant, Flow)>,
    pub ready: VecDeque<Arc<Connection>>,
    arrived: Arc<Condvar>,
}

impl Listener {
    pub fn is_full(&self) -> bool {
        self.opening.len() + self.ready.len() >= self.backlog
    }

    pub fn offer(&mut self, connection: Arc<Connection>) {
        self.ready.push_back(connection);
        self.arrived.notify_one();
    }
}

#[derive(Default)]
pub struct Listeners(BTreeMap<u16, Listener>);

impl Listeners {
    pub fn has(&self, port: u16) -> bool {
        self.0.contains_key(&port)
    }

    pub fn add(&mut self, local: SocketAddrV4, backlog: usize, arrived: Arc<Condvar>) {
        let (opening, ready) = Default::default();
        self.0.insert(
            local.port(),
            Listener {
                local,
                backlog,
                opening,
                ready,
                arrived,
            },
        );
    }

    pub fn remove(&mut self, port: u16) -> Option<Listener> {
        self.0.remove(&port)
    }

    pub fn on(&mut self, port: u16) -> Option<&mut Listener> {
        self.0.get_mut(&port)
    }

    /// The listener that a request for a connection is meant for.
    pub fn asked_by(&mut self, segment: &Segment) -> Option<&mut Listener> {
        let listener = self.on(segment.flow.local_port())?;
        let ip = *listener.local.ip();
        (ip.is_unspecified() || ip == segment.to).then_some(listener)
    }

    pub fn accept(&mut self, port: u16) -> Option<Arc<Connection>> {
        self.on(port)?.ready.pop_front()
    }
}
