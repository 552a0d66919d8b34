//! One device on a shared SPI bus.

use core::fmt;
use core::ops::Deref;

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::OutputPin;
use embedded_hal::spi::{self, ErrorKind, ErrorType, Operation, SpiBus};

use crate::sync::Mutex;
use crate::time::Delay;

/// One device on a shared SPI bus, with its active-low chip select. Each transaction has the bus to
/// itself, and the device is deselected after it even if it fails.
#[derive(Debug)]
pub struct SpiDevice<M, P> {
    bus: M,
    select: P,
}

/// Why a transaction failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpiError<B, P> {
    /// The bus failed.
    Bus(B),
    /// The chip select pin failed.
    Select(P),
}

impl<B, M: Deref<Target = Mutex<B>>, P: OutputPin> SpiDevice<M, P> {
    /// Deselects the device. `bus` is a reference to the mutex, or an `Arc` of it.
    pub fn new(bus: M, mut select: P) -> Result<Self, P::Error> {
        select.set_high()?;
        Ok(Self { bus, select })
    }
}

impl<B: ErrorType, M: Deref<Target = Mutex<B>>, P: OutputPin> ErrorType for SpiDevice<M, P> {
    type Error = SpiError<B::Error, P::Error>;
}

impl<W: Copy + 'static, B: SpiBus<W>, M: Deref<Target = Mutex<B>>, P: OutputPin> spi::SpiDevice<W>
    for SpiDevice<M, P>
{
    fn transaction(&mut self, operations: &mut [Operation<W>]) -> Result<(), Self::Error> {
        let mut bus = self.bus.lock();
        self.select.set_low().map_err(SpiError::Select)?;
        let done = operations
            .iter_mut()
            .try_for_each(|operation| match operation {
                Operation::Read(words) => bus.read(words),
                Operation::Write(words) => bus.write(words),
                Operation::Transfer(read, write) => bus.transfer(read, write),
                Operation::TransferInPlace(words) => bus.transfer_in_place(words),
                Operation::DelayNs(ns) => bus.flush().map(|()| Delay.delay_ns(*ns)),
            });
        let flushed = bus.flush();
        let deselected = self.select.set_high();
        done.and(flushed).map_err(SpiError::Bus)?;
        deselected.map_err(SpiError::Select)
    }
}

impl<W: Copy + 'static, B: SpiBus<W>, M: Deref<Target = Mutex<B>>, P: OutputPin>
    embedded_hal_async::spi::SpiDevice<W> for SpiDevice<M, P>
{
    async fn transaction(
        &mut self,
        operations: &mut [Operation<'_, W>],
    ) -> Result<(), Self::Error> {
        spi::SpiDevice::transaction(self, operations)
    }
}

impl<B: spi::Error, P: fmt::Debug> spi::Error for SpiError<B, P> {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Bus(error) => error.kind(),
            Self::Select(_) => ErrorKind::ChipSelectFault,
        }
    }
}

impl<B: fmt::Debug, P: fmt::Debug> fmt::Display for SpiError<B, P> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bus(error) => write!(f, "the SPI bus failed: {error:?}"),
            Self::Select(error) => write!(f, "the chip select pin failed: {error:?}"),
        }
    }
}

impl<B: fmt::Debug, P: fmt::Debug> core::error::Error for SpiError<B, P> {}
