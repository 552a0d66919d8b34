//! gdb through `--gdb`.

use std::process::Command;

use gobare_cli::install;

use crate::harness::{Session, boot, example, finish, free_port};
use crate::reports::{SOURCE, place};

#[test]
fn gdb_follows_a_println_from_main_to_the_uart_and_reaches_the_exit() {
    let mut gdb = Command::new(install::system("gdb-multiarch", "gdb-multiarch").unwrap());
    let port = free_port().to_string();
    let args = ["describe", "--cores", "1", "--gdb", "--gdb-port", &port];
    let mut guest = Session::start(&mut boot("scenarios", &args));

    let println = place(SOURCE, "// the println");
    let uart = place("src/machine/uart/pl011.rs", "fn try_write");
    gdb.args(["-batch", "-nx"]).arg(example("scenarios"));
    for command in [
        "set tcp connect-timeout 60",
        &format!("target remote 127.0.0.1:{port}"),
        "tbreak scenarios::main",
        "continue",
        &format!("tbreak {println}"),
        "continue",
        "step",
        &format!("tbreak {uart}"),
        "continue",
        "backtrace",
        "next",
        "next",
        "continue",
    ] {
        gdb.args(["-ex", command]);
    }
    finish(&mut gdb).exits(0).prints(&[
        "breakpoint 1, scenarios::main",
        "breakpoint 2, scenarios::describe",
        "breakpoint 3, gobare::machine::uart::pl011",
        "gobare::console::",
        &println,
        "write(DATA",
        "exited normally",
    ]);
    guest.finish().exits(0).prints(&["1 cores"]);
}
