//! Why a device cannot be used.

#![forbid(unsafe_code)]

use core::fmt;

use super::{MapError, TreeError};

/// Why a device cannot be found or mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// No enabled node is compatible with this.
    NoDevice(&'static str),
    /// A property of the node is missing or malformed.
    Tree(TreeError<'static>),
    /// The block of registers is smaller than the driver expects.
    TooFewRegisters {
        /// The size in bytes that the driver asked for.
        wanted: usize,
        /// The size in the device tree.
        found: u64,
    },
    /// The registers cannot be mapped.
    Map(MapError),
}

impl From<TreeError<'static>> for Error {
    fn from(error: TreeError<'static>) -> Self {
        Self::Tree(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoDevice(compatible) => write!(f, "this machine has no `{compatible}` device"),
            Self::Tree(error) => error.fmt(f),
            Self::TooFewRegisters { wanted, found } => {
                write!(
                    f,
                    "the device has {found:#x} bytes of registers, not {wanted:#x}"
                )
            }
            Self::Map(error) => write!(f, "cannot map the registers: {error}"),
        }
    }
}

impl core::error::Error for Error {}
