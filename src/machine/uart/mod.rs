//! The console's UART.
//!
//! No driver sets a baud rate or a pin: boot firmware has set up the port that the tree names as
//! the console, and only it knows the clock for sure.

mod cadence;
mod imx;
mod ns16550;
mod pl011;

use core::fmt;

use super::{DeviceTree, Error, Line, MapDevice, Node, Registers};

/// How much of a UART's address range a driver can reach.
const PORT_SIZE: usize = 0x400;

const BUILT_IN: &[&dyn UartDriver] = &[
    &pl011::PL011,
    &pl011::SBSA,
    &ns16550::NS16550,
    &ns16550::DESIGNWARE,
    &ns16550::WORD_SPACED,
    &ns16550::MINI_UART,
    &cadence::Cadence,
    &imx::Imx,
];

/// A driver for one kind of console. [`console_driver!`](crate::console_driver) adds one.
///
/// The methods are called from handlers and while a fatal error is reported, so they must not
/// block, allocate, print or panic.
///
/// # Safety
///
/// The driver must not use its [`Port`] to make the device touch memory.
pub unsafe trait UartDriver: Sync {
    /// The kind of UART, for people.
    fn name(&self) -> &'static str;

    /// The `compatible` strings that it drives.
    fn compatible(&self) -> &'static [&'static str];

    /// Turns the transmitter and receiver on, if boot firmware may not have.
    fn enable(&self, _port: &Port) {}

    /// Queues `byte` for sending, unless there is no room.
    fn try_write(&self, port: &Port, byte: u8) -> bool;

    /// Queues the bytes before the first line feed for as long as there is room, and counts them.
    /// A driver need not write this: it is here so that a line takes one dynamic call.
    fn try_write_line(&self, port: &Port, bytes: &[u8]) -> usize {
        let stops = |&byte: &u8| byte == b'\n' || !self.try_write(port, byte);
        bytes.iter().position(stops).unwrap_or(bytes.len())
    }

    /// Takes a byte that has arrived.
    fn try_read(&self, port: &Port) -> Option<u8>;

    /// Whether the last bit has left the wire.
    fn is_drained(&self, port: &Port) -> bool;

    /// Chooses whether to interrupt when a byte arrives and when a full transmitter has room again.
    /// With both off, the interrupt line must fall.
    fn listen(&self, port: &Port, receive: bool, transmit: bool);
}

/// What a [`UartDriver`] knows of its device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Port {
    /// The start of the node's first `reg`.
    pub registers: Registers<PORT_SIZE>,
    /// The node's `reg-shift`, or 0: registers are `1 << reg_shift` bytes apart. At most 4.
    pub reg_shift: u32,
    /// The node's `reg-io-width`, or 1: the size of an access in bytes, 1 or 4.
    pub reg_io_width: u32,
}

/// Makes a [`UartDriver`] available for the console. It is preferred to a built-in driver for the
/// same `compatible` string.
///
/// `examples/console_driver.rs` is a whole driver.
#[macro_export]
macro_rules! console_driver {
    ($driver:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".gobare_consoles")]
            static DRIVER: &dyn $crate::machine::UartDriver = &$driver;
        };
    };
}

/// The drivers that the program added.
#[cfg(target_os = "none")]
fn added_drivers() -> &'static [&'static dyn UartDriver] {
    unsafe extern "Rust" {
        static __gobare_consoles_start: [&'static dyn UartDriver; 0];
        static __gobare_consoles_end: [&'static dyn UartDriver; 0];
    }
    let (start, end) = (
        &raw const __gobare_consoles_start,
        &raw const __gobare_consoles_end,
    );
    let count = (end.addr() - start.addr()) / size_of::<&dyn UartDriver>();
    // SAFETY: the linker script puts the statics of `console_driver!`, and nothing else, here.
    unsafe { core::slice::from_raw_parts(start.cast(), count) }
}

#[cfg(not(target_os = "none"))]
fn added_drivers() -> &'static [&'static dyn UartDriver] {
    &[]
}

/// The driver for the most specific of the node's `compatible` strings that has one.
fn driver_for(node: Node<'_>) -> Option<&'static dyn UartDriver> {
    node.compatible().find_map(|model| {
        let mut drivers = added_drivers().iter().chain(BUILT_IN).copied();
        drivers.find(|driver| driver.compatible().contains(&model))
    })
}

impl fmt::Debug for dyn UartDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Which UART is the console.
#[derive(Clone, Copy, Debug)]
pub struct ConsoleDescription {
    /// Its driver.
    pub driver: &'static dyn UartDriver,
    /// The physical address of its registers.
    pub address: u64,
    /// Its interrupt, unless it has none or that goes through a controller without a driver.
    pub interrupt: Option<Line>,
    reg_shift: u32,
    reg_io_width: u32,
}

impl ConsoleDescription {
    /// The console's node: the one that `stdout-path` names, else `serial0`, else the first UART
    /// that has a driver.
    pub fn node(tree: DeviceTree<'_>) -> Result<Node<'_>, Error<'_>> {
        if let Some(chosen) = tree.find("/chosen")
            && let Some(path) = chosen
                .string("stdout-path")
                .or(chosen.string("linux,stdout-path"))
        {
            // Options may follow the path, as in `serial0:115200n8`.
            let node = path.split(':').next().and_then(|path| tree.find(path));
            return node.ok_or(chosen.bad("stdout-path"));
        }
        let has_driver = |node: &Node<'_>| node.is_enabled() && driver_for(*node).is_some();
        let serial0 = tree.find("serial0").filter(|node| node.is_enabled());
        let node = serial0.or_else(|| tree.nodes().find(has_driver));
        node.ok_or(Error::Missing("console: /chosen lacks a stdout-path"))
    }

    /// Finds the console and nothing else, so that it can report any other fault in the tree.
    pub fn find(tree: DeviceTree<'_>) -> Result<Self, Error<'_>> {
        let node = Self::node(tree)?;
        let driver = driver_for(node).ok_or(node.no_driver("console"))?;
        let (reg_shift, reg_io_width) = match (
            node.u32_or("reg-shift", 0)?,
            node.u32_or("reg-io-width", 1)?,
        ) {
            layout @ ((0..=4, 1) | (2..=4, 4)) => layout,
            // Some trees give a width for UARTs whose layout is fixed.
            (0, 4) => (2, 4),
            (_, 1 | 4) => return Err(node.bad("reg-shift")),
            _ => return Err(node.bad("reg-io-width")),
        };
        let offset = node.u32_or("reg-offset", 0)?;
        if !offset.is_multiple_of(4) {
            return Err(node.bad("reg-offset"));
        }
        let address = node.registers(0)?.start + u64::from(offset);
        Ok(Self {
            driver,
            address,
            interrupt: node.interrupt(0).ok(),
            reg_shift,
            reg_io_width,
        })
    }
}

/// The console's UART. It takes no lock: callers that write at the same time may lose bytes.
#[derive(Clone, Copy, Debug)]
pub struct Uart {
    driver: &'static dyn UartDriver,
    port: Port,
    interrupt: Option<Line>,
}

impl Uart {
    /// Maps the UART and turns it on, with its interrupts off.
    ///
    /// # Safety
    ///
    /// `console` is of this machine, and `map` keeps the promise of [`MapDevice`].
    pub unsafe fn open(console: &ConsoleDescription, map: MapDevice<'_>) -> Self {
        let ConsoleDescription {
            driver,
            address,
            interrupt,
            reg_shift,
            reg_io_width,
        } = *console;
        // SAFETY: the caller's promise; `find` checked the alignment.
        let registers = unsafe { Registers::map(address, map) };
        let port = Port {
            registers,
            reg_shift,
            reg_io_width,
        };
        driver.listen(&port, false, false);
        driver.enable(&port);
        Self {
            driver,
            port,
            interrupt,
        }
    }

    /// Queues `byte` for sending, unless there is no room.
    pub fn try_write(&self, byte: u8) -> bool {
        self.driver.try_write(&self.port, byte)
    }

    /// See [`UartDriver::try_write_line`].
    pub fn try_write_line(&self, bytes: &[u8]) -> usize {
        self.driver.try_write_line(&self.port, bytes)
    }

    /// Takes a byte that has arrived.
    pub fn try_read(&self) -> Option<u8> {
        self.driver.try_read(&self.port)
    }

    /// Whether the last bit has left the wire. Switching off earlier cuts the output short.
    pub fn is_drained(&self) -> bool {
        self.driver.is_drained(&self.port)
    }

    /// The UART's interrupt. Without one it has to be polled.
    pub fn interrupt(&self) -> Option<Line> {
        self.interrupt
    }

    /// Chooses whether to interrupt when a byte arrives and when a full transmitter has room again.
    ///
    /// Some UARTs report only a change, so try once more after this call and before waiting. Some
    /// hold the line until the next call, so a handler must make one. Calls must not overlap.
    pub fn listen(&self, receive: bool, transmit: bool) {
        self.driver.listen(&self.port, receive, transmit);
    }
}

/// `bits` if `on`, else none.
fn bits_if(on: bool, bits: u32) -> u32 {
    if on { bits } else { 0 }
}
