//! The console's UART.
//!
//! No driver sets a baud rate or a pin: boot firmware has set up the port that the tree names as
//! the console, and only it knows the clock for sure.

mod cadence;
mod imx;
mod ns16550;
mod pl011;

use core::fmt;

use gobare_devicetree::{ConsoleDescription, Line, UartModel};

use self::ns16550::Ns16550;
use self::pl011::Pl011;
use super::{MapDevice, Registers};

/// How much of a UART's address range a driver can reach.
const PORT_SIZE: usize = 0x400;

/// A driver for one kind of console. [`console_driver!`](crate::console_driver) adds one.
///
/// The methods are called from handlers and while a fatal error is reported, so they must not
/// block, allocate, print or panic.
///
/// # Safety
///
/// The driver must not use its [`Port`] to make the device touch memory.
pub unsafe trait UartDriver: Sync {
    /// The name of this kind of UART, as shown to the user.
    fn name(&self) -> &'static str;

    /// The `compatible` strings that it drives.
    fn compatible(&self) -> &'static [&'static str];

    /// Turns the transmitter and receiver on, if boot firmware may not have.
    fn enable(&self, _port: &Port) {}

    /// Queues `byte` for sending, unless there is no room.
    fn try_write(&self, port: &Port, byte: u8) -> bool;

    /// Queues the bytes before the first line feed for as long as there is room, and counts them.
    /// A driver need not override this. It exists so that a line costs only one dynamic call.
    fn try_write_line(&self, port: &Port, bytes: &[u8]) -> usize {
        let stops = |&byte: &u8| byte == b'\n' || !self.try_write(port, byte);
        bytes.iter().position(stops).unwrap_or(bytes.len())
    }

    /// Takes a byte that has arrived.
    fn try_read(&self, port: &Port) -> Option<u8>;

    /// Whether the last bit has been transmitted.
    fn is_drained(&self, port: &Port) -> bool;

    /// Chooses whether to interrupt when a byte arrives and when a full transmitter has room again.
    /// With both off, the UART must deassert its interrupt.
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

/// The built-in driver for a `compatible` string.
pub fn built_in_driver(compatible: &str) -> Option<&'static dyn UartDriver> {
    Some(match UartModel::from_compatible(compatible)? {
        UartModel::Pl011 => &Pl011(UartModel::Pl011),
        UartModel::Sbsa => &Pl011(UartModel::Sbsa),
        UartModel::Ns16550 => &Ns16550(UartModel::Ns16550),
        UartModel::DesignWare => &Ns16550(UartModel::DesignWare),
        UartModel::Ns16550Mmio32 => &Ns16550(UartModel::Ns16550Mmio32),
        UartModel::MiniUart => &Ns16550(UartModel::MiniUart),
        UartModel::Cadence => &cadence::Cadence,
        UartModel::Imx => &imx::Imx,
    })
}

impl fmt::Debug for dyn UartDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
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
    /// `console` describes this machine, and `map` meets the contract of [`MapDevice`].
    pub unsafe fn open(
        console: &ConsoleDescription<'_, &'static dyn UartDriver>,
        map: MapDevice<'_>,
    ) -> Self {
        let ConsoleDescription {
            driver,
            address,
            interrupt,
            reg_shift,
            reg_io_width,
            ..
        } = *console;
        // SAFETY: the caller guarantees the address and `map`; `find` checked the alignment.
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

    /// Whether the last bit has been transmitted. Switching off earlier cuts the output short.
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
