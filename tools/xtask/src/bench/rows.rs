//! The rows of the comparison, and gobare's targets for each.

use clap::builder::PossibleValue;

use super::runtimes::Runtime::{self, Embassy, Go, Gobare, May, Tokio};

/// What a row's figure is. Less is better, except for a speed-up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Instructions, or nanoseconds of wall time, for one operation.
    Time,
    /// The same, for work that a second core cannot help and should not hinder.
    SerialTime,
    /// The most instructions that were seen. In wall time it would measure the host's pauses.
    Worst,
    /// Bytes.
    Memory,
    /// Wall time on one core over that on two.
    SpeedUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub name: &'static str,
    pub kind: Kind,
    /// The worst figure that gobare accepts.
    pub must: f64,
    /// The figure that it works towards.
    pub aim: f64,
    /// The arguments of `cargo bench` that choose gobare's program.
    pub program: &'static str,
    peers: &'static [Runtime],
}

const ALL: &[Runtime] = &[Go, Tokio, May, Embassy];

pub const ROWS: &[Row] = &[
    row("yield", Kind::SerialTime, 150.0, 75.0, ALL),
    row("spawn", Kind::Time, 450.0, 240.0, ALL),
    row("spawn_join", Kind::SerialTime, 600.0, 270.0, ALL),
    row("pingpong", Kind::SerialTime, 600.0, 350.0, ALL),
    row("buffered", Kind::Time, 130.0, 100.0, &[Go]),
    row("select4", Kind::Time, 750.0, 300.0, &[Go, Tokio, Embassy]),
    row("mutex", Kind::Time, 390.0, 340.0, ALL),
    row("ring", Kind::SerialTime, 500.0, 250.0, &[Go, Tokio, May]),
    row("sleep", Kind::Time, 320.0, 240.0, &[Go]),
    row("skynet", Kind::Time, 1_000.0, 600.0, &[Go, Tokio]),
    row("sieve", Kind::Time, 190_000.0, 100_000.0, &[Go]),
    row("grow", Kind::Time, 40_000.0, 20_000.0, &[Go]),
    row("alloc", Kind::Time, 220.0, 100.0, &[Go]),
    row("park", Kind::Time, 2_000.0, 1_000.0, &[Go]),
    row("parked_total", Kind::Memory, 1_024.0, 600.0, &[Go]),
    row("late_median", Kind::Time, 9.5e6, 9e6, &[Go]),
    row("late_high", Kind::Time, 1_000.0, 400.0, &[]),
    Row {
        program: "--bench late_worst --features net",
        ..row("late_worst", Kind::Worst, 5_000.0, 2_000.0, &[])
    },
    row("irq_wake", Kind::Time, 400.0, 240.0, &[]),
    row("parallel", Kind::SpeedUp, 1.8, 1.95, &[Go]),
];

const fn row(
    name: &'static str,
    kind: Kind,
    must: f64,
    aim: f64,
    peers: &'static [Runtime],
) -> Row {
    Row {
        name,
        kind,
        must,
        aim,
        program: "--bench runtime",
        peers,
    }
}

impl Row {
    pub fn is_run_by(&self, runtime: Runtime) -> bool {
        runtime == Gobare || self.peers.contains(&runtime)
    }

    /// How many times better `figure` is than `other`.
    pub fn advantage(&self, figure: f64, other: f64) -> f64 {
        match self.kind {
            Kind::SpeedUp => figure / other,
            _ => other / figure,
        }
    }

    pub fn meets(&self, figure: f64, target: f64) -> bool {
        self.advantage(figure, target) >= 1.0
    }

    /// The best target that `figure` reaches.
    pub fn verdict(&self, figure: f64) -> &'static str {
        if self.meets(figure, self.aim) {
            "Aim"
        } else if self.meets(figure, self.must) {
            "Must"
        } else {
            "NEITHER"
        }
    }

    /// The figure with two decimals for a speed-up, and otherwise in groups of three digits.
    pub fn shown(&self, figure: f64) -> String {
        if self.kind == Kind::SpeedUp {
            return format!("{figure:.2}");
        }
        let mut digits = format!("{figure:.0}");
        for at in (1..digits.len()).rev().skip(2).step_by(3) {
            digits.insert(at, ',');
        }
        digits
    }
}

impl clap::ValueEnum for Row {
    fn value_variants<'a>() -> &'a [Self] {
        ROWS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.name.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_from_the_better_side() {
        let time = row("time", Kind::Time, 150.0, 75.0, &[]);
        let verdicts = [75.0, 76.0, 150.0, 151.0].map(|figure| time.verdict(figure));
        assert_eq!(verdicts, ["Aim", "Must", "Must", "NEITHER"]);
        let speed_up = row("speed-up", Kind::SpeedUp, 1.8, 1.95, &[]);
        let verdicts = [2.0, 1.8, 1.79].map(|figure| speed_up.verdict(figure));
        assert_eq!(verdicts, ["Aim", "Must", "NEITHER"]);
    }

    #[test]
    fn digits_are_grouped_in_threes() {
        let shown = [7.0, 999.0, 1e3, 123_456.0, 9.5e6].map(|figure| ROWS[0].shown(figure));
        assert_eq!(shown, ["7", "999", "1,000", "123,456", "9,500,000"]);
    }
}
