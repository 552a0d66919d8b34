//! A console driver supplied by the firmware, for a UART that gobare does not know.
//!
//! It is used on a board whose `stdout-path` names a node compatible with `acme,uart`. The registers
//! of that made-up device are a PL011's, so that QEMU can stand in for it.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::platform::{Port, UartDriver};
use gobare::println;

const DATA: usize = 0x00;
const STATUS: usize = 0x18;
const INTERRUPTS: usize = 0x38;

const SENDING: u32 = 1 << 3;
const NOTHING_RECEIVED: u32 = 1 << 4;
const NO_ROOM: u32 = 1 << 5;

const ON_RECEIVE: u32 = 0x50;
const ON_ROOM: u32 = 0x20;

static BYTES_SENT: AtomicUsize = AtomicUsize::new(0);

struct AcmeUart;

// SAFETY: the driver starts no DMA.
unsafe impl UartDriver for AcmeUart {
    fn name(&self) -> &'static str {
        "Acme UART"
    }

    fn compatible(&self) -> &'static [&'static str] {
        &["acme,uart"]
    }

    fn try_write(&self, port: &Port, byte: u8) -> bool {
        if port.registers.read(STATUS) & NO_ROOM != 0 {
            return false;
        }
        port.registers.write(DATA, byte.into());
        BYTES_SENT.fetch_add(1, Relaxed);
        true
    }

    fn try_read(&self, port: &Port) -> Option<u8> {
        let has_byte = port.registers.read(STATUS) & NOTHING_RECEIVED == 0;
        has_byte.then(|| port.registers.read(DATA) as u8)
    }

    fn is_drained(&self, port: &Port) -> bool {
        port.registers.read(STATUS) & SENDING == 0
    }

    fn listen(&self, port: &Port, receive: bool, transmit: bool) {
        port.registers.set_bits(INTERRUPTS, ON_RECEIVE, receive);
        port.registers.set_bits(INTERRUPTS, ON_ROOM, transmit);
    }
}

gobare::console_driver!(AcmeUart);

#[gobare::main]
fn main() {
    println!("Hello");
    println!(
        "the Acme driver has sent {} bytes",
        BYTES_SENT.load(Relaxed)
    );
}
