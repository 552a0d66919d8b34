//! Misuse that must not compile: each file of `tests/compile_fail/`, checked for the bare target.
//!
//! A comment `// error: TEXT` says that the next line gets an error that contains the text. Any
//! other error fails the test, so a file cannot pass for the wrong reason.

use std::fs;
use std::path::Path;
use std::process::Command;

use gobare_cli::install::{self, TARGET};
use gobare_cli::process::CommandExt;

use crate::harness::{cargo, finish, guest_artifacts, root};

#[test]
fn misuse_is_refused_with_the_right_message() {
    install::rust_target().unwrap();
    let build = ["build", "--lib", "--all-features"];
    cargo().args(build).text().unwrap();
    let files = fs::read_dir(root().join("tests/compile_fail")).unwrap();
    let files = Vec::from_iter(files.map(|file| file.unwrap().path()));
    assert!(!files.is_empty());
    let problems = Vec::from_iter(files.iter().flat_map(|file| problems(file)));
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

fn problems(file: &Path) -> Vec<String> {
    let source = fs::read_to_string(file).unwrap();
    let markers = source.lines().zip(2..).filter_map(|(line, next_line)| {
        let text = line.trim().strip_prefix("// error: ")?;
        Some((format!("{}:{next_line}:", file.display()), text))
    });
    let markers = Vec::from_iter(markers);
    assert!(!markers.is_empty(), "{} expects nothing", file.display());

    let messages = compile(file);
    let errors = Vec::from_iter(messages.lines().filter(|line| {
        (line.contains(": error") || line.starts_with("error")) && !line.contains("aborting due to")
    }));
    let missing = markers.iter().filter(|(place, text)| {
        let mut here = errors.iter().filter_map(|error| error.strip_prefix(place));
        !here.any(|message| message.contains(text))
    });
    let expected = |error: &str| markers.iter().any(|(place, _)| error.starts_with(place));
    let unexpected = errors.iter().filter(|error| !expected(error));
    let missing = missing.map(|(place, text)| format!("{place} lacks {text:?} in:\n{messages}"));
    let unexpected = unexpected.map(|error| format!("unexpected: {error}"));
    missing.chain(unexpected).collect()
}

fn compile(file: &Path) -> String {
    let (guest, scratch) = (guest_artifacts(), tempfile::tempdir().unwrap());
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--emit=metadata", "--error-format=short"]);
    rustc.args(["--cfg=test", "--allow=warnings", "--target", TARGET]);
    rustc.arg(format!(
        "--extern=gobare={}/libgobare.rlib",
        guest.display()
    ));
    // The second folder holds the procedural macros.
    for folder in ["deps", "../../debug/deps"] {
        rustc.arg(format!("-Ldependency={}", guest.join(folder).display()));
    }
    finish(rustc.arg("--out-dir").arg(scratch.path()).arg(file)).stderr
}
