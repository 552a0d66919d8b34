//! The console while the program is ending, like Linux's panic console: polled and unbuffered.
//!
//! The code that failed may hold the console's lock, so the lock is taken with a time-out and then
//! bypassed, as in Linux's `bust_spinlocks`. Nothing here allocates, frees or wakes a goroutine.

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::device::{DEVICE, Device, LockedDevice};
use crate::cpu::{core_index, relax};
use crate::machine::{LastCore, stop_other_cores};

static TAKEN_OVER: AtomicBool = AtomicBool::new(false);
/// The core that is running the program's fatal hook.
static HOOK_CORE: AtomicUsize = AtomicUsize::new(NO_CORE);
const NO_CORE: usize = usize::MAX;

pub(super) fn is_active() -> bool {
    TAKEN_OVER.load(SeqCst)
}

/// Takes the lock, unless it stays held for longer than any step takes.
fn lock_with_timeout() -> Option<LockedDevice> {
    const ATTEMPTS: usize = 1 << 20;
    (0..ATTEMPTS).find_map(|_| {
        relax();
        DEVICE.try_lock()
    })
}

/// Takes the lock on the first call, and never releases it.
fn with_device<R>(_: LastCore, action: impl FnOnce(&mut Device) -> R) -> R {
    if !TAKEN_OVER.swap(true, SeqCst) {
        // Never unlocked: any core that waits for the lock has been told to stop.
        core::mem::forget(lock_with_timeout());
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
        device.tx_buffer.advance(1);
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

/// Runs the program's fatal hook, whose prints go straight to the UART.
pub fn run_fatal_hook(_: LastCore, hook: fn()) {
    HOOK_CORE.store(core_index(), SeqCst);
    hook();
    HOOK_CORE.store(NO_CORE, SeqCst);
}

/// Where the caller's prints go, if it is the fatal hook.
#[inline]
pub(super) fn hook_output() -> Option<HookOutput> {
    // This core has already stopped the others, so the call only gives the proof.
    (HOOK_CORE.load(SeqCst) == core_index()).then(|| HookOutput(stop_other_cores()))
}

pub(super) struct HookOutput(LastCore);

impl HookOutput {
    /// Sends earlier output, and then `text`. It releases the lock if it can get it, since the hook
    /// may go on to use the console in other ways.
    pub fn write_bytes(&self, text: &[u8]) {
        let send = |device: &mut Device| {
            send_buffered(device);
            text.iter().for_each(|&byte| put(device, byte));
        };
        match (!is_active()).then(lock_with_timeout).flatten() {
            Some(mut device) => send(&mut device),
            None => with_device(self.0, send),
        }
    }
}

impl fmt::Write for HookOutput {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_bytes(text.as_bytes());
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
