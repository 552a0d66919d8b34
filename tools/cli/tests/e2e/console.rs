//! The console, behind a UART that is slower than the program.

use std::process::Command;

use tempfile::TempPath;

use crate::harness::{COARSE_ICOUNT, Finished, Session, boot, changed_tree, finish};

fn scenario(name: &str, options: &[&str]) -> Command {
    let mut command = boot("slow_console", options);
    command.args(["--boot-args", name]);
    command
}

/// A Pi 3's tree in which the console has no interrupt.
fn tree_without_interrupt() -> TempPath {
    changed_tree("rpi3", "&pl011 { /delete-property/ interrupts; };")
}

fn numbered_line(number: usize) -> String {
    format!("line {number:03} {:-<90}\n", "")
}

fn numbered_lines(count: usize) -> String {
    (0..count).map(numbered_line).collect()
}

fn assert_flood_is_whole(run: &Finished) {
    run.exits(0);
    let lines = |start: &str| {
        let lines = run.stdout.lines().filter(|line| line.starts_with(start));
        Vec::from_iter(lines.map(String::from))
    };
    for writer in 0..8 {
        let expected = (0..50).map(|line| {
            let width = if line == 5 * writer { 20_000 } else { 100 };
            format!("writer {writer} {line} {:x<width$}", "")
        });
        assert!(
            expected.eq(lines(&format!("writer {writer} "))),
            "writer {writer}: {run}"
        );
    }
    let handler = lines("handler ");
    assert!(!handler.is_empty());
    assert!(
        (0..handler.len())
            .map(|run| format!("handler {run}"))
            .eq(handler.clone())
    );
    run.prints(&[&format!("\n{} handler runs\n", handler.len())]);
}

#[test]
fn prints_of_any_length_stay_whole_and_in_order() {
    assert_flood_is_whole(&finish(&mut scenario("flood", &[])));
}

#[test]
fn the_schedulers_trace_lines_stay_whole_in_a_flood() {
    let run = finish(scenario("flood", &[COARSE_ICOUNT]).env("GODEBUG", "schedtrace=50"));
    assert_flood_is_whole(&run);
    let is_known = |line: &&str| {
        line.starts_with("writer ")
            || line.contains("handler ")
            || line.starts_with("SCHED ") && line.ends_with(']')
    };
    assert_eq!(run.stdout.lines().find(|line| !is_known(line)), None);
    run.prints(&["SCHED ", "SCHED "]);
}

#[test]
fn a_console_without_an_interrupt_is_polled() {
    let tree = tree_without_interrupt();
    let options = ["--board", "rpi3", "--dtb", tree.to_str().unwrap()];
    assert_flood_is_whole(&finish(&mut scenario("flood", &options)));
    takes_every_byte(&options);
    finish(&mut scenario("deadlock", &options))
        .exits(2)
        .prints(&["all goroutines are asleep"]);
}

#[test]
fn a_goroutine_parks_while_the_buffer_is_full() {
    let run = finish(&mut scenario("parks", &["--cores", "1", "--icount"]));
    assert_eq!(run.exits(0).stdout, numbered_lines(300));
}

#[test]
fn a_handler_drops_whole_prints_instead_of_waiting_and_they_are_counted() {
    let run = finish(&mut scenario("overflow", &["--cores", "1", "--icount"]));
    let (lines, notice) = run
        .exits(0)
        .stdout
        .split_once("gobare: ")
        .expect("a notice");
    assert!(lines.starts_with(&numbered_line(0)), "{run}");
    let (mut all, mut kept) = ((0..600).map(numbered_line), lines.split_inclusive('\n'));
    assert!(
        kept.all(|line| all.any(|expected| expected == line)),
        "{run}"
    );
    let dropped = numbered_lines(600).len() - lines.len();
    assert_eq!(
        notice,
        format!("the console was full: {dropped} bytes were dropped\n")
    );
}

#[test]
fn nothing_is_lost_however_the_program_ends() {
    for (ending, status, report) in [
        ("exit", 0, ""),
        ("panic", 2, "panic: with output waiting"),
        ("deadlock", 2, "fatal error: all goroutines are asleep"),
    ] {
        let run = finish(&mut scenario(ending, &["--cores", "1", "--icount"]));
        let expected = numbered_lines(60) + report;
        assert!(run.exits(status).stdout.starts_with(&expected), "{run}");
    }
}

fn takes_every_byte(options: &[&str]) {
    let mut session = Session::start(&mut scenario("raw", options));
    session.expect("ready");
    session.send(Vec::from_iter(0..=255));
    assert_eq!(session.finish().exits(0).stdout, "readyevery byte came\n");
}

#[test]
fn in_raw_mode_every_byte_is_read() {
    takes_every_byte(&[]);
}

#[test]
fn log_records_up_to_the_level_are_printed() {
    let run = finish(&mut scenario("log", &["--cores", "1", "--icount"]));
    let (time, record) = run.exits(0).stdout.split_once(']').unwrap();
    assert!(time.starts_with("[    0."), "{run}");
    assert_eq!(record, " WARN  motor: 90 degrees\n");
}
