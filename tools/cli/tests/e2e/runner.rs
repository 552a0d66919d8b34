//! `gobare run`: statuses, options, the terminal, and what it leaves behind.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use rustix::termios::{LocalModes, tcgetattr};

use crate::harness::{Session, boot, finish, gobare, wait_until};

#[test]
fn the_exit_status_is_the_guests() {
    finish(&mut boot("scenarios", &["exit"])).exits(42);
}

#[test]
fn an_error_from_main_is_printed_with_status_1() {
    let run = finish(&mut boot("scenarios", &["error"]));
    run.exits(1).prints(&["the sensor is unplugged"]);
}

#[test]
fn a_time_out_gives_status_124() {
    let run = finish(&mut boot("scenarios", &["idle", "--timeout", "0.5"]));
    run.exits(124).complains("timed out after 500ms");
}

#[test]
fn options_come_from_variables_and_the_command_line_wins() {
    let mut command = boot("scenarios", &["--memory", "256M"]);
    command.envs([
        ("GOBARE_BOOT_ARGS", "describe"),
        ("GOBARE_CORES", "3"),
        ("GOBARE_MEMORY", "64M"),
        ("GOBARE_ICOUNT", "1"),
        ("GOMAXPROCS", "2"),
    ]);
    let run = finish(&mut command);
    run.exits(0).prints(&["3 cores, 2 procs, up to 256 MiB\n"]);
}

#[test]
fn what_cannot_boot_is_refused_with_the_reason() {
    let refused = |elf: &str| finish(gobare().args(["run", elf]));
    refused("absent").exits(1).complains("cannot read absent");
    refused("Cargo.toml").exits(1).complains("not a 64-bit ELF");
    let run = finish(&mut boot("scenarios", &["--board", "rpi5"]));
    run.exits(1).complains("QEMU cannot emulate rpi5");
}

#[test]
fn keys_reach_the_guest_and_the_terminal_is_restored() {
    let mut session = Session::on_terminal(&mut boot("scenarios", &["keys"]));
    session.expect("ready");
    session.send("a\x1c\x1a\x13\r");
    session.expect("61 1c 1a 13 0d ");
    let cooked = LocalModes::ICANON | LocalModes::ECHO;
    let modes = |session: &Session| tcgetattr(session.input()).unwrap().local_modes & cooked;
    assert_eq!(modes(&session), LocalModes::empty());
    session.send("\x03");
    session.finish().exits(130);
    assert_eq!(modes(&session), cooked);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's /proc")]
fn qemu_ends_with_the_runner() {
    for signal in [Signal::TERM, Signal::HUP, Signal::KILL] {
        let scratch = tempfile::tempdir().unwrap();
        let mut session =
            Session::start(boot("scenarios", &["idle"]).env("TMPDIR", scratch.path()));
        session.expect("idle");
        let qemu = qemu_of(&session);
        session.signal(signal);
        session.finish();
        // An orphan stays a zombie until something reaps it.
        let gone = || stat(&qemu).is_none_or(|fields| fields[0] == "Z");
        wait_until(&format!("QEMU ends after {signal:?}"), gone);
        let leftovers = fs::read_dir(scratch.path()).unwrap().count();
        assert!(leftovers == 0 || signal == Signal::KILL, "after {signal:?}");
    }
}

/// The process id of the runner's one child.
fn qemu_of(session: &Session) -> String {
    let parent = session.pid().to_string();
    let names = fs::read_dir("/proc").unwrap().flatten();
    let mut names = names.filter_map(|entry| entry.file_name().into_string().ok());
    let child = names.find(|name| stat(name).is_some_and(|fields| fields[1] == parent));
    child.expect("the runner has a child")
}

/// The fields of `/proc/PID/stat` from the state on.
fn stat(pid: &str) -> Option<Vec<String>> {
    let line = fs::read_to_string(Path::new("/proc").join(pid).join("stat")).ok()?;
    let (_, fields) = line.rsplit_once(") ")?;
    Some(fields.split(' ').map(String::from).collect())
}
