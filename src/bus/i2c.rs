//! One device on a shared I2C bus.

use core::ops::Deref;

use embedded_hal::i2c::{AddressMode, ErrorType, I2c, Operation};

use crate::sync::Mutex;

/// One driver's handle to a shared I2C bus. Each transaction has the bus to itself.
#[derive(Clone, Debug)]
pub struct I2cDevice<M> {
    bus: M,
}

impl<B, M: Deref<Target = Mutex<B>>> I2cDevice<M> {
    /// `bus` is a reference to the mutex, or an `Arc` of it.
    pub const fn new(bus: M) -> Self {
        Self { bus }
    }
}

impl<B: ErrorType, M: Deref<Target = Mutex<B>>> ErrorType for I2cDevice<M> {
    type Error = B::Error;
}

// Every method is forwarded, since a bus may override the provided ones.
impl<A: AddressMode, B: I2c<A>, M: Deref<Target = Mutex<B>>> I2c<A> for I2cDevice<M> {
    fn read(&mut self, address: A, read: &mut [u8]) -> Result<(), B::Error> {
        self.bus.lock().read(address, read)
    }

    fn write(&mut self, address: A, write: &[u8]) -> Result<(), B::Error> {
        self.bus.lock().write(address, write)
    }

    fn write_read(&mut self, address: A, write: &[u8], read: &mut [u8]) -> Result<(), B::Error> {
        self.bus.lock().write_read(address, write, read)
    }

    fn transaction(&mut self, address: A, operations: &mut [Operation]) -> Result<(), B::Error> {
        self.bus.lock().transaction(address, operations)
    }
}

impl<A: AddressMode, B: I2c<A>, M: Deref<Target = Mutex<B>>> embedded_hal_async::i2c::I2c<A>
    for I2cDevice<M>
{
    async fn transaction(
        &mut self,
        address: A,
        operations: &mut [Operation<'_>],
    ) -> Result<(), B::Error> {
        I2c::transaction(self, address, operations)
    }
}
