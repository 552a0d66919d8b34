//! Test results in the words of Cargo's own harness, which people and tools already read.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ColorChoice;

use super::Args;
use super::spec::Test;
use super::verdict::Verdict;

/// The status with which Cargo's harness reports a failure.
const TESTS_FAILED: u8 = 101;
const RED: u8 = 31;
const GREEN: u8 = 32;
const YELLOW: u8 = 33;

pub struct Outcome {
    pub verdict: Verdict,
    pub console: Vec<u8>,
    pub took: Duration,
}

/// One pass over the tests.
pub struct Report<'a> {
    args: &'a Args,
    started: Instant,
    passed: Vec<(&'a Test, Vec<u8>)>,
    failed: Vec<(&'a Test, Vec<u8>)>,
    ignored: usize,
    /// How many of `passed` were cut short.
    cut_short: usize,
    /// In the terse format, the lines of skipped and cut-short tests, which precede the summary.
    deferred_lines: Vec<String>,
    filtered_out: usize,
}

/// The passes so far.
#[derive(Default)]
pub struct Totals<'a> {
    passes: u32,
    boots: usize,
    cut_short: usize,
    /// Each with the number of its pass.
    failures: Vec<(u32, &'a Test)>,
}

pub fn list(tests: &[Test], args: &Args) -> Result<()> {
    let mut out = io::stdout();
    for test in tests {
        writeln!(out, "{}: test", test.name)?;
    }
    if !args.terse() {
        writeln!(out, "\n{}, 0 benchmarks", counted(tests.len()))?;
    }
    Ok(())
}

impl<'a> Report<'a> {
    pub fn begin(tests: usize, filtered_out: usize, args: &'a Args) -> Result<Self> {
        writeln!(io::stdout(), "\nrunning {}", counted(tests))?;
        Ok(Self {
            args,
            started: Instant::now(),
            passed: Vec::new(),
            failed: Vec::new(),
            ignored: 0,
            cut_short: 0,
            deferred_lines: Vec::new(),
            filtered_out,
        })
    }

    pub fn add(&mut self, test: &'a Test, mut outcome: Outcome) -> Result<()> {
        let has_note = matches!(outcome.verdict, Verdict::CutShort(_) | Verdict::Skipped(_));
        let (letter, word, colour) = match outcome.verdict {
            Verdict::Passed => {
                self.passed.push((test, outcome.console));
                (".", "ok".into(), GREEN)
            }
            Verdict::CutShort(note) => {
                self.passed.push((test, outcome.console));
                self.cut_short += 1;
                (".", format!("ok (cut short: {note})"), YELLOW)
            }
            Verdict::Failed(why) => {
                if outcome.console.last().is_some_and(|&byte| byte != b'\n') {
                    outcome.console.push(b'\n');
                }
                writeln!(outcome.console, "note: {why}")?;
                self.failed.push((test, outcome.console));
                ("F", "FAILED".into(), RED)
            }
            Verdict::Ignored(why) | Verdict::Skipped(why) => {
                self.ignored += 1;
                let comma = if why.is_empty() { "" } else { ", " };
                ("i", format!("ignored{comma}{why}"), YELLOW)
            }
        };
        let mode = test.should_panic.as_ref().map_or("", |_| " - should panic");
        let mut line = format!("test {}{mode} ... {}", test.name, self.paint(&word, colour));
        if self.args.report_time {
            line += &format!(" <{:.3}s>", outcome.took.as_secs_f64());
        }
        let mut out = io::stdout().lock();
        if !self.args.terse() {
            return Ok(writeln!(out, "{line}")?);
        }
        self.deferred_lines.extend(has_note.then_some(line));
        write!(out, "{}", self.paint(letter, colour))?;
        Ok(out.flush()?)
    }

    pub fn end(mut self, totals: &mut Totals<'a>) -> Result<()> {
        let mut out = io::stdout().lock();
        if !self.deferred_lines.is_empty() {
            writeln!(out, "\n\n{}", self.deferred_lines.join("\n"))?;
        }
        if self.args.show_output {
            details(&mut out, "successes", &mut self.passed)?;
        }
        let (word, colour) = if self.failed.is_empty() {
            ("ok", GREEN)
        } else {
            details(&mut out, "failures", &mut self.failed)?;
            ("FAILED", RED)
        };
        writeln!(
            out,
            "\ntest result: {}. {} passed; {} failed; {} ignored; 0 measured; {} filtered out{}; \
             finished in {:.2}s\n",
            self.paint(word, colour),
            self.passed.len(),
            self.failed.len(),
            self.ignored,
            self.filtered_out,
            cut_short_clause(self.cut_short),
            self.started.elapsed().as_secs_f64()
        )?;

        totals.passes += 1;
        totals.cut_short += self.cut_short;
        totals.boots += self.passed.len() + self.failed.len();
        let failures = self.failed.iter().map(|&(test, _)| (totals.passes, test));
        totals.failures.extend(failures);
        if let Some(wanted) = self.args.passes {
            let (passes, boots, failed) = (totals.passes, totals.boots, totals.failures.len());
            writeln!(
                out,
                "pass {passes} of {wanted}: {failed} of {boots} boots have failed{}",
                cut_short_clause(totals.cut_short)
            )?;
        }
        Ok(())
    }

    fn paint(&self, text: &str, colour: u8) -> String {
        let coloured = match self.args.color {
            ColorChoice::Auto => io::stdout().is_terminal(),
            choice => choice == ColorChoice::Always,
        };
        match coloured {
            true => format!("\x1b[{colour}m{text}\x1b[0m"),
            false => text.into(),
        }
    }
}

impl Totals<'_> {
    pub fn end(self, args: &Args) -> Result<ExitCode> {
        if self.failures.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        if args.passes.is_some() {
            for (pass, test) in self.failures {
                writeln!(io::stdout(), "    {} in pass {pass}", test.name)?;
            }
        }
        Ok(TESTS_FAILED.into())
    }
}

fn details(out: &mut impl Write, heading: &str, tests: &mut [(&Test, Vec<u8>)]) -> io::Result<()> {
    tests.sort_by_key(|(test, _)| &test.name);
    writeln!(out, "\n{heading}:\n")?;
    for (test, console) in tests.iter().filter(|(_, console)| !console.is_empty()) {
        writeln!(out, "---- {} stdout ----", test.name)?;
        out.write_all(console)?;
        writeln!(out)?;
    }
    writeln!(out, "\n{heading}:")?;
    (tests.iter()).try_for_each(|(test, _)| writeln!(out, "    {}", test.name))
}

/// Empty if there are none, so that the summary is then exactly that of Cargo's harness.
fn cut_short_clause(tests: usize) -> String {
    match tests {
        0 => String::new(),
        _ => format!("; {tests} cut short"),
    }
}

fn counted(tests: usize) -> String {
    format!("{tests} test{}", if tests == 1 { "" } else { "s" })
}
