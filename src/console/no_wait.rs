//! Printing from code that cannot park: a handler, a critical section or the runtime itself.
//!
//! The core takes no interrupt meanwhile, so such a print is only copied into the transmit buffer,
//! and the console's timer and interrupt send it. It allocates nothing. What does not fit is counted as
//! dropped, at a cost that does not depend on its length.

#![forbid(unsafe_code)]

use core::fmt::{self, Write};

use super::device::{self, DEVICE};
use super::emergency;
use super::tx_buffer::{CAPACITY, TxBuffer};
use crate::cpu::{Guard, MAX_CORES, PerCore, SpinLock, relax};

/// Where a core's prints are formatted. One that begins inside a `Display` goes after the
/// unfinished one, and is gone again before that continues.
static STAGING: PerCore<SpinLock<Staging>> = PerCore::new(
    [const {
        SpinLock::new(Staging {
            bytes: [0; CAPACITY],
            used: 0,
        })
    }; MAX_CORES],
);

struct Staging {
    bytes: [u8; CAPACITY],
    used: usize,
}

pub fn print(guard: &Guard, text: fmt::Arguments) {
    if let Some(mut out) = emergency::hook_output() {
        let _ = out.write_fmt(text);
    } else if let Some(literal) = text.as_str().map(str::as_bytes) {
        submit(literal, |buffer| buffer.push_static(literal));
    } else {
        Staged::print(guard, text);
    }
}

pub fn write(text: &[u8]) {
    match emergency::hook_output() {
        Some(out) => out.write_bytes(text),
        None => submit(text, |buffer| buffer.push_or_drop(text)),
    }
}

/// Has `push` add `text` to the buffer, and the timer send it.
fn submit(text: &[u8], push: impl FnOnce(&mut TxBuffer)) {
    if emergency::is_active() {
        return;
    }
    let mut device = DEVICE.lock();
    if device.is_started() {
        push(&mut device.tx_buffer);
        drop(device);
        // Raising the line would run a handler that shares it again, and that may be the caller.
        return device::defer_to_timer();
    }
    // The machine is still booting, and no interrupt would send it later.
    for &byte in text {
        while !device.try_put(byte) {
            relax();
        }
    }
}

/// A print in this core's [`STAGING`].
struct Staged<'a> {
    staging: &'a SpinLock<Staging>,
    guard: &'a Guard,
    start: usize,
    /// Its whole length, which may be more than was kept.
    len: usize,
}

impl Staged<'_> {
    fn print(guard: &Guard, text: fmt::Arguments) {
        // A fatal error may have come while this core had its staging buffer locked.
        if emergency::is_active() {
            return;
        }
        let staging = STAGING.get(guard);
        let start = staging.lock(guard).used;
        let mut print = Staged {
            staging,
            guard,
            start,
            len: 0,
        };
        let _ = print.write_fmt(text);
        let mut staging = staging.lock(guard);
        staging.used = start;
        match staging.bytes[start..].get(..print.len) {
            Some(text) => submit(text, |buffer| buffer.push_or_drop(text)),
            None => submit(&[], |buffer| buffer.count_dropped(print.len)),
        }
    }
}

impl Write for Staged<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut staging = self.staging.lock(self.guard);
        let end = self.len.saturating_add(text.len());
        if let Some(room) = staging.bytes[self.start..].get_mut(self.len..end) {
            room.copy_from_slice(text.as_bytes());
            staging.used = self.start + end;
        }
        self.len = end;
        Ok(())
    }
}
