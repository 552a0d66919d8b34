//! The console, and `print!`.
//!
//! One spin lock covers the UART and both buffers, and is held for one short step at a time.

mod device;
mod emergency;
mod handle;
mod logger;
mod no_wait;
mod print_buffer;
mod tx_buffer;

use core::fmt::{self, Write};

pub use device::start;
use device::{DEVICE, Device, WRITERS, step};
pub use emergency::{EmergencyConsole, drain, run_fatal_hook};
pub use handle::{Console, console};
pub use logger::log_to_console;
use print_buffer::PrintBuffer;
use tx_buffer::SHORT;

use crate::cpu::Guard;
use crate::machine::Uart;
use crate::sched::WaitReason;
use crate::wait::WakeSource;

pub fn set_uart(uart: Uart) {
    DEVICE.lock().uart = Some(uart);
}

/// See [`print!`](crate::print).
pub fn print_arguments(text: fmt::Arguments) {
    if Guard::enter().is_nested() {
        return no_wait::print(&Guard::enter(), text);
    }
    if let Some(literal) = text.as_str() {
        return write(literal.as_bytes());
    }
    // Formatting runs the caller's code, which may block or print, so it comes before the lock.
    let mut line = PrintBuffer::new();
    let _ = line.write_fmt(text);
    write(line.bytes());
}

/// Writes `text` as one print. Text over 2 KiB is sent in place. It should not be on a goroutine's
/// stack, because a fatal report that flushes it may be unable to unpack that stack.
pub fn write(text: &[u8]) {
    if Guard::enter().is_nested() {
        return no_wait::write(text);
    }
    let position = wait_to_write(|device| {
        device.tx_buffer.accepts(text.len()).then(|| {
            // SAFETY: if the text is long, this function waits below until it has been sent.
            unsafe { device.tx_buffer.push_borrowed(text) };
            device.tx_buffer.position()
        })
    });
    // Send for as long as the UART takes it, with interrupts let in between steps.
    loop {
        let mut device = DEVICE.lock();
        if !step(&mut device) {
            break;
        }
        if device.tx_buffer.has_sent(position) {
            device::defer_to_interrupt();
            break;
        }
    }
    if text.len() > SHORT {
        wait_to_write(|device| device.tx_buffer.has_sent(position).then_some(()));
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
            // A step wakes only a few waiters, so take another for the rest.
            if device.has_waiters() && step(&mut device) {
                device::defer_to_interrupt();
            }
            return Some(result);
        }
        if step(&mut device) {
            device::defer_to_interrupt();
            continue;
        }
        if let Some(result) = attempt(&mut device) {
            return Some(result);
        }
        let _wake_source = WakeSource::new();
        device.wait(WaitReason::Io, 0, deadline)?;
    }
}

/// Prints to the console. What one call prints is never mixed with another's.
///
/// A goroutine parks while the console's buffer is full. A handler or a critical section cannot.
/// There a print is only buffered, for the console's interrupt to send. One that does not fit is
/// dropped, and the console later says how many bytes were.
///
/// If there is no memory to format a long print in, it goes out in pieces, which others can part.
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
