//! Checks `src/` against the table of floors in docs/architecture.md.

mod imports;
mod public_api;
mod source;
mod table;
mod unsafe_blocks;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use self::source::Source;
use self::table::Floors;

/// A message for each violation in the repository at `root`.
pub fn check(root: &Path) -> Result<Vec<String>> {
    let (floors, sources) = read(root)?;
    let mut violations = imports::check(&floors, &sources);
    let outcomes = [
        unsafe_blocks::check(&floors, &sources),
        public_api::check(&floors, root),
    ];
    violations.extend(
        outcomes
            .into_iter()
            .filter_map(|outcome| Some(format!("{:#}", outcome.err()?))),
    );
    Ok(violations)
}

fn read(root: &Path) -> Result<(Floors, Vec<Source>)> {
    let guide = fs::read_to_string(root.join("docs/architecture.md"))?;
    let floors = Floors::parse(&guide).context("docs/architecture.md has no table of floors")?;
    Ok((floors, Source::read_all(&root.join("src"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtime_has_no_upward_import() {
        let (floors, sources) = read(crate::root()).unwrap();
        assert_eq!(imports::check(&floors, &sources), [""; 0]);
    }
}
