//! QEMU's command line.

use std::env;
use std::num::NonZeroU32;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::options::{Entry, FORWARDED, Options};
use crate::board::Qemu;
use crate::size::MemorySize;

const DEFAULT_CORES: u32 = 4;
const TUNABLES: &str = "GLIBC_TUNABLES";

/// The files that a boot reads.
pub struct Files<'a> {
    pub qemu: &'a Path,
    pub image: &'a Path,
    pub dtb: Option<&'a Path>,
    /// What RAM holds at first.
    pub ram: Option<&'a Path>,
}

/// The command for `program` to emulate `board`, without cores, memory, console or kernel.
pub fn emulator(program: &Path, board: &Qemu) -> Command {
    let mut qemu = Command::new(program);
    if env::var_os(TUNABLES).is_none() {
        // Huge pages for QEMU's own heap save page faults worth an eighth of a boot's time.
        qemu.env(TUNABLES, "glibc.malloc.hugetlb=1");
    }
    qemu.args(["-nodefaults", "-no-user-config", "-display", "none"]);
    qemu.args(["-machine", &board.machine]).args(&board.args);
    qemu
}

/// The amount of RAM that the guest gets.
pub fn memory(board: &Qemu, options: &Options) -> Result<MemorySize> {
    Ok(choose("--memory", board.memory, options.memory)?.unwrap_or(MemorySize::GIB))
}

/// The command, with the guest's console on its standard input and output.
pub fn command(board: &Qemu, options: &Options, files: &Files) -> Result<Command> {
    let cores = choose("--cores", board.cores, options.cores.map(NonZeroU32::get))?;
    let memory = memory(board, options)?;

    let mut qemu = emulator(files.qemu, board);
    if let Some(entry) = options.entry {
        let (level, properties) = match entry {
            Entry::El1 => (1, &board.el1),
            Entry::El2 => (2, &board.el2),
        };
        match properties.as_deref() {
            None => bail!("QEMU cannot enter this board at EL{level}"),
            Some("") => {}
            Some(properties) => _ = qemu.args(["-machine", properties]),
        }
    }
    match (&options.cpu, &board.cpu) {
        (Some(_), None) => bail!("this board has one kind of core: leave out --cpu"),
        (Some(cpu), _) | (None, Some(cpu)) => _ = qemu.args(["-cpu", cpu]),
        (None, None) => {}
    }
    qemu.args(["-smp", &cores.unwrap_or(DEFAULT_CORES).to_string()]);
    qemu.args(["-m", &memory.to_string()]);
    if let Some(ram) = files.ram {
        // In QEMU's option lists a comma is written twice.
        let path = ram.display().to_string().replace(',', ",,");
        let backend =
            format!("memory-backend-file,id=junk,size={memory},share=off,mem-path={path}");
        qemu.args(["-object", &backend, "-machine", "memory-backend=junk"]);
    }
    if options.icount {
        qemu.args(["-icount", "shift=0,sleep=off"]);
    }

    for _ in 0..board.serial {
        qemu.args(["-serial", "null"]);
    }
    qemu.args(["-chardev", "stdio,id=console,signal=off"]);
    qemu.args(["-serial", "chardev:console"]);
    qemu.args(["-semihosting-config", "enable=on,target=native"]);
    if !options.forward.is_empty() {
        let device = board.network.as_ref();
        let device = device.context("this board has no network card for --forward")?;
        qemu.args(["-netdev", &network(options)]);
        qemu.args(["-device", &format!("{device},netdev=net")]);
    }
    if options.gdb {
        qemu.args(["-S", "-gdb", &format!("tcp:127.0.0.1:{}", options.gdb_port)]);
    }

    qemu.arg("-kernel").arg(files.image);
    if let Some(dtb) = files.dtb {
        qemu.arg("-dtb").arg(dtb);
    }
    qemu.args(["-append", &boot_args(options)]);
    qemu.args(options.qemu_args.iter().filter(|word| !word.is_empty()));
    Ok(qemu)
}

/// The board's fixed value, or else the one asked for. It is an error if the two differ.
fn choose<T: PartialEq + std::fmt::Display>(
    option: &str,
    fixed: Option<T>,
    asked: Option<T>,
) -> Result<Option<T>> {
    match (fixed, asked) {
        (Some(fixed), Some(asked)) if fixed != asked => {
            bail!("this board allows only {option} {fixed}, not {asked}")
        }
        (fixed, asked) => Ok(fixed.or(asked)),
    }
}

fn network(options: &Options) -> String {
    let mut network = String::from("user,id=net");
    if options.isolate {
        network += ",restrict=on";
    }
    for (host, guest) in &options.forward {
        for protocol in ["tcp", "udp"] {
            network += &format!(",hostfwd={protocol}:127.0.0.1:{host}-:{guest}");
        }
    }
    network
}

fn boot_args(options: &Options) -> String {
    let mut words = vec!["gobare.semihosting=1".to_owned()];
    for name in FORWARDED {
        let value = env::var(name).ok().filter(|value| !value.is_empty());
        words.extend(value.map(|value| format!("{name}={value}")));
    }
    words.extend(
        options
            .trace
            .as_ref()
            .map(|_| "gobare.trace=1 gobare.trace_semihosting=1".into()),
    );
    words.extend(options.boot_args.iter().cloned());
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::process::CommandExt;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    fn shown(board: &str, words: &str) -> Result<String> {
        let board = toml::from_str(&format!("machine = 'm'\n{board}"))?;
        let line = Line::try_parse_from(["gobare"].into_iter().chain(words.split(' ')))?;
        let files = Files {
            qemu: Path::new("qemu"),
            image: Path::new("Image"),
            dtb: None,
            ram: Some(Path::new("a,b")),
        };
        Ok(command(&board, &line.options, &files)?.shown())
    }

    #[test]
    fn ports_bind_to_the_loopback_address() {
        let line = shown("network = 'nic'", "--forward 8080:80 --gdb").unwrap();
        assert!(line.contains("hostfwd=tcp:127.0.0.1:8080-:80"), "{line}");
        assert!(line.contains("hostfwd=udp:127.0.0.1:8080-:80"), "{line}");
        assert!(line.contains("-gdb tcp:127.0.0.1:1234"), "{line}");
    }

    #[test]
    fn an_isolated_guest_has_a_restricted_network() {
        let line = shown("network = 'nic'", "--forward 8080:80 --isolate").unwrap();
        assert!(line.contains("user,id=net,restrict=on,hostfwd"), "{line}");
    }

    #[test]
    fn a_comma_in_a_path_is_not_a_separator() {
        assert!(shown("", "--junk").unwrap().contains("mem-path=a,,b "));
    }

    #[test]
    fn what_the_board_cannot_do_is_refused() {
        for (words, reason) in [
            ("--cores 2", "only --cores 4, not 2"),
            ("--memory 2G", "only --memory 1024M, not 2048M"),
            ("--entry el1", "at EL1"),
            ("--cpu cortex-a72", "one kind of core"),
            ("--forward 1:1", "no network card"),
        ] {
            let error = shown("cores = 4\nmemory = '1G'\nel2 = ''", words).unwrap_err();
            assert!(error.to_string().contains(reason), "{words}: {error}");
        }
    }
}
