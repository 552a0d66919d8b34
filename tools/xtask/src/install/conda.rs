//! Packages from conda-forge, for what the system lacks or has only in too old a version.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use gobare_cli::install::{cache, find, provide, run_all};

/// The path of `file` in the conda-forge environment `name`, which is kept in the user's cache
/// folder and created from `packages`.
pub fn conda_forge(name: &str, file: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = cache()?.join(name);
    let path = prefix.join(file);
    let locate = || path.exists().then(|| path.clone());
    provide(name, locate, || {
        run_all(&mut [conda_create(&prefix, packages)], true)
    })
}

/// The command that creates an environment at `prefix`, with whichever client is installed.
pub fn conda_create(prefix: &Path, args: &[&str]) -> Command {
    let clients = ["micromamba", "mamba", "conda"];
    let client = clients.into_iter().find(|client| find(client).is_some());
    let mut command = Command::new(client.unwrap_or(clients[0]));
    command.args(["create", "--yes", "--quiet", "--override-channels"]);
    command.args(["--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(args);
    command
}
