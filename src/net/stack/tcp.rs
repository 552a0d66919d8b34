//! The table of TCP connections, and the queues of those that wait to be polled.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use core::mem;
use core::net::SocketAddrV4;

use smoltcp::socket::tcp::State as Phase;
use smoltcp::time::{Duration, Instant};

use super::BATCH;
use super::bare_ack::ack_fin;
use super::connection::{Connection, Owner, State};
use super::frame::{Flow, Segment};
use super::link::{Link, RxFrame, SendResult, SendStatus, round_up};
use super::listeners::Listeners;
use super::quota::{self, Quota};
use super::time_wait::TimeWait;
use crate::net::{Error, Result};

/// How long a peer may take to complete its handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// A handshake that is this old is evicted if a new one needs its place.
const SLOW_HANDSHAKE: Duration = Duration::from_secs(1);

pub struct Tcp {
    pub listeners: Listeners,
    flows: BTreeMap<Flow, Arc<Connection>>,
    /// When to poll each connection. An entry is only ever moved earlier, so it may be too early.
    deadlines: BTreeSet<(Instant, Flow)>,
    /// Waiting for room in the device.
    stalled: VecDeque<Flow>,
    /// Waiting for an ARP reply.
    unresolved: BTreeSet<Flow>,
    time_wait: TimeWait,
    quota: Quota,
    buffer_size: usize,
}

impl Tcp {
    pub fn new(quota: Quota, buffer_size: usize) -> Self {
        let (listeners, flows, deadlines, stalled, unresolved, time_wait) = Default::default();
        Self {
            listeners,
            flows,
            deadlines,
            stalled,
            unresolved,
            time_wait,
            quota,
            buffer_size,
        }
    }

    pub fn is_free(&self, port: u16, peer: SocketAddrV4) -> bool {
        let flow = Flow::new(port, peer);
        let is_taken = self.flows.contains_key(&flow) || self.time_wait.contains(flow);
        // On a loopback device, a socket that connected to its own port would reach itself.
        !is_taken && !self.listeners.contains(port) && port != peer.port()
    }

    pub fn connect(
        &mut self,
        link: &mut Link,
        local: SocketAddrV4,
        peer: SocketAddrV4,
    ) -> Result<Arc<Connection>> {
        let flow = Flow::new(local.port(), peer);
        let connection =
            Connection::new(local, flow, Owner::Program, self.quota, self.buffer_size)?;
        let started = connection
            .lock()
            .socket()
            .connect(link.interface.context(), peer, local);
        started.expect("the socket is new, and both ends have addresses");
        self.flows.insert(flow, connection.clone());
        self.poll(link, &connection);
        Ok(connection)
    }

    /// Gives a segment to its connection, which the caller must then poll.
    pub fn receive(&mut self, rx: &mut dyn RxFrame, segment: &Segment) -> Option<Arc<Connection>> {
        let connection = match self.flows.get(&segment.flow) {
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
            if !listener.is_full()
                && let Ok(connection) =
                    Connection::new(local, flow, owner, self.quota, self.buffer_size)
            {
                connection.lock().socket().listen(local).ok()?;
                listener.syn_queue.insert((expires, flow));
                self.flows.insert(flow, connection.clone());
                return Some(connection);
            }
            let oldest = listener
                .syn_queue
                .first()
                .filter(|oldest| oldest.0 + SLOW_HANDSHAKE <= expires);
            let Some(&(_, slow)) = oldest else {
                quota::count_refusal();
                return None;
            };
            self.remove(slow, &mut self.flows[&slow].clone().lock());
        }
    }

    /// Takes a connection off its listener's SYN queue. If it has `opened`, it joins the accept queue.
    fn end_handshake(&mut self, flow: Flow, state: &mut State, opened: Option<&Arc<Connection>>) {
        if let Owner::Listener { expires } = state.owner
            && let Some(listener) = self.listeners.get_mut(flow.local_port())
        {
            state.owner = Owner::Program;
            listener.syn_queue.remove(&(expires, flow));
            if let Some(connection) = opened {
                listener.enqueue(connection.clone());
            }
        }
    }

    /// Lets a connection send, schedules its next poll, and wakes its goroutines.
    pub fn poll(&mut self, link: &mut Link, connection: &Connection) {
        let mut state = connection.lock();
        if state.membership.flows {
            let expires = state.maintain(link.now);
            let has_expired = expires.is_some_and(|expires| expires <= link.now);
            if has_expired {
                state.socket().abort();
            }
            let was_open = state.socket().is_open();
            let sent = link.send(&mut state.socket.set);
            if was_open && !state.socket().is_open() {
                state.fail(Error::HostUnreachable);
            }
            // smoltcp clears the remote endpoint once a closed socket has sent its last segment.
            if has_expired || state.socket().remote_endpoint().is_none() {
                self.remove(connection.flow, &mut state);
            } else {
                self.schedule(connection.flow, &mut state, sent, expires);
            }
        }
        connection.wake(state);
    }

    fn schedule(
        &mut self,
        flow: Flow,
        state: &mut State,
        sent: SendResult,
        expires: Option<Instant>,
    ) {
        let membership = &mut state.membership;
        match sent.status {
            SendStatus::Idle => {}
            SendStatus::Sent => {
                state.unadvertised = 0;
                if mem::take(&mut membership.unresolved) {
                    self.unresolved.remove(&flow);
                }
            }
            SendStatus::Stalled => {
                if !mem::replace(&mut membership.stalled, true) {
                    self.stalled.push_back(flow);
                }
            }
            SendStatus::Unresolved => {
                membership.unresolved = true;
                self.unresolved.insert(flow);
            }
        }
        if let Some(next) = sent.next.into_iter().chain(expires.map(round_up)).min()
            && membership.deadline.is_none_or(|deadline| next < deadline)
        {
            if let Some(later) = membership.deadline.replace(next) {
                self.deadlines.remove(&(later, flow));
            }
            self.deadlines.insert((next, flow));
        }
    }

    /// Removes a connection from the tables. What it has received can still be read.
    fn remove(&mut self, flow: Flow, state: &mut State) {
        self.end_handshake(flow, state, None);
        let membership = mem::take(&mut state.membership);
        self.flows.remove(&flow);
        self.unresolved.remove(&flow);
        if let Some(deadline) = membership.deadline {
            self.deadlines.remove(&(deadline, flow));
        }
    }

    /// Polls a batch of the connections that are due, or were stalled and now have room. Tells
    /// whether there may be more.
    pub fn poll_due(&mut self, link: &mut Link) -> bool {
        if self.time_wait.next.is_some_and(|next| next <= link.now) {
            self.time_wait.rotate(link.now);
        }
        for _ in 0..BATCH {
            if let Some(&(deadline, flow)) = self.deadlines.first()
                && deadline <= link.now
            {
                self.deadlines.pop_first();
                self.poll_flow(link, flow, |state| state.membership.deadline = None);
            } else if let Some(flow) = self.stalled.pop_front_if(|_| link.can_transmit()) {
                self.poll_flow(link, flow, |state| state.membership.stalled = false);
            } else {
                return false;
            }
        }
        true
    }

    pub fn poll_unresolved(&mut self, link: &mut Link) {
        for flow in self.unresolved.clone() {
            self.poll_flow(link, flow, |_| {});
        }
    }

    fn poll_flow(&mut self, link: &mut Link, flow: Flow, unlink: impl FnOnce(&mut State)) {
        if let Some(connection) = self.flows.get(&flow).cloned() {
            unlink(&mut connection.lock());
            self.poll(link, &connection);
        }
    }

    pub fn is_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let first = self.deadlines.first().map(|&(deadline, _)| deadline);
        first.into_iter().chain(self.time_wait.next).min()
    }

    pub fn stop_listening(&mut self, link: &mut Link, port: u16) {
        let Some(listener) = self.listeners.remove(port) else {
            return;
        };
        let opening = listener
            .syn_queue
            .iter()
            .map(|(_, flow)| self.flows[flow].clone());
        let mut unaccepted = listener.accept_queue;
        unaccepted.extend(opening);
        for connection in unaccepted {
            let mut state = connection.lock();
            state.orphan(link.now);
            state.socket().abort();
            drop(state);
            self.poll(link, &connection);
        }
    }

    /// Ends every connection without sending a reset, since their local address is gone.
    pub fn abort_all(&mut self) {
        while let Some((flow, connection)) = self.flows.pop_first() {
            let mut state = connection.lock();
            state.fail(Error::ConnectionAborted);
            self.remove(flow, &mut state);
            connection.wake(state);
        }
    }
}
