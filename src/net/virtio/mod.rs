//! The virtio network card, as a smoltcp device. It uses only what any driver can.
//!
//! The transport and the queues are those of virtio-drivers. Its own network driver is not used: it
//! cannot ask for interrupts on one queue alone, and it notifies the card of every buffer.

mod memory;
mod ring;

use alloc::vec::Vec;
use core::cell::RefCell;

use memory::Memory;
use ring::{Buffer, Direction, Ring};
use smoltcp::phy::{self, Device, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetAddress;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceStatus, DeviceType, Transport};

use super::{Error, Result, notify};
use crate::irq::{Handler, Interrupt};
use crate::platform::{self, Node, Registers, dma};

const REGISTERS: usize = 0x200;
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

pub struct Card {
    /// First, so that the card is reset before its rings are dropped.
    transport: RefCell<MmioTransport<'static>>,
    receiver: Receiver,
    transmitter: Transmitter,
    /// The size of the header before each frame. We ask for no offload, so it is all zero.
    header: usize,
    _handler: Handler,
}

pub struct Receiver {
    ring: Ring,
    next: Option<(Buffer, usize)>,
}

pub struct Transmitter {
    ring: Ring,
    free: Vec<Buffer>,
}

impl Card {
    /// Starts the first network card in the device tree.
    pub fn open() -> Result<(Self, EthernetAddress)> {
        let mut cards = platform::device_tree()
            .find_compatible("virtio,mmio")
            .filter_map(|node| {
                // SAFETY: the card is told only of `Memory`, which is never freed.
                let registers = unsafe { platform::map_device::<REGISTERS>(node, 0) }.ok()?;
                (registers.read(DEVICE_ID) == DeviceType::Network as u32)
                    .then_some((node, registers))
            });
        let (node, registers) = cards.next().ok_or(Error::NoDevice)?;
        Self::start(node, registers).map_err(Error::Device)
    }

    fn start(
        node: Node<'static>,
        registers: Registers<REGISTERS>,
    ) -> core::result::Result<(Self, EthernetAddress), &'static str> {
        let interrupt = Interrupt::claim(node, 0).or(Err("its interrupt cannot be claimed"))?;
        let allocator = dma::Allocator::for_device(node).or(Err("its dma-ranges are unsound"))?;
        Memory::reserve(&allocator, 2 * ring::PAGES).ok_or("there is no memory for its rings")?;
        // SAFETY: the registers are mapped for good, and `reserve` succeeds only once. The handler
        // below uses two that the transport never does.
        let transport = unsafe { MmioTransport::new(registers.as_ptr().cast(), REGISTERS) };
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
        let address = address.or(Err("it has no address"))?;

        let header = if is_modern { 12 } else { 10 };
        let mut ring = |direction| {
            Ring::new(&mut transport, direction, FRAME_START - header)
                .ok_or("its queues are too short")
        };
        let ((mut incoming, empty), (outgoing, free)) =
            (ring(Direction::Receive)?, ring(Direction::Transmit)?);
        for buffer in empty {
            incoming.lend(buffer, header + MAX_FRAME);
        }
        let _handler = interrupt.attach_in_background(move || {
            registers.write(INTERRUPT_ACK, registers.read(INTERRUPT_STATUS));
            notify();
        });
        transport.finish_init();
        transport.notify(Direction::Receive as u16);
        let card = Self {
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
            _handler,
        };
        Ok((card, address))
    }
}

impl Transmitter {
    #[inline]
    fn has_room(&mut self) -> bool {
        if self.free.is_empty() {
            self.free
                .extend(self.ring.take_back_or_listen().map(|(buffer, _)| buffer));
        }
        !self.free.is_empty()
    }
}

/// The right to use one side of the card once.
pub struct Token<'a, Side> {
    side: &'a mut Side,
    transport: &'a RefCell<MmioTransport<'static>>,
    header: usize,
}

impl Device for Card {
    type RxToken<'a> = Token<'a, Receiver>;
    type TxToken<'a> = Token<'a, Transmitter>;

    fn receive(&mut self, _: Instant) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        let Self {
            receiver,
            transmitter,
            ..
        } = self;
        if receiver.next.is_none() {
            receiver.next = Some(receiver.ring.take_back_or_listen()?);
        }
        let (transport, header) = (&self.transport, self.header);
        transmitter.has_room().then_some((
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
        side.has_room().then_some(Token {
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
        let (mut buffer, len) = self.side.next.take().expect("`receive` saw it");
        let outcome = read(buffer.bytes().get(self.header..len).unwrap_or_default());
        self.side.ring.lend(buffer, self.header + MAX_FRAME);
        if self.side.ring.wants_notice() {
            self.transport
                .borrow_mut()
                .notify(Direction::Receive as u16);
        }
        outcome
    }
}

impl phy::TxToken for Token<'_, Transmitter> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let mut buffer = self.side.free.pop().expect("`has_room` saw it");
        let outcome = fill(&mut buffer.bytes()[self.header..][..len]);
        self.side.ring.lend(buffer, self.header + len);
        if self.side.ring.wants_notice() {
            self.transport
                .borrow_mut()
                .notify(Direction::Transmit as u16);
        }
        outcome
    }
}
