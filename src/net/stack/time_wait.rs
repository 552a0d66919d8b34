//! Connections in TIME-WAIT. smoltcp would keep their buffers, so that a server which closes first
//! would soon reach its limit. All that is needed is the flow, to acknowledge a repeated FIN and to
//! ignore delayed segments.

use core::mem;

use smoltcp::time::{Duration, Instant};

use super::frame::Flow;
use super::map::Map;

/// A flow is remembered for between one and two generations, so that no flow needs its own timer.
const GENERATION: Duration = Duration::from_secs(10);
const MAX_PER_GENERATION: usize = 4096;

#[derive(Default)]
pub struct TimeWait {
    current: Map<Flow>,
    previous: Map<Flow>,
    /// When the current generation ends.
    pub next: Option<Instant>,
}

impl TimeWait {
    /// Remembers a flow, unless there is no memory for that.
    pub fn add(&mut self, flow: Flow, now: Instant) {
        if self.current.len() == MAX_PER_GENERATION {
            self.rotate(now);
        }
        if !self.current.contains(flow) && self.current.reserve(self.current.len() + 1).is_ok() {
            self.current.insert(flow, ());
            self.next.get_or_insert(now + GENERATION);
        }
    }

    pub fn contains(&self, flow: Flow) -> bool {
        self.current.contains(flow) || self.previous.contains(flow)
    }

    /// Starts a new generation, and forgets the previous one.
    pub fn rotate(&mut self, now: Instant) {
        self.previous = mem::take(&mut self.current);
        self.next = (!self.previous.is_empty()).then_some(now + GENERATION);
    }
}
