//! Accepting TCP connections.

use core::net::{SocketAddr, SocketAddrV4};
use core::time::Duration;
use core::{fmt, iter};

use triomphe::Arc;

use super::stack::{Target, share};
use super::wait::{self, Deadline, Wait};
use super::{
    Error, Result, TcpStream, ToSocketAddr, address, lock_started, start_if_needed, started,
};
use crate::runtime;
use crate::sync::Condvar;

const DEFAULT_BACKLOG: usize = 1024;

/// A TCP port that takes connections. Dropping it resets those that have not been accepted.
pub struct TcpListener {
    local: SocketAddrV4,
    acceptable: Arc<Condvar>,
}

impl TcpListener {
    /// Listens with a backlog of 1,024. Port 0 picks a free port. The address `0.0.0.0` stands for
    /// whichever the machine has, and does not wait for DHCP.
    pub fn bind(address: impl ToSocketAddr) -> Result<Self> {
        Self::bind_with_backlog(address, DEFAULT_BACKLOG)
    }

    /// Listens, and refuses connections while `backlog` of them wait to be accepted.
    pub fn bind_with_backlog(address: impl ToSocketAddr, backlog: usize) -> Result<Self> {
        if backlog == 0 {
            return Err(Error::InvalidInput("a backlog cannot be zero"));
        }
        let (local, acceptable) = (address::ipv4(address)?, share(Condvar::new())?);
        let local = start_if_needed()?
            .lock()
            .listen(local, backlog, acceptable.clone())?;
        Ok(Self { local, acceptable })
    }

    /// Waits for a connection. Several goroutines may do so at once.
    pub fn accept(&self) -> Result<(TcpStream, SocketAddr)> {
        self.accept_by(None)
    }

    /// Waits for a connection, and fails with [`Error::TimedOut`] if none comes in time.
    pub fn accept_timeout(&self, timeout: Duration) -> Result<(TcpStream, SocketAddr)> {
        self.accept_by(wait::deadline(Some(timeout)))
    }

    fn accept_by(&self, deadline: Deadline) -> Result<(TcpStream, SocketAddr)> {
        let wait = Wait::new(Target::Listener(self.local.port()), deadline);
        let connection = wait.until(started(), &self.acceptable, |stack| {
            stack.accept(self.local.port()).map(Ok)
        })?;
        let peer = connection.flow.peer().into();
        Ok((TcpStream::new(connection), peer))
    }

    /// An endless iterator that accepts connections.
    pub fn incoming(&self) -> impl Iterator<Item = Result<TcpStream>> {
        iter::repeat_with(|| self.accept().map(|(stream, _)| stream))
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        Ok(self.local.into())
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        let priority = runtime::priority();
        while lock_started().stop_listening(self.local.port(), priority) {}
    }
}

impl fmt::Debug for TcpListener {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("TcpListener").field(&self.local).finish()
    }
}
