//! Execution traces: collecting them from a console, and `gobare trace`.
//!
//! ```text
//! console -> filter -> recording -> convert -> Go's format -> perfetto, pprof
//! ```
#![forbid(unsafe_code)]

mod collect;
mod convert;
mod filter;
mod go;
pub mod perfetto;
pub mod pprof;
mod progress;
mod recording;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
pub use collect::{Collector, Report};
pub use convert::Resolve;
use prost::Message;

use crate::output::save;

/// The arguments of `gobare trace`.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("output").required(true).multiple(true))]
pub struct Args {
    /// A trace that `gobare run --trace` or `gobare monitor` saved
    pub file: PathBuf,
    /// Write the timeline here, for ui.perfetto.dev
    #[arg(long, value_name = "OUT", group = "output")]
    pub perfetto: Option<PathBuf>,
    /// Write the CPU profile here, for `go tool pprof`
    #[arg(long, value_name = "OUT", group = "output")]
    pub pprof: Option<PathBuf>,
}

/// Converts a saved trace.
pub fn execute(args: Args) -> Result<ExitCode> {
    let cannot_read = || format!("cannot read {}", args.file.display());
    let bytes = fs::read(&args.file).with_context(cannot_read)?;
    let trace = go::Trace::parse(&bytes).with_context(cannot_read)?;
    for out in args.perfetto.iter().chain(&args.pprof) {
        let is_input = out.canonicalize().ok() == args.file.canonicalize().ok();
        ensure!(
            !is_input,
            "{} is the trace itself: name another file for the output",
            out.display()
        );
    }
    if let Some(out) = &args.perfetto {
        save(out, |file| perfetto::write(&trace, file))?;
    }
    if let Some(out) = &args.pprof {
        let profile = pprof::cpu_profile(&trace).encode_to_vec();
        save(out, |file| file.write_all(&profile))?;
        eprintln!(
            "trace: saved {} in {}",
            plural(trace.samples.len() as u64, "CPU sample"),
            out.display()
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
