//! What a whole program prints: fatal reports with their backtraces resolved, and whole lines.

use crate::harness::{Finished, Session, boot, finish, line_of};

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

#[test]
fn a_fatal_hook_can_print_even_if_the_error_came_inside_a_print() {
    let run = finish(&mut boot(
        "scenarios",
        &["hook-prints", "overflow-in-print"],
    ));
    run.exits(2)
        .prints(&["motor off\n", "fatal error: stack overflow", "descend"]);
}

#[test]
fn an_error_is_reported_however_its_hook_ends() {
    let first = "panic: there is no valve 7";
    for (hook, status, second) in [
        ("hook-panics", 2, "panic: the hook failed"),
        ("hook-overflows", 2, "stack overflow on the system stack"),
        ("hook-exits", 7, ""),
    ] {
        let run = finish(&mut boot("scenarios", &[hook, "panic"]));
        run.exits(status)
            .prints(&[first, "scenarios::panic_in_a_goroutine", second]);
    }
    let run = finish(&mut boot("scenarios", &["hook-panics", "exception"]));
    run.exits(2).prints(&["0x128", "panic: the hook failed"]);
    // The overflow writes over the record of an error that was itself on the system stack.
    let run = finish(&mut boot("scenarios", &["hook-overflows", "exception"]));
    run.exits(2).prints(&["stack overflow on the system stack"]);
}

#[test]
fn prints_that_cannot_wait_are_whole_or_counted_even_inside_each_other() {
    let run = finish(&mut boot("scenarios", &["masked-prints"]));
    let notice = "gobare: the console was full: 20001 bytes were dropped";
    let expected = format!("inner 1\nouter middle end\n{:x<12000}\n{notice}\n", "");
    assert_eq!(run.exits(0).stdout, expected);
}

#[test]
fn long_prints_and_dumps_go_on_after_a_refusal() {
    let run = finish(&mut boot("scenarios", &["refused", "--memory", "16M"]));
    run.exits(0).prints(&[
        &format!("{:x<5000}\n", ""),
        "SIGQUIT: 1 goroutines",
        "goroutine 1 [join]",
        "scenarios::print_after_a_refusal",
    ]);
}

#[test]
fn a_second_control_backslash_gets_a_dump_past_urgent_goroutines() {
    let mut session = Session::start(&mut boot("scenarios", &["hogs", "--cores", "1"]));
    session.expect("hogging");
    session.send("\x1c\x1c");
    session.expect("SIGQUIT: ");
    session.expect("\"hog\":");
}
