//! The 16550 and its relatives.

use gobare_devicetree::UartModel;

use super::{Port, UartDriver, bits_if};

// Register numbers, which the layout turns into offsets.
const DATA: usize = 0;
const INTERRUPT_ENABLE: usize = 1;
const LINE_STATUS: usize = 5;
const DESIGNWARE_STATUS: usize = 31;

const DATA_READY: u32 = 1 << 0;
const TRANSMIT_READY: u32 = 1 << 5;
const TRANSMIT_IDLE: u32 = 1 << 6;

/// Data and line status, the pair that Linux enables on all of these UARTs.
const ON_RECEIVE: u32 = 1 << 0 | 1 << 2;
const ON_TRANSMIT: u32 = 1 << 1;

pub(super) struct Ns16550(pub(super) UartModel);

impl Ns16550 {
    /// A register's offset, and whether it is accessed as a word.
    fn locate(&self, port: &Port, register: usize) -> (usize, bool) {
        match self.0 {
            UartModel::Ns16550Mmio32 | UartModel::MiniUart => (register << 2, true),
            _ => (register << port.reg_shift, port.reg_io_width == 4),
        }
    }

    fn read(&self, port: &Port, register: usize) -> u32 {
        match self.locate(port, register) {
            (offset, true) => port.registers.read(offset),
            (offset, false) => port.registers.read_u8(offset).into(),
        }
    }

    fn write(&self, port: &Port, register: usize, value: u32) {
        match self.locate(port, register) {
            (offset, true) => port.registers.write(offset, value),
            (offset, false) => port.registers.write_u8(offset, value as u8),
        }
    }
}

// SAFETY: DMA is never turned on.
unsafe impl UartDriver for Ns16550 {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn compatible(&self) -> &'static [&'static str] {
        self.0.compatible()
    }

    fn enable(&self, port: &Port) {
        if self.0 == UartModel::DesignWare {
            // Clears the "busy detect" interrupt, which cannot be masked. The loader raises it if it
            // writes the line control register during a transfer.
            self.read(port, DESIGNWARE_STATUS);
        }
    }

    fn try_write(&self, port: &Port, byte: u8) -> bool {
        let has_room = self.read(port, LINE_STATUS) & TRANSMIT_READY != 0;
        if has_room {
            self.write(port, DATA, byte.into());
        }
        has_room
    }

    fn try_read(&self, port: &Port) -> Option<u8> {
        (self.read(port, LINE_STATUS) & DATA_READY != 0).then(|| self.read(port, DATA) as u8)
    }

    fn is_drained(&self, port: &Port) -> bool {
        self.read(port, LINE_STATUS) & TRANSMIT_IDLE != 0
    }

    fn listen(&self, port: &Port, receive: bool, transmit: bool) {
        let enabled = bits_if(receive, ON_RECEIVE) | bits_if(transmit, ON_TRANSMIT);
        self.write(port, INTERRUPT_ENABLE, enabled);
    }
}
