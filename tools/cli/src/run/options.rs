//! The options of `gobare run` that describe the machine.

use std::env;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::board;
use crate::size::MemorySize;

/// Go's variables, which reach the kernel as boot arguments.
pub const FORWARDED: [&str; 2] = ["GOMAXPROCS", "GODEBUG"];

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// A built-in board, or the path of a board.toml
    #[arg(long, env = "GOBARE_BOARD", default_value = board::DEFAULT)]
    pub board: String,
    /// The number of cores [default: 4]
    #[arg(long, env = "GOBARE_CORES", value_name = "N")]
    pub cores: Option<NonZeroU32>,
    /// The amount of RAM, such as 512M [default: 1G]
    #[arg(long, env = "GOBARE_MEMORY", value_name = "SIZE")]
    pub memory: Option<MemorySize>,
    /// QEMU's name for the kind of core, such as cortex-a53
    #[arg(long, env = "GOBARE_CPU")]
    pub cpu: Option<String>,
    /// The exception level at which the kernel is entered
    #[arg(long, env = "GOBARE_ENTRY", ignore_case = true)]
    pub entry: Option<Entry>,
    /// Make time the instruction count, one nanosecond each
    #[arg(long, env = "GOBARE_ICOUNT", value_parser = BoolishValueParser::new())]
    pub icount: bool,
    /// Fill RAM with junk first, as a real board's is
    #[arg(long, env = "GOBARE_JUNK", value_parser = BoolishValueParser::new())]
    pub junk: bool,
    /// A device tree blob to use instead of the board's
    #[arg(long, env = "GOBARE_DTB", value_name = "FILE")]
    pub dtb: Option<PathBuf>,
    /// Words to add to the kernel's command line
    #[arg(long, env = "GOBARE_BOOT_ARGS", value_name = "WORDS")]
    pub boot_args: Vec<String>,
    /// End the guest with status 124 after this long [default: never; 60 for a test]
    #[arg(long, env = "GOBARE_TIMEOUT", value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Save an execution trace
    #[arg(long, env = "GOBARE_TRACE", value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Add a network card, and forward a TCP and UDP port of 127.0.0.1 to it
    #[arg(long, env = "GOBARE_FORWARD", value_name = "HOST_PORT:GUEST_PORT")]
    #[arg(value_delimiter = ',', value_parser = ports)]
    pub forward: Vec<(NonZeroU16, NonZeroU16)>,
    /// Let the guest reach nothing: it can only answer TCP connections to forwarded ports
    #[arg(long, env = "GOBARE_ISOLATE", value_parser = BoolishValueParser::new())]
    pub isolate: bool,
    /// Wait for a debugger before the first instruction
    #[arg(long, env = "GOBARE_GDB", value_parser = BoolishValueParser::new())]
    pub gdb: bool,
    /// The port of 127.0.0.1 on which `--gdb` waits
    #[arg(
        long,
        env = "GOBARE_GDB_PORT",
        value_name = "PORT",
        default_value = "1234"
    )]
    pub gdb_port: NonZeroU16,
    /// Further arguments for QEMU, separated by spaces
    #[arg(long, env = "GOBARE_QEMU_ARGS", value_name = "WORDS")]
    #[arg(allow_hyphen_values = true, value_delimiter = ' ')]
    pub qemu_args: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Entry {
    El1,
    El2,
}

/// Hides from `command` the variables that would change what `gobare run` boots.
pub fn hide_settings(command: &mut Command) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if (text.starts_with("GOBARE_") && text != "GOBARE_NO_INSTALL")
            || FORWARDED.contains(&&*text)
        {
            command.env_remove(name);
        }
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = duration.filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| "expected a positive number of seconds".into())
}

fn ports(text: &str) -> Result<(NonZeroU16, NonZeroU16), String> {
    let pair = text.split_once(':');
    let pair = pair.and_then(|(host, guest)| host.parse().ok().zip(guest.parse().ok()));
    pair.ok_or_else(|| "expected two ports from 1 to 65535, such as 8080:80".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_out_is_positive_and_finite() {
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        for text in ["0", "-1", "NaN", "inf", "1e99", "5s", ""] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_forward_is_two_ports_and_nothing_else() {
        let (host, guest) = ports("8080:80").unwrap();
        assert_eq!((host.get(), guest.get()), (8080, 80));
        for text in ["80", "0:80", "65536:80", "0.0.0.0:80:80", "80:80,smb=/"] {
            assert!(ports(text).is_err(), "{text}");
        }
    }
}
