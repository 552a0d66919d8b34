//! The device and smoltcp's interface, with the device's type erased.

use alloc::boxed::Box;
use core::marker::PhantomData;

use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::{AnySocket, Socket, udp};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{HardwareAddress, IPV4_MIN_MTU};

use super::frame::Kind;
use super::quota;
use crate::net::{Error, Result};
use crate::{Priority, runtime};

/// Deadlines are rounded up to a multiple of this, so that many connections share one timer interrupt.
const TIMER_GRANULARITY: Duration = Duration::from_millis(8);

/// A socket in a set of its own.
pub struct SingleSocket<S> {
    pub set: SocketSet<'static>,
    handle: SocketHandle,
    kind: PhantomData<S>,
}

impl<S: AnySocket<'static>> SingleSocket<S> {
    pub fn new(socket: S) -> Result<Self> {
        let mut storage = quota::with_capacity(1)?;
        storage.push(SocketStorage::EMPTY);
        let mut set = SocketSet::new(storage);
        let handle = set.add(socket);
        Ok(Self {
            set,
            handle,
            kind: PhantomData,
        })
    }

    #[inline]
    pub fn get(&mut self) -> &mut S {
        self.set.get_mut(self.handle)
    }
}

impl SingleSocket<udp::Socket<'static>> {
    /// Ends the second for which smoltcp silences a socket whose neighbour was unknown.
    pub fn forget_neighbor(&mut self) {
        if let Socket::Udp(socket) = self.set.remove(self.handle) {
            self.handle = self.set.add(socket);
        }
    }
}

/// The result of [`Link::send`].
pub struct SendResult {
    pub status: SendStatus,
    /// When the socket must be polled again.
    pub next: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendStatus {
    /// The socket had nothing to send.
    Idle,
    Sent,
    /// It has sent something and has more, but a more urgent goroutine waits for the stack.
    Outranked,
    /// The device has no room to transmit.
    Stalled,
    /// The socket was due to send but sent nothing, usually because it waits for an ARP reply.
    Unresolved,
}

pub struct Link {
    pub interface: Interface,
    pub capabilities: DeviceCapabilities,
    /// The time at the start of the current call or batch.
    pub now: Instant,
    /// The priority that its goroutine had before it locked the stack.
    pub priority: Priority,
    device: Box<dyn AnyDevice>,
}

impl Link {
    pub fn new(
        mut device: impl Device + Send + 'static,
        address: HardwareAddress,
        seed: u64,
    ) -> Result<Self> {
        let capabilities = device.capabilities();
        let address_matches = match (capabilities.medium, address) {
            (Medium::Ethernet, HardwareAddress::Ethernet(address)) => address.is_unicast(),
            (Medium::Ip, HardwareAddress::Ip) => true,
            _ => false,
        };
        if !address_matches {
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
            priority: Priority::Normal,
            device: Box::new(device),
        })
    }

    /// Starts a call or a batch.
    pub fn begin(&mut self, priority: Priority) {
        (self.now, self.priority) = (now(), priority);
    }

    /// Whether a more urgent goroutine waits for the stack, whose holder then inherits its priority.
    #[inline]
    pub fn is_outranked(&self) -> bool {
        runtime::priority() > self.priority
    }

    /// The first multiple of [`TIMER_GRANULARITY`] after now.
    pub fn next_tick(&self) -> Instant {
        round_up(self.now + Duration::from_micros(1))
    }

    pub fn can_transmit(&mut self) -> bool {
        self.device.can_transmit(self.now)
    }

    /// Lets a socket send all that it can.
    #[inline(always)]
    pub fn send(&mut self, set: &mut SocketSet<'static>) -> SendResult {
        let mut status = SendStatus::Idle;
        loop {
            let next = self.interface.poll_at(self.now, set);
            if next.is_none_or(|next| next > self.now) {
                return SendResult {
                    status,
                    next: next.map(round_up),
                };
            }
            if status == SendStatus::Unresolved {
                return SendResult {
                    status,
                    next: Some(self.next_tick()),
                };
            }
            if status == SendStatus::Sent && self.is_outranked() {
                return SendResult {
                    status: SendStatus::Outranked,
                    next: Some(self.now),
                };
            }
            // Check first: smoltcp forgets a fast retransmission that the device refuses.
            if !self.can_transmit() {
                return SendResult {
                    status: SendStatus::Stalled,
                    next: None,
                };
            }
            status = match self.device.send_one(&mut self.interface, self.now, set) {
                PollResult::SocketStateChanged => SendStatus::Sent,
                PollResult::None => SendStatus::Unresolved,
            };
        }
    }

    /// Gives the next frame to `route`, and tells whether there was one.
    pub fn receive(&mut self, route: &mut dyn FnMut(&mut dyn RxFrame)) -> bool {
        self.device
            .receive_one(&mut self.interface, &self.capabilities, self.now, route)
    }

    /// Gives `route` a frame that was received earlier. It is lost unless the device can transmit.
    pub fn replay(&mut self, bytes: &[u8], route: &mut dyn FnMut(&mut dyn RxFrame)) {
        let (interface, capabilities) = (&mut self.interface, &self.capabilities);
        self.device
            .replay(bytes, interface, capabilities, self.now, route);
    }
}

fn now() -> Instant {
    let since_boot = crate::time::Instant::now().since_boot();
    Instant::from_micros(since_boot.as_micros() as i64)
}

pub fn round_up(time: Instant) -> Instant {
    let micros = time.total_micros() as u64;
    Instant::from_micros(micros.next_multiple_of(TIMER_GRANULARITY.total_micros()) as i64)
}

/// A received frame, with a transmit token for one reply.
pub trait RxFrame {
    fn bytes(&self) -> &[u8];
    fn now(&self) -> Instant;
    fn capabilities(&self) -> &DeviceCapabilities;
    /// Has smoltcp process the frame.
    fn deliver(&mut self, set: &mut SocketSet);
    /// Has smoltcp process `bytes` as if they were the frame.
    fn deliver_bytes(&mut self, bytes: &[u8], set: &mut SocketSet);
    /// Sends `bytes`, unless smoltcp has used the transmit token.
    fn reply(&mut self, bytes: &[u8]);

    fn kind(&self) -> Kind {
        Kind::of(self.bytes(), self.capabilities().medium)
    }

    /// Has smoltcp process the frame with no socket: it answers ARP and pings, and refuses the rest.
    fn deliver_unmatched(&mut self) {
        self.deliver(&mut SocketSet::new(&mut [][..]));
    }
}

/// smoltcp's `Device` in a form that can be a trait object.
trait AnyDevice: Send {
    fn can_transmit(&mut self, now: Instant) -> bool;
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
        route: &mut dyn FnMut(&mut dyn RxFrame),
    ) -> bool;
    fn replay(
        &mut self,
        bytes: &[u8],
        interface: &mut Interface,
        capabilities: &DeviceCapabilities,
        now: Instant,
        route: &mut dyn FnMut(&mut dyn RxFrame),
    );
}

impl<D: Device + Send> AnyDevice for D {
    fn can_transmit(&mut self, now: Instant) -> bool {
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
        route: &mut dyn FnMut(&mut dyn RxFrame),
    ) -> bool {
        let Some((received, tx_token)) = self.receive(now) else {
            return false;
        };
        let tx_token = Some(tx_token);
        received.consume(|bytes| {
            route(&mut Received {
                bytes,
                tx_token,
                capabilities,
                interface,
                now,
            })
        });
        true
    }

    fn replay(
        &mut self,
        bytes: &[u8],
        interface: &mut Interface,
        capabilities: &DeviceCapabilities,
        now: Instant,
        route: &mut dyn FnMut(&mut dyn RxFrame),
    ) {
        route(&mut Received {
            bytes,
            tx_token: self.transmit(now),
            capabilities,
            interface,
            now,
        });
    }
}

struct Received<'a, T> {
    bytes: &'a [u8],
    tx_token: Option<T>,
    capabilities: &'a DeviceCapabilities,
    interface: &'a mut Interface,
    now: Instant,
}

impl<T: TxToken> RxFrame for Received<'_, T> {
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
        self.deliver_bytes(self.bytes, set);
    }

    fn deliver_bytes(&mut self, bytes: &[u8], set: &mut SocketSet) {
        let (tx_token, capabilities) = (&mut self.tx_token, self.capabilities);
        let mut device = OneFrame {
            bytes,
            tx_token,
            capabilities,
        };
        self.interface
            .poll_ingress_single(self.now, &mut device, set);
    }

    fn reply(&mut self, bytes: &[u8]) {
        if let Some(tx_token) = self.tx_token.take() {
            tx_token.consume(bytes.len(), |frame| frame.copy_from_slice(bytes));
        }
    }
}

/// Presents one frame of the real device to smoltcp as a device, without copying it.
struct OneFrame<'a, T> {
    bytes: &'a [u8],
    tx_token: &'a mut Option<T>,
    capabilities: &'a DeviceCapabilities,
}

struct BorrowedRxToken<'a>(&'a [u8]);

/// Takes the real device's token only if smoltcp transmits, so that a reply can still use it.
struct LazyTxToken<'a, T>(&'a mut Option<T>);

impl<T: TxToken> Device for OneFrame<'_, T> {
    type RxToken<'a>
        = BorrowedRxToken<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = LazyTxToken<'a, T>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(BorrowedRxToken<'_>, LazyTxToken<'_, T>)> {
        self.tx_token
            .is_some()
            .then_some((BorrowedRxToken(self.bytes), LazyTxToken(self.tx_token)))
    }

    fn transmit(&mut self, _: Instant) -> Option<LazyTxToken<'_, T>> {
        None
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.capabilities.clone()
    }
}

impl RxToken for BorrowedRxToken<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<T: TxToken> TxToken for LazyTxToken<'_, T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.0
            .take()
            .expect("`receive` checked for a token")
            .consume(len, fill)
    }
}
