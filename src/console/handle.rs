//! The console as a stream of bytes, and as a source of edited lines.

#![forbid(unsafe_code)]

use alloc::string::String;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

use super::device::{self, DEVICE, Device, READERS};
use super::tx_buffer::SHORT;
use super::{wait, wait_to_write, write};
use crate::cpu::{Guard, clock};
use crate::time::sleep;

/// The most bytes that one read takes, which keeps its time under the lock short.
const READ_STEP: usize = 64;

const END_OF_INPUT: u8 = 0x04;
const ERASE: [u8; 2] = [0x08, 0x7f];

/// The last line ended with a carriage return, so a line feed now would belong to it.
static AFTER_RETURN: AtomicBool = AtomicBool::new(false);

/// The serial console that [`print!`](crate::print) writes to. Reading and writing park the
/// goroutine, and cannot fail.
///
/// Up to 4 KiB of input are kept until they are read. Past that, bytes stay in the UART.
///
/// ```no_run
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// gobare::print!("name? ");
/// if let Some(name) = gobare::platform::console().read_line() {
///     gobare::println!("hello, {name}");
/// }
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Console(());

/// The serial console.
pub const fn console() -> Console {
    Console(())
}

impl Console {
    /// In raw mode every byte passes as it is. Otherwise `\n` is sent as `\r\n`, and Ctrl-\ prints
    /// every goroutine's backtrace instead of being read. It waits for earlier output first.
    pub fn set_raw(&self, raw: bool) {
        flush();
        DEVICE.lock().raw = raw;
    }

    /// Reads a line, with echo and backspace, and returns it without its end: CR, LF or both. Bytes
    /// that are not UTF-8 become U+FFFD. Ctrl-D on an empty line gives `None`.
    pub fn read_line(&self) -> Option<String> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        loop {
            read(&mut byte, None);
            let after_return = AFTER_RETURN.swap(byte == *b"\r", Relaxed);
            match byte[0] {
                b'\n' if after_return => {}
                b'\r' | b'\n' => break,
                END_OF_INPUT if line.is_empty() => return None,
                key if ERASE.contains(&key) => {
                    let starts_character = |byte: &u8| byte & 0xc0 != 0x80;
                    if let Some(start) = line.iter().rposition(starts_character) {
                        line.truncate(start);
                        write(b"\x08 \x08");
                    }
                }
                key => {
                    line.push(key);
                    write(&byte);
                }
            }
        }
        write(b"\n");
        Some(String::from_utf8_lossy(&line).into_owned())
    }

    /// Reads what has arrived, waiting at most `timeout` for the first byte. Returns the count.
    pub fn read_timeout(&self, buffer: &mut [u8], timeout: Duration) -> usize {
        read(buffer, Some(clock::after(timeout)))
    }
}

fn read(buffer: &mut [u8], deadline: Option<u64>) -> usize {
    if buffer.is_empty() {
        return 0;
    }
    let take = |device: &mut Device| {
        if device.input.is_full() {
            device::defer_to_interrupt();
        }
        let arrived = core::iter::from_fn(|| device.input.pop_front());
        let destination = buffer.iter_mut().take(READ_STEP);
        let count = destination
            .zip(arrived)
            .map(|(to, byte)| *to = byte)
            .count();
        (count > 0).then_some(count)
    };
    wait(READERS, deadline, take).unwrap_or(0)
}

/// Waits until all that has been printed has been transmitted, unless the caller cannot park.
pub(super) fn flush() {
    /// About one character at 115,200 baud. No interrupt signals an idle transmitter.
    const PAUSE: Duration = Duration::from_micros(100);
    if Guard::enter().is_nested() {
        return;
    }
    let position = DEVICE.lock().tx_buffer.position();
    wait_to_write(|device| device.tx_buffer.has_sent(position).then_some(()));
    // Later prints may keep the UART busy for ever, but no FIFO takes longer than this.
    let deadline = clock::after(PAUSE * 256);
    let is_busy = |device: &Device| {
        let no_more_output = device.tx_buffer.front().is_empty();
        device.uart.is_some_and(|uart| !uart.is_drained())
            && (no_more_output || clock::now() < deadline)
    };
    while is_busy(&DEVICE.lock()) {
        sleep(PAUSE);
    }
}

impl embedded_io::ErrorType for Console {
    type Error = Infallible;
}

impl embedded_io::Read for Console {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        Ok(read(buffer, None))
    }
}

impl embedded_io::ReadReady for Console {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!DEVICE.lock().input.is_empty())
    }
}

impl embedded_io::Write for Console {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let part = &bytes[..bytes.len().min(SHORT)];
        write(part);
        Ok(part.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        flush();
        Ok(())
    }
}

impl embedded_io::WriteReady for Console {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(DEVICE.lock().tx_buffer.accepts(SHORT))
    }
}

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_fmt(format_args!("{text}"))
    }

    fn write_fmt(&mut self, text: fmt::Arguments) -> fmt::Result {
        super::print_arguments(text);
        Ok(())
    }
}
