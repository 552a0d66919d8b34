//! `cargo xtask bench`: gobare beside its peers, on one emulated machine.
//!
//! Each figure comes from a fresh boot, so no row inherits warm caches or garbage from another.

mod counts;
mod figures;
mod http;
mod linux;
mod machine;
mod peers;
mod record;
mod rows;
mod runtimes;
mod table;
mod wall;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

pub use peers::lint as lint_peers;
use rows::{Kind, ROWS, Row};
use runtimes::{Guest, Runtime};

#[derive(clap::Args)]
pub struct Args {
    /// The rows to measure [default: all]
    #[arg(value_delimiter = ',')]
    rows: Vec<Row>,
    /// The runtimes to measure [default: all; with --wall, gobare and go]
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["record", "check"])]
    runtimes: Vec<Runtime>,
    /// Measure wall time on one and two cores instead of counting instructions
    #[arg(long, group = "mode")]
    wall: bool,
    /// With --wall, have the host supply all of each guest's RAM before it boots
    #[arg(long, requires = "wall", conflicts_with_all = ["http", "record", "check"])]
    prealloc: bool,
    /// Compare HTTP servers in wall time, on this many cores
    #[arg(long, group = "mode", value_name = "CORES", conflicts_with_all = ["rows", "runtimes"])]
    #[arg(num_args = 0..=1, default_missing_value = "1")]
    http: Option<std::num::NonZeroUsize>,
    /// Write gobare's figures to benches/recorded.txt
    #[arg(long, group = "mode")]
    record: bool,
    /// Fail if one of gobare's figures misses its Must, or is over 5% worse than the recorded one
    #[arg(long, group = "mode")]
    check: bool,
}

pub fn execute(args: Args) -> Result<()> {
    if let Some(cores) = args.http {
        return http::compare(cores.get());
    }
    let repeatable_only = args.record || args.check;
    let mut rows = ROWS.to_vec();
    rows.retain(|row| args.rows.is_empty() || args.rows.contains(row));
    rows.retain(|row| match row.kind {
        Kind::Time | Kind::SerialTime => true,
        Kind::Worst | Kind::Memory => !args.wall,
        Kind::SpeedUp => !repeatable_only,
    });
    let dropped = args.rows.iter().find(|row| !rows.contains(row));
    if let Some(Row { name, .. }) = dropped {
        ensure!(args.wall, "{name} is too noisy to record or check");
        bail!("{name} is not measured in wall time: leave out --wall");
    }

    let mut runtimes = Runtime::value_variants().to_vec();
    runtimes.retain(|runtime| match args.runtimes.as_slice() {
        [] if repeatable_only => *runtime == Runtime::Gobare,
        [] if args.wall => matches!(runtime, Runtime::Gobare | Runtime::Go),
        [] => true,
        chosen => chosen.contains(runtime),
    });
    runtimes.retain(|runtime| rows.iter().any(|row| row.is_run_by(*runtime)));
    ensure!(
        !runtimes.is_empty(),
        "none of these runtimes has any of these rows"
    );
    let guests = runtimes.into_iter().map(Guest::build);
    let guests = guests.collect::<Result<Vec<_>>>()?;

    if args.wall {
        return wall::compare(&guests, &rows, args.prealloc);
    }
    let figures = counts::compare(&guests, &rows)?;
    if args.record {
        record::write(&rows, &figures[0])?;
    } else if args.check {
        record::check(&rows, &figures[0])?;
    }
    Ok(())
}
