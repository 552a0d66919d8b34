//! The virtio network card, as a smoltcp device.
//!
//! The transport and the virtqueues come from virtio-drivers. Its own network driver is not used: it
//! cannot enable interrupts for one queue alone, and it notifies the card of every buffer.

use alloc::vec::Vec;
use core::cell::RefCell;
use core::fmt;

use smoltcp::phy::{self, Device, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetAddress;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceStatus, DeviceType, Transport};

use super::Error;
use super::memory::Memory;
use super::ring::{self, Buffer, Direction, Ring};
use crate::irq::{Handler, Interrupt};
use crate::platform::{self, Node, Registers, dma};
use crate::sync::Notify;

const REGISTERS_SIZE: usize = 0x200;
const DEVICE_ID: usize = 0x08;
const INTERRUPT_STATUS: usize = 0x60;
const INTERRUPT_ACK: usize = 0x64;

const MAX_FRAME: usize = 1514;
/// Where a frame starts in its buffer, so that the payload of a TCP segment is aligned.
const FRAME_START: usize = 18;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    struct Features: u64 {
        const MAC = 1 << 5;
        const ANY_LAYOUT = 1 << 27;
        const VERSION_1 = 1 << 32;
    }
}

/// A virtio network card, as a `smoltcp::phy::Device`. Dropping it resets the card.
///
/// `net::start` opens it by itself. Open it here to wrap it, or to run smoltcp without `net`.
///
/// ```no_run
/// # #![no_std]
/// # #![no_main]
/// use gobare::net::smoltcp::{phy::{Device, RxToken}, time::Instant};
/// use gobare::{drivers::virtio, println, runtime::WakeSource, sync::Notify};
///
/// static READY: Notify = Notify::new();
///
/// # #[gobare::main]
/// # fn main() -> Result<(), virtio::Error> {
/// let mut card = virtio::NetCard::open(&READY)?;
/// let _wake_source = WakeSource::new();
/// loop {
///     while let Some((frame, _)) = card.receive(Instant::ZERO) {
///         frame.consume(|bytes| println!("{} bytes", bytes.len()));
///     }
///     READY.wait();
/// }
/// # }
/// ```
pub struct NetCard {
    /// First, so that the card is reset before its rings are dropped.
    transport: RefCell<MmioTransport<'static>>,
    receiver: Receiver,
    transmitter: Transmitter,
    /// The size of the `virtio_net_hdr` before each frame. No offload is negotiated, so the header
    /// of an outgoing frame stays all zero.
    header: usize,
    mac_address: EthernetAddress,
    _handler: Handler,
}

pub struct Receiver {
    ring: Ring,
    /// A received frame and its length, held until a token consumes it.
    next: Option<(Buffer, usize)>,
}

pub struct Transmitter {
    ring: Ring,
    free: Vec<Buffer>,
}

impl NetCard {
    /// Starts the first network card in the device tree. A program can do so only once.
    ///
    /// Once `receive` or `transmit` has returned `None`, the card's interrupt signals `ready` when
    /// it is worth trying again. The interrupt is ignored by deadlock detection.
    pub fn open(ready: &'static Notify) -> Result<Self, Error> {
        Self::open_with(|| _ = ready.notify_one())
    }

    /// As [`open`](Self::open), but the card's interrupt handler calls `ready`. To give a wrapped
    /// card to `net::start_on`, pass `net::notify`.
    pub fn open_with(ready: impl FnMut() + Send + 'static) -> Result<Self, Error> {
        let mut cards = platform::device_tree()
            .find_compatible("virtio,mmio")
            .filter_map(|node| {
                // SAFETY: the card is given only addresses within `Memory`, which is never freed.
                let registers = unsafe { platform::map_device::<REGISTERS_SIZE>(node, 0) }.ok()?;
                (registers.read(DEVICE_ID) == DeviceType::Network as u32)
                    .then_some((node, registers))
            });
        let (node, registers) = cards.next().ok_or(Error::NoDevice)?;
        Self::start(node, registers, ready).map_err(Error::Unusable)
    }

    /// The card's own Ethernet address.
    pub fn mac_address(&self) -> EthernetAddress {
        self.mac_address
    }

    fn start(
        node: Node<'static>,
        registers: Registers<REGISTERS_SIZE>,
        mut ready: impl FnMut() + Send + 'static,
    ) -> Result<Self, &'static str> {
        let interrupt = Interrupt::claim(node, 0).or(Err("its interrupt cannot be claimed"))?;
        let allocator = dma::Allocator::for_device(node).or(Err("its dma-ranges are unsound"))?;
        Memory::reserve(&allocator, 2 * ring::PAGES)?;
        // SAFETY: the registers are mapped for good, and `reserve` succeeds only once, so there is
        // no other transport. The handler below uses only the two interrupt registers, which the
        // transport does not touch.
        let transport = unsafe { MmioTransport::new(registers.as_ptr().cast(), REGISTERS_SIZE) };
        let mut transport = transport.or(Err("its version of virtio is unknown"))?;

        let features = transport.begin_init(Features::all());
        let is_modern = features.contains(Features::VERSION_1);
        if !features.contains(Features::MAC)
            || !(is_modern || features.contains(Features::ANY_LAYOUT))
            || !transport.get_status().contains(DeviceStatus::FEATURES_OK)
        {
            return Err("it lacks a feature");
        }
        let address = transport.read_consistent(|| {
            let mut address = [0; 6];
            for (offset, byte) in address.iter_mut().enumerate() {
                *byte = transport.read_config_space(offset)?;
            }
            Ok(EthernetAddress(address))
        });
        let mac_address = address.or(Err("it has no address"))?;

        let header = if is_modern { 12 } else { 10 };
        let mut ring = |direction| {
            Ring::new(&mut transport, direction, FRAME_START - header)
                .ok_or("its queues are too short")
        };
        let ((mut incoming, empty), (outgoing, free)) =
            (ring(Direction::Receive)?, ring(Direction::Transmit)?);
        for buffer in empty {
            incoming.add(buffer, header + MAX_FRAME);
        }
        let _handler = interrupt.attach_in_background(move || {
            registers.write(INTERRUPT_ACK, registers.read(INTERRUPT_STATUS));
            ready();
        });
        transport.finish_init();
        transport.notify(Direction::Receive as u16);
        Ok(Self {
            transport: RefCell::new(transport),
            receiver: Receiver {
                ring: incoming,
                next: None,
            },
            transmitter: Transmitter {
                ring: outgoing,
                free,
            },
            header,
            mac_address,
            _handler,
        })
    }
}

impl fmt::Debug for NetCard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("NetCard")
            .field("mac_address", &self.mac_address)
            .finish_non_exhaustive()
    }
}

impl Transmitter {
    /// Whether there is a free buffer, after reclaiming a sent one if need be.
    #[inline]
    fn has_buffer(&mut self) -> bool {
        if self.free.is_empty() {
            self.free.extend(
                self.ring
                    .pop_used_or_enable_interrupts()
                    .map(|(buffer, _)| buffer),
            );
        }
        !self.free.is_empty()
    }
}

/// smoltcp's token for receiving or transmitting one frame.
pub struct Token<'a, Side> {
    side: &'a mut Side,
    transport: &'a RefCell<MmioTransport<'static>>,
    header: usize,
}

impl Device for NetCard {
    type RxToken<'a> = Token<'a, Receiver>;
    type TxToken<'a> = Token<'a, Transmitter>;

    fn receive(&mut self, _: Instant) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        let Self {
            receiver,
            transmitter,
            ..
        } = self;
        if receiver.next.is_none() {
            receiver.next = Some(receiver.ring.pop_used_or_enable_interrupts()?);
        }
        let (transport, header) = (&self.transport, self.header);
        transmitter.has_buffer().then_some((
            Token {
                side: receiver,
                transport,
                header,
            },
            Token {
                side: transmitter,
                transport,
                header,
            },
        ))
    }

    fn transmit(&mut self, _: Instant) -> Option<Self::TxToken<'_>> {
        let (side, transport, header) = (&mut self.transmitter, &self.transport, self.header);
        side.has_buffer().then_some(Token {
            side,
            transport,
            header,
        })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }
}

impl phy::RxToken for Token<'_, Receiver> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        let (buffer, len) = self.side.next.take().expect("`receive` stored a frame");
        let outcome = read(buffer.get(self.header..len).unwrap_or_default());
        self.side.ring.add(buffer, self.header + MAX_FRAME);
        self.side.ring.kick(&mut *self.transport.borrow_mut());
        outcome
    }
}

impl phy::TxToken for Token<'_, Transmitter> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let buffer = self.side.free.pop().expect("`has_buffer` was true");
        let outcome = fill(&mut buffer[self.header..][..len]);
        self.side.ring.add(buffer, self.header + len);
        self.side.ring.kick(&mut *self.transport.borrow_mut());
        outcome
    }
}
