//! Sharing an I2C or SPI bus among the drivers of its devices.
//!
//! The bus is behind a [`Mutex`](crate::sync::Mutex), so it may park its goroutine in mid-transfer,
//! which it could not inside a critical section. A device holds the mutex by reference or by `Arc`.
//! Async drivers work too, under [`block_on`](crate::future::block_on): a transfer then parks the
//! whole goroutine.
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use embedded_hal::i2c::I2c;
//! use gobare::{bus::I2cDevice, sync::Mutex};
//!
//! fn read_both(controller: impl I2c + Send) {
//!     let bus = &Mutex::new(controller);
//!     gobare::scope(|scope| {
//!         for address in [0x48, 0x49] {
//!             let mut sensor = lm75::Lm75::new(I2cDevice::new(bus), address);
//!             scope.go(move || gobare::println!("{:?}", sensor.read_temperature()));
//!         }
//!     });
//! }
//! # #[gobare::main]
//! # fn main() {}
//! ```
#![forbid(unsafe_code)]

mod i2c;
mod spi;

pub use i2c::I2cDevice;
pub use spi::{SpiDevice, SpiError};
