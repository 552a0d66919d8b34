//! `gobare monitor`, on saved logs and on a pseudo-terminal that stands in for a serial port.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use rustix::process::Signal;
use rustix::termios::tcgetattr;

use crate::harness::{Session, boot, example, finish, gobare};
use crate::reports::frame;

fn monitor() -> Command {
    let mut command = gobare();
    command.args(["monitor", "--elf"]).arg(example("scenarios"));
    command
}

/// A panic's report as the board sends it, and as the runner shows it.
fn report() -> (String, String) {
    let shown = finish(&mut boot("scenarios", &["panic"])).stdout;
    let lines = shown.lines().filter(|line| !line.contains("inlined in"));
    let sent = lines.map(|line| match line.split_once(" in ") {
        Some((address, _)) if line.starts_with("\tpc=") => format!("{address}\r\n"),
        _ => format!("{line}\r\n"),
    });
    (sent.collect(), shown)
}

#[test]
fn a_log_is_resolved_however_it_was_saved() {
    let (sent, shown) = report();
    let log = tempfile::NamedTempFile::new().unwrap();
    let replay = |contents: &[u8]| {
        fs::write(&log, contents).unwrap();
        finish(monitor().arg(log.path()))
    };
    for saved in [
        sent.replace('\r', ""),
        format!("\u{feff}{sent}"),
        sent.clone(),
    ] {
        assert_eq!(replay(saved.as_bytes()).exits(0).stdout, shown);
    }

    let chatter =
        b"\xff\0\x1b[2JU-Boot 2024.01\r\nHit any key: 2\x08 1\x08 0\n\rStarting kernel\r\n";
    let stamp = |line: &str| {
        format!(
            "[2025-01-01 12:00:00.123] {}\r\n",
            line.replace('\t', "    ")
        )
    };
    let stamped = String::from_iter(sent.lines().map(stamp));
    let run = replay(&[chatter, stamped.trim_end().as_bytes()].concat());
    let panic = frame("check_valve", "// the panic");
    run.exits(0).prints(&["Starting kernel\n", &panic]);
    assert_eq!(
        run.stdout.matches(" in ").count(),
        shown.matches(" in ").count()
    );
}

#[test]
fn a_serial_port_is_set_up_and_works_both_ways() {
    let (mut board, port) = Session::open_terminal();
    let mut session = Session::start(monitor().args([&port, "--baud", "921600"]));
    // Keys are passed on only once the port is set up.
    session.send("ps\r");
    let mut keys = [0; 3];
    board.read_exact(&mut keys).unwrap();
    assert_eq!(&keys, b"ps\r");
    assert_eq!(tcgetattr(&board).unwrap().output_speed(), 921_600);

    board.write_all((report().0 + "> ").as_bytes()).unwrap();
    session.expect(&frame("check_valve", "// the panic"));
    session.expect("\n> ");
    session.signal(Signal::INT);
    session.finish().exits(0);
}

#[test]
fn a_missing_port_is_named() {
    let run = finish(monitor().arg("ttyNONE"));
    run.exits(1).complains("cannot open ttyNONE");
}
