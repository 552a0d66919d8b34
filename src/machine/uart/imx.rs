//! The UART of NXP's i.MX 6, 7 and 8M.

use gobare_devicetree::UartModel;

use super::{Port, UartDriver};

const RECEIVE: usize = 0x00;
const TRANSMIT: usize = 0x40;
const CONTROL_1: usize = 0x80;
const CONTROL_2: usize = 0x84;
const CONTROL_4: usize = 0x8c;
const STATUS_2: usize = 0x98;
const TEST: usize = 0xb4;

// CONTROL_1
const UART_ENABLE: u32 = 1 << 0;
const ON_TRANSMIT_EMPTY: u32 = 1 << 6;
// CONTROL_2. Writing zero to the lowest bit would reset the UART.
const RECEIVE_AND_TRANSMIT_ENABLE: u32 = 0b111;
// CONTROL_4
const ON_DATA_READY: u32 = 1 << 0;
// STATUS_2
const DATA_READY: u32 = 1 << 0;
const TRANSMIT_COMPLETE: u32 = 1 << 3;
// TEST
const TRANSMIT_FULL: u32 = 1 << 4;

pub(super) struct Imx;

// SAFETY: DMA is never turned on.
unsafe impl UartDriver for Imx {
    fn name(&self) -> &'static str {
        UartModel::Imx.name()
    }

    fn compatible(&self) -> &'static [&'static str] {
        UartModel::Imx.compatible()
    }

    fn enable(&self, port: &Port) {
        port.registers.set_bits(CONTROL_1, UART_ENABLE, true);
        port.registers
            .set_bits(CONTROL_2, RECEIVE_AND_TRANSMIT_ENABLE, true);
    }

    fn try_write(&self, port: &Port, byte: u8) -> bool {
        let has_room = port.registers.read(TEST) & TRANSMIT_FULL == 0;
        if has_room {
            port.registers.write(TRANSMIT, byte.into());
        }
        has_room
    }

    fn try_read(&self, port: &Port) -> Option<u8> {
        let is_ready = port.registers.read(STATUS_2) & DATA_READY != 0;
        is_ready.then(|| port.registers.read(RECEIVE) as u8)
    }

    fn is_drained(&self, port: &Port) -> bool {
        port.registers.read(STATUS_2) & TRANSMIT_COMPLETE != 0
    }

    fn listen(&self, port: &Port, receive: bool, transmit: bool) {
        port.registers.set_bits(CONTROL_4, ON_DATA_READY, receive);
        port.registers
            .set_bits(CONTROL_1, ON_TRANSMIT_EMPTY, transmit);
    }
}
