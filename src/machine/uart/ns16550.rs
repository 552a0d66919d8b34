//! The 16550 and its relatives.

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

pub(super) struct Ns16550 {
    name: &'static str,
    compatible: &'static [&'static str],
    variant: Variant,
}

#[derive(PartialEq)]
enum Variant {
    Plain,
    /// Has a "busy" interrupt that cannot be masked.
    DesignWare,
    /// Has one register to a word, and its binding leaves that unsaid.
    WordSpaced,
}

pub(super) const NS16550: Ns16550 = Ns16550 {
    name: "16550",
    compatible: &["ns16550a", "ns16550", "ns16750", "ns16450", "ns8250"],
    variant: Variant::Plain,
};

pub(super) const DESIGNWARE: Ns16550 = Ns16550 {
    name: "DesignWare 16550",
    compatible: &["snps,dw-apb-uart"],
    variant: Variant::DesignWare,
};

pub(super) const WORD_SPACED: Ns16550 = Ns16550 {
    name: "16550",
    compatible: &[
        "brcm,bcm7271-uart",
        "mediatek,mt6577-uart",
        "nvidia,tegra20-uart",
        "ti,am654-uart",
    ],
    variant: Variant::WordSpaced,
};

/// The Pi's firmware turns it on, and fixes the clock that it runs from, given `enable_uart=1`.
pub(super) const MINI_UART: Ns16550 = Ns16550 {
    name: "mini UART",
    compatible: &["brcm,bcm2835-aux-uart"],
    variant: Variant::WordSpaced,
};

impl Ns16550 {
    /// A register's offset, and whether it is accessed as a word.
    fn locate(&self, port: &Port, register: usize) -> (usize, bool) {
        match self.variant {
            Variant::WordSpaced => (register << 2, true),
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
        self.name
    }

    fn compatible(&self) -> &'static [&'static str] {
        self.compatible
    }

    fn enable(&self, port: &Port) {
        if self.variant == Variant::DesignWare {
            // Clears a "busy" that the loader caused by setting the line up in mid-character.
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
