//! Arm's PL011, and the subset of it that servers have.

use gobare_devicetree::UartModel;

use super::{Port, UartDriver, bits_if};

const DATA: usize = 0x00;
const FLAGS: usize = 0x18;
const CONTROL: usize = 0x30;
const INTERRUPT_MASK: usize = 0x38;

const BUSY: u32 = 1 << 3;
const RECEIVE_EMPTY: u32 = 1 << 4;
const TRANSMIT_FULL: u32 = 1 << 5;

/// The UART, its transmitter and its receiver.
const ENABLE: u32 = 1 << 0 | 1 << 8 | 1 << 9;

/// The time-out reports bytes that stay below the FIFO's trigger level.
const ON_RECEIVE_OR_TIMEOUT: u32 = 1 << 4 | 1 << 6;
const ON_TRANSMIT: u32 = 1 << 5;

pub(super) struct Pl011(pub(super) UartModel);

// SAFETY: DMA is never turned on.
unsafe impl UartDriver for Pl011 {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn compatible(&self) -> &'static [&'static str] {
        self.0.compatible()
    }

    fn enable(&self, port: &Port) {
        let has_control = self.0 != UartModel::Sbsa;
        // The register should not be written while the loader's last bytes are going out.
        if has_control && port.registers.read(CONTROL) & ENABLE != ENABLE {
            port.registers.set_bits(CONTROL, ENABLE, true);
        }
    }

    fn try_write(&self, port: &Port, byte: u8) -> bool {
        let has_room = port.registers.read(FLAGS) & TRANSMIT_FULL == 0;
        if has_room {
            port.registers.write(DATA, byte.into());
        }
        has_room
    }

    fn try_read(&self, port: &Port) -> Option<u8> {
        (port.registers.read(FLAGS) & RECEIVE_EMPTY == 0).then(|| port.registers.read(DATA) as u8)
    }

    fn is_drained(&self, port: &Port) -> bool {
        port.registers.read(FLAGS) & BUSY == 0
    }

    fn listen(&self, port: &Port, receive: bool, transmit: bool) {
        let mask = bits_if(receive, ON_RECEIVE_OR_TIMEOUT) | bits_if(transmit, ON_TRANSMIT);
        port.registers.write(INTERRUPT_MASK, mask);
    }
}
