//! The buffer that one print of a goroutine is formatted into.

#![forbid(unsafe_code)]

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::fmt;

use super::tx_buffer::SHORT;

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

    /// Appends `text` on the heap.
    fn try_append(&mut self, text: &[u8]) -> Result<(), TryReserveError> {
        if let Self::LongPrint(bytes) = self {
            bytes.try_reserve(text.len())?;
            bytes.extend_from_slice(text);
            return Ok(());
        }
        // With room for the line feed and the like, which often follow one long piece.
        let mut long = Vec::new();
        long.try_reserve_exact(text.len() + 2 * ON_STACK)?;
        long.extend_from_slice(self.bytes());
        long.extend_from_slice(text);
        *self = Self::LongPrint(long);
        Ok(())
    }

    /// Writes what it holds and then `text`, for lack of memory to join them.
    #[cold]
    fn spill(&mut self, text: &[u8]) {
        super::write(self.bytes());
        *self = Self::new();
        text.chunks(SHORT).for_each(super::write);
    }
}

impl fmt::Write for PrintBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let text = text.as_bytes();
        if let Self::Short { bytes, len } = self
            && text.len() <= ON_STACK - *len
        {
            bytes.0[*len..][..text.len()].copy_from_slice(text);
            *len += text.len();
        } else if self.try_append(text).is_err() {
            self.spill(text);
        }
        Ok(())
    }
}
