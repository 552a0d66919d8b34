//! Blinks an LED on GPIO 21 (header pin 40) of a Raspberry Pi 3 or 4, through embedded-hal.
//!
//! In QEMU: `cargo run --example blinky -- --board rpi3`.
#![no_std]
#![no_main]

use core::convert::Infallible;

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, OutputPin, StatefulOutputPin};
use gobare::platform::{self, Error, Registers};
use gobare::{println, time::Delay};

const LED: usize = 21;

/// Three bits for each pin, ten pins to a register.
const FUNCTION_SELECT: usize = 0x00;
const FUNCTION_OUTPUT: u32 = 0b001;
// A bit for each pin.
const SET: usize = 0x1c;
const CLEAR: usize = 0x28;
const LEVEL: usize = 0x34;

/// One of the pins 0 to 31, as an output.
struct Output {
    registers: Registers<0x40>,
    bit: u32,
}

impl Output {
    fn open(pin: usize) -> Result<Self, Error> {
        let pi_4 = platform::find_device("brcm,bcm2711-gpio");
        let node = pi_4.or_else(|_| platform::find_device("brcm,bcm2835-gpio"))?;
        // SAFETY: a GPIO controller cannot touch memory.
        let registers = unsafe { platform::map_device(node, 0) }?;
        let (select, shift) = (FUNCTION_SELECT + pin / 10 * 4, pin % 10 * 3);
        critical_section::with(|_| {
            let others = registers.read(select) & !(0b111 << shift);
            registers.write(select, others | FUNCTION_OUTPUT << shift);
        });
        Ok(Self {
            registers,
            bit: 1 << pin,
        })
    }
}

impl ErrorType for Output {
    type Error = Infallible;
}

impl OutputPin for Output {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.registers.write(CLEAR, self.bit);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.registers.write(SET, self.bit);
        Ok(())
    }
}

impl StatefulOutputPin for Output {
    fn is_set_high(&mut self) -> Result<bool, Infallible> {
        Ok(self.registers.read(LEVEL) & self.bit != 0)
    }

    fn is_set_low(&mut self) -> Result<bool, Infallible> {
        self.is_set_high().map(|high| !high)
    }
}

/// This part knows only embedded-hal.
fn blink<P: StatefulOutputPin>(led: &mut P, delay: &mut impl DelayNs) -> Result<(), P::Error> {
    led.set_low()?;
    for _ in 0..10 {
        led.toggle()?;
        println!(
            "the LED is {}",
            if led.is_set_high()? { "on" } else { "off" }
        );
        delay.delay_ms(200);
    }
    Ok(())
}

#[gobare::main]
fn main() -> Result<(), Error> {
    let Ok(()) = blink(&mut Output::open(LED)?, &mut Delay);
    Ok(())
}
