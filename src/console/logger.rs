//! A back end for the `log` crate.

#![forbid(unsafe_code)]

use log::{LevelFilter, Log, Metadata, Record, SetLoggerError};

use super::println;
use crate::cpu::clock::Instant;

struct Logger;

/// Prints the `log` crate's records up to `level`, each with the seconds since boot:
/// `[    0.012345] INFO  motor: started`. It fails if the program has set another logger.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// gobare::platform::log_to_console(log::LevelFilter::Info).unwrap();
/// log::info!("started");
/// # }
/// ```
pub fn log_to_console(level: LevelFilter) -> Result<(), SetLoggerError> {
    log::set_logger(&Logger).map(|()| log::set_max_level(level))
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let now = Instant::now().since_boot();
            let (seconds, micros) = (now.as_secs(), now.subsec_micros());
            let (level, target, message) = (record.level(), record.target(), record.args());
            println!("[{seconds:5}.{micros:06}] {level:5} {target}: {message}");
        }
    }

    fn flush(&self) {
        super::handle::flush();
    }
}
