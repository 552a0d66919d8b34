//! The console, and `print!`.
//!
//! One spin lock covers the UART and both buffers, and is held for one short step at a time.

mod backlog;
mod device;
mod handle;
mod last_words;
mod line;
mod logger;

use core::fmt::{self, Write};

use backlog::SHORT;
pub use device::start;
use device::{DEVICE, Device, Halt, SEND_STEP, WRITERS, step};
pub use handle::{Console, console};
pub use last_words::{LastWords, drain};
use line::Line;
pub use logger::log_to_console;

use crate::cpu::{Guard, relax};
use crate::machine::Uart;
use crate::sched::WaitReason;
use crate::wait::WakeSource;

pub fn set_uart(uart: Uart) {
    DEVICE.lock().uart = Some(uart);
}

/// See [`print!`](crate::print).
pub fn print_arguments(text: fmt::Arguments) {
    if let Some(literal) = text.as_str() {
        return write(literal.as_bytes());
    }
    // Formatting runs the caller's code, which may block or print, so it comes before the lock.
    let mut line = Line::new();
    let _ = line.write_fmt(text);
    write(line.bytes());
}

/// Writes `text` as one print. More than 2 KiB must not lie on a stack, which may be packed by the
/// time that a fatal error needs it.
pub fn write(text: &[u8]) {
    if Guard::enter().is_nested() {
        return write_without_parking(text);
    }
    let mark = wait_to_write(|device| {
        device.backlog.admits(text.len()).then(|| {
            // SAFETY: a long text is waited for below.
            unsafe { device.backlog.lend(text) };
            device.backlog.mark()
        })
    });
    // Send for as long as the UART takes it, with interrupts let in between steps.
    loop {
        let mut device = DEVICE.lock();
        if !step(&mut device) {
            break;
        }
        if device.backlog.has_sent(mark) {
            device::hand_over();
            break;
        }
    }
    if text.len() > SHORT {
        wait_to_write(|device| device.backlog.has_sent(mark).then_some(()));
    }
}

fn write_without_parking(text: &[u8]) {
    if last_words::is_seized() {
        return;
    }
    let mut device = DEVICE.lock();
    if !device.is_driven() {
        // Nothing else would send it: the machine is booting.
        for &byte in text {
            while !device.try_put(byte) {
                relax();
            }
        }
        return;
    }
    // A long step is better than a loss, if the UART takes the bytes without waiting.
    while !device.backlog.can_hold(text.len()) && device.send(&mut { SEND_STEP }) == Halt::Budget {}
    device.backlog.offer(text);
    if step(&mut device) {
        device::hand_over();
    }
}

fn wait_to_write<R>(attempt: impl FnMut(&mut Device) -> Option<R>) -> R {
    wait(WRITERS, None, attempt).expect("there is no deadline")
}

/// Parks in `queue` until `attempt` succeeds, or until `deadline`.
fn wait<R>(
    queue: usize,
    deadline: Option<u64>,
    mut attempt: impl FnMut(&mut Device) -> Option<R>,
) -> Option<R> {
    loop {
        let mut device = DEVICE.lock_for(queue);
        if let Some(result) = attempt(&mut device) {
            // A step wakes only a few, so pass that on.
            if device.has_waiters() && step(&mut device) {
                device::hand_over();
            }
            return Some(result);
        }
        if step(&mut device) {
            device::hand_over();
            continue;
        }
        if let Some(result) = attempt(&mut device) {
            return Some(result);
        }
        let _awaited = WakeSource::new();
        device.wait(WaitReason::Io, 0, deadline)?;
    }
}

/// Prints to the console. What one call prints is never mixed with another's.
///
/// A goroutine parks while the console's buffer is full. A handler or a critical section cannot, so
/// there a print that does not fit is dropped, and the console later says how many bytes were.
#[macro_export]
macro_rules! print {
    ($($argument:tt)*) => { $crate::__private::print(::core::format_args!($($argument)*)) };
}

/// Prints a line to the console. It is never mixed with another.
#[macro_export]
macro_rules! println {
    () => { $crate::print!("\n") };
    ($($argument:tt)*) => { $crate::print!("{}\n", ::core::format_args!($($argument)*)) };
}

/// Prints an expression, its value and where it stands, and returns the value.
#[macro_export]
macro_rules! dbg {
    () => { $crate::println!("[{}]", ::core::panic::Location::caller()) };
    ($value:expr $(,)?) => {
        match $value {
            value => {
                let at = ::core::panic::Location::caller();
                $crate::println!("[{at}] {} = {:#?}", ::core::stringify!($value), &value);
                value
            }
        }
    };
    ($($value:expr),+ $(,)?) => { ($($crate::dbg!($value)),+,) };
}

pub(crate) use {print, println};
