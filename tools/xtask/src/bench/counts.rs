//! The comparison by instruction counts, which hardly depend on the host.

use anyhow::Result;

use super::figures::Figures;
use super::machine::Clock;
use super::rows::{Kind, Row};
use super::runtimes::{Guest, Runtime};
use super::table::{self, Table};

const TITLE: &str = "Instructions on one emulated core (parked_total: bytes; parallel: speed-up in wall time).\n\
    In brackets, how many times better gobare is.";

/// Prints the table, and gives each guest's figures.
pub fn compare(guests: &[Guest], rows: &[Row]) -> Result<Vec<Figures>> {
    let mut columns = table::guest_columns(guests);
    columns.extend([("Must".into(), 9), ("Aim".into(), 9), ("Meets".into(), 7)]);
    let table = Table::start(TITLE, columns);
    let mut all_figures = vec![Figures::new(); guests.len()];
    for row in rows {
        let clock = match row.kind {
            Kind::SpeedUp => Clock::wall(2),
            _ => Clock::Instructions,
        };
        let mut ours = None;
        let mut cells = Vec::new();
        for (guest, figures) in guests.iter().zip(&mut all_figures) {
            if !row.is_run_by(guest.runtime) {
                cells.push(String::new());
                continue;
            }
            if !figures.contains_key(row.name) {
                figures.extend(guest.measure(row, clock)?);
            }
            let figure = figures[row.name];
            let advantage = ours.map(|ours| row.advantage(ours, figure));
            cells.push(table::cell(row.shown(figure), advantage));
            if guest.runtime == Runtime::Gobare {
                ours = Some(figure);
            }
        }
        cells.extend([row.shown(row.must), row.shown(row.aim)]);
        cells.extend(ours.map(|ours| row.verdict(ours).into()));
        table.print(row.name, cells);
        // A row that is the worst of several loads is followed by each.
        for (name, &figure) in &all_figures[0] {
            if let Some(load) = name.strip_prefix(&format!("{}/", row.name)) {
                println!("  {load:32}{:>7}", row.shown(figure));
            }
        }
    }
    Ok(all_figures)
}
