//! A machine without QEMU, made of a `PATH` that holds only a stand-in package manager.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gobare_cli::install;

use crate::harness::{boot, finish};

const INSTALL: &str = "install -qq --no-install-recommends qemu-system-arm";

#[test]
fn missing_qemu_is_installed_or_its_command_is_printed() {
    let folder = tempfile::tempdir().unwrap();
    let (bin, qemu) = (folder.path(), install::qemu().unwrap());
    let script = |name: &str, body: &str| {
        fs::write(bin.join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    };
    let run = |forbidden: &str| {
        let mut command = boot("scenarios", &["exit"]);
        command.envs([("PATH", bin), ("XDG_CACHE_HOME", bin), ("QEMU", &qemu)]);
        finish(command.env("GOBARE_NO_INSTALL", forbidden))
    };
    run("0").exits(1).complains("package qemu-system-arm");

    script("sudo", r#"[ "$1" = -n ] || exec "$@""#);
    script("apt-get", "echo 'the mirror is down'; exit 100");
    let failed = run("0");
    failed.exits(1).complains("the mirror is down");
    failed.complains(&format!("apt-get {INSTALL}\n"));

    let link = format!(r#"[ "$*" != "{INSTALL}" ] || /bin/ln -s "$QEMU" "$PATH""#);
    script("apt-get", &link);
    run("1").exits(1).complains(&format!("apt-get {INSTALL}\n"));
    run("0").exits(42);
}
