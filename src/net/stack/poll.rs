//! The stack's work, one frame or one due socket at a time, and who does it.
//!
//! Work has the priority of the most urgent goroutine that waits for it. A poller does what is at
//! its own priority or above, and moves the other frames to the backlog to get past them.

use smoltcp::time::Instant;
use triomphe::Arc;

use super::backlog::Backlog;
use super::frame::Kind;
use super::link::RxFrame;
use super::{CAN_SEND, Connection, Stack};
use crate::Priority;
use crate::net::poller;
use crate::net::waiters::down_to;

/// The most frames, or sockets, to process at Normal before unlocking the stack and yielding.
const BATCH: usize = 64;

/// Why a batch ended. Of two reasons, the greater counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BatchEnd {
    Idle,
    /// A more urgent goroutine waits for the stack.
    Outranked,
    Full,
}

/// What to do after a received frame, once the device is no longer borrowed.
enum FollowUp {
    Nothing,
    Connection(Arc<Connection>),
    Lease,
    Neighbors,
    Wake(Priority),
}

impl Stack {
    /// The Normal poller's turn: a batch of deadlines, and one of frames.
    pub fn poll(&mut self) -> BatchEnd {
        self.begin_poll(Priority::Normal);
        let end = self.due_batch().max(self.receive_batch());
        self.set_timers(Priority::Normal);
        end
    }

    /// An urgent poller's turn: one deadline or one frame. Tells whether there was any.
    pub fn step(&mut self, priority: Priority) -> bool {
        self.begin_poll(priority);
        let had_work = self.poll_due(priority) || self.receive(priority);
        self.set_timers(priority);
        had_work
    }

    /// Runs a socket's operation for a goroutine of `priority`. A reply may be there already, and on
    /// a loopback device always is, so a Normal goroutine then receives. An urgent one leaves that
    /// to the pollers, since the frames may be anyone's.
    #[inline]
    pub(super) fn call<T>(&mut self, priority: Priority, action: impl FnOnce(&mut Self) -> T) -> T {
        self.link.begin(priority);
        let outcome = action(self);
        if priority > Priority::Normal
            || self.link.is_outranked()
            || poller::is_run_queue_long()
            || self.receive_batch() != BatchEnd::Idle
        {
            poller::notify();
        }
        self.set_timers(Priority::Normal);
        outcome
    }

    fn begin_poll(&mut self, priority: Priority) {
        self.link.begin(priority);
        self.timers[priority as usize].clear_if_due(self.link.now);
    }

    #[inline]
    fn batch(&mut self, mut step: impl FnMut(&mut Self) -> bool) -> BatchEnd {
        for _ in 0..BATCH {
            if !step(self) {
                return BatchEnd::Idle;
            }
            if self.link.is_outranked() {
                return BatchEnd::Outranked;
            }
        }
        BatchEnd::Full
    }

    fn due_batch(&mut self) -> BatchEnd {
        self.batch(|stack| stack.poll_due(Priority::Normal))
    }

    fn receive_batch(&mut self) -> BatchEnd {
        self.batch(|stack| stack.receive(Priority::Normal))
    }

    /// Does one thing that is due at `lowest` or above, and tells whether there was any.
    fn poll_due(&mut self, lowest: Priority) -> bool {
        if self.lease.is_due(self.link.now) && self.link_waiters.priority() >= lowest {
            self.poll_lease();
            return true;
        }
        if self.has_stalled_sender(lowest) && self.link.can_transmit() {
            for priority in down_to(lowest) {
                self.stalled_senders &= !(1 << priority as u8);
                CAN_SEND[priority as usize].notify_all();
            }
            return true;
        }
        self.sender.poll_due(&mut self.link, lowest) || self.tcp.poll_due(&mut self.link, lowest)
    }

    #[inline]
    fn has_stalled_sender(&self, lowest: Priority) -> bool {
        self.stalled_senders >> lowest as u8 != 0
    }

    /// Has every poller run by its next deadline.
    #[inline]
    fn set_timers(&mut self, own: Priority) {
        self.for_each_deadline(Priority::Normal, |stack, time| {
            stack.timers[Priority::Normal as usize].wake_by(time);
        });
        if poller::in_demand().next().is_some() {
            self.set_urgent_timers(own);
        }
    }

    /// A timer fires at the priority of whoever set it, so a poller other than `own` is woken to set
    /// its timer itself.
    #[inline(never)]
    fn set_urgent_timers(&mut self, own: Priority) {
        for priority in poller::in_demand() {
            self.for_each_deadline(priority, |stack, time| {
                let timer = &mut stack.timers[priority as usize];
                if priority == own {
                    timer.wake_by(time);
                } else if !timer.fires_by(time) {
                    poller::wake(priority);
                }
            });
        }
    }

    /// Gives `wake_by` the next time at which each part has work at `lowest` or above.
    #[inline(always)]
    fn for_each_deadline(&mut self, lowest: Priority, wake_by: impl Fn(&mut Self, Instant)) {
        if let Some(time) = self.tcp.next_deadline(lowest) {
            wake_by(self, time);
        }
        if let Some(time) = self.sender.next_deadline(&self.link, lowest) {
            wake_by(self, time);
        }
        if let Some(time) = self.lease.next
            && self.link_waiters.priority() >= lowest
        {
            wake_by(self, time);
        }
        // These may wait for room in the device.
        if self.has_stalled_sender(lowest)
            || self.tcp.agenda.is_stalled(lowest)
            || self.backlog.has(lowest)
        {
            wake_by(self, self.link.next_tick());
        }
    }

    /// Takes one frame, and serves it if it is at `lowest` or above. Tells whether there was one.
    #[inline(always)]
    fn receive(&mut self, lowest: Priority) -> bool {
        let Self {
            link,
            lease,
            tcp,
            udp,
            backlog,
            link_waiters,
            ..
        } = self;
        let own = lease.address.map(|address| address.ip);
        let mut follow_up = FollowUp::Nothing;
        // A frame from the backlog has been sorted already.
        let mut route = |rx: &mut dyn RxFrame, backlog: Option<&mut Backlog>| {
            let kind = rx.kind();
            if let Some(backlog) = backlog {
                let priority = match &kind {
                    Kind::Tcp(segment) => tcp.priority_of(segment.flow),
                    Kind::Udp(flow) if lease.accepts(*flow) => link_waiters.priority(),
                    Kind::Udp(flow) => udp.priority_of(*flow),
                    // Any socket may depend on it, and it costs about as much to serve as to defer.
                    Kind::Arp => lowest,
                    Kind::Other => Priority::Normal,
                };
                if priority < lowest {
                    backlog.push(priority, kind, rx.bytes());
                    follow_up = FollowUp::Wake(priority);
                    return;
                }
            }
            match kind {
                Kind::Tcp(segment) if Some(segment.to) == own => {
                    let connection = tcp.receive(rx, &segment);
                    follow_up = connection.map_or(FollowUp::Nothing, FollowUp::Connection);
                }
                Kind::Tcp(_) => {}
                Kind::Udp(flow) if lease.accepts(flow) => {
                    lease.receive(rx);
                    follow_up = FollowUp::Lease;
                }
                Kind::Udp(flow) => udp.receive(rx, flow),
                Kind::Arp => {
                    rx.deliver_unmatched();
                    follow_up = FollowUp::Neighbors;
                }
                Kind::Other => rx.deliver_unmatched(),
            }
        };
        let received = if backlog.has(lowest) {
            let has_room = link.can_transmit();
            if has_room {
                backlog.pop(lowest, |bytes| {
                    link.replay(bytes, &mut |rx| route(rx, None))
                });
            }
            has_room
        } else {
            let sorts = lowest > Priority::Normal;
            link.receive(&mut |rx| route(rx, sorts.then_some(&mut *backlog)))
        };
        match follow_up {
            FollowUp::Nothing => {}
            FollowUp::Connection(connection) => _ = tcp.poll(link, &connection),
            FollowUp::Lease => self.poll_lease(),
            FollowUp::Neighbors => self.retry_unresolved(lowest),
            FollowUp::Wake(priority) => {
                // The frame's waiter may leave before its poller runs, so Normal is woken too.
                poller::wake(Priority::Normal);
                if priority > Priority::Normal {
                    poller::wake(priority);
                }
            }
        }
        received
    }

    /// Makes due whatever waits for an ARP reply. At Normal it is sent at once, before the caller's
    /// next datagrams can push it out.
    #[inline(never)]
    fn retry_unresolved(&mut self, lowest: Priority) {
        let any = self.tcp.agenda.retry_unresolved() | self.sender.retry_unresolved();
        if any && (lowest > Priority::Normal || self.due_batch() != BatchEnd::Idle) {
            poller::notify();
        }
        self.poll_lease();
    }

    fn poll_lease(&mut self) {
        let before = self.lease.address.map(|address| address.ip);
        self.lease.poll(&mut self.link);
        if self.lease.address.map(|address| address.ip) != before {
            self.tcp.abort_all();
            for can_send in CAN_SEND.iter().rev() {
                can_send.notify_all();
            }
        }
    }
}
