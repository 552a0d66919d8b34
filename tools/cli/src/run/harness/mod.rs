//! Runs a test binary as Cargo's own harness would, with one boot for each test.
#![forbid(unsafe_code)]

mod report;
mod spec;
mod verdict;

use std::io::{self, Write};
use std::num::{NonZeroU32, NonZeroUsize};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Result, ensure};

use super::guest::{Input, Launcher};
use super::options::Options;
use crate::process::Interrupted;
use report::{Outcome, Report, Totals};
use spec::Test;
pub use spec::read_tests;
use verdict::{Verdict, judge};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The options of Cargo's own harness, and `--passes`.
#[derive(Debug, clap::Args)]
#[group(id = "harness")]
pub struct Args {
    /// List the tests instead of running them
    #[arg(long)]
    pub list: bool,
    /// Match whole names only
    #[arg(long)]
    exact: bool,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Run only the ignored tests
    #[arg(long, conflicts_with = "include_ignored")]
    ignored: bool,
    /// Run the ignored tests too
    #[arg(long)]
    include_ignored: bool,
    /// Show each test's console as it runs, one test at a time
    #[arg(long, visible_alias = "nocapture")]
    no_capture: bool,
    /// Show the console of passing tests too
    #[arg(long)]
    show_output: bool,
    /// How many guests run at once [default: the host's cores]
    #[arg(long, env = "RUST_TEST_THREADS", value_name = "N")]
    test_threads: Option<NonZeroUsize>,
    /// Run the tests this many times, going on after failures
    #[arg(long, value_name = "N")]
    passes: Option<NonZeroU32>,
    /// Show how long each test took
    #[arg(long)]
    report_time: bool,
    /// One character a test, as `--format terse`
    #[arg(long, short)]
    quiet: bool,
    /// A line or a character for each test
    #[arg(long, value_parser = ["pretty", "terse"], default_value = "pretty")]
    format: String,
    /// When to colour the verdicts
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
    // Cargo passes this to every target of `cargo bench`, where tests are not run.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn selects(&self, test: &Test, filters: &[String]) -> bool {
        let matches = |filter: &String| match self.exact {
            true => test.name == *filter,
            false => test.name.contains(filter.as_str()),
        };
        (filters.is_empty() || filters.iter().any(matches))
            && !self.skip.iter().any(matches)
            && (!self.ignored || test.ignore.is_some())
    }

    fn terse(&self) -> bool {
        self.quiet || self.format == "terse"
    }
}

pub fn execute(
    launcher: &Launcher,
    mut tests: Vec<Test>,
    filters: &[String],
    options: &Options,
    args: &Args,
) -> Result<ExitCode> {
    let total = tests.len();
    tests.retain(|test| args.selects(test, filters));
    if args.list {
        report::list(&tests, args)?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        tests.len() <= 1 || (options.trace.is_none() && !options.gdb),
        "--trace and --gdb take one test, but {} match: give its name and --exact",
        tests.len()
    );
    let mut totals = Totals::default();
    for _ in 0..args.passes.map_or(1, NonZeroU32::get) {
        let mut report = Report::begin(tests.len(), total - tests.len(), args)?;
        run_all(launcher, &tests, options, args, &mut report)?;
        report.end(&mut totals)?;
    }
    totals.end(args)
}

fn run_all<'a>(
    launcher: &Launcher,
    tests: &'a [Test],
    options: &Options,
    args: &Args,
    report: &mut Report<'a>,
) -> Result<()> {
    // Guests cannot share a console or a forwarded port.
    let threads = match args.no_capture || !options.forward.is_empty() {
        true => 1,
        false => {
            (args.test_threads.or(thread::available_parallelism().ok())).map_or(1, usize::from)
        }
    };
    let run = |test| run(launcher, test, options, args);
    if threads == 1 {
        return (tests.iter()).try_for_each(|test| report.add(test, run(test)?));
    }
    let next = AtomicUsize::new(0);
    let take = || tests.get(next.fetch_add(1, Ordering::Relaxed));
    thread::scope(|scope| {
        let (outcomes, finished) = mpsc::channel();
        for outcomes in vec![outcomes; threads.min(tests.len())] {
            scope.spawn(move || {
                iter::from_fn(take).try_for_each(|test| outcomes.send((test, run(test))).ok())
            });
        }
        (finished.into_iter()).try_for_each(|(test, outcome)| report.add(test, outcome?))
    })
}

fn run(launcher: &Launcher, test: &Test, options: &Options, args: &Args) -> Result<Outcome> {
    Interrupted::check()?;
    let started = Instant::now();
    let mut console = Capture {
        bytes: Vec::new(),
        echo: args.no_capture,
    };
    let verdict = match reason_to_ignore(launcher, test, options, args) {
        Some(reason) => Verdict::Ignored(reason),
        None => {
            let ending =
                launcher.boot(&machine_for(test, options), Input::Nothing, &mut console)?;
            judge(test, ending, &String::from_utf8_lossy(&console.bytes))
        }
    };
    if args.no_capture {
        console.bytes.clear();
    }
    Ok(Outcome {
        verdict,
        console: console.bytes,
        took: started.elapsed(),
    })
}

/// A test that names its cores or memory is not run on a machine that was given others.
fn reason_to_ignore(
    launcher: &Launcher,
    test: &Test,
    options: &Options,
    args: &Args,
) -> Option<String> {
    let cores = options.cores.map(NonZeroU32::get).or(launcher.board.cores);
    if let Some((needed, given)) = test.cores.zip(cores)
        && needed.get() != given
    {
        return Some(format!("needs --cores {needed}"));
    }
    if let Some((needed, given)) = test.memory.zip(options.memory.or(launcher.board.memory))
        && needed != given
    {
        return Some(format!("needs --memory {needed}"));
    }
    let wanted = args.ignored || args.include_ignored;
    let marked = test.ignore.clone().filter(|_| !wanted);
    marked.or(args.bench.then(String::new))
}

fn machine_for(test: &Test, options: &Options) -> Options {
    let mut options = options.clone();
    options.cores = test.cores.or(options.cores);
    options.memory = test.memory.or(options.memory);
    options.icount |= test.icount;
    options.boot_args.extend(test.boot_args.clone());
    (options.boot_args).push(format!("gobare.test={}", test.index));
    if options.timeout.is_none() && !options.gdb {
        options.timeout = Some(test.timeout.unwrap_or(DEFAULT_TIMEOUT));
    }
    options
}

/// Keeps a test's console, and with `echo` also shows it as it comes.
struct Capture {
    bytes: Vec<u8>,
    echo: bool,
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.echo {
            io::stdout().write_all(bytes)?;
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
