//! The examples that drive devices, and the shell through a terminal.

use std::io::Write;
use std::thread;

use crate::harness::{COARSE_ICOUNT, Session, boot, finish};

const PROMPT: &str = "\n> ";

fn shell(options: &[&str]) -> Session {
    let mut session = Session::on_terminal(&mut boot("shell", options));
    session.expect(PROMPT);
    session
}

/// Types a line, and gives what is shown before the next prompt.
fn ask(shell: &mut Session, line: &str) -> String {
    shell.send(format!("{line}\r"));
    shell.expect(PROMPT)
}

#[track_caller]
fn assert_shows(shown: &str, texts: &[&str]) {
    for text in texts {
        assert!(shown.contains(text), "{text:?} is missing from:\n{shown}");
    }
}

#[test]
fn the_shell_answers_its_commands_and_reboots() {
    let shell = &mut shell(&["--cores", "2"]);
    assert_shows(&ask(shell, "mem"), &["total    1048576 KiB", "stacks"]);
    assert_shows(&ask(shell, "gomaxprocs 1"), &["was 2 and is now 1"]);
    assert_shows(&ask(shell, "gomaxprocs 3"), &["not a number from 1 to 2"]);
    assert_shows(&ask(shell, "nonsense"), &["\"nonsense\" is not a command"]);
    assert_shows(&ask(shell, "gomaxpé\x7frocz\x08s"), &["GOMAXPROCS is 1"]);
    ask(shell, "spin");
    assert_shows(
        &ask(shell, "ps"),
        &["running", "main", "runnable", "spinner"],
    );

    assert_shows(&ask(shell, "reboot"), &["gobare shell"]);
    assert_shows(&ask(shell, "gomaxprocs"), &["GOMAXPROCS is 2"]);
    shell.send("exit\r");
    shell.finish().exits(0);
}

#[test]
fn top_lists_the_busiest_goroutine_first() {
    let shell = &mut shell(&["--cores", "2", COARSE_ICOUNT]);
    ask(shell, "gomaxprocs 1");
    ask(shell, "spin");
    let top = ask(shell, "top");
    let busiest = top.lines().find(|line| line.starts_with("goroutine"));
    assert_shows(busiest.unwrap(), &["% spinner"]);
}

#[test]
fn control_backslash_shows_every_goroutine_and_the_program_goes_on() {
    let shell = &mut shell(&["--cores", "1"]);
    ask(shell, "spin");
    // This sleeps, so the spinner has begun and has a stack to show.
    ask(shell, "top");
    shell.send("\x1c");
    shell.expect("SIGQUIT: 2 goroutines");
    let main = shell.expect("[runnable] \"spinner\"");
    assert_shows(&main, &["goroutine 1 [", "\"main\"", "pc=0x", "shell::"]);
    assert_shows(
        &shell.expect("created at examples/shell.rs"),
        &["shell::spin"],
    );
    assert_shows(&ask(shell, "gomaxprocs"), &["GOMAXPROCS is 1"]);
    shell.send("\x04");
    shell.finish().exits(0);
}

#[test]
fn a_dump_leaves_out_none_of_many_goroutines() {
    let mut session = Session::start(&mut boot("slow_console", &["--boot-args", "crowd"]));
    session.expect("ready");
    session.send("\x1c");
    session.expect("SIGQUIT: 601 goroutines");
    for _ in 0..599 {
        session.expect("[chan receive]:\n\tpc=0x");
    }
}

#[test]
fn a_paste_of_64_kib_loses_no_byte_whatever_its_line_ends() {
    let lines = Vec::from_iter((0..1024).map(|line: u64| format!("{:063}", line * line * 7919)));
    let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = (lines.join("\n") + "\n").bytes().fold(0x811c_9dc5, fnv);
    let ended = lines.iter().zip(["\r", "\r\n", "\n"].iter().cycle());
    let paste: String = ended.flat_map(|(line, end)| [line, *end]).collect();

    let shell = &mut shell(&["--cores", "2"]);
    let mut keyboard = shell.input().try_clone().unwrap();
    // `top` reads nothing for a while, so the console's buffer fills.
    thread::spawn(move || write!(keyboard, "top\rsum\r{paste}\x04exit\r"));
    let run = shell.finish();
    run.exits(0).prints(&[
        &lines.join("\r\n"),
        &format!("65536 bytes, hash {hash:08x}"),
    ]);
}

#[test]
fn the_driver_wakes_each_client_at_its_second() {
    let run = finish(&mut boot("driver", &[]));
    run.exits(0);
    for seconds in 0..3 {
        let (_, rest) = run
            .stdout
            .split_once(&format!("for {seconds} s rang after "))
            .unwrap();
        let waited: u32 = rest.split(' ').next().unwrap().parse().unwrap();
        assert!(waited >= seconds, "{run}");
    }
}

#[test]
fn blinky_toggles_a_pin_of_a_pi_and_says_what_another_board_lacks() {
    let run = finish(&mut boot("blinky", &["--board", "rpi3"]));
    assert_eq!(
        run.exits(0).stdout,
        "the LED is on\nthe LED is off\n".repeat(5)
    );
    finish(&mut boot("blinky", &[]))
        .exits(1)
        .prints(&["brcm,bcm2835-gpio"]);
}

#[test]
fn the_control_loop_settles_on_its_reserved_core() {
    let run = finish(&mut boot("control_loop", &["--cores", "2"]));
    run.exits(0).prints(&[
        "1000 steps on core 1 brought the speed to 100.0",
        "jitter: median",
    ]);
}
