//! Keeps a connection going when each end's segments lie outside the other's window.
//!
//! smoltcp ignores the acknowledgement in such a segment. Yet after a time-out it numbers even its
//! bare acknowledgements from the oldest byte in flight, and after a loss it may number them beyond a
//! window that has closed. Two such ends would ignore each other until the connection died. So the
//! news in a segment near the window is delivered by itself, as RFC 9293 (3.10.7.4) allows for a
//! closed one. That needs two numbers which smoltcp does not show.

use smoltcp::socket::tcp::{Socket, State};
use smoltcp::wire::TcpSeqNumber;

use super::bare_ack;
use super::frame::Segment;
use super::link::{Alone, Arrival};

#[derive(Default)]
pub struct Progress {
    /// The number of the peer's next byte of data.
    expected: TcpSeqNumber,
    /// The peer's last acknowledgement of something new.
    acknowledged: TcpSeqNumber,
}

impl Progress {
    /// Gives a segment to its socket.
    #[inline]
    pub fn deliver(
        &mut self,
        arrival: &mut dyn Arrival,
        segment: &Segment,
        socket: &mut Alone<Socket<'static>>,
    ) {
        let before = socket.get();
        let (state, unread, unsent) = (before.state(), before.recv_queue(), before.send_queue());
        let has_fin = matches!(state, State::CloseWait | State::LastAck | State::Closing);
        let next = self.expected + usize::from(has_fin);
        let (offset, room) = (
            segment.seq.0.wrapping_sub(next.0),
            before.recv_capacity() - unread,
        );
        let is_near = offset.unsigned_abs() <= u16::MAX.into();
        let is_outside = is_near && usize::try_from(offset).map_or(true, |offset| offset >= room);
        if is_outside && unsent > 0 && !segment.resets && segment.ack > Some(self.acknowledged) {
            bare_ack::deliver_at(arrival, next, &mut socket.set);
        }
        arrival.deliver(&mut socket.set);

        let after = socket.get();
        self.expected = match state {
            State::Listen | State::SynSent => segment.seq + 1,
            _ => self.expected + (after.recv_queue() - unread),
        };
        if after.send_queue() < unsent || matches!(state, State::SynSent | State::SynReceived) {
            self.acknowledged = segment.ack.unwrap_or_default();
        }
    }
}
