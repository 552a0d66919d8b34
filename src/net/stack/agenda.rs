//! The connections that wait to be polled, by reason and priority.
//!
//! Room for a connection in every queue is reserved when it is made, so nothing here allocates later.

use smoltcp::time::Instant;

use super::frame::Flow;
use super::link::SendStatus;
use super::map::Map;
use crate::Priority;
use crate::net::waiters::{PRIORITIES, down_to};
use crate::net::{Error, Result};

/// What a connection waits for. It may wait for all three.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A time. It is only ever moved earlier, so it may be too early.
    Deadline,
    /// Room in the device.
    Stalled,
    /// An ARP reply.
    Unresolved,
}

const REASONS: [Reason; 3] = [Reason::Deadline, Reason::Stalled, Reason::Unresolved];

/// The order within a queue: microseconds for a deadline, and otherwise a ticket.
type Rank = u64;
/// The rank of a connection that is not in a queue, and the first of an empty one.
const NEVER: Rank = Rank::MAX;
/// A key has the priority above the rank.
const RANK_BITS: u32 = 62;

/// A connection's places in the queues.
pub struct Entry {
    priority: Priority,
    ranks: [Rank; REASONS.len()],
}

impl Entry {
    pub fn new(priority: Priority) -> Self {
        let ranks = [NEVER; _];
        Self { priority, ranks }
    }

    pub fn priority(&self) -> Priority {
        self.priority
    }
}

struct Queue {
    keys: Map<(u64, Flow)>,
    /// The least rank at each priority.
    firsts: [Rank; PRIORITIES.len()],
}

impl Queue {
    fn key(priority: Priority, rank: Rank, flow: Flow) -> (u64, Flow) {
        ((priority as u64) << RANK_BITS | rank, flow)
    }

    fn first(&self, priority: Priority) -> Option<(Rank, Flow)> {
        let start = Self::key(priority, 0, Flow::MIN);
        let (key, flow) = self.keys.first_from(start)?;
        (key >> RANK_BITS == priority as u64).then_some((key - start.0, flow))
    }

    /// The least rank at `lowest` or above.
    #[inline]
    fn least_rank(&self, lowest: Priority) -> Rank {
        let firsts = self.firsts[lowest as usize..].iter();
        firsts.fold(NEVER, |least, &rank| least.min(rank))
    }

    /// The most urgent connection at `lowest` or above whose rank is below `limit`.
    fn first_below(&self, lowest: Priority, limit: Rank) -> Option<Flow> {
        let priority = down_to(lowest).find(|&priority| self.firsts[priority as usize] < limit)?;
        self.first(priority).map(|(_, flow)| flow)
    }

    fn insert(&mut self, priority: Priority, rank: Rank, flow: Flow) {
        if rank != NEVER {
            self.keys.insert(Self::key(priority, rank, flow), ());
            let first = &mut self.firsts[priority as usize];
            *first = rank.min(*first);
        }
    }

    fn remove(&mut self, priority: Priority, rank: Rank, flow: Flow) {
        if rank != NEVER {
            self.keys.remove(Self::key(priority, rank, flow));
            if rank == self.firsts[priority as usize] {
                self.firsts[priority as usize] =
                    self.first(priority).map_or(NEVER, |first| first.0);
            }
        }
    }
}

pub struct Agenda {
    queues: [Queue; REASONS.len()],
    next_ticket: Rank,
    /// The tickets below this were issued before the last ARP frame came.
    last_arp: Rank,
}

impl Agenda {
    pub fn new() -> Self {
        Self {
            queues: REASONS.map(|_| Queue {
                keys: Map::default(),
                firsts: [NEVER; _],
            }),
            next_ticket: 0,
            last_arp: 0,
        }
    }

    /// Makes room for this many connections in all.
    pub fn reserve(&mut self, connections: usize) -> Result<()> {
        for queue in &mut self.queues {
            queue
                .keys
                .reserve(connections)
                .or(Err(Error::OutOfMemory))?;
        }
        Ok(())
    }

    /// Queues a connection for what its last attempt to send lacked, and for the time `next`.
    #[inline]
    pub fn schedule(
        &mut self,
        flow: Flow,
        entry: &mut Entry,
        status: SendStatus,
        next: Option<Instant>,
    ) {
        let is_in = |reason| entry.ranks[reason as usize] != NEVER;
        match status {
            SendStatus::Sent | SendStatus::Outranked if is_in(Reason::Unresolved) => {
                self.set_rank(flow, entry, Reason::Unresolved, NEVER);
            }
            SendStatus::Stalled if !is_in(Reason::Stalled) => {
                self.push_back(flow, entry, Reason::Stalled);
            }
            SendStatus::Unresolved if !is_in(Reason::Unresolved) => {
                self.push_back(flow, entry, Reason::Unresolved);
            }
            _ => {}
        }
        let next = next.map_or(NEVER, |next| next.total_micros() as Rank);
        if next < entry.ranks[Reason::Deadline as usize] {
            self.set_rank(flow, entry, Reason::Deadline, next);
        }
    }

    /// The next connection to poll at `lowest` or above. The caller passes it to [`Self::take`].
    pub fn next_due(
        &self,
        lowest: Priority,
        now: Instant,
        can_transmit: impl FnOnce() -> bool,
    ) -> Option<(Flow, Reason)> {
        let first_below = |reason: Reason, limit| {
            let flow = self.queues[reason as usize].first_below(lowest, limit)?;
            Some((flow, reason))
        };
        first_below(Reason::Deadline, now.total_micros() as Rank + 1)
            .or_else(|| first_below(Reason::Stalled, NEVER).filter(|_| can_transmit()))
            .or_else(|| first_below(Reason::Unresolved, self.last_arp))
    }

    /// Notes that a connection is being polled for `reason`. An unresolved one stays so until it
    /// has sent something, since the ARP frame may have been about another host.
    pub fn take(&mut self, flow: Flow, entry: &mut Entry, reason: Reason) {
        match reason {
            Reason::Unresolved => self.push_back(flow, entry, reason),
            _ => self.set_rank(flow, entry, reason, NEVER),
        }
    }

    pub fn remove(&mut self, flow: Flow, entry: &mut Entry) {
        for reason in REASONS {
            self.set_rank(flow, entry, reason, NEVER);
        }
    }

    pub fn set_priority(&mut self, flow: Flow, entry: &mut Entry, priority: Priority) {
        if priority != entry.priority {
            for (queue, &rank) in self.queues.iter_mut().zip(&entry.ranks) {
                queue.remove(entry.priority, rank, flow);
                queue.insert(priority, rank, flow);
            }
            entry.priority = priority;
        }
    }

    /// Makes the unresolved connections due, and tells whether there are any.
    pub fn retry_unresolved(&mut self) -> bool {
        self.last_arp = self.next_ticket;
        !self.queues[Reason::Unresolved as usize].keys.is_empty()
    }

    #[inline]
    pub fn is_stalled(&self, lowest: Priority) -> bool {
        let queue = &self.queues[Reason::Stalled as usize];
        !queue.keys.is_empty() && queue.least_rank(lowest) != NEVER
    }

    #[inline]
    pub fn next_deadline(&self, lowest: Priority) -> Option<Instant> {
        let rank = self.queues[Reason::Deadline as usize].least_rank(lowest);
        (rank != NEVER).then(|| Instant::from_micros(rank as i64))
    }

    fn push_back(&mut self, flow: Flow, entry: &mut Entry, reason: Reason) {
        self.set_rank(flow, entry, reason, self.next_ticket);
        self.next_ticket += 1;
    }

    fn set_rank(&mut self, flow: Flow, entry: &mut Entry, reason: Reason, rank: Rank) {
        let queue = &mut self.queues[reason as usize];
        queue.remove(entry.priority, entry.ranks[reason as usize], flow);
        queue.insert(entry.priority, rank, flow);
        entry.ranks[reason as usize] = rank;
    }
}
