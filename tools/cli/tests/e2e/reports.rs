//! What a whole program prints: fatal reports with their backtraces resolved, and whole lines.

use std::fs;

use crate::harness::{Finished, boot, compile_tree, finish, root};

pub const SOURCE: &str = "tests/programs/scenarios.rs";

/// `FUNCTION at FILE:LINE` for the line of the guest that has the comment.
pub fn frame(function: &str, comment: &str) -> String {
    format!("scenarios::{function} at {}\n", place(SOURCE, comment))
}

/// `FILE:LINE` for the first line of the file that holds the text.
pub fn place(file: &str, text: &str) -> String {
    let source = fs::read_to_string(root().join(file)).unwrap();
    let line = source.lines().position(|line| line.contains(text));
    format!("{file}:{}", line.unwrap() + 1)
}

fn fatal(scenario: &str) -> Finished {
    let run = finish(&mut boot("scenarios", &[scenario]));
    run.exits(2);
    run
}

#[test]
fn a_panic_shows_its_goroutine_and_inlined_calls() {
    let run = fatal("panic");
    run.prints(&["panic: there is no valve 7", "goroutine", "valve"]);
    run.prints(&[
        &frame("check_valve", "// the panic"),
        "inlined in ",
        &frame("open_valve", "// the inlined call"),
        "scenarios::panic_in_a_goroutine",
    ]);
}

#[test]
fn an_exception_shows_the_address_and_the_faulting_line() {
    let line = frame("read_unmapped_memory", "// the fault");
    fatal("exception").prints(&["fatal error:", "0x128", &line, "scenarios::main"]);
}

#[test]
fn an_overflow_shows_the_limit_and_the_recursion() {
    let run = fatal("overflow");
    run.prints(&["fatal error: stack overflow", "262144"]);
    run.prints(&["scenarios::recurse at", "scenarios::recurse at"]);
}

#[test]
fn a_deadlock_shows_what_is_awaited_and_where() {
    fatal("deadlock").prints(&[
        "fatal error: all goroutines are asleep - deadlock!",
        "chan receive",
        "scenarios::wait_for_nobody at",
    ]);
}

#[test]
fn lines_from_many_cores_stay_whole() {
    let run = finish(&mut boot("scenarios", &["chatter", "--cores", "4"]));
    assert_eq!(run.exits(0).stdout.lines().count(), 4 * 250, "{run}");
    for core in 0..4 {
        let prefix = format!("core {core} ");
        let lines = run.stdout.lines().filter(|line| line.starts_with(&prefix));
        let expected = (0..250).map(|line| format!("{prefix}line {line} {:?}", [core; 20]));
        assert_eq!(Vec::from_iter(lines), Vec::from_iter(expected));
    }
}

#[test]
fn a_core_that_never_arrives_is_reported_and_left_out() {
    // The third core is released through an address that it does not watch.
    let source = fs::read_to_string(root().join("boards/rpi3/qemu.dts")).unwrap();
    let tree = compile_tree(&source.replace("<0x0 0xe8>", "<0x0 0xf8>"));
    let mut command = boot("scenarios", &["describe", "--board", "rpi3", "--dtb"]);
    let run = finish(command.arg(&tree));
    run.exits(0)
        .prints(&["core 0x2", "never arrived", "3 cores, 3 procs"]);
}

#[test]
fn a_core_that_the_firmware_refuses_is_reported_and_left_out() {
    // This board's tree lists four cores however many QEMU is given.
    let args = ["describe", "--board", "zcu102", "--qemu-args", "-smp 3"];
    let run = finish(&mut boot("scenarios", &args));
    run.exits(0)
        .prints(&["core 0x3", "left out", "3 cores, 3 procs"]);
}
