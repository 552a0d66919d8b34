//! The device and smoltcp's interface, with the device's type erased.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::marker::PhantomData;

use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::AnySocket;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{HardwareAddress, IPV4_MIN_MTU};

use super::frame::Kind;
use crate::net::{Error, Result};

/// Deadlines are rounded up to this, so that many connections share one timer interrupt.
const GRAIN: Duration = Duration::from_millis(8);

/// A socket in a set of its own.
pub struct Alone<S> {
    pub set: SocketSet<'static>,
    handle: SocketHandle,
    kind: PhantomData<S>,
}

impl<S: AnySocket<'static>> Alone<S> {
    pub fn new(socket: S) -> Self {
        let mut set = SocketSet::new(Vec::from([SocketStorage::EMPTY]));
        let handle = set.add(socket);
        Self {
            set,
            handle,
            kind: PhantomData,
        }
    }

    #[inline]
    pub fn get(&mut self) -> &mut S {
        self.set.get_mut(self.handle)
    }
}

/// How a turn to send has ended.
pub struct Turn {
    pub end: End,
    /// When the socket wants its next turn.
    pub next: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// It had nothing to send.
    Quiet,
    Sent,
    /// The device is full.
    Stalled,
    /// It asked to send and did not: as a rule, it waits for an ARP reply.
    Unresolved,
}

pub struct Link {
    pub interface: Interface,
    pub capabilities: DeviceCapabilities,
    /// As of the start of the present call or batch.
    pub now: Instant,
    device: Box<dyn AnyDevice>,
}

impl Link {
    pub fn new(
        mut device: impl Device + Send + 'static,
        address: HardwareAddress,
        seed: u64,
    ) -> Result<Self> {
        let capabilities = device.capabilities();
        let suits = match (capabilities.medium, address) {
            (Medium::Ethernet, HardwareAddress::Ethernet(address)) => address.is_unicast(),
            (Medium::Ip, HardwareAddress::Ip) => true,
            _ => false,
        };
        if !suits {
            return Err(Error::Device(
                "its medium must be Ethernet or IP, with a unicast address to match",
            ));
        }
        if capabilities.max_transmission_unit < IPV4_MIN_MTU {
            return Err(Error::Device("its frames must hold 576 bytes"));
        }
        let mut config = Config::new(address);
        config.random_seed = seed;
        let now = now();
        let interface = Interface::new(config, &mut device, now);
        Ok(Self {
            interface,
            capabilities,
            now,
            device: Box::new(device),
        })
    }

    pub fn read_clock(&mut self) {
        self.now = now();
    }

    /// The next time at which a deadline can fall.
    pub fn soon(&self) -> Instant {
        coarse(self.now + Duration::from_micros(1))
    }

    pub fn has_room(&mut self) -> bool {
        self.device.has_room(self.now)
    }

    /// Lets a socket send all that it can.
    pub fn send(&mut self, set: &mut SocketSet<'static>) -> Turn {
        let mut end = End::Quiet;
        loop {
            let next = self.interface.poll_at(self.now, set);
            if next.is_none_or(|next| next > self.now) {
                return Turn {
                    end,
                    next: next.map(coarse),
                };
            }
            if end == End::Unresolved {
                return Turn {
                    end,
                    next: Some(self.soon()),
                };
            }
            // Ask first: smoltcp forgets a fast retransmission that the device refuses.
            if !self.has_room() {
                return Turn {
                    end: End::Stalled,
                    next: None,
                };
            }
            end = match self.device.send_one(&mut self.interface, self.now, set) {
                PollResult::SocketStateChanged => End::Sent,
                PollResult::None => End::Unresolved,
            };
        }
    }

    /// Gives the next frame to `route`, and tells whether there was one.
    pub fn receive(&mut self, route: &mut dyn FnMut(&mut dyn Arrival)) -> bool {
        self.device
            .receive_one(&mut self.interface, &self.capabilities, self.now, route)
    }
}

fn now() -> Instant {
    let since_boot = crate::time::Instant::now().since_boot();
    Instant::from_micros(since_boot.as_micros() as i64)
}

pub fn coarse(time: Instant) -> Instant {
    let micros = time.total_micros() as u64;
    Instant::from_micros(micros.next_multiple_of(GRAIN.total_micros()) as i64)
}

/// A frame that has come in, with room for one in answer.
pub trait Arrival {
    fn bytes(&self) -> &[u8];
    fn now(&self) -> Instant;
    fn capabilities(&self) -> &DeviceCapabilities;
    /// Has smoltcp process it.
    fn deliver(&mut self, set: &mut SocketSet);
    /// Has smoltcp process another frame.
    fn deliver_instead(&mut self, bytes: &[u8], set: &mut SocketSet);
    /// Sends a frame, unless smoltcp has answered.
    fn answer(&mut self, bytes: &[u8]);

    fn kind(&self) -> Kind {
        Kind::of(self.bytes(), self.capabilities().medium)
    }

    /// smoltcp then answers ARP and pings, and refuses the rest.
    fn deliver_to_nobody(&mut self) {
        self.deliver(&mut SocketSet::new(&mut [][..]));
    }
}

trait AnyDevice: Send {
    fn has_room(&mut self, now: Instant) -> bool;
    fn send_one(
        &mut self,
        interface: &mut Interface,
        now: Instant,
        set: &mut SocketSet,
    ) -> PollResult;
    fn receive_one(
        &mut self,
        interface: &mut Interface,
        capabilities: &DeviceCapabilities,
        now: Instant,
        route: &mut dyn FnMut(&mut dyn Arrival),
    ) -> bool;
}

impl<D: Device + Send> AnyDevice for D {
    fn has_room(&mut self, now: Instant) -> bool {
        self.transmit(now).is_some()
    }

    fn send_one(
        &mut self,
        interface: &mut Interface,
        now: Instant,
        set: &mut SocketSet,
    ) -> PollResult {
        interface.poll_egress(now, self, set)
    }

    fn receive_one(
        &mut self,
        interface: &mut Interface,
        capabilities: &DeviceCapabilities,
        now: Instant,
        route: &mut dyn FnMut(&mut dyn Arrival),
    ) -> bool {
        let Some((received, room)) = self.receive(now) else {
            return false;
        };
        let room = Some(room);
        received.consume(|bytes| {
            route(&mut Received {
                bytes,
                room,
                capabilities,
                interface,
                now,
            })
        });
        true
    }
}

struct Received<'a, T> {
    bytes: &'a [u8],
    room: Option<T>,
    capabilities: &'a DeviceCapabilities,
    interface: &'a mut Interface,
    now: Instant,
}

impl<T: TxToken> Arrival for Received<'_, T> {
    fn bytes(&self) -> &[u8] {
        self.bytes
    }

    fn now(&self) -> Instant {
        self.now
    }

    fn capabilities(&self) -> &DeviceCapabilities {
        self.capabilities
    }

    fn deliver(&mut self, set: &mut SocketSet) {
        self.deliver_instead(self.bytes, set);
    }

    fn deliver_instead(&mut self, bytes: &[u8], set: &mut SocketSet) {
        let (room, capabilities) = (&mut self.room, self.capabilities);
        let mut device = OneFrame {
            bytes,
            room,
            capabilities,
        };
        self.interface
            .poll_ingress_single(self.now, &mut device, set);
    }

    fn answer(&mut self, bytes: &[u8]) {
        if let Some(room) = self.room.take() {
            room.consume(bytes.len(), |frame| frame.copy_from_slice(bytes));
        }
    }
}

/// A device that holds one frame of the real one, without a copy.
struct OneFrame<'a, T> {
    bytes: &'a [u8],
    room: &'a mut Option<T>,
    capabilities: &'a DeviceCapabilities,
}

struct Bytes<'a>(&'a [u8]);

/// It leaves the real token in place unless it is used.
struct Room<'a, T>(&'a mut Option<T>);

impl<T: TxToken> Device for OneFrame<'_, T> {
    type RxToken<'a>
        = Bytes<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Room<'a, T>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Bytes<'_>, Room<'_, T>)> {
        self.room
            .is_some()
            .then_some((Bytes(self.bytes), Room(self.room)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_, T>> {
        None
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.capabilities.clone()
    }
}

impl RxToken for Bytes<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<T: TxToken> TxToken for Room<'_, T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.0.take().expect("`receive` saw it").consume(len, fill)
    }
}
