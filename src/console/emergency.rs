//! The console while the program is ending, like Linux's panic console: polled and unbuffered.
//!
//! The code that failed may hold the console's lock, so the lock is taken with a time-out and then
//! bypassed, as in Linux's `bust_spinlocks`. Nothing here allocates, frees or wakes a goroutine.

use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::device::{DEVICE, Device};
use crate::cpu::relax;
use crate::machine::LastCore;

static TAKEN_OVER: AtomicBool = AtomicBool::new(false);

pub(super) fn is_active() -> bool {
    TAKEN_OVER.load(SeqCst)
}

/// Takes the lock on the first call, and never releases it.
fn with_device<R>(_: LastCore, action: impl FnOnce(&mut Device) -> R) -> R {
    const ATTEMPTS: usize = 1 << 20;
    if !TAKEN_OVER.swap(true, SeqCst) {
        let lock = |_| {
            relax();
            DEVICE.try_lock()
        };
        // Never unlocked: any core that waits for the lock has been told to stop.
        core::mem::forget((0..ATTEMPTS).find_map(lock));
    }
    // SAFETY: only the last core gets here, with interrupts masked. It holds the lock, or else the
    // holder has stopped or is a caller that will never resume.
    action(unsafe { &mut *DEVICE.data() })
}

fn put(device: &mut Device, byte: u8) {
    while !device.try_put(byte) {
        relax();
    }
}

fn send_buffered(device: &mut Device) {
    loop {
        device.tx_buffer.report_drops();
        let Some(&byte) = device.tx_buffer.front().first() else {
            return;
        };
        put(device, byte);
        core::mem::forget(device.tx_buffer.advance(1));
    }
}

/// Writes straight to the UART.
pub struct EmergencyConsole(LastCore);

impl EmergencyConsole {
    /// Silences every other writer, sends what they have printed, and starts on a new line.
    pub fn take_over(last: LastCore) -> Self {
        with_device(last, |device| {
            send_buffered(device);
            device.raw = false;
            if device.mid_line {
                put(device, b'\n');
            }
        });
        Self(last)
    }
}

impl fmt::Write for EmergencyConsole {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        with_device(self.0, |device| {
            text.bytes().for_each(|byte| put(device, byte))
        });
        Ok(())
    }
}

/// Silences every writer, and waits until all that they have printed has been transmitted.
pub fn drain(last: LastCore) {
    with_device(last, |device| {
        send_buffered(device);
        while device.uart.is_some_and(|uart| !uart.is_drained()) {
            relax();
        }
    });
}
