//! The console of a program that is ending.
//!
//! The lock's holder may be the code that failed, so it gets only a moment to finish its step.
//! Nothing here allocates, frees or wakes.

use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::device::{DEVICE, Device};
use crate::cpu::relax;

static SEIZED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_seized() -> bool {
    SEIZED.load(SeqCst)
}

/// For the one core that is ending the program, with interrupts masked.
fn with_device<R>(action: impl FnOnce(&mut Device) -> R) -> R {
    const ATTEMPTS: usize = 1 << 20;
    if !SEIZED.swap(true, SeqCst) {
        let lock = |_| {
            relax();
            DEVICE.try_lock()
        };
        // Kept for good: a core that waits for it has been told to stop.
        core::mem::forget((0..ATTEMPTS).find_map(lock));
    }
    // SAFETY: this core holds the lock, or else its holder has stopped.
    action(unsafe { &mut *DEVICE.data() })
}

fn put(device: &mut Device, byte: u8) {
    while !device.try_put(byte) {
        relax();
    }
}

fn send_backlog(device: &mut Device) {
    loop {
        device.backlog.report_drops();
        let Some(&byte) = device.backlog.front().first() else {
            return;
        };
        put(device, byte);
        core::mem::forget(device.backlog.advance(1));
    }
}

/// Writes straight to the UART.
pub struct LastWords(());

impl LastWords {
    /// Silences every other writer, sends what they have printed, and starts on a new line.
    pub fn seize() -> Self {
        with_device(|device| {
            send_backlog(device);
            device.raw = false;
            if device.mid_line {
                put(device, b'\n');
            }
        });
        Self(())
    }
}

impl fmt::Write for LastWords {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        with_device(|device| text.bytes().for_each(|byte| put(device, byte)));
        Ok(())
    }
}

/// Silences every writer, and waits until all that they have printed has left the wire.
pub fn drain() {
    with_device(|device| {
        send_backlog(device);
        while device.uart.is_some_and(|uart| !uart.is_drained()) {
            relax();
        }
    });
}
