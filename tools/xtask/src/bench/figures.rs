//! The lines in which guests report: `BENCH <row> <value> <unit>`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

/// Figures by the name of their row.
pub type Figures = BTreeMap<String, f64>;

/// The figures among a guest's console output.
pub fn from_console(console: &str) -> Result<Figures> {
    let lines = console.lines();
    parse(lines.filter_map(|line| line.strip_prefix("BENCH ")))
}

/// Reads lines that start with a row's name and its figure.
pub fn parse<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Figures> {
    let mut figures = Figures::new();
    for line in lines {
        let mut words = line.split_whitespace();
        let (Some(name), Some(value)) = (words.next(), words.next()) else {
            bail!("`{line}` is not a name and a figure");
        };
        let figure = value.parse::<f64>().ok();
        let figure = figure.filter(|figure| figure.is_finite() && *figure > 0.0);
        let figure = figure.with_context(|| format!("{name}: `{value}` is no positive number"))?;
        let earlier = figures.insert(name.into(), figure);
        ensure!(earlier.is_none(), "{name} has two figures");
    }
    Ok(figures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_console_output_is_skipped() {
        let console = "booting\r\nBENCH yield 80 ns/op\r\nBENCH parallel 1.93 times\r\nbye\r\n";
        let expected = [("yield".into(), 80.0), ("parallel".into(), 1.93)];
        assert_eq!(from_console(console).unwrap(), Figures::from(expected));
    }

    #[test]
    fn a_bad_line_is_refused_by_name() {
        for text in ["ring", "ring 1,000", "ring NaN", "ring 0", "ring 1\nring 2"] {
            let error = parse(text.lines()).unwrap_err().to_string();
            assert!(error.contains("ring"), "{error}");
        }
    }
}
