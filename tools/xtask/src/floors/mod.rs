//! The check that imports run downward through the floors of docs/architecture.md.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::root;

/// A complaint for each `crate::` path in `src/` that leads to a higher floor.
pub fn upward_paths() -> Result<Vec<String>> {
    let guide = fs::read_to_string(root().join("docs/architecture.md"))?;
    let floors = Floors::read(&guide).context("docs/architecture.md has no table of floors")?;
    let mut complaints = Vec::new();
    for entry in fs::read_dir(root().join("src"))? {
        let path = entry?.path();
        let module = path.file_stem().unwrap_or_default().to_string_lossy();
        floors.check(&path, &module, &mut complaints)?;
    }
    Ok(complaints)
}

/// The modules of each floor, from the top down.
struct Floors<'a>(Vec<Vec<&'a str>>);

impl<'a> Floors<'a> {
    fn read(guide: &'a str) -> Option<Self> {
        let (_, table) = guide.split_once("| Floor in `src/`")?;
        let modules = |row: &'a str| {
            let quoted = row.split('|').nth(1)?.split('`').skip(1).step_by(2);
            Some(quoted.map(|name| name.trim_end_matches(".rs")).collect())
        };
        Some(Self(table.lines().skip(2).map_while(modules).collect()))
    }

    fn depth(&self, module: &str) -> Option<usize> {
        self.0.iter().position(|floor| floor.contains(&module))
    }

    fn check(&self, path: &Path, module: &str, complaints: &mut Vec<String>) -> Result<()> {
        let own = self.depth(module);
        let own = own.with_context(|| format!("docs/architecture.md gives `{module}` no floor"))?;
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                self.check(&entry?.path(), module, complaints)?;
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            for name in self.above(own, &fs::read_to_string(path)?) {
                complaints.push(format!("{}: `crate::{name}` leads upward", path.display()));
            }
        }
        Ok(())
    }

    /// What `source` takes from above `depth`. A name that is no module is a re-export of `lib.rs`.
    fn above(&self, depth: usize, source: &str) -> Vec<String> {
        let lines = source.lines().filter_map(|line| line.split("//").next());
        // An exported macro's paths are followed where it is used.
        let code = Vec::from_iter(lines).join(" ").replace("$crate", "");
        let names = code.split("crate::").skip(1).flat_map(first_segments);
        let upward = names.filter(|name| self.depth(name).unwrap_or(0) < depth);
        upward.map(String::from).collect()
    }
}

/// The name that `text` starts with, or that each path does in the group that it starts with.
fn first_segments(text: &str) -> Vec<&str> {
    let mut starts = Vec::new();
    let mut nesting = 0;
    for (index, character) in text.char_indices() {
        nesting += i32::from(character == '{') - i32::from(character == '}');
        match (nesting, character) {
            (0, '}') => break,
            (0, _) => return Vec::from_iter(leading_name(text)),
            (1, '{' | ',') => starts.extend(leading_name(text[index + 1..].trim_start())),
            _ => {}
        }
    }
    starts
}

fn leading_name(text: &str) -> Option<&str> {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"_*".contains(c));
    words.next().filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_that_lead_upward_are_named() {
        let guide = "| Floor in `src/` | Job |\n|---|---|\n| `lib.rs`, `runtime` | `vm` |\n\
            | `net`, `diag` | |\n| `vm` | |\n\nText";
        let source = "use crate::diag::stop; // crate::exit\n\
            use crate::{\n  vm::{self, PAGE},\n  Builder,\n};\n\
            fn f() { crate::runtime::g($crate::println!()); }\nuse crate::*;";
        let floors = Floors::read(guide).unwrap();
        assert_eq!(floors.above(1, source), ["Builder", "runtime", "*"]);
        assert_eq!(floors.above(2, source), ["diag", "Builder", "runtime", "*"]);
    }

    #[test]
    fn the_runtime_has_none() {
        assert_eq!(upward_paths().unwrap(), [""; 0]);
    }
}
