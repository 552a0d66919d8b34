//! What a whole program prints: fatal reports with their backtraces resolved, and whole lines.

use crate::harness::{Finished, boot, finish, line_of};

pub const SOURCE: &str = "tests/programs/scenarios.rs";

/// `FUNCTION at FILE:LINE` for the line of the guest that has the comment.
pub fn frame(function: &str, comment: &str) -> String {
    format!("scenarios::{function} at {}\n", place(SOURCE, comment))
}

/// `FILE:LINE` for the first line of the file that holds the text.
pub fn place(file: &str, text: &str) -> String {
    format!("{file}:{}", line_of(file, text))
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
