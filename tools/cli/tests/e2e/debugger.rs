//! gdb through `--gdb`.

use std::process::Command;

use gobare_cli::install;

use crate::harness::{Session, boot, example, finish, free_port};

#[test]
fn gdb_follows_a_println_from_main_to_the_uart_and_reaches_the_exit() {
    let mut gdb = Command::new(install::system("gdb-multiarch", "gdb-multiarch").unwrap());
    let port = free_port().to_string();
    let args = ["describe", "--cores", "1", "--gdb", "--gdb-port", &port];
    let mut guest = Session::start(&mut boot("scenarios", &args));

    gdb.args(["-batch", "-nx"]).arg(example("scenarios"));
    for command in [
        "set tcp connect-timeout 60",
        &format!("target remote 127.0.0.1:{port}"),
        "break scenarios::main",
        "continue",
        "delete",
        "continue",
    ] {
        gdb.args(["-ex", command]);
    }
    finish(&mut gdb).prints(&["Breakpoint 1, scenarios::main", "exited normally"]);
    guest.finish().exits(0).prints(&["1 cores"]);
}
