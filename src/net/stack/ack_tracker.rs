//! Keeps a connection going when each end's segments lie outside the other's window.
//!
//! smoltcp ignores the acknowledgement in such a segment. Yet it sends such segments itself: after a
//! time-out even its bare ACKs carry the sequence number of the oldest byte in flight, and after a
//! loss they may lie beyond a zero window. Two such ends would ignore each other until the connection
//! timed out. So when a segment near the window acknowledges new data, that acknowledgement is
//! delivered separately, as RFC 9293 (3.10.7.4) allows for a zero window. This needs RCV.NXT and
//! SND.UNA, which smoltcp keeps private, so they are tracked here.

use smoltcp::socket::tcp::{Socket, State};
use smoltcp::wire::TcpSeqNumber;

use super::bare_ack;
use super::frame::Segment;
use super::link::{RxFrame, SingleSocket};

#[derive(Default)]
pub struct AckTracker {
    /// The sequence number of the peer's next byte of data. It does not count a FIN.
    rcv_nxt: TcpSeqNumber,
    /// The peer's last acknowledgement of new data.
    snd_una: TcpSeqNumber,
}

impl AckTracker {
    /// Gives a segment to its socket.
    #[inline]
    pub fn deliver(
        &mut self,
        rx: &mut dyn RxFrame,
        segment: &Segment,
        socket: &mut SingleSocket<Socket<'static>>,
    ) {
        let before = socket.get();
        let (state, unread, unsent) = (before.state(), before.recv_queue(), before.send_queue());
        let has_fin = matches!(state, State::CloseWait | State::LastAck | State::Closing);
        let next = self.rcv_nxt + usize::from(has_fin);
        let (offset, window) = (
            segment.seq.0.wrapping_sub(next.0),
            before.recv_capacity() - unread,
        );
        let is_near = offset.unsigned_abs() <= u16::MAX.into();
        let is_outside = is_near && usize::try_from(offset).map_or(true, |offset| offset >= window);
        if is_outside && unsent > 0 && !segment.is_rst && segment.ack > Some(self.snd_una) {
            bare_ack::deliver_at(rx, next, &mut socket.set);
        }
        rx.deliver(&mut socket.set);

        let after = socket.get();
        self.rcv_nxt = match state {
            State::Listen | State::SynSent => segment.seq + 1,
            _ => self.rcv_nxt + (after.recv_queue() - unread),
        };
        if after.send_queue() < unsent || matches!(state, State::SynSent | State::SynReceived) {
            self.snd_una = segment.ack.unwrap_or_default();
        }
    }
}
