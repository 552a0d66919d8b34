//! Channel traffic: messages are sent in every way there is, and each is received or dropped once.

use alloc::{sync::Arc, vec, vec::Vec};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gobare::{
    JoinHandle,
    chan::{self, Receiver, RecvTimeoutError, Select, Sender},
    select,
};

use super::priorities;
use crate::support::{Rng, go_at, us};

const CHANNELS: usize = 5;

/// Sums of serial numbers, so that a loss cannot cancel against a duplicate.
#[derive(Default)]
struct Checksums {
    made: AtomicU64,
    dropped: AtomicU64,
    sent: AtomicU64,
    received: AtomicU64,
}

struct Message {
    serial: u64,
    contents: Vec<u8>,
    checksums: Arc<Checksums>,
}

impl Message {
    fn count_received(self) {
        self.checksums.received.fetch_add(self.serial, Relaxed);
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        assert!(self.contents.iter().all(|&byte| byte == self.serial as u8));
        self.checksums.dropped.fetch_add(self.serial, Relaxed);
    }
}

pub struct Channels {
    senders: [Sender<Message>; CHANNELS],
    checksums: Arc<Checksums>,
}

/// Makes the channels, and starts the goroutines that empty them until they close.
pub fn open(rng: &mut Rng) -> (Channels, Vec<JoinHandle<()>>) {
    let bounded = chan::bounded;
    let pairs = [
        bounded(0),
        bounded(0),
        bounded(1),
        bounded(2 + rng.below(8)),
        chan::unbounded(),
    ];
    let mut receivers = Vec::new();
    for (_, channel) in &pairs {
        let (channel, other) = (channel.clone(), pairs[rng.below(CHANNELS)].1.clone());
        let (blocking, timed) = (channel.clone(), channel.clone());
        receivers.push(go_at(priorities::any(rng), move || {
            blocking.iter().for_each(Message::count_received)
        }));
        let priority = priorities::any(rng);
        receivers.push(match rng.below(2) {
            0 => go_at(priority, move || receive_from_either(&channel, &other)),
            _ => go_at(priority, move || receive_with_timeouts(&timed)),
        });
    }
    let channels = Channels {
        senders: pairs.map(|(channel, _)| channel),
        checksums: Arc::default(),
    };
    (channels, receivers)
}

fn receive_from_either(first: &Receiver<Message>, second: &Receiver<Message>) {
    while let Ok(message) = select! { recv(first) -> got => got, recv(second) -> got => got } {
        message.count_received();
    }
}

/// Gives up after some time-outs, because a timer that kept firing would hide a lost wake-up.
fn receive_with_timeouts(channel: &Receiver<Message>) {
    for _ in 0..30 {
        match channel.recv_timeout(us(300)) {
            Ok(message) => message.count_received(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
}

impl Channels {
    fn message(&self, serial: u64, rng: &mut Rng) -> Message {
        self.checksums.made.fetch_add(serial, Relaxed);
        let longest = if rng.below(50) == 0 { 70_000 } else { 300 };
        Message {
            serial,
            contents: vec![serial as u8; rng.below(longest)],
            checksums: self.checksums.clone(),
        }
    }

    fn channel(&self, rng: &mut Rng) -> &Sender<Message> {
        &self.senders[rng.below(CHANNELS)]
    }

    /// Never parks.
    pub fn try_send(&self, rng: &mut Rng) {
        let serial = rng.word();
        if self
            .channel(rng)
            .try_send(self.message(serial, rng))
            .is_ok()
        {
            self.checksums.sent.fetch_add(serial, Relaxed);
        }
    }

    pub fn send(&self, rng: &mut Rng) {
        let (serial, other_serial) = (rng.word(), rng.word());
        let (channel, other_channel) = (self.channel(rng), self.channel(rng));
        let (message, timeout) = (self.message(serial, rng), rng.duration_below(us(200)));
        let sent = match rng.below(5) {
            0 => channel.send(message).ok().map(|()| serial),
            1 => channel.send_timeout(message, timeout).ok().map(|()| serial),
            2 => select! {
                send(channel, message) -> sent => sent.ok().map(|()| serial),
                default(timeout) => None,
            },
            3 => self.send_on_any_channel(message, rng),
            _ => select! {
                send(channel, message) -> sent => sent.ok().map(|()| serial),
                send(other_channel, self.message(other_serial, rng)) -> sent => {
                    sent.ok().map(|()| other_serial)
                }
            },
        };
        self.checksums.sent.fetch_add(sent.unwrap_or(0), Relaxed);
    }

    fn send_on_any_channel(&self, message: Message, rng: &mut Rng) -> Option<u64> {
        let (mut select, cases) = (Select::new(), CHANNELS << rng.below(6));
        for channel in self.senders.iter().cycle().take(cases) {
            select.send(channel);
        }
        let (operation, serial) = (select.select(), message.serial);
        let channel = &self.senders[operation.index() % CHANNELS];
        operation.send(channel, message).ok().map(|()| serial)
    }

    pub fn close(&self) {
        self.senders.iter().for_each(Sender::close);
    }

    pub fn check(&self) {
        let checksums = &self.checksums;
        let (sent, received) = (
            checksums.sent.load(Relaxed),
            checksums.received.load(Relaxed),
        );
        assert_eq!(sent, received, "messages sent and received");
        let (made, dropped) = (
            checksums.made.load(Relaxed),
            checksums.dropped.load(Relaxed),
        );
        assert_eq!(made, dropped, "messages made and dropped");
    }
}
