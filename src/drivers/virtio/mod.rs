//! Virtio devices on the MMIO transport, as QEMU's `virt` board has them.

mod memory;
mod net;
mod ring;

use core::fmt;

pub use net::NetCard;

/// Why a virtio device cannot be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The machine has no device of this kind.
    NoDevice,
    /// The device is there, but cannot be used for this reason.
    Unusable(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoDevice => f.write_str("there is no such virtio device"),
            Self::Unusable(cause) => write!(f, "cannot use the virtio device: {cause}"),
        }
    }
}

impl core::error::Error for Error {}
