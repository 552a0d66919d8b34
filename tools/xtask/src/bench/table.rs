//! A Markdown table that is printed a line at a time, as the figures come in.

use super::runtimes::{Guest, Runtime};

const NAME_WIDTH: usize = 12;

pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Prints the title and the headings, each with room for cells of the given width.
    pub fn start(title: &str, columns: Vec<(String, usize)>) -> Self {
        let widths = columns
            .iter()
            .map(|(heading, width)| heading.len().max(*width));
        let table = Self {
            widths: widths.collect(),
        };
        println!("\n{title}\n");
        table.print("Row", columns.into_iter().map(|(heading, _)| heading));
        let rules = table.widths.iter().map(|width| format!("{:->width$}", ':'));
        table.print(&"-".repeat(NAME_WIDTH), rules);
        table
    }

    pub fn print(&self, name: &str, cells: impl IntoIterator<Item = String>) {
        let mut cells = cells.into_iter();
        let cells = self.widths.iter().map(|width| {
            let cell = cells.next().unwrap_or_default();
            format!(" {cell:>width$} |")
        });
        println!("| {name:NAME_WIDTH$} |{}", cells.collect::<String>());
    }
}

/// A column for each guest, wide enough for [`cell`].
pub fn guest_columns(guests: &[Guest]) -> Vec<(String, usize)> {
    let width = |runtime| match runtime {
        Runtime::Gobare => 11,
        Runtime::Go => 19,
        _ => 15,
    };
    let runtimes = guests.iter().map(|guest| guest.runtime);
    runtimes
        .map(|runtime| (runtime.to_string(), width(runtime)))
        .collect()
}

/// A figure, with how many times better gobare's is.
pub fn cell(figure: String, advantage: Option<f64>) -> String {
    match advantage {
        Some(advantage) => format!("{figure} ({advantage:.2}x)"),
        None => figure,
    }
}
