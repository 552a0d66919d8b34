//! The limits on connections and buffer memory.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use triomphe::Arc;
use zerocopy::FromZeros;

use crate::net::{Config, Error, Result};

// These are raised only under the stack's lock, so checking and then adding cannot exceed a limit.
// They are lowered wherever a socket is dropped.
static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static BUFFER_MEMORY: AtomicUsize = AtomicUsize::new(0);
static REFUSED: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// The network's use of resources: see [`stats`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The TCP connections, those that are opening or closing included.
    pub connections: usize,
    /// The bytes in all sockets' buffers.
    pub buffer_memory: usize,
    /// How many connections a listener has refused for a limit or a full backlog.
    pub refused: u64,
    /// How many frames were dropped for lack of room, after being set aside to reach an urgent
    /// goroutine's.
    pub dropped: u64,
}

/// The network's current use of resources, to compare with its limits.
pub fn stats() -> Stats {
    Stats {
        connections: CONNECTIONS.load(Relaxed),
        buffer_memory: BUFFER_MEMORY.load(Relaxed),
        refused: REFUSED.load(Relaxed),
        dropped: DROPPED.load(Relaxed),
    }
}

pub fn count_refusal() {
    REFUSED.fetch_add(1, Relaxed);
}

pub fn count_drop() {
    DROPPED.fetch_add(1, Relaxed);
}

#[derive(Clone, Copy)]
pub struct Quota {
    connections: usize,
    bytes: usize,
}

/// A socket's part of the quota. Dropping it releases that.
pub struct Charge(Quota);

impl Quota {
    pub fn new(config: &Config) -> Self {
        Self {
            connections: config.max_connections,
            bytes: config.max_buffer_memory,
        }
    }

    pub fn charge(&self, connections: usize, bytes: usize) -> Result<Charge> {
        if CONNECTIONS.load(Relaxed) + connections > self.connections {
            return Err(Error::TooManyConnections);
        }
        if BUFFER_MEMORY.load(Relaxed) + bytes > self.bytes {
            return Err(Error::OutOfMemory);
        }
        CONNECTIONS.fetch_add(connections, Relaxed);
        BUFFER_MEMORY.fetch_add(bytes, Relaxed);
        Ok(Charge(Self { connections, bytes }))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        BUFFER_MEMORY.fetch_sub(self.0.bytes, Relaxed);
        CONNECTIONS.fetch_sub(self.0.connections, Relaxed);
    }
}

/// Allocates zeroed bytes. Unlike `vec!` it fails without a fatal error, so that a peer cannot stop
/// the machine by opening connections.
pub fn buffer(len: usize) -> Result<Vec<u8>> {
    u8::new_vec_zeroed(len).or(Err(Error::OutOfMemory))
}

/// `Vec::with_capacity`, without a fatal error.
pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let reserved = items.try_reserve_exact(capacity);
    reserved.map(|()| items).or(Err(Error::OutOfMemory))
}

/// `Arc::new`, without a fatal error.
pub fn share<T>(value: T) -> Result<Arc<T>> {
    Arc::try_new(value).or(Err(Error::OutOfMemory))
}
