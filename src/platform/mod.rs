//! The machine: its device tree, its devices' registers, DMA, entropy, the console and power.
//!
//! ```
//! # #![no_std]
//! # #![no_main]
//! use gobare::platform::{self, Registers};
//!
//! # #[gobare::main]
//! # fn main() -> Result<(), platform::Error> {
//! let node = platform::find_device("arm,pl031")?;
//! // SAFETY: a real-time clock cannot touch memory.
//! let clock: Registers<0x20> = unsafe { platform::map_device(node, 0) }?;
//! gobare::println!("{} seconds since 1970", clock.read(0));
//! # Ok(())
//! # }
//! ```

pub mod dma;
pub mod entropy;
mod error;

use alloc::vec::Vec;
use core::ops::Range;
use core::ptr::NonNull;

pub use error::Error;

pub use crate::console::{Console, console, log_to_console};
use crate::cpu::{Guard, SpinLock};
pub use crate::diag::stop::reboot;
pub use crate::machine::{
    DeviceTree, DmaRange, Error as TreeError, Node, Port, Property, Registers, UartDriver,
};
pub use crate::vm::MapError;
use crate::vm::{self, PAGE};

static TREE: spin::Once<DeviceTree<'static>> = spin::Once::new();

/// The physical range and virtual address of each mapping. None is ever unmapped, so a driver that
/// is opened again must reuse its own, or address space would leak.
static MAPPINGS: SpinLock<Vec<(Range<u64>, usize)>> = SpinLock::new(Vec::new());

pub(crate) fn set_device_tree(tree: DeviceTree<'static>) {
    TREE.call_once(|| tree);
}

/// The device tree that the machine booted with.
pub fn device_tree() -> DeviceTree<'static> {
    *TREE.get().expect("boot has read the tree")
}

/// The first enabled node that is compatible with `compatible`.
pub fn find_device(compatible: &'static str) -> Result<Node<'static>, Error> {
    let node = device_tree().find_compatible(compatible).next();
    node.ok_or(Error::NoDevice(compatible))
}

/// Maps the first `SIZE` bytes of entry `index` in the node's `reg`.
///
/// # Safety
///
/// Many devices can be told to write anywhere. The caller is responsible for every access that is made
/// through the result: the device must touch no memory but a live [`dma::Coherent`] or
/// [`dma::Lent`], and must not disturb RAM, the cores or the interrupt controller.
pub unsafe fn map_device<const SIZE: usize>(
    node: Node<'static>,
    index: usize,
) -> Result<Registers<SIZE>, Error> {
    let range = node.reg(index)?;
    let (wanted, found) = (SIZE, range.end - range.start);
    if found < wanted as u64 {
        return Err(Error::TooFewRegisters { wanted, found });
    }
    // SAFETY: the tree says that a device is there, and the caller is responsible for its accesses.
    unsafe { map_physical(range.start) }
}

/// Maps `SIZE` bytes of registers that the tree does not list, such as a PCI device's.
///
/// # Safety
///
/// As for [`map_device`], and there is a device at `address`.
pub unsafe fn map_physical<const SIZE: usize>(address: u64) -> Result<Registers<SIZE>, Error> {
    let start = mapping(address, SIZE).map_err(Error::Map)?;
    // SAFETY: the caller says that this is a device. `mapping` checks the alignment, and never unmaps.
    Ok(unsafe { Registers::at_address(start) })
}

fn mapping(address: u64, len: usize) -> Result<NonNull<u8>, MapError> {
    let end = (address.checked_add(len as u64)).filter(|_| len > 0 && address.is_multiple_of(4));
    let end = end.ok_or(MapError::BadRange)?;
    let known = MAPPINGS
        .lock(&Guard::enter())
        .iter()
        .find_map(|(pages, start)| {
            (pages.start <= address && end <= pages.end)
                .then(|| start + (address - pages.start) as usize)
        });
    if let Some(start) = known {
        return NonNull::new(core::ptr::with_exposed_provenance_mut(start))
            .ok_or(MapError::BadRange);
    }
    let start = vm::map_device(address, len)?;
    let offset = address as usize % PAGE;
    let pages = address - offset as u64..end.next_multiple_of(PAGE as u64);
    let first_page = start.expose_provenance().get() - offset;
    MAPPINGS.lock(&Guard::enter()).push((pages, first_page));
    Ok(start)
}

/// Ends every goroutine, drains the console and switches the machine off, like `exit(0)`.
pub fn power_off() -> ! {
    crate::diag::stop::exit(0)
}
