//! The buffer that one print is formatted into.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::fmt;

const ON_STACK: usize = 160;

/// Short prints stay on the stack, so that they do not allocate.
pub enum PrintBuffer {
    /// Not a `heapless::Vec`, which appends a byte at a time.
    Short {
        bytes: InlineBytes,
        len: usize,
    },
    LongPrint(Vec<u8>),
}

/// Aligned, so that a few stores clear it instead of a call to `memset`.
#[repr(align(16))]
pub struct InlineBytes([u8; ON_STACK]);

impl PrintBuffer {
    pub fn new() -> Self {
        Self::Short {
            bytes: InlineBytes([0; ON_STACK]),
            len: 0,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Short { bytes, len } => &bytes.0[..*len],
            Self::LongPrint(bytes) => bytes,
        }
    }

    #[cold]
    fn move_to_heap(&mut self, text: &str) {
        // With room for the line feed and the like, which often follow one long piece.
        let mut long = Vec::with_capacity(text.len() + 2 * ON_STACK);
        long.extend_from_slice(self.bytes());
        long.extend_from_slice(text.as_bytes());
        *self = Self::LongPrint(long);
    }
}

impl fmt::Write for PrintBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match self {
            Self::Short { bytes, len } if text.len() <= ON_STACK - *len => {
                bytes.0[*len..][..text.len()].copy_from_slice(text.as_bytes());
                *len += text.len();
            }
            Self::Short { .. } => self.move_to_heap(text),
            Self::LongPrint(bytes) => bytes.extend_from_slice(text.as_bytes()),
        }
        Ok(())
    }
}
