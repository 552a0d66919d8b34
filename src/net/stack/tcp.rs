//! The table of TCP connections.

use core::net::SocketAddrV4;

use smoltcp::socket::tcp::State as Phase;
use smoltcp::time::{Duration, Instant};
use triomphe::Arc;

use super::agenda::Agenda;
use super::bare_ack::ack_fin;
use super::connection::{Connection, Owner, State};
use super::frame::{Flow, Segment};
use super::link::{Link, RxFrame, SendStatus, round_up};
use super::listeners::Listeners;
use super::map::Map;
use super::quota::{self, Quota};
use super::time_wait::TimeWait;
use crate::Priority;
use crate::net::{Error, Result};

/// How long a peer may take to complete its handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// A handshake that is this old is evicted if a new one needs its place.
const SLOW_HANDSHAKE: Duration = Duration::from_secs(1);

pub struct Tcp {
    pub listeners: Listeners,
    pub agenda: Agenda,
    flows: Map<Flow, Arc<Connection>>,
    time_wait: TimeWait,
    quota: Quota,
    buffer_size: usize,
}

impl Tcp {
    pub fn new(quota: Quota, buffer_size: usize) -> Self {
        Self {
            listeners: Listeners::default(),
            agenda: Agenda::new(),
            flows: Map::default(),
            time_wait: TimeWait::default(),
            quota,
            buffer_size,
        }
    }

    pub fn is_free(&self, port: u16, peer: SocketAddrV4) -> bool {
        let flow = Flow::new(port, peer);
        let is_taken = self.flows.contains(flow) || self.time_wait.contains(flow);
        // On a loopback device, a socket that connected to its own port would reach itself.
        !is_taken && !self.listeners.contains(port) && port != peer.port()
    }

    /// Makes a connection, with all the room in the tables that it will ever need.
    fn open(
        &mut self,
        local: SocketAddrV4,
        flow: Flow,
        owner: Owner,
        priority: Priority,
    ) -> Result<Arc<Connection>> {
        let connection =
            Connection::new(local, flow, owner, priority, self.quota, self.buffer_size)?;
        let connections = self.flows.len() + 1;
        let reserved = self.flows.reserve(connections);
        reserved.or(Err(Error::OutOfMemory))?;
        self.agenda.reserve(connections)?;
        self.flows.insert(flow, connection.clone());
        Ok(connection)
    }

    /// The connection of a flow that is in the agenda or a SYN queue.
    fn queued(&self, flow: Flow) -> Arc<Connection> {
        let connection = self.flows.get(flow);
        connection.expect("it leaves them with the table").clone()
    }

    pub fn connect(
        &mut self,
        link: &mut Link,
        local: SocketAddrV4,
        peer: SocketAddrV4,
    ) -> Result<Arc<Connection>> {
        let flow = Flow::new(local.port(), peer);
        let connection = self.open(local, flow, Owner::Program, link.priority)?;
        let started = connection
            .lock()
            .socket()
            .connect(link.interface.context(), peer, local);
        started.expect("the socket is new, and both ends have addresses");
        self.poll(link, &connection);
        Ok(connection)
    }

    /// The priority of whoever waits for a segment of `flow`. Until the handshake is over, that is
    /// whoever waits to accept it.
    pub fn priority_of(&self, flow: Flow) -> Priority {
        let listener = self.listeners.get(flow.local_port());
        let acceptor = listener.map_or(Priority::Normal, |listener| listener.waiters.priority());
        let Some(connection) = self.flows.get(flow) else {
            return acceptor;
        };
        let own = connection.waiters.priority();
        if acceptor > own && matches!(connection.lock().owner, Owner::Listener { .. }) {
            return acceptor;
        }
        own
    }

    /// Raises a connection in the agenda. It is lowered only when it is next due, so a goroutine
    /// that waits again and again moves it once.
    pub fn promote(&mut self, connection: &Connection, priority: Priority) {
        if let Some(entry) = &mut connection.lock().entry {
            let priority = priority.max(entry.priority());
            self.agenda.set_priority(connection.flow, entry, priority);
        }
    }

    /// Raises a listener's handshakes in the agenda, those to come included.
    pub fn promote_handshakes(&mut self, port: u16, priority: Priority) {
        let listener = self.listeners.held(port);
        if priority > listener.handshake_priority {
            listener.handshake_priority = priority;
            for (_, flow) in listener.syn_queue.keys() {
                if let Some(connection) = self.flows.get(flow)
                    && let Some(entry) = &mut connection.lock().entry
                {
                    self.agenda.set_priority(flow, entry, priority);
                }
            }
        }
    }

    /// Gives a segment to its connection, which the caller must then poll.
    pub fn receive(&mut self, rx: &mut dyn RxFrame, segment: &Segment) -> Option<Arc<Connection>> {
        let connection = match self.flows.get(segment.flow) {
            Some(connection) => Some(connection.clone()),
            None if segment.is_syn => self.handle_syn(segment, rx.now()),
            None if self.time_wait.contains(segment.flow) => return ack_fin(rx).and(None),
            None => None,
        };
        let Some(connection) = connection else {
            rx.deliver_unmatched();
            return None;
        };
        let mut state = connection.lock();
        let before = state.socket().state();
        state.deliver(rx, segment);
        match state.socket().state() {
            Phase::Closed if segment.is_rst && before == Phase::SynSent => {
                state.fail(Error::ConnectionRefused)
            }
            Phase::Closed if segment.is_rst => state.fail(Error::ConnectionReset),
            Phase::TimeWait => {
                ack_fin(rx);
                self.time_wait.add(segment.flow, rx.now());
                self.remove(segment.flow, &mut state);
            }
            Phase::Established | Phase::CloseWait if state.owner != Owner::Program => {
                self.end_handshake(segment.flow, &mut state, Some(&connection));
            }
            _ => {}
        }
        drop(state);
        Some(connection)
    }

    /// Makes a connection for a SYN, if there is a listener and room.
    #[inline(never)]
    fn handle_syn(&mut self, segment: &Segment, now: Instant) -> Option<Arc<Connection>> {
        let (flow, expires) = (segment.flow, now + HANDSHAKE_TIMEOUT);
        let (local, owner) = (
            SocketAddrV4::new(segment.to, flow.local_port()),
            Owner::Listener { expires },
        );
        loop {
            let listener = self.listeners.matching(segment)?;
            let (oldest, priority) = (listener.syn_queue.first(), listener.handshake_priority);
            if !listener.is_full()
                && listener.reserve().is_ok()
                && let Ok(connection) = self.open(local, flow, owner, priority)
            {
                let listening = connection.lock().socket().listen(local);
                listening.expect("the socket is new, and a listener's port is not 0");
                let listener = self.listeners.held(local.port());
                listener.syn_queue.insert((expires, flow), ());
                return Some(connection);
            }
            let oldest = oldest.filter(|oldest| oldest.0 + SLOW_HANDSHAKE <= expires);
            let Some((_, slow)) = oldest else {
                quota::count_refusal();
                return None;
            };
            self.remove(slow, &mut self.queued(slow).lock());
        }
    }

    /// Takes a connection off its listener's SYN queue. If it has `opened`, it joins the accept queue.
    fn end_handshake(&mut self, flow: Flow, state: &mut State, opened: Option<&Arc<Connection>>) {
        if let Owner::Listener { expires } = state.owner {
            let listener = self.listeners.held(flow.local_port());
            state.owner = Owner::Program;
            listener.syn_queue.remove((expires, flow));
            if let Some(connection) = opened {
                listener.enqueue(connection.clone());
            }
        }
    }

    /// Lets a connection send, schedules its next poll, and wakes its goroutines.
    pub fn poll(&mut self, link: &mut Link, connection: &Connection) -> SendStatus {
        let (mut state, mut status) = (connection.lock(), SendStatus::Idle);
        if state.entry.is_some() {
            let expires = state.maintain(link.now);
            let has_expired = expires.is_some_and(|expires| expires <= link.now);
            if has_expired {
                state.socket().abort();
            }
            let was_open = state.socket().is_open();
            let sent = link.send(&mut state.socket.set);
            status = sent.status;
            if matches!(status, SendStatus::Sent | SendStatus::Outranked) {
                state.unadvertised = 0;
            }
            if was_open && !state.socket().is_open() {
                state.fail(Error::HostUnreachable);
            }
            // smoltcp clears the remote endpoint once a closed socket has sent its last segment.
            if has_expired || state.socket().remote_endpoint().is_none() {
                self.remove(connection.flow, &mut state);
            } else if let Some(entry) = &mut state.entry {
                let next = sent.next.into_iter().chain(expires.map(round_up)).min();
                self.agenda.schedule(connection.flow, entry, status, next);
            }
        }
        connection.wake(state);
        status
    }

    /// Removes a connection from the tables. What it has received can still be read.
    fn remove(&mut self, flow: Flow, state: &mut State) {
        self.end_handshake(flow, state, None);
        if let Some(mut entry) = state.entry.take() {
            self.agenda.remove(flow, &mut entry);
            self.flows.remove(flow);
        }
    }

    /// Polls one connection at `lowest` or above, and tells whether any was due.
    pub fn poll_due(&mut self, link: &mut Link, lowest: Priority) -> bool {
        if self.time_wait.next.is_some_and(|next| next <= link.now) {
            self.time_wait.rotate(link.now);
        }
        let due = self
            .agenda
            .next_due(lowest, link.now, || link.can_transmit());
        let Some((flow, reason)) = due else {
            return false;
        };
        let connection = self.queued(flow);
        let mut state = connection.lock();
        let priority = match state.owner {
            Owner::Listener { .. } => self.listeners.held(flow.local_port()).handshake_priority,
            _ => connection.waiters.priority(),
        };
        let entry = state.entry.as_mut().expect("it is in the agenda");
        self.agenda.take(flow, entry, reason);
        self.agenda.set_priority(flow, entry, priority);
        drop(state);
        self.poll(link, &connection);
        true
    }

    #[inline]
    pub fn next_deadline(&self, lowest: Priority) -> Option<Instant> {
        let time_wait = self.time_wait.next.filter(|_| lowest == Priority::Normal);
        let first = self.agenda.next_deadline(lowest);
        first.into_iter().chain(time_wait).min()
    }

    /// Resets one of a listener's connections, or removes it if it has none. Tells whether it is left.
    pub fn stop_listening(&mut self, link: &mut Link, port: u16) -> bool {
        let listener = self.listeners.held(port);
        listener.is_closing = true;
        let (opened, opening) = (
            listener.accept_queue.pop_front(),
            listener.syn_queue.first(),
        );
        let Some(connection) = opened.or_else(|| opening.map(|(_, flow)| self.queued(flow))) else {
            self.listeners.remove(port);
            return false;
        };
        let mut state = connection.lock();
        self.end_handshake(connection.flow, &mut state, None);
        state.orphan(link.now);
        state.socket().abort();
        drop(state);
        self.poll(link, &connection);
        true
    }

    /// Ends every connection without sending a reset, since their local address is gone.
    pub fn abort_all(&mut self) {
        while let Some(flow) = self.flows.first() {
            let connection = self.queued(flow);
            let mut state = connection.lock();
            state.fail(Error::ConnectionAborted);
            self.remove(flow, &mut state);
            connection.wake(state);
        }
    }
}
