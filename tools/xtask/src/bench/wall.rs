//! The comparison in wall time, which includes the cost of barriers, exceptions and waking a core.
//!
//! The host's speed drifts, so the runtimes take turns, and a ratio is the median of those of each
//! round rather than the ratio of two medians.

use anyhow::Result;

use super::machine::Clock;
use super::rows::{Kind, Row};
use super::runtimes::{Guest, Runtime};
use super::table::{self, Table};

pub const ROUNDS: usize = 5;
/// gobare should be at least this many times as fast as Go.
const LEAD_OVER_GO: f64 = 2.0;
/// A second core should make serial work take at most this many times as long.
const SERIAL_SLOWDOWN: f64 = 1.3;

/// A figure from each round.
pub type Samples = [f64; ROUNDS];

pub fn compare(guests: &[Guest], rows: &[Row], prealloc: bool) -> Result<()> {
    let title = format!(
        "Nanoseconds of wall time (parallel: speed-up), as the median of {ROUNDS} paired runs.\n\
        In brackets, how many times better gobare is; against Go it should be {LEAD_OVER_GO}.\n\
        Serial work should take gobare at most {SERIAL_SLOWDOWN} times as long on two cores as on one."
    );
    let mut columns = vec![("Cores".into(), 0)];
    columns.extend(table::guest_columns(guests));
    columns.extend([("Two / one".into(), 0), ("Meets".into(), 7)]);
    let table = Table::start(&title, columns);
    for row in rows {
        let core_counts: &[usize] = if row.kind == Kind::SpeedUp {
            &[2]
        } else {
            &[1, 2]
        };
        let results = sample(guests, row, core_counts, prealloc)?;
        for (cores, result) in core_counts.iter().zip(&results) {
            let ours = result.of(Runtime::Gobare);
            let advantage = |runtime| {
                let theirs = result.of(runtime).filter(|_| runtime != Runtime::Gobare)?;
                Some(paired(ours?, theirs, |ours, theirs| {
                    row.advantage(ours, theirs)
                }))
            };
            let on_one = results[0]
                .of(Runtime::Gobare)
                .filter(|_| *cores == 2 && row.kind != Kind::SpeedUp);
            let slowdown = ours
                .zip(on_one)
                .map(|(two, one)| paired(two, one, |two, one| two / one));

            let mut cells = vec![cores.to_string()];
            cells.extend(guests.iter().map(|guest| {
                let figure = result
                    .of(guest.runtime)
                    .map(|samples| row.shown(median(samples)));
                table::cell(figure.unwrap_or_default(), advantage(guest.runtime))
            }));
            cells.push(
                slowdown
                    .map(|ratio| format!("{ratio:.2}"))
                    .unwrap_or_default(),
            );
            cells.extend(
                ours.map(|ours| {
                    verdict(row, median(ours), advantage(Runtime::Go), slowdown).into()
                }),
            );
            table.print(row.name, cells);
        }
    }
    Ok(())
}

/// The samples of each runtime that has the row, on one number of cores.
#[derive(Clone)]
struct Results(Vec<(Runtime, Samples)>);

impl Results {
    fn of(&self, wanted: Runtime) -> Option<Samples> {
        let found = self.0.iter().find(|(runtime, _)| *runtime == wanted);
        found.map(|(_, samples)| *samples)
    }
}

fn sample(
    guests: &[Guest],
    row: &Row,
    core_counts: &[usize],
    prealloc: bool,
) -> Result<Vec<Results>> {
    let guests = guests.iter().filter(|guest| row.is_run_by(guest.runtime));
    let blank = guests.clone().map(|guest| (guest.runtime, [0.0; ROUNDS]));
    let mut results = vec![Results(blank.collect()); core_counts.len()];
    for round in 0..ROUNDS {
        for (&cores, result) in core_counts.iter().zip(&mut results) {
            for (guest, (_, samples)) in guests.clone().zip(&mut result.0) {
                samples[round] = guest.measure(row, Clock::Wall { cores, prealloc })?[row.name];
            }
        }
    }
    Ok(results)
}

fn verdict(row: &Row, figure: f64, lead: Option<f64>, slowdown: Option<f64>) -> &'static str {
    let hindered = slowdown.is_some_and(|ratio| ratio > SERIAL_SLOWDOWN);
    match (row.kind, lead) {
        (Kind::SpeedUp, _) => row.verdict(figure),
        (Kind::SerialTime, _) if hindered => "NO",
        (_, Some(lead)) if lead < LEAD_OVER_GO => "NO",
        (_, Some(_)) => "yes",
        (_, None) => "",
    }
}

pub fn paired(first: Samples, second: Samples, ratio: impl Fn(f64, f64) -> f64) -> f64 {
    median(std::array::from_fn(|round| {
        ratio(first[round], second[round])
    }))
}

pub fn median(mut samples: Samples) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[ROUNDS / 2]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::rows::ROWS;

    #[test]
    fn pairing_cancels_the_hosts_drift() {
        // The host slows down tenfold between the two runs of the third round.
        let ours = [1.0, 1.0, 1.0, 10.0, 10.0];
        let theirs = [3.0, 3.0, 30.0, 30.0, 30.0];
        assert_eq!(paired(ours, theirs, |ours, theirs| theirs / ours), 3.0);
    }

    #[test]
    fn only_serial_rows_must_be_as_fast_on_two_cores() {
        let of_kind = |kind| ROWS.iter().find(|row| row.kind == kind).unwrap();
        let judge = |kind, lead, slowdown| verdict(of_kind(kind), 1.0, Some(lead), Some(slowdown));
        assert_eq!(judge(Kind::SerialTime, 2.0, 1.3), "yes");
        assert_eq!(judge(Kind::SerialTime, 2.0, 1.4), "NO");
        assert_eq!(judge(Kind::Time, 2.0, 1.4), "yes");
        assert_eq!(judge(Kind::Time, 1.9, 1.0), "NO");
    }
}
