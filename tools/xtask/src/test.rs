//! `cargo xtask test`: every kind of test, in parts that can be run alone.

use std::process::Command;
use std::time::Instant;
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use gobare_cli::process::CommandExt;

use crate::{KERNEL_ON_HOST, cargo, cargo_with_loom, install};

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all but qemu10]
    parts: Vec<Part>,
    /// Name filters and options for the test harnesses
    #[arg(last = true)]
    harness: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Unit and property tests of the kernel's algorithms and of the host tools
    Host,
    /// Model checks of the lock-free protocols
    Loom,
    /// The guest suite on QEMU's virt machine
    Guest,
    /// The guest suite on one and two cores, with every stack packed whenever it parks
    Packed,
    /// The guest suite, optimised as firmware is
    Release,
    /// The examples in the API's documentation
    Doc,
    /// A short set of guest tests on each emulated board, with junk in RAM; a filter replaces it
    Boards,
    /// The host tool and whole programs, driven from outside
    E2e,
    /// The guest suite on QEMU 10, which is fetched if the system's QEMU is older
    Qemu10,
}

pub const GUEST_SUITE: &str = "test --package gobare --all-features --test guest --";

/// Every emulated board, entry level and kind of core, each at least once.
const BOARDS: &[&str] = &[
    "--board qemu-virt --entry el2 --cpu cortex-a76",
    "--board qemu-virt-gicv2 --entry el1 --cpu cortex-a53",
    "--board qemu-virt-gicv2 --entry el2 --cpu cortex-a72",
    "--board rpi3",
    "--board zcu102 --entry el1",
    "--board zcu102 --entry el2",
];

/// The guest tests that depend most on the board: its cores, timer and interrupt controller.
const SHORT_SET: &str = "smoke::";

impl Part {
    /// Each command ends in the harness's arguments, so more can follow.
    fn commands(self, harness: &[String]) -> Result<Vec<Command>> {
        Ok(match self {
            Self::Host => vec![
                cargo(&format!("test {KERNEL_ON_HOST} --no-fail-fast --")),
                cargo(
                    "test --workspace --exclude gobare --lib --bins --test uart_drivers \
                     --no-fail-fast --target host-tuple --",
                ),
            ],
            Self::Loom => {
                let words = format!("test {KERNEL_ON_HOST} --no-fail-fast -- loom");
                vec![cargo_with_loom(&words)]
            }
            Self::Guest => vec![cargo(GUEST_SUITE)],
            Self::Packed => {
                let suite = format!("{GUEST_SUITE} --boot-args gobare.pack=always --cores");
                Vec::from([1, 2].map(|cores| cargo(&format!("{suite} {cores}"))))
            }
            Self::Release => vec![cargo(&GUEST_SUITE.replacen("test", "test --release", 1))],
            Self::Doc => {
                let mut doc = cargo("test --package gobare --all-features --doc --");
                // Rustdoc refuses the runner's options.
                doc.env("GOBARE_TIMEOUT", "60");
                vec![doc]
            }
            Self::Boards => {
                let has_filter = harness.first().is_some_and(|word| !word.starts_with('-'));
                let set = if has_filter { "" } else { SHORT_SET };
                let on = |board| cargo(&format!("{GUEST_SUITE} {board} --junk {set}"));
                BOARDS.iter().map(on).collect()
            }
            Self::E2e => {
                let mut e2e = cargo("test --package gobare-cli --test e2e --target host-tuple --");
                // The tests that need Linux's device trees are marked `#[ignore]`.
                let has_trees = env::var_os("LINUX_DTBS").is_some_and(|folder| !folder.is_empty());
                let is_chosen = |word: &String| word == "--ignored" || word == "--include-ignored";
                if has_trees && !harness.iter().any(is_chosen) {
                    e2e.arg("--include-ignored");
                }
                vec![e2e]
            }
            Self::Qemu10 => {
                let qemu = install::qemu_10()?;
                let folder = qemu.parent().context("QEMU is in no folder")?.to_owned();
                let path = env::var_os("PATH").unwrap_or_default();
                let path = env::join_paths(iter::once(folder).chain(env::split_paths(&path)))?;
                let mut suite = cargo(GUEST_SUITE);
                suite.env("PATH", path);
                vec![suite]
            }
        })
    }
}

pub fn execute(args: Args) -> Result<()> {
    let mut parts = args.parts;
    if parts.is_empty() {
        // The default must pass with only the system's QEMU.
        parts.extend(
            Part::value_variants()
                .iter()
                .filter(|&&part| part != Part::Qemu10),
        );
    }
    let mut summary = String::new();
    let mut failed = Vec::new();
    for part in parts {
        let (started, failed_before) = (Instant::now(), failed.len());
        let name = format!("{part:?}").to_lowercase();
        for mut command in part.commands(&args.harness)? {
            eprintln!("== {name}: {}", command.args(&args.harness).shown());
            failed.extend(command.run().err().map(|error| error.to_string()));
        }
        let passed = failed.len() == failed_before;
        let verdict = if passed { "ok" } else { "FAILED" };
        let seconds = started.elapsed().as_secs();
        summary += &format!("{name:8} {verdict:6} {seconds:4} s\n");
    }
    eprint!("\n{summary}");
    ensure!(failed.is_empty(), failed.join("\n"));
    Ok(())
}
