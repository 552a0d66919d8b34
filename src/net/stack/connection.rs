//! One TCP connection: what the stack and the program's goroutines share.

use core::mem;
use core::net::SocketAddrV4;
use core::sync::atomic::AtomicUsize;

use smoltcp::socket::tcp::{self, CongestionControl, RecvError, Socket, SocketBuffer};
use smoltcp::time::{Duration, Instant};
use triomphe::Arc;

use super::Target;
use super::ack_tracker::AckTracker;
use super::agenda::Entry;
use super::frame::{Flow, Segment};
use super::link::{RxFrame, SingleSocket};
use super::quota::{self, Charge, Quota};
use crate::Priority;
use crate::net::wait::{Deadline, Timeout, Wait};
use crate::net::waiters::Waiters;
use crate::net::{Error, Result};
use crate::sync::{Condvar, Mutex, MutexGuard};

const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// How long a peer may send nothing. It is this long because zero-window probes can be 60 s apart.
const PEER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an orphan may go without having any data acknowledged.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Connection {
    pub flow: Flow,
    pub local: SocketAddrV4,
    /// How many `TcpStream`s there are for it. Their state is here so that `accept` needs no memory.
    pub streams: AtomicUsize,
    pub read_timeout: Timeout,
    pub write_timeout: Timeout,
    pub(super) waiters: Waiters,
    state: Mutex<State>,
    readable: Condvar,
    writable: Condvar,
    /// Last, so that the quota is released only after the buffers have been freed.
    _charge: Charge,
}

/// Who is responsible for closing a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    /// Its handshake is under way.
    Listener { expires: Instant },
    /// The program holds it, or will once it takes it from a listener's accept queue.
    Program,
    /// The program has dropped it, and it is closing. `unsent` is the length of its send queue when
    /// that last changed.
    Orphan { expires: Instant, unsent: usize },
}

pub struct State {
    pub(super) socket: SingleSocket<Socket<'static>>,
    pub(super) owner: Owner,
    /// `None` once it has left the stack's tables.
    pub(super) entry: Option<Entry>,
    pub(super) failure: Option<Error>,
    /// The bytes that have been read since the window was last advertised.
    pub(super) unadvertised: usize,
    acks: AckTracker,
    reading_stopped: bool,
    writing_stopped: bool,
    reader_waits: bool,
    writer_waits: bool,
}

impl Connection {
    pub(super) fn new(
        local: SocketAddrV4,
        flow: Flow,
        owner: Owner,
        priority: Priority,
        quota: Quota,
        buffer_size: usize,
    ) -> Result<Arc<Self>> {
        let _charge = quota.charge(1, 2 * buffer_size)?;
        let buffer = || quota::buffer(buffer_size).map(SocketBuffer::new);
        let mut socket = Socket::new(buffer()?, buffer()?);
        socket.set_nagle_enabled(false);
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_keep_alive(Some(KEEP_ALIVE));
        socket.set_timeout(Some(PEER_TIMEOUT));
        let state = Mutex::new(State {
            socket: SingleSocket::new(socket)?,
            owner,
            entry: Some(Entry::new(priority)),
            failure: None,
            unadvertised: 0,
            acks: AckTracker::default(),
            reading_stopped: false,
            writing_stopped: false,
            reader_waits: false,
            writer_waits: false,
        });
        let (streams, read_timeout, write_timeout, readable, writable) = Default::default();
        quota::share(Self {
            flow,
            local,
            streams,
            read_timeout,
            write_timeout,
            waiters: Waiters::new(),
            state,
            readable,
            writable,
            _charge,
        })
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Unlocks, and wakes the readers and writers that can proceed.
    pub fn wake(&self, mut state: MutexGuard<State>) {
        let reader = state.reader_waits && state.is_readable();
        let writer = state.writer_waits && state.should_wake_writer();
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

    /// Returns the number of bytes read, and whether a window update may be due.
    pub fn read(&self, buffer: &mut [u8], deadline: Deadline) -> Result<(usize, bool)> {
        let mut window_opened = false;
        let count = self.wait_as_reader(buffer, deadline, |state, buffer| {
            let count = state.socket().recv_slice(buffer)?;
            state.unadvertised += count;
            // smoltcp sends an update once the window has doubled. A third, rather than a half,
            // errs towards polling it.
            let window = state.socket().recv_capacity() - state.socket().recv_queue();
            window_opened = 3 * state.unadvertised >= window;
            Ok(count)
        })?;
        Ok((count, window_opened))
    }

    pub fn peek(&self, buffer: &mut [u8], deadline: Deadline) -> Result<usize> {
        self.wait_as_reader(buffer, deadline, |state, buffer| {
            state.socket().peek(0)?;
            state.socket().peek_slice(buffer)
        })
    }

    #[inline]
    fn wait_as_reader(
        &self,
        buffer: &mut [u8],
        deadline: Deadline,
        mut copy: impl FnMut(&mut State, &mut [u8]) -> core::result::Result<usize, RecvError>,
    ) -> Result<usize> {
        let wait = Wait::new(Target::Connection(self), deadline);
        wait.until(&self.state, &self.readable, |state| {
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
        self.wait_as_writer(deadline, |state| {
            let sent = (!state.writing_stopped).then(|| state.socket().send_slice(bytes));
            match sent {
                Some(Ok(0)) if !bytes.is_empty() => None,
                Some(Ok(count)) => Some(Ok(count)),
                Some(Err(_)) | None => Some(Err(state.failure.unwrap_or(Error::BrokenPipe))),
            }
        })
    }

    pub fn wait_until_open(&self, deadline: Deadline) -> Result<()> {
        self.wait_as_writer(deadline, |state| {
            (!state.is_opening()).then(|| state.failure.map_or(Ok(()), Err))
        })
    }

    pub fn wait_until_delivered(&self, deadline: Deadline) -> Result<()> {
        self.wait_as_writer(deadline, |state| match state.socket().send_queue() {
            0 => Some(Ok(())),
            _ => state.failure.map(Err),
        })
    }

    #[inline]
    fn wait_as_writer<T>(
        &self,
        deadline: Deadline,
        attempt: impl Fn(&mut State) -> Option<Result<T>>,
    ) -> Result<T> {
        let wait = Wait::new(Target::Connection(self), deadline);
        wait.until(&self.state, &self.writable, |state| {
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

    pub(super) fn deliver(&mut self, rx: &mut dyn RxFrame, segment: &Segment) {
        self.acks.deliver(rx, segment, &mut self.socket);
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

    /// A writer wakes only once a quarter of the buffer is free. Waking it for every acknowledgement
    /// would produce tiny segments.
    fn should_wake_writer(&mut self) -> bool {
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
    /// data that waits for the window would never be sent. So if the peer has already closed, this
    /// end closes only once its send queue is empty.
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

    pub(super) fn orphan(&mut self, now: Instant) {
        let expires = if self.is_opening() {
            now
        } else {
            now + ORPHAN_TIMEOUT
        };
        let unsent = self.socket().send_queue();
        self.owner = Owner::Orphan { expires, unsent };
        self.stop_writing();
    }

    /// Completes a deferred close, and discards data that nobody will read. Returns the time at
    /// which the connection expires, if it can.
    pub(super) fn maintain(&mut self, now: Instant) -> Option<Instant> {
        if self.writing_stopped && self.socket().state() == tcp::State::CloseWait {
            self.close_if_safe();
        }
        let socket = self.socket.get();
        while self.reading_stopped && socket.can_recv() {
            let _ = socket.recv(|bytes| (bytes.len(), ()));
        }
        match &mut self.owner {
            Owner::Program => None,
            Owner::Listener { expires } => Some(*expires),
            Owner::Orphan { expires, unsent } => {
                // A reset tells the peer that its data was not read (RFC 1122, 4.2.2.13).
                if socket.can_recv() {
                    socket.abort();
                }
                if mem::replace(unsent, socket.send_queue()) != socket.send_queue() {
                    *expires = now + ORPHAN_TIMEOUT;
                }
                Some(*expires)
            }
        }
    }
}
