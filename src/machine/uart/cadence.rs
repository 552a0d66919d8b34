//! The Cadence UART of the Zynq family.

use gobare_devicetree::UartModel;

use super::{Port, UartDriver, bits_if};

const CONTROL: usize = 0x00;
const INTERRUPT_ENABLE: usize = 0x08;
const INTERRUPT_DISABLE: usize = 0x0c;
const INTERRUPT_STATUS: usize = 0x14;
const RECEIVE_TRIGGER_LEVEL: usize = 0x20;
const STATUS: usize = 0x2c;
const DATA: usize = 0x30;

/// Receiver and transmitter on, and their "disable" bits clear.
const ENABLE: u32 = 1 << 2 | 1 << 4;

// The first four bits mean the same in the status and the interrupt registers.
const RECEIVE_TRIGGER: u32 = 1 << 0;
const RECEIVE_EMPTY: u32 = 1 << 1;
const TRANSMIT_EMPTY: u32 = 1 << 3;
const TRANSMIT_FULL: u32 = 1 << 4;
const TRANSMIT_ACTIVE: u32 = 1 << 11;
const ALL_INTERRUPTS: u32 = 0x1fff;

pub(super) struct Cadence;

// SAFETY: the device has no DMA.
unsafe impl UartDriver for Cadence {
    fn name(&self) -> &'static str {
        UartModel::Cadence.name()
    }

    fn compatible(&self) -> &'static [&'static str] {
        UartModel::Cadence.compatible()
    }

    fn enable(&self, port: &Port) {
        port.registers.write(RECEIVE_TRIGGER_LEVEL, 1);
        // Both directions are off after a reset.
        port.registers.write(CONTROL, ENABLE);
    }

    fn try_write(&self, port: &Port, byte: u8) -> bool {
        let has_room = port.registers.read(STATUS) & TRANSMIT_FULL == 0;
        if has_room {
            port.registers.write(DATA, byte.into());
        }
        has_room
    }

    fn try_read(&self, port: &Port) -> Option<u8> {
        (port.registers.read(STATUS) & RECEIVE_EMPTY == 0).then(|| port.registers.read(DATA) as u8)
    }

    fn is_drained(&self, port: &Port) -> bool {
        port.registers.read(STATUS) & (TRANSMIT_EMPTY | TRANSMIT_ACTIVE) == TRANSMIT_EMPTY
    }

    fn listen(&self, port: &Port, receive: bool, transmit: bool) {
        let wanted = bits_if(receive, RECEIVE_TRIGGER) | bits_if(transmit, TRANSMIT_EMPTY);
        port.registers
            .write(INTERRUPT_DISABLE, ALL_INTERRUPTS & !wanted);
        // Status bits stay latched until cleared, even after their cause has gone.
        port.registers.write(INTERRUPT_STATUS, wanted);
        port.registers.write(INTERRUPT_ENABLE, wanted);
    }
}
