//! `cargo xtask lint`.

use anyhow::{Result, ensure};
use gobare_cli::process::CommandExt;

use crate::{bench, cargo};

const CHECKS: &[&str] = &[
    "fmt --all --check",
    // The kernel with its examples, tests and benchmarks; its unit tests; the host tools.
    "clippy --package gobare --all-targets --all-features -- --deny warnings",
    "clippy --package gobare --lib --profile test --target host-tuple -- --deny warnings",
    "clippy --workspace --exclude gobare --all-targets --target host-tuple -- --deny warnings",
    "doc --no-deps --package gobare --all-features",
    "doc --no-deps --workspace --exclude gobare --target host-tuple",
];

pub fn execute() -> Result<()> {
    let mut failed = Vec::new();
    for check in CHECKS {
        eprintln!("== cargo {check}");
        if let Err(error) = cargo(check).env("RUSTDOCFLAGS", "--deny warnings").run() {
            failed.push(error.to_string());
        }
    }
    eprintln!("== benches/peers");
    failed.extend(bench::lint_peers().err().map(|error| format!("{error:#}")));
    ensure!(failed.is_empty(), failed.join("\n"));
    Ok(())
}
