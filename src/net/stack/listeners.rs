//! Listening ports and their backlogs.

use alloc::collections::VecDeque;
use core::net::SocketAddrV4;

use smoltcp::time::Instant;
use triomphe::Arc;

use super::Connection;
use super::frame::{Flow, Segment};
use super::map::Map;
use crate::Priority;
use crate::net::waiters::Waiters;
use crate::net::{Error, Result};
use crate::sync::Condvar;

pub struct Listener {
    local: SocketAddrV4,
    backlog: usize,
    /// The handshakes under way, in order of expiry.
    pub syn_queue: Map<(Instant, Flow)>,
    /// The established connections that the program has not accepted yet.
    pub accept_queue: VecDeque<Arc<Connection>>,
    acceptable: Arc<Condvar>,
    pub waiters: Waiters,
    /// The priority of its handshakes' deadlines: that of the most urgent goroutine that has ever
    /// waited here. Following the present waiters would move every handshake for each `accept`.
    pub handshake_priority: Priority,
    /// Set while its connections are being reset. It takes no new ones.
    pub is_closing: bool,
}

impl Listener {
    pub fn is_full(&self) -> bool {
        self.syn_queue.len() + self.accept_queue.len() >= self.backlog
    }

    /// Makes room for one more handshake, and for all of them to complete.
    pub fn reserve(&mut self) -> Result<()> {
        let handshakes = self.syn_queue.len() + 1;
        let reserved = self.syn_queue.reserve(handshakes);
        let reserved = reserved.and_then(|()| self.accept_queue.try_reserve(handshakes));
        reserved.or(Err(Error::OutOfMemory))
    }

    pub fn enqueue(&mut self, connection: Arc<Connection>) {
        self.accept_queue.push_back(connection);
        self.acceptable.notify_one();
    }
}

#[derive(Default)]
pub struct Listeners(Map<u16, Listener>);

impl Listeners {
    pub fn contains(&self, port: u16) -> bool {
        self.0.contains(port)
    }

    pub fn add(
        &mut self,
        local: SocketAddrV4,
        backlog: usize,
        acceptable: Arc<Condvar>,
    ) -> Result<()> {
        let reserved = self.0.reserve(self.0.len() + 1);
        reserved.or(Err(Error::OutOfMemory))?;
        let listener = Listener {
            local,
            backlog,
            syn_queue: Map::default(),
            accept_queue: VecDeque::new(),
            acceptable,
            waiters: Waiters::new(),
            handshake_priority: Priority::Normal,
            is_closing: false,
        };
        self.0.insert(local.port(), listener);
        Ok(())
    }

    pub fn remove(&mut self, port: u16) {
        self.0.remove(port);
    }

    pub fn get(&self, port: u16) -> Option<&Listener> {
        self.0.get(port)
    }

    /// The listener of a port that the program holds, or that has a handshake under way.
    pub fn held(&mut self, port: u16) -> &mut Listener {
        self.0.get_mut(port).expect("a listener keeps its port")
    }

    /// The listener that is bound to the destination of a SYN.
    pub fn matching(&mut self, segment: &Segment) -> Option<&mut Listener> {
        let listener = self.0.get_mut(segment.flow.local_port())?;
        let ip = *listener.local.ip();
        let is_bound = ip.is_unspecified() || ip == segment.to;
        (is_bound && !listener.is_closing).then_some(listener)
    }
}
