//! Where the peers' programs are, and how they are built and linted.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use gobare_cli::process::{self, CommandExt};

use crate::install;

pub fn sources() -> PathBuf {
    crate::root().join("benches/peers")
}

pub fn build_folder() -> PathBuf {
    crate::root().join("target/peers")
}

/// Builds a package of the peers' workspace with `cargo`, and gives the path of its program.
pub fn build_rust(mut cargo: Command, package: &str, target: &str, flag: &str) -> Result<PathBuf> {
    // A folder for each target, since their compilers differ and would evict each other's work.
    let folder = build_folder().join(target);
    cargo
        .current_dir(sources())
        // This overrides the repository's flags, whose frame pointers would slow a peer down.
        .env("CARGO_ENCODED_RUSTFLAGS", flag)
        .args(["build", "--quiet", "--locked", "--release"])
        .args(["--package", package, "--target", target, "--target-dir"])
        .arg(&folder)
        .run()?;
    Ok(folder.join(target).join("release").join(package))
}

/// The `go` command, set to make static programs for the Linux guest.
pub fn go() -> Result<Command> {
    let mut go = Command::new(install::go()?);
    go.envs([("GOOS", "linux"), ("GOARCH", "arm64"), ("CGO_ENABLED", "0")]);
    go.envs([("GOTOOLCHAIN", "local"), ("GOFLAGS", "-buildvcs=false")]);
    go.env_remove("GOROOT").current_dir(sources().join("go"));
    Ok(go)
}

/// Checks the peers' formatting, and runs clippy and `go vet` on them.
pub fn lint() -> Result<()> {
    for check in [
        "fmt --all --check",
        "clippy --locked --package peer-embassy -- --deny warnings",
        "clippy --locked --workspace --exclude peer-embassy --target host-tuple -- --deny warnings",
    ] {
        let mut cargo = process::cargo();
        cargo.current_dir(sources()).args(check.split(' '));
        cargo
            .env("CARGO_TARGET_DIR", build_folder().join("lint"))
            .run()?;
    }
    let mut gofmt = Command::new(install::go()?.with_file_name("gofmt"));
    let changes = gofmt.arg("-l").arg(sources().join("go")).text()?;
    ensure!(changes.is_empty(), "gofmt would change:\n{changes}");
    go()?.args(["vet", "./..."]).run()
}
