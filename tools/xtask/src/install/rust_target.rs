//! The bare Rust target, built from source where rustup cannot download it.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};
use gobare_cli::install::{TARGET, library_files, rust_target_or};
use gobare_cli::process::{self, CommandExt};

use super::conda::conda_create;

/// Adds the target to the active toolchain, if it is missing.
pub fn install() -> Result<()> {
    rust_target_or(build_target)
}

/// Compiles `core`, `compiler_builtins` and `alloc` into the toolchain's folder `libraries`.
fn build_target(libraries: &Path) -> Result<()> {
    eprintln!("rustup could not add it: building it from conda-forge's rust-src");
    let version = Command::new("rustc").arg("--version").text()?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let scratch = tempfile::tempdir()?;
    let (source, built) = (scratch.path().join("source"), scratch.path().join("built"));
    conda_create(&source, &["--no-deps", &format!("rust-src={version}")])
        .stdout(io::stderr())
        .run()?;

    // The sysroot's crates are unstable inside, and must carry bitcode for firmware built with LTO.
    let flags = "-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cforce-frame-pointers=yes";
    process::cargo()
        .current_dir(source.join("lib/rustlib/src/rust/library"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", flags)
        .env("CARGO_PROFILE_RELEASE_DEBUG", "1")
        .args(["build", "--release", "--package", "alloc"])
        .args(["--features", "compiler-builtins-mem", "--target", TARGET])
        .arg("--target-dir")
        .arg(&built)
        .run()?;

    fs::create_dir_all(libraries)
        .with_context(|| format!("cannot write to {}", libraries.display()))?;
    // `alloc` goes last, since its presence is what marks the target as installed.
    for stem in ["libcore-", "libcompiler_builtins-", "liballoc-"] {
        for file in library_files(&built.join(TARGET).join("release/deps"), stem) {
            fs::copy(&file, libraries.join(file.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}
