//! gobare's recorded figures, which guard against regressions.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::figures::{self, Figures};
use super::rows::{ROWS, Row};

const FILE: &str = "benches/recorded.txt";
const HEADING: &str =
    "# Written by `cargo xtask bench --record`; read by `cargo xtask bench --check`.\n";
const TOLERANCE_PERCENT: f64 = 5.0;

/// Records the figures of `rows`. Other rows keep theirs.
pub fn write(rows: &[Row], measured: &Figures) -> Result<()> {
    let path = crate::root().join(FILE);
    let mut figures = if path.exists() {
        read()?
    } else {
        Figures::new()
    };
    figures.extend(rows.iter().map(|row| (row.name.into(), measured[row.name])));
    fs::write(path, render(&figures)).with_context(|| format!("cannot write {FILE}"))?;
    println!("\nRecorded in {FILE}.");
    Ok(())
}

pub fn check(rows: &[Row], measured: &Figures) -> Result<()> {
    let recorded = read()?;
    let failures = rows
        .iter()
        .flat_map(|row| failures(row, measured[row.name], &recorded));
    let failures = failures.collect::<Vec<_>>();
    ensure!(failures.is_empty(), failures.join("\n"));
    println!(
        "\nEvery row meets its Must, and none is over {TOLERANCE_PERCENT}% worse than in {FILE}."
    );
    Ok(())
}

fn failures(row: &Row, figure: f64, recorded: &Figures) -> Vec<String> {
    let found = format!("{} is {}", row.name, row.shown(figure));
    let mut failures = Vec::new();
    if !row.meets(figure, row.must) {
        failures.push(format!(
            "{found}, which misses its Must of {}",
            row.shown(row.must)
        ));
    }
    match recorded.get(row.name) {
        None => failures.push(format!("{found}, but {FILE} lacks it: run with --record")),
        Some(&before) if figure * 100.0 > before * (100.0 + TOLERANCE_PERCENT) => {
            let percent = (figure / before - 1.0) * 100.0;
            let before = row.shown(before);
            failures.push(format!(
                "{found}, {percent:.1}% worse than the recorded {before}"
            ));
        }
        Some(_) => {}
    }
    failures
}

fn read() -> Result<Figures> {
    let text = fs::read_to_string(crate::root().join(FILE));
    let text = text.with_context(|| format!("cannot read {FILE}, which --record writes"))?;
    parse(&text).with_context(|| format!("in {FILE}"))
}

fn parse(text: &str) -> Result<Figures> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    figures::parse(lines.filter(|line| !line.is_empty() && !line.starts_with('#')))
}

fn render(figures: &Figures) -> String {
    let mut text = String::from(HEADING);
    for Row { name, .. } in ROWS {
        if let Some(figure) = figures.get(*name) {
            _ = writeln!(text, "{name} {figure}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_reads_back_however_it_was_saved() {
        let figures = Figures::from([("yield".into(), 80.0), ("late_median".into(), 9e6)]);
        let text = render(&figures);
        let from_windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        assert_eq!(parse(&text).unwrap(), figures);
        assert_eq!(parse(&from_windows).unwrap(), figures);
    }

    #[test]
    fn a_row_fails_past_the_tolerance_or_its_must() {
        let mut row = ROWS[0];
        row.must = 150.0;
        let against = |figure, before| failures(&row, figure, &[(row.name.into(), before)].into());
        assert!(against(50.0, 100.0).is_empty());
        assert!(against(105.0, 100.0).is_empty());
        assert_eq!(
            against(106.0, 100.0),
            ["yield is 106, 6.0% worse than the recorded 100"]
        );
        assert_eq!(
            against(151.0, 151.0),
            ["yield is 151, which misses its Must of 150"]
        );
        assert!(failures(&row, 80.0, &Figures::new())[0].contains("--record"));
    }
}
