//! `cargo xtask lint`.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use gobare_cli::process::CommandExt;

use crate::{KERNEL_ON_HOST, bench, cargo, cargo_with_loom, floors, install, root};

const CHECKS: &[&str] = &[
    "fmt --all --check",
    // The kernel, with its examples, tests and benchmarks.
    "clippy --package gobare --all-targets --all-features -- --deny warnings",
    // A program that tests its own logic on a host builds the kernel there too, as an empty crate.
    "clippy --package gobare --all-features --target host-tuple -- --deny warnings",
    "clippy --workspace --exclude gobare --all-targets --target host-tuple -- --deny warnings",
    "doc --no-deps --package gobare --all-features",
    // The internal docs are the maintainer's map, so their links must hold too.
    "doc --no-deps --package gobare --all-features --document-private-items",
    "doc --no-deps --workspace --exclude gobare --target host-tuple",
];

pub fn execute() -> Result<()> {
    let mut failed = Vec::new();
    let models = cargo_with_loom(&format!(
        "clippy {KERNEL_ON_HOST} --tests -- --deny warnings"
    ));
    let checks = CHECKS.iter().copied().map(cargo).chain([models]);
    for mut check in checks.chain(outside_cargo()?) {
        eprintln!("== {}", check.shown());
        let outcome = check.env("RUSTDOCFLAGS", "--deny warnings").run();
        failed.extend(outcome.err().map(|error| error.to_string()));
    }
    eprintln!("== floors");
    failed.extend(floors::check(root())?);
    eprintln!("== benches/peers");
    failed.extend(bench::lint_peers().err().map(|error| format!("{error:#}")));
    ensure!(failed.is_empty(), failed.join("\n"));
    Ok(())
}

/// The checks of sources that belong to no Cargo target.
fn outside_cargo() -> Result<[Command; 2]> {
    let mut rustfmt = Command::new("rustfmt");
    rustfmt.args(["--check", "--edition", "2024"]);
    for file in fs::read_dir(root().join("tests/compile_fail"))? {
        rustfmt.arg(file?.path());
    }
    let mut shellcheck = Command::new(install::system("shellcheck", "shellcheck")?);
    shellcheck.arg(root().join(".ci/run"));
    Ok([rustfmt, shellcheck])
}
