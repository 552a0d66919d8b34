//! I2C and SPI buses that goroutines share.

use alloc::{sync::Arc, vec::Vec};
use core::convert::Infallible;

use embedded_hal::digital::{self, OutputPin};
use embedded_hal::i2c;
use embedded_hal::spi::{self, SpiBus, SpiDevice as _};
use gobare::bus::{I2cDevice, SpiDevice, SpiError};
use gobare::{chan, future::block_on, go, sync::Mutex, time::sleep};

use crate::support::{in_parallel, us};

/// A thermometer and an I/O expander behind a controller that parks for every operation.
#[derive(Default)]
struct FakeI2c {
    expander_pins: u8,
    transactions: usize,
}

impl i2c::ErrorType for FakeI2c {
    type Error = i2c::ErrorKind;
}

impl i2c::I2c for FakeI2c {
    fn transaction(
        &mut self,
        address: u8,
        operations: &mut [i2c::Operation],
    ) -> Result<(), Self::Error> {
        let before = self.transactions;
        for operation in operations {
            sleep(us(20));
            match (address, operation) {
                (0x48, i2c::Operation::Write(register)) => assert_eq!(*register, [0]),
                (0x48, i2c::Operation::Read(bytes)) => bytes.copy_from_slice(&[21, 0x80]),
                (0x20, i2c::Operation::Write(bytes)) => self.expander_pins = bytes[0],
                _ => {
                    return Err(i2c::ErrorKind::NoAcknowledge(
                        i2c::NoAcknowledgeSource::Address,
                    ));
                }
            }
        }
        self.transactions = before + 1;
        Ok(())
    }
}

#[gobare::test(cores = 4)]
fn two_drivers_share_an_i2c_bus_that_parks() {
    let bus = Arc::new(Mutex::new(FakeI2c::default()));
    let mut thermometer = lm75::Lm75::new(I2cDevice::new(bus.clone()), 0x48);
    let readings = go(move || (0..100).all(|_| thermometer.read_temperature().unwrap() == 21.5));
    let mut expander = pcf857x::Pcf8574::new(I2cDevice::new(&*bus), Default::default());
    for pins in 1..=100 {
        expander.set(pins).unwrap();
        assert_eq!(bus.lock().expander_pins, pins);
    }
    assert!(readings.join());
    assert_eq!(bus.lock().transactions, 200);

    let mut absent = I2cDevice::new(&*bus);
    let refusal = block_on(embedded_hal_async::i2c::I2c::write(&mut absent, 0x33, &[0]));
    assert!(matches!(refusal, Err(i2c::ErrorKind::NoAcknowledge(_))));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Select(u8),
    Word(u8),
    Flush,
    Deselect(u8),
}

/// Logs as the chip select with this number, or as a bus that parks for every word and cannot read.
struct Wire(u8, chan::Sender<Event>);

impl digital::ErrorType for Wire {
    type Error = Infallible;
}

impl OutputPin for Wire {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.1.send(Event::Select(self.0)).unwrap();
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.1.send(Event::Deselect(self.0)).unwrap();
        Ok(())
    }
}

impl spi::ErrorType for Wire {
    type Error = spi::ErrorKind;
}

impl SpiBus for Wire {
    fn write(&mut self, words: &[u8]) -> Result<(), Self::Error> {
        for &word in words {
            sleep(us(20));
            self.1.send(Event::Word(word)).unwrap();
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Self::Error> {
        self.1.send(Event::Flush).unwrap();
        Ok(())
    }

    fn read(&mut self, _: &mut [u8]) -> Result<(), Self::Error> {
        Err(spi::ErrorKind::Overrun)
    }

    fn transfer(&mut self, read: &mut [u8], _: &[u8]) -> Result<(), Self::Error> {
        self.read(read)
    }

    fn transfer_in_place(&mut self, words: &mut [u8]) -> Result<(), Self::Error> {
        self.read(words)
    }
}

#[gobare::test(cores = 4)]
fn one_spi_device_is_selected_at_a_time_and_deselected_even_after_a_failure() {
    use Event::*;
    let (log, events) = chan::unbounded();
    let bus = Mutex::new(Wire(0, log.clone()));
    let open = |id| Mutex::new(SpiDevice::new(&bus, Wire(id, log.clone())).unwrap());
    let devices = [0, 1].map(open);
    assert!(events.try_iter().eq([Deselect(0), Deselect(1)]));

    in_parallel(2, |id| {
        (0..50).for_each(|_| devices[id].lock().write(&[id as u8; 2]).unwrap())
    });
    let seen: Vec<_> = events.try_iter().collect();
    assert_eq!(seen.len(), 100 * 5);
    for transaction in seen.chunks(5) {
        let id = u8::from(transaction[0] == Select(1));
        assert_eq!(
            transaction,
            [Select(id), Word(id), Word(id), Flush, Deselect(id)]
        );
    }

    let failure = devices[1].lock().read(&mut [0]);
    assert_eq!(failure, Err(SpiError::Bus(spi::ErrorKind::Overrun)));
    assert!(events.try_iter().eq([Select(1), Flush, Deselect(1)]));
}
