//! The text of one print.

use alloc::vec::Vec;
use core::fmt;

/// Usual lines fit on the stack, so that printing needs no memory.
pub enum Line {
    Short(heapless::Vec<u8, 160>),
    Long(Vec<u8>),
}

impl Line {
    pub fn new() -> Self {
        Self::Short(heapless::Vec::new())
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Short(bytes) => bytes,
            Self::Long(bytes) => bytes,
        }
    }
}

impl fmt::Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match self {
            Self::Long(bytes) => bytes.extend_from_slice(text.as_bytes()),
            Self::Short(bytes) => {
                if bytes.extend_from_slice(text.as_bytes()).is_err() {
                    *self = Self::Long([bytes, text.as_bytes()].concat());
                }
            }
        }
        Ok(())
    }
}
