//! Memory-mapped registers.

use core::ptr::NonNull;

/// Maps `size` bytes from a physical address as Device memory, permanently, and gives the virtual
/// address of the first. Neither argument need be a multiple of the page size.
pub type MapDevice<'a> = &'a mut dyn FnMut(u64, usize) -> NonNull<u8>;

/// A device's block of `SIZE` bytes of registers, reached by volatile accesses at byte offsets.
///
/// An offset that is misaligned or outside the block panics. For a constant one the check is free.
#[derive(Clone, Copy, Debug)]
pub struct Registers<const SIZE: usize>(NonNull<u8>);

// SAFETY: the block is mapped on every core and is not Rust memory. The device orders the accesses.
unsafe impl<const SIZE: usize> Send for Registers<SIZE> {}
// SAFETY: as for `Send`.
unsafe impl<const SIZE: usize> Sync for Registers<SIZE> {}

impl<const SIZE: usize> Registers<SIZE> {
    /// # Safety
    ///
    /// `address` is that of a device, aligned for its widest register, and `map` meets the contract
    /// of [`MapDevice`].
    pub(super) unsafe fn map(address: u64, map: MapDevice<'_>) -> Self {
        Self(map(address, SIZE))
    }

    /// # Safety
    ///
    /// `start` is a device's `SIZE` bytes, mapped permanently at a multiple of 4.
    pub(crate) unsafe fn at_address(start: NonNull<u8>) -> Self {
        Self(start)
    }

    /// The first byte, for a driver that lays the registers out in its own way.
    pub fn as_ptr(self) -> NonNull<u8> {
        self.0
    }

    #[inline(always)]
    fn at<T>(self, offset: usize) -> NonNull<T> {
        assert!(
            SIZE.saturating_sub(offset) >= size_of::<T>() && offset.is_multiple_of(size_of::<T>()),
            "no such register"
        );
        // SAFETY: the offset lies within the mapping.
        unsafe { self.0.add(offset).cast() }
    }

    /// Reads a 32-bit register.
    #[inline(always)]
    pub fn read(self, offset: usize) -> u32 {
        // SAFETY: `at` gives an aligned register of the device.
        unsafe { self.at(offset).read_volatile() }
    }

    /// Writes a 32-bit register.
    #[inline(always)]
    pub fn write(self, offset: usize, value: u32) {
        // SAFETY: `at` gives an aligned register of the device.
        unsafe { self.at(offset).write_volatile(value) }
    }

    /// Sets or clears `bits` in a 32-bit register, by a read and a write.
    pub fn set_bits(self, offset: usize, bits: u32, on: bool) {
        self.write(
            offset,
            self.read(offset) & !bits | if on { bits } else { 0 },
        );
    }

    /// Reads an 8-bit register.
    pub fn read_u8(self, offset: usize) -> u8 {
        // SAFETY: `at` gives a register of the device.
        unsafe { self.at(offset).read_volatile() }
    }

    /// Writes an 8-bit register.
    pub fn write_u8(self, offset: usize, value: u8) {
        // SAFETY: `at` gives a register of the device.
        unsafe { self.at(offset).write_volatile(value) }
    }
}
