//! The tests of a program, as `#[gobare::test]` recorded them in its ELF file.

use std::num::NonZeroU32;
use std::str;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};

use crate::elf::Elf;
use crate::run::options::seconds;
use crate::size::MemorySize;

const SECTION: &str = ".gobare_tests";
/// A record is three words: the function, and the address and length of the spec.
const RECORD_WORDS: usize = 3;
/// The spec with which `#[gobare::main]` marks a test binary, which may have no tests.
const MARKER: &[u8] = b"main";

/// One boot of one test function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Test {
    pub name: String,
    /// The place of its record in the section.
    pub index: usize,
    pub cores: Option<NonZeroU32>,
    pub icount: bool,
    pub memory: Option<MemorySize>,
    pub boot_args: Option<String>,
    pub timeout: Option<Duration>,
    /// Why it is ignored, which may be empty.
    pub ignore: Option<String>,
    /// The text that its fatal report must hold, which may be empty.
    pub should_panic: Option<String>,
}

/// The tests in order of name, or `None` for a program that is not a test binary.
pub fn read_tests(elf: &Elf) -> Result<Option<Vec<Test>>> {
    let Some(section) = elf.section(SECTION).filter(|section| !section.is_empty()) else {
        return Ok(None);
    };
    let damaged = || format!("the table of tests in {} is damaged", elf.path().display());
    ensure!(section.len().is_multiple_of(8 * RECORD_WORDS), damaged());
    let mut tests = Vec::new();
    let (records, _) = section.as_chunks::<8>().0.as_chunks::<RECORD_WORDS>();
    for (index, record) in records.iter().enumerate() {
        let [_, address, length] = record.map(u64::from_le_bytes);
        let spec = elf.memory(address, length).with_context(damaged)?;
        if spec != MARKER {
            tests.extend(parse(str::from_utf8(spec).with_context(damaged)?, index)?);
        }
    }
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Some(tests))
}

/// A spec is the function's path, then a NUL before each `key=value`.
fn parse(spec: &str, index: usize) -> Result<Vec<Test>> {
    let mut fields = spec.split('\0');
    let path = fields.next().unwrap_or_default();
    let name = path.split_once("::").map_or(path, |(_crate, name)| name);
    let mut test = Test {
        name: name.into(),
        index,
        ..Test::default()
    };
    let mut counts = Vec::new();
    for field in fields {
        set(&mut test, &mut counts, field).with_context(|| format!("in test {name}"))?;
    }
    if counts.len() < 2 {
        test.cores = counts.pop();
        return Ok(vec![test]);
    }
    let variant = |cores| Test {
        name: format!("{name}::cores_{cores}"),
        cores: Some(cores),
        ..test.clone()
    };
    Ok(counts.into_iter().map(variant).collect())
}

fn set(test: &mut Test, counts: &mut Vec<NonZeroU32>, field: &str) -> Result<()> {
    match field.split_once('=').unwrap_or((field, "")) {
        ("cores", list) => *counts = list.split(',').map(str::parse).collect::<Result<_, _>>()?,
        ("icount", _) => test.icount = true,
        ("memory", size) => test.memory = Some(size.parse().map_err(Error::msg)?),
        ("boot_args", words) => test.boot_args = Some(words.into()),
        ("timeout", limit) => test.timeout = Some(seconds(limit).map_err(Error::msg)?),
        ("ignore", reason) => test.ignore = Some(reason.into()),
        ("should_panic", text) => test.should_panic = Some(text.into()),
        (key, _) => bail!("unknown option `{key}`: is this tool older than the gobare crate?"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_core_counts_gives_a_test_for_each() {
        let tests = parse("guest::chan::closes\0cores=1,4\0should_panic=a=b", 7).unwrap();
        let expected = [1, 4].map(|cores| Test {
            name: format!("chan::closes::cores_{cores}"),
            index: 7,
            cores: NonZeroU32::new(cores),
            should_panic: Some("a=b".into()),
            ..Test::default()
        });
        assert_eq!(tests, expected);
    }

    #[test]
    fn a_bad_option_names_its_test() {
        let error = parse("guest::big\0memory=lots", 0).unwrap_err();
        assert!(format!("{error:#}").starts_with("in test big: `lots` is not a memory size"));
    }
}
