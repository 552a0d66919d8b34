//! Where the lines of a trace for the console go.
//!
//! An emulated UART traps on every byte. So `gobare run` has the guest hand whole lines to QEMU by
//! semihosting, and they arrive in the same output as the UART's, tens of times faster.

use core::fmt::Write;

use crate::arch::firmware::HostOutput;
use crate::console::{self, EmergencyConsole};
use crate::machine::LastCore;

static HOST: spin::Once<HostOutput> = spin::Once::new();

/// Sends traces to the standard output of the emulator or debugger, which must be attached.
pub fn use_semihosting() {
    if let Some(output) = HostOutput::open() {
        HOST.call_once(|| output);
    }
}

pub fn write(lines: &[u8]) {
    match HOST.get() {
        Some(host) => host.write(lines),
        None => console::write(lines),
    }
}

/// Like [`write()`], for a program that is ending.
pub fn emergency_writer(last: LastCore) -> impl FnMut(&str) {
    let mut port = HOST.get().ok_or_else(|| EmergencyConsole::take_over(last));
    move |lines| match &mut port {
        Ok(host) => host.write(lines.as_bytes()),
        Err(console) => _ = console.write_str(lines),
    }
}
