//! The console, and `print!`.

mod line;

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::cpu::{Guard, SpinLock, relax};
use crate::machine::Uart;
use line::Line;

static UART: spin::Once<Uart> = spin::Once::new();
/// Held for the whole of one print.
static TURN: SpinLock<()> = SpinLock::new(());
static MID_LINE: AtomicBool = AtomicBool::new(false);
/// The program is ending, and only its last words are written.
static SEIZED: AtomicBool = AtomicBool::new(false);

pub fn set_uart(uart: Uart) {
    UART.call_once(|| uart);
}

fn put(byte: u8) {
    if let Some(uart) = UART.get() {
        for &byte in if byte == b'\n' {
            b"\r\n"
        } else {
            core::slice::from_ref(&byte)
        } {
            while !uart.try_write(byte) {
                relax();
            }
        }
        MID_LINE.store(byte != b'\n', Relaxed);
    }
}

/// See [`print!`](crate::print).
pub fn print(text: fmt::Arguments) {
    // Formatting runs the caller's code, which may block or print, so it comes before the lock.
    let mut line = Line::new();
    let _ = line.write_fmt(text);
    write(line.bytes());
}

/// Writes `bytes` as one print.
pub fn write(bytes: &[u8]) {
    let guard = Guard::enter();
    let _turn = TURN.lock(&guard);
    bytes
        .iter()
        .take_while(|_| !SEIZED.load(Relaxed))
        .for_each(|&byte| put(byte));
}

/// Waits for the print that is under way, and lets no other begin.
pub fn finish() {
    core::mem::forget(TURN.lock(&Guard::enter()));
}

/// The console of a program that is ending. It takes no lock.
pub struct LastWords(());

impl LastWords {
    /// Silences every other writer, and starts on a new line.
    pub fn seize() -> Self {
        SEIZED.store(true, Relaxed);
        if MID_LINE.load(Relaxed) {
            put(b'\n');
        }
        Self(())
    }
}

impl Write for LastWords {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(put);
        Ok(())
    }
}

/// Waits until the last byte has left the wire.
pub fn drain() {
    while UART.get().is_some_and(|uart| !uart.is_drained()) {
        relax();
    }
}

/// Prints to the console. What one call prints is never mixed with another's.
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
