//! Connections in TIME-WAIT. smoltcp would keep their buffers, so that a server which closes first
//! would soon reach its limit. All that is needed is the flow, to acknowledge a repeated FIN and to
//! ignore stragglers.

use alloc::collections::BTreeSet;
use core::mem;

use smoltcp::time::{Duration, Instant};

use super::frame::Flow;

/// A flow is remembered for one generation or two.
const GENERATION: Duration = Duration::from_secs(10);
const MOST_IN_A_GENERATION: usize = 4096;

#[derive(Default)]
pub struct TimeWait {
    young: BTreeSet<Flow>,
    old: BTreeSet<Flow>,
    pub next: Option<Instant>,
}

impl TimeWait {
    pub fn add(&mut self, flow: Flow, now: Instant) {
        if self.young.len() == MOST_IN_A_GENERATION {
            self.age(now);
        }
        self.young.insert(flow);
        self.next.get_or_insert(now + GENERATION);
    }

    pub fn has(&self, flow: Flow) -> bool {
        self.young.contains(&flow) || self.old.contains(&flow)
    }

    pub fn age(&mut self, now: Instant) {
        self.old = mem::take(&mut self.young);
        self.next = (!self.old.is_empty()).then_some(now + GENERATION);
    }
}
