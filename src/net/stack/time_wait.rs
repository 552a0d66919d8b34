//! Connections in TIME-WAIT. smoltcp would keep their buffers, so that a server which closes first
//! would soon reach its limit. All that is needed is the flow, to acknowledge a repeated FIN and to
//! ignore delayed segments.

use alloc::collections::BTreeSet;
use core::mem;

use smoltcp::time::{Duration, Instant};

use super::frame::Flow;

/// A flow is remembered for between one and two generations, so that no flow needs its own timer.
const GENERATION: Duration = Duration::from_secs(10);
const MAX_PER_GENERATION: usize = 4096;

#[derive(Default)]
pub struct TimeWait {
    current: BTreeSet<Flow>,
    previous: BTreeSet<Flow>,
    /// When the current generation ends.
    pub next: Option<Instant>,
}

impl TimeWait {
    pub fn add(&mut self, flow: Flow, now: Instant) {
        if self.current.len() == MAX_PER_GENERATION {
            self.rotate(now);
        }
        self.current.insert(flow);
        self.next.get_or_insert(now + GENERATION);
    }

    pub fn contains(&self, flow: Flow) -> bool {
        self.current.contains(&flow) || self.previous.contains(&flow)
    }

    /// Starts a new generation, and forgets the previous one.
    pub fn rotate(&mut self, now: Instant) {
        self.previous = mem::take(&mut self.current);
        self.next = (!self.previous.is_empty()).then_some(now + GENERATION);
    }
}
