//! Sending datagrams, and keeping those that wait for an ARP reply or for room in the device.
//!
//! One socket sends them all, and is emptied after each attempt: in smoltcp a datagram for a host
//! that ignores ARP would block all those behind it for ever.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::SocketAddrV4;

use smoltcp::socket::udp::Socket;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{IPV4_HEADER_LEN, UDP_HEADER_LEN};

use super::link::{Link, SendStatus, SingleSocket};
use super::{quota, udp};
use crate::Priority;
use crate::net::poller::Demand;
use crate::net::{Address, Error, Result};

/// How many datagrams may wait for an ARP reply, and for how long.
const MAX_UNSENT: usize = 64;
const ARP_TIMEOUT: Duration = Duration::from_secs(3);

/// A datagram's source and destination. Those with the same ends leave in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ends {
    pub local: SocketAddrV4,
    pub peer: SocketAddrV4,
}

/// When to try a datagram again.
#[derive(Clone, Copy)]
enum Retry {
    WhenThereIsRoom,
    /// At this time, or after an ARP frame.
    At(Instant),
    /// An ARP frame has come. If it does not help, the time still stands.
    AfterArp(Instant),
}

struct Unsent {
    ends: Ends,
    bytes: Vec<u8>,
    expires: Instant,
    retry: Retry,
    /// `send_to` has returned, so the datagram itself waits at its sender's priority.
    demand: Demand,
}

pub struct Sender {
    socket: SingleSocket<Socket<'static>>,
    max_len: usize,
    unsent: VecDeque<Unsent>,
    /// Room for one unsent datagram, so that one can wait for ARP when RAM is full.
    spare: Option<Vec<u8>>,
}

impl Sender {
    pub fn new(link: &Link) -> Result<Self> {
        let max_packet = link.capabilities.ip_mtu().min(u16::MAX.into());
        let max_len = max_packet - IPV4_HEADER_LEN - UDP_HEADER_LEN;
        let socket = Socket::new(udp::packets(0, 0)?, udp::packets(1, max_len)?);
        Ok(Self {
            socket: SingleSocket::new(socket)?,
            max_len,
            unsent: quota::with_capacity(MAX_UNSENT + 1)?.into(),
            spare: Some(quota::with_capacity(max_len)?),
        })
    }

    /// Sends a datagram, or keeps it for a poller at the caller's priority.
    pub fn send(&mut self, link: &mut Link, own: Address, ends: Ends, bytes: &[u8]) -> Result<()> {
        if bytes.len() > self.max_len {
            return Err(Error::MessageTooLong(self.max_len));
        }
        if !ends.local.ip().is_unspecified() && *ends.local.ip() != own.ip {
            return Err(Error::AddrNotAvailable);
        }
        own.check_route(*ends.peer.ip())?;
        let retry = loop {
            match self.unsent.iter().position(|unsent| unsent.ends == ends) {
                None => break attempt(&mut self.socket, link, ends, bytes),
                Some(_) if link.is_outranked() => break Some(Retry::WhenThereIsRoom),
                Some(earlier) => {
                    if let retry @ Some(_) = self.resend(link, earlier) {
                        break retry;
                    }
                }
            }
        };
        retry.map_or(Ok(()), |retry| self.keep(link, ends, bytes, retry))
    }

    #[cold]
    fn keep(&mut self, link: &Link, ends: Ends, bytes: &[u8], retry: Retry) -> Result<()> {
        let spare = self.spare.take();
        let mut copy = spare.map_or_else(|| quota::with_capacity(bytes.len()), Ok)?;
        copy.extend_from_slice(bytes);
        self.unsent.push_back(Unsent {
            ends,
            bytes: copy,
            expires: link.now + ARP_TIMEOUT,
            retry,
            demand: Demand::new(link.priority),
        });
        if self.unsent.len() > MAX_UNSENT {
            let priority = |&index: &usize| self.unsent[index].demand.priority();
            let oldest_of_least = (0..self.unsent.len()).min_by_key(priority);
            self.remove(oldest_of_least.expect("it is not empty"));
        }
        Ok(())
    }

    /// Makes one attempt for a datagram at `lowest` or above, and tells whether any was due.
    pub fn poll_due(&mut self, link: &mut Link, lowest: Priority) -> bool {
        let is_due = |unsent: &&Unsent| match unsent.retry {
            Retry::At(time) => time <= link.now,
            Retry::WhenThereIsRoom | Retry::AfterArp(_) => true,
        };
        let Some(&Unsent { ends, expires, .. }) = self.at_or_above(lowest).find(is_due) else {
            return false;
        };
        if link.now < expires && !link.can_transmit() {
            return false;
        }
        let oldest = self.unsent.iter().position(|unsent| unsent.ends == ends);
        self.resend(link, oldest.expect("one was found"));
        true
    }

    /// Tries the oldest datagram of its ends. Returns `None` if it is gone, sent or expired.
    fn resend(&mut self, link: &mut Link, index: usize) -> Option<Retry> {
        let Unsent {
            ends,
            ref bytes,
            expires,
            retry: planned,
            ..
        } = self.unsent[index];
        let retry = match (attempt(&mut self.socket, link, ends, bytes), planned) {
            (Some(Retry::At(_)), Retry::At(time) | Retry::AfterArp(time)) if time > link.now => {
                Retry::At(time)
            }
            (Some(retry), _) if link.now < expires => retry,
            _ => {
                self.remove(index);
                return None;
            }
        };
        for unsent in self.unsent.iter_mut().filter(|unsent| unsent.ends == ends) {
            unsent.retry = retry;
        }
        Some(retry)
    }

    fn remove(&mut self, index: usize) {
        if let Some(Unsent { mut bytes, .. }) = self.unsent.remove(index)
            && bytes.capacity() >= self.max_len
        {
            bytes.clear();
            self.spare = Some(bytes);
        }
    }

    /// Makes every datagram due, and tells whether there are any.
    pub fn retry_unresolved(&mut self) -> bool {
        for unsent in &mut self.unsent {
            if let Retry::At(time) = unsent.retry {
                unsent.retry = Retry::AfterArp(time);
            }
        }
        !self.unsent.is_empty()
    }

    #[inline]
    pub fn next_deadline(&self, link: &Link, lowest: Priority) -> Option<Instant> {
        if self.unsent.is_empty() {
            return None;
        }
        let time = |unsent: &Unsent| match unsent.retry {
            Retry::At(time) if time > link.now => time,
            _ => link.next_tick(),
        };
        self.at_or_above(lowest).map(time).min()
    }

    fn at_or_above(&self, lowest: Priority) -> impl Iterator<Item = &Unsent> {
        let unsent = self.unsent.iter();
        unsent.filter(move |unsent| unsent.demand.priority() >= lowest)
    }
}

/// Tries to send a datagram. Returns `None` if it has left.
fn attempt(
    socket: &mut SingleSocket<Socket<'static>>,
    link: &mut Link,
    ends: Ends,
    bytes: &[u8],
) -> Option<Retry> {
    udp::bind(socket.get(), ends.local);
    let queued = socket.get().send_slice(bytes, ends.peer);
    queued.expect("it has an address and room");
    let sent = link.send(&mut socket.set);
    let has_left = socket.get().can_send();
    socket.get().close();
    if has_left {
        return None;
    }
    socket.forget_neighbor();
    Some(match (sent.status, sent.next) {
        (SendStatus::Stalled, _) | (_, None) => Retry::WhenThereIsRoom,
        (_, Some(next)) => Retry::At(next),
    })
}
