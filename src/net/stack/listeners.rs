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
    /// The handshakes under way, in order of expiry.
    pub syn_queue: BTreeSet<(Instant, Flow)>,
    /// The established connections that the program has not accepted yet.
    pub accept_queue: VecDeque<Arc<Connection>>,
    acceptable: Arc<Condvar>,
}

impl Listener {
    pub fn is_full(&self) -> bool {
        self.syn_queue.len() + self.accept_queue.len() >= self.backlog
    }

    pub fn enqueue(&mut self, connection: Arc<Connection>) {
        self.accept_queue.push_back(connection);
        self.acceptable.notify_one();
    }
}

#[derive(Default)]
pub struct Listeners(BTreeMap<u16, Listener>);

impl Listeners {
    pub fn contains(&self, port: u16) -> bool {
        self.0.contains_key(&port)
    }

    pub fn add(&mut self, local: SocketAddrV4, backlog: usize, acceptable: Arc<Condvar>) {
        let (syn_queue, accept_queue) = Default::default();
        self.0.insert(
            local.port(),
            Listener {
                local,
                backlog,
                syn_queue,
                accept_queue,
                acceptable,
            },
        );
    }

    pub fn remove(&mut self, port: u16) -> Option<Listener> {
        self.0.remove(&port)
    }

    pub fn get_mut(&mut self, port: u16) -> Option<&mut Listener> {
        self.0.get_mut(&port)
    }

    /// The listener that is bound to the destination of a SYN.
    pub fn matching(&mut self, segment: &Segment) -> Option<&mut Listener> {
        let listener = self.get_mut(segment.flow.local_port())?;
        let ip = *listener.local.ip();
        (ip.is_unspecified() || ip == segment.to).then_some(listener)
    }

    pub fn accept(&mut self, port: u16) -> Option<Arc<Connection>> {
        self.get_mut(port)?.accept_queue.pop_front()
    }
}
