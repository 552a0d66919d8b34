//! The table of floors.

/// The crate root's name in the table, less its `.rs`.
pub const ROOT: &str = "lib";

/// The floors, from the top down.
pub struct Floors(Vec<Floor>);

struct Floor {
    modules: Vec<String>,
    is_public_api_only: bool,
}

impl Floors {
    /// Finds the table in a Markdown page. A floor's modules are the code spans in its first cell.
    pub fn parse(page: &str) -> Option<Self> {
        let (_, table) = page.split_once("| Floor in `src/`")?;
        let floor = |row: &str| {
            let spans = row.split('|').nth(1)?.split('`').skip(1).step_by(2);
            Some(Floor {
                modules: spans
                    .map(|name| name.trim_end_matches(".rs").into())
                    .collect(),
                is_public_api_only: row.to_lowercase().contains("public api only"),
            })
        };
        Some(Self(table.lines().skip(2).map_while(floor).collect()))
    }

    /// The number of floors above that of a top-level module.
    pub fn depth(&self, module: &str) -> Option<usize> {
        let holds = |floor: &Floor| floor.modules.iter().any(|name| name == module);
        self.0.iter().position(holds)
    }

    /// The modules whose floors are marked "Public API only".
    pub fn public_api_only(&self) -> impl Iterator<Item = &str> {
        let floors = self.0.iter().filter(|floor| floor.is_public_api_only);
        floors.flat_map(|floor| floor.modules.iter().map(String::as_str))
    }

    #[cfg(test)]
    pub fn example() -> Self {
        let page = "\
| Floor in `src/` | Job |
|---|---|
| `lib.rs`, `runtime` | Re-exports `vm` |
| `boot` | |
| `net`, `bus` | Protocols. Public API only |
| `time`, `diag` | |
| `chan`, `sync` | |
| `vm` | |

| `other` | table |";
        Self::parse(page).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_column_of_the_one_table_names_modules() {
        let floors = Floors::example();
        let depths = [ROOT, "runtime", "bus", "vm", "other"].map(|name| floors.depth(name));
        assert_eq!(depths, [Some(0), Some(0), Some(2), Some(5), None]);
        assert_eq!(Vec::from_iter(floors.public_api_only()), ["net", "bus"]);
    }
}
