//! Why a line cannot be claimed or aimed.

#![forbid(unsafe_code)]

use core::fmt;

use crate::machine;

/// Why a line cannot be claimed or aimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The device tree does not lead to a line.
    Tree(machine::Error<'static>),
    /// The controller has no device line with this number. Those below 32 are the cores' own.
    NoSuchLine(u32),
    /// A sharer of this line has claimed it with the other trigger.
    OtherTrigger(u32),
    /// A sharer of this line has aimed it at another core.
    OtherCore(u32),
    /// There is no such core, or the controller cannot send the line there. A Pi 3 sends every
    /// device's line to core 0.
    CannotAim {
        /// The line's number.
        line: u32,
        /// The core that was asked for.
        core: usize,
    },
}

impl From<machine::Error<'static>> for Error {
    fn from(error: machine::Error<'static>) -> Self {
        Self::Tree(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tree(error) => error.fmt(f),
            Self::NoSuchLine(line) => write!(f, "there is no device interrupt {line}"),
            Self::OtherTrigger(line) => {
                write!(f, "interrupt {line} is in use with another trigger")
            }
            Self::OtherCore(line) => write!(f, "interrupt {line} is aimed at another core"),
            Self::CannotAim { line, core } => {
                write!(f, "interrupt {line} cannot be sent to core {core}")
            }
        }
    }
}

impl core::error::Error for Error {}
