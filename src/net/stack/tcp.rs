//! The table of TCP connections, and the lists of those that wait for a turn to send.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::sync::Arc;
use core::mem;
use core::net::SocketAddrV4;

use smoltcp::socket::tcp::State as Phase;
use smoltcp::time::{Duration, Instant};

use super::BATCH;
use super::bare_ack::answer_fin;
use super::connection::{Connection, Holder, State};
use super::frame::{Flow, Segment};
use super::link::{Arrival, End, Link, Turn, coarse};
use super::listeners::Listeners;
use super::quota::{self, Quota};
use super::time_wait::TimeWait;
use crate::net::{Error, Result};

/// How long a peer may take to complete its handshake.
const HANDSHAKE: Duration = Duration::from_secs(20);
/// After this long a handshake gives way to a new one, if there is no room for both.
const SLOW_HANDSHAKE: Duration = Duration::from_secs(1);

pub struct Tcp {
    pub listeners: Listeners,
    flows: BTreeMap<Flow, Arc<Connection>>,
    /// An entry is moved only to bring it forward, so it may come before its connection's need.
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
        let is_taken = self.flows.contains_key(&flow) || self.time_wait.has(flow);
        // On a loopback device, a socket that called its own port would connect to itself.
        !is_taken && !self.listeners.has(port) && port != peer.port()
    }

    pub fn connect(
        &mut self,
        link: &mut Link,
        local: SocketAddrV4,
        peer: SocketAddrV4,
    ) -> Result<Arc<Connection>> {
        let flow = Flow::new(local.port(), peer);
        let connection =
            Connection::new(local, flow, Holder::Program, self.quota, self.buffer_size)?;
        let started = connection
            .lock()
            .socket()
            .connect(link.interface.context(), peer, local);
        started.expect("the socket is new, and both ends have addresses");
        self.flows.insert(flow, connection.clone());
        self.serve(link, &connection);
        Ok(connection)
    }

    /// Gives a segment to its connection, which should then be served.
    pub fn receive(
        &mut self,
        arrival: &mut dyn Arrival,
        segment: &Segment,
    ) -> Option<Arc<Connection>> {
        let connection = match self.flows.get(&segment.flow) {
            Some(connection) => Some(connection.clone()),
            None if segment.opens => self.admit(segment, arrival.now()),
            None if self.time_wait.has(segment.flow) => return answer_fin(arrival).and(None),
            None => None,
        };
        let Some(connection) = connection else {
            arrival.deliver_to_nobody();
            return None;
        };
        let mut state = connection.lock();
        let before = state.socket().state();
        state.deliver(arrival, segment);
        match state.socket().state() {
            Phase::Closed if segment.resets && before == Phase::SynSent => {
                state.fail(Error::ConnectionRefused)
            }
            Phase::Closed if segment.resets => state.fail(Error::ConnectionReset),
            Phase::TimeWait => {
                answer_fin(arrival);
                self.time_wait.add(segment.flow, arrival.now());
                self.release(segment.flow, &mut state);
            }
            Phase::Established | Phase::CloseWait if state.holder != Holder::Program => {
                self.end_handshake(segment.flow, &mut state, Some(&connection));
            }
            _ => {}
        }
        drop(state);
        Some(connection)
    }

    /// Makes a connection for a request, if there is a listener and room.
    #[inline(never)]
    fn admit(&mut self, segment: &Segment, now: Instant) -> Option<Arc<Connection>> {
        let (flow, expires) = (segment.flow, now + HANDSHAKE);
        let (local, holder) = (
            SocketAddrV4::new(segment.to, flow.local_port()),
            Holder::Listener { expires },
        );
        loop {
            let listener = self.listeners.asked_by(segment)?;
            if !listener.is_full()
                && let Ok(connection) =
                    Connection::new(local, flow, holder, self.quota, self.buffer_size)
            {
                connection.lock().socket().listen(local).ok()?;
                listener.opening.insert((expires, flow));
                self.flows.insert(flow, connection.clone());
                return Some(connection);
            }
            let oldest = listener
                .opening
                .first()
                .filter(|oldest| oldest.0 + SLOW_HANDSHAKE <= expires);
            let Some(&(_, slow)) = oldest else {
                quota::count_refusal();
                return None;
            };
            self.release(slow, &mut self.flows[&slow].clone().lock());
        }
    }

    /// Takes a connection off its listener's handshakes, and into the backlog if it has `opened`.
    fn end_handshake(&mut self, flow: Flow, state: &mut State, opened: Option<&Arc<Connection>>) {
        if let Holder::Listener { expires } = state.holder
            && let Some(listener) = self.listeners.on(flow.local_port())
        {
            state.holder = Holder::Program;
            listener.opening.remove(&(expires, flow));
            if let Some(connection) = opened {
                listener.offer(connection.clone());
            }
        }
    }

    /// Gives a connection its turn to send, lists it for the next, and wakes its goroutines.
    pub fn serve(&mut self, link: &mut Link, connection: &Connection) {
        let mut state = connection.lock();
        if state.listed.flows {
            let expires = state.tidy(link.now);
            let has_expired = expires.is_some_and(|expires| expires <= link.now);
            if has_expired {
                state.socket().abort();
            }
            let was_open = state.socket().is_open();
            let turn = link.send(&mut state.socket.set);
            if was_open && !state.socket().is_open() {
                state.fail(Error::HostUnreachable);
            }
            // smoltcp forgets the peer once there is nothing more to tell it.
            if has_expired || state.socket().remote_endpoint().is_none() {
                self.release(connection.flow, &mut state);
            } else {
                self.list(connection.flow, &mut state, turn, expires);
            }
        }
        connection.wake(state);
    }

    fn list(&mut self, flow: Flow, state: &mut State, turn: Turn, expires: Option<Instant>) {
        let listed = &mut state.listed;
        match turn.end {
            End::Quiet => {}
            End::Sent => {
                state.unannounced = 0;
                if mem::take(&mut listed.unresolved) {
                    self.unresolved.remove(&flow);
                }
            }
            End::Stalled => {
                if !mem::replace(&mut listed.stalled, true) {
                    self.stalled.push_back(flow);
                }
            }
            End::Unresolved => {
                listed.unresolved = true;
                self.unresolved.insert(flow);
            }
        }
        if let Some(next) = turn.next.into_iter().chain(expires.map(coarse)).min()
            && listed.deadline.is_none_or(|deadline| next < deadline)
        {
            if let Some(later) = listed.deadline.replace(next) {
                self.deadlines.remove(&(later, flow));
            }
            self.deadlines.insert((next, flow));
        }
    }

    /// Forgets a connection. What it has received can still be read.
    fn release(&mut self, flow: Flow, state: &mut State) {
        self.end_handshake(flow, state, None);
        let listed = mem::take(&mut state.listed);
        self.flows.remove(&flow);
        self.unresolved.remove(&flow);
        if let Some(deadline) = listed.deadline {
            self.deadlines.remove(&(deadline, flow));
        }
    }

    /// Serves a batch of those whose deadline or room has come, and tells whether there may be more.
    pub fn serve_waiting(&mut self, link: &mut Link) -> bool {
        if self.time_wait.next.is_some_and(|next| next <= link.now) {
            self.time_wait.age(link.now);
        }
        for _ in 0..BATCH {
            if let Some(&(deadline, flow)) = self.deadlines.first()
                && deadline <= link.now
            {
                self.deadlines.pop_first();
                self.serve_flow(link, flow, |state| state.listed.deadline = None);
            } else if let Some(flow) = self.stalled.pop_front_if(|_| link.has_room()) {
                self.serve_flow(link, flow, |state| state.listed.stalled = false);
            } else {
                return false;
            }
        }
        true
    }

    pub fn serve_unresolved(&mut self, link: &mut Link) {
        for flow in self.unresolved.clone() {
            self.serve_flow(link, flow, |_| {});
        }
    }

    fn serve_flow(&mut self, link: &mut Link, flow: Flow, first: impl FnOnce(&mut State)) {
        if let Some(connection) = self.flows.get(&flow).cloned() {
            first(&mut connection.lock());
            self.serve(link, &connection);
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
            .opening
            .iter()
            .map(|(_, flow)| self.flows[flow].clone());
        let mut unaccepted = listener.ready;
        unaccepted.extend(opening);
        for connection in unaccepted {
            let mut state = connection.lock();
            state.abandon(link.now);
            state.socket().abort();
            drop(state);
            self.serve(link, &connection);
        }
    }

    /// Ends every connection without a word, since their address is gone.
    pub fn abort_all(&mut self) {
        while let Some((flow, connection)) = self.flows.pop_first() {
            let mut state = connection.lock();
            state.fail(Error::ConnectionAborted);
            self.release(flow, &mut state);
            connection.wake(state);
        }
    }
}
