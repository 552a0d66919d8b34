//! One TCP connection: what the stack and the program's goroutines share.

use alloc::sync::Arc;
use core::mem;
use core::net::SocketAddrV4;

use smoltcp::socket::tcp::{self, CongestionControl, RecvError, Socket, SocketBuffer};
use smoltcp::time::{Duration, Instant};

use super::frame::{Flow, Segment};
use super::link::{Alone, Arrival};
use super::progress::Progress;
use super::quota::{self, Quota, Share};
use crate::net::wait::{self, Deadline};
use crate::net::{Error, Result};
use crate::sync::{Condvar, Mutex, MutexGuard};

const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// How long a peer may be silent. Probes of a closed window can be a minute apart.
const SILENCE: Duration = Duration::from_secs(120);
/// How long an abandoned connection may go without delivering anything.
const LINGER: Duration = Duration::from_secs(60);

pub struct Connection {
    pub flow: Flow,
    pub local: SocketAddrV4,
    state: Mutex<State>,
    readable: Condvar,
    writable: Condvar,
    /// Last, so that it is given back after the buffers.
    _share: Share,
}

/// Who answers for a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// Its handshake is under way.
    Listener { expires: Instant },
    /// Or a listener's backlog.
    Program,
    /// It is closing, and had `unsent` bytes to deliver when it last made progress.
    Nobody { expires: Instant, unsent: usize },
}

/// The tables of the stack that list a connection.
#[derive(Default)]
pub(super) struct Listed {
    pub flows: bool,
    pub deadline: Option<Instant>,
    pub stalled: bool,
    pub unresolved: bool,
}

pub struct State {
    pub(super) socket: Alone<Socket<'static>>,
    pub(super) holder: Holder,
    pub(super) listed: Listed,
    pub(super) failure: Option<Error>,
    /// The bytes that have been read since a segment last told the peer of the window.
    pub(super) unannounced: usize,
    progress: Progress,
    reading_stopped: bool,
    writing_stopped: bool,
    reader_waits: bool,
    writer_waits: bool,
}

impl Connection {
    pub(super) fn new(
        local: SocketAddrV4,
        flow: Flow,
        holder: Holder,
        quota: Quota,
        buffer_size: usize,
    ) -> Result<Arc<Self>> {
        let _share = quota.take(1, 2 * buffer_size)?;
        let buffer = || quota::buffer(buffer_size).map(SocketBuffer::new);
        let mut socket = Socket::new(buffer()?, buffer()?);
        socket.set_nagle_enabled(false);
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_keep_alive(Some(KEEP_ALIVE));
        socket.set_timeout(Some(SILENCE));
        let state = Mutex::new(State {
            socket: Alone::new(socket),
            holder,
            listed: Listed {
                flows: true,
                ..Listed::default()
            },
            failure: None,
            unannounced: 0,
            progress: Progress::default(),
            reading_stopped: false,
            writing_stopped: false,
            reader_waits: false,
            writer_waits: false,
        });
        let (readable, writable) = Default::default();
        Ok(Arc::new(Self {
            flow,
            local,
            state,
            readable,
            writable,
            _share,
        }))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Unlocks, and wakes those who can go on.
    pub fn wake(&self, mut state: MutexGuard<State>) {
        let reader = state.reader_waits && state.is_readable();
        let writer = state.writer_waits && state.is_worth_writing();
        state.reader_waits &= !reader;
        state.writer_waits &= !writer;
        drop(state);
        if reader {
            self.readable.notify_all();
        }
        if writer {
            self.writable.notify_all();
        }
    }

    /// Gives the count, and whether the peer may have to be told of the room that it made.
    pub fn read(&self, buffer: &mut [u8], deadline: Deadline) -> Result<(usize, bool)> {
        let mut window_opened = false;
        let count = self.with_data(buffer, deadline, |state, buffer| {
            let count = state.socket().recv_slice(buffer)?;
            state.unannounced += count;
            // smoltcp announces a window that has doubled. This errs towards asking it.
            let window = state.socket().recv_capacity() - state.socket().recv_queue();
            window_opened = 3 * state.unannounced >= window;
            Ok(count)
        })?;
        Ok((count, window_opened))
    }

    pub fn peek(&self, buffer: &mut [u8], deadline: Deadline) -> Result<usize> {
        self.with_data(buffer, deadline, |state, buffer| {
            state.socket().peek(0)?;
            state.socket().peek_slice(buffer)
        })
    }

    #[inline]
    fn with_data(
        &self,
        buffer: &mut [u8],
        deadline: Deadline,
        mut copy: impl FnMut(&mut State, &mut [u8]) -> core::result::Result<usize, RecvError>,
    ) -> Result<usize> {
        wait::until(&self.readable, &mut self.lock(), deadline, |state| {
            if state.reading_stopped || buffer.is_empty() {
                return Some(Ok(0));
            }
            if !state.is_readable() {
                state.reader_waits = true;
                return None;
            }
            Some(match copy(state, buffer) {
                Ok(count) => Ok(count),
                Err(RecvError::Finished) => Ok(0),
                Err(RecvError::InvalidState) => {
                    Err(state.failure.unwrap_or(Error::ConnectionReset))
                }
            })
        })
    }

    pub fn write(&self, bytes: &[u8], deadline: Deadline) -> Result<usize> {
        self.as_writer(deadline, |state| {
            let sent = (!state.writing_stopped).then(|| state.socket().send_slice(bytes));
            match sent {
                Some(Ok(0)) if !bytes.is_empty() => None,
                Some(Ok(count)) => Some(Ok(count)),
                Some(Err(_)) | None => Some(Err(state.failure.unwrap_or(Error::BrokenPipe))),
            }
        })
    }

    pub fn wait_until_open(&self, deadline: Deadline) -> Result<()> {
        self.as_writer(deadline, |state| {
            (!state.is_opening()).then(|| state.failure.map_or(Ok(()), Err))
        })
    }

    pub fn wait_until_delivered(&self, deadline: Deadline) -> Result<()> {
        self.as_writer(deadline, |state| match state.socket().send_queue() {
            0 => Some(Ok(())),
            _ => state.failure.map(Err),
        })
    }

    #[inline]
    fn as_writer<T>(
        &self,
        deadline: Deadline,
        attempt: impl Fn(&mut State) -> Option<Result<T>>,
    ) -> Result<T> {
        wait::until(&self.writable, &mut self.lock(), deadline, |state| {
            let outcome = attempt(state);
            state.writer_waits |= outcome.is_none();
            outcome
        })
    }
}

impl State {
    #[inline]
    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.socket.get()
    }

    pub(super) fn deliver(&mut self, arrival: &mut dyn Arrival, segment: &Segment) {
        self.progress.deliver(arrival, segment, &mut self.socket);
    }

    pub(super) fn is_opening(&mut self) -> bool {
        matches!(
            self.socket().state(),
            tcp::State::SynSent | tcp::State::SynReceived
        )
    }

    /// Whether a read would not wait.
    pub fn is_readable(&mut self) -> bool {
        self.reading_stopped || self.socket().can_recv() || !self.socket().may_recv()
    }

    /// Whether a write would not wait.
    pub fn is_writable(&mut self) -> bool {
        self.writing_stopped || self.socket().can_send() || !self.socket().may_send()
    }

    /// A writer that woke for every acknowledgement would send scraps.
    fn is_worth_writing(&mut self) -> bool {
        let socket = self.socket();
        let has_room = 4 * socket.send_queue() <= 3 * socket.send_capacity();
        (has_room || !socket.may_send() || self.writing_stopped) && !self.is_opening()
    }

    pub fn stop_reading(&mut self) {
        self.reading_stopped = true;
    }

    pub fn stop_writing(&mut self) {
        self.writing_stopped = true;
        self.close_if_safe();
    }

    /// Once both ends have closed, smoltcp ignores a segment that only opens the peer's window, so
    /// data that waits for it would never leave. The second to close therefore delivers first.
    fn close_if_safe(&mut self) {
        let socket = self.socket();
        if socket.state() != tcp::State::CloseWait || socket.send_queue() == 0 {
            socket.close();
        }
    }

    pub(super) fn fail(&mut self, failure: Error) {
        self.failure.get_or_insert(failure);
        self.socket().abort();
    }

    pub(super) fn abandon(&mut self, now: Instant) {
        let expires = if self.is_opening() { now } else { now + LINGER };
        let unsent = self.socket().send_queue();
        self.holder = Holder::Nobody { expires, unsent };
        self.stop_writing();
    }

    /// Deals with data that nobody will read, and gives the time at which to give the connection up.
    pub(super) fn tidy(&mut self, now: Instant) -> Option<Instant> {
        if self.writing_stopped && self.socket().state() == tcp::State::CloseWait {
            self.close_if_safe();
        }
        let socket = self.socket.get();
        while self.reading_stopped && socket.can_recv() {
            let _ = socket.recv(|bytes| (bytes.len(), ()));
        }
        match &mut self.holder {
            Holder::Program => None,
            Holder::Listener { expires } => Some(*expires),
            Holder::Nobody { expires, unsent } => {
                // The peer must not take it that its data was read (RFC 1122, 4.2.2.13).
                if socket.can_recv() {
                    socket.abort();
                }
                if mem::replace(unsent, socket.send_queue()) != socket.send_queue() {
                    *expires = now + LINGER;
                }
                Some(*expires)
            }
        }
    }
}
