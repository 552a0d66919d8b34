//! QEMU 10 on a system whose own QEMU is older.
//!
//! Debian 12 has it in its backports. Installing it from there would replace QEMU 7.2, which the
//! tests need as well, so its packages are only downloaded, and unpacked in the user's cache.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gobare_cli::install::{self, QEMU};
use gobare_cli::process::CommandExt;

const MAJOR_VERSION: u32 = 10;
const RELEASE: &str = "bookworm";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The path of a QEMU of version 10 or later: the one on `PATH`, or else Debian's backport.
pub fn qemu_10() -> Result<PathBuf> {
    let system = install::qemu()?;
    if is_new_enough(&system) {
        return Ok(system);
    }
    let prefix = install::cache()?.join("qemu-10");
    let launcher = prefix.join("bin").join(QEMU);
    // Running it also finds a copy that an upgrade of the system's libraries has broken.
    let locate = || is_new_enough(&launcher).then(|| launcher.clone());
    install::provide("QEMU 10", locate, || {
        ensure!(
            install::is_allowed(),
            "put it first on PATH, or without GOBARE_NO_INSTALL run:\n    cargo xtask install qemu10"
        );
        unpack_backport(&prefix)?;
        write_launcher(&launcher)
    })
}

fn is_new_enough(qemu: &Path) -> bool {
    let banner = Command::new(qemu).arg("--version").text();
    banner.is_ok_and(|banner| major_version(&banner) >= Some(MAJOR_VERSION))
}

fn major_version(banner: &str) -> Option<u32> {
    let (_, version) = banner.split_once("version ")?;
    version.split('.').next()?.parse().ok()
}

/// Unpacks QEMU into `prefix`, with every package that it needs and the system lacks.
fn unpack_backport(prefix: &Path) -> Result<()> {
    let mirror = mirror().context("only Debian 12 can fetch it: put it first on PATH yourself")?;
    let scratch = tempfile::tempdir()?;
    let [sources, lists, archives] =
        ["sources.list", "lists", "archives"].map(|name| scratch.path().join(name));
    for folder in [&lists, &archives] {
        fs::create_dir_all(folder.join("partial"))?;
    }
    let backports = format!("{RELEASE}-backports");
    let source = |suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
    fs::write(&sources, source(RELEASE) + &source(&backports))?;

    // With sources and state of its own, apt needs no root and leaves the system's as they are.
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.args(["-qq", "-oDebug::NoLocking=1", "-oDir::Etc::SourceParts=-"]);
        apt.arg(format!("-oDir::Etc::SourceList={}", sources.display()));
        apt.arg(format!("-oDir::State::Lists={}", lists.display()));
        apt.arg(format!("-oDir::Cache={}", scratch.path().display()));
        apt
    };
    apt().args(["update", "--error-on=any"]).text()?;
    apt()
        .args(["install", "--download-only", "--no-install-recommends"])
        .args(["--target-release", &backports, "qemu-system-arm"])
        .text()?;

    fs::create_dir_all(prefix)?;
    for entry in fs::read_dir(&archives)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            let mut dpkg = Command::new("dpkg-deb");
            dpkg.arg("--extract").arg(file).arg(prefix).run()?;
        }
    }
    Ok(())
}

/// The mirror from which this system gets Debian 12.
fn mirror() -> Result<String> {
    let mirrors = Command::new("apt-get")
        .args([
            "indextargets",
            "--no-release-info",
            "--format",
            "$(REPO_URI)",
        ])
        .arg(format!("Release: {RELEASE}"))
        .text()?;
    let mirror = mirrors.lines().next();
    Ok(mirror
        .with_context(|| format!("apt has no source for {RELEASE}"))?
        .into())
}

/// Writes a script that runs the unpacked QEMU with the libraries that were unpacked beside it.
fn write_launcher(path: &Path) -> Result<()> {
    let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let script = format!(
        "#!/bin/sh\n\
        prefix=${{0%/*}}/..\n\
        export LD_LIBRARY_PATH=\"$prefix/usr/{libraries}:$prefix/{libraries}\"\n\
        exec \"$prefix/usr/bin/{QEMU}\" \"$@\"\n"
    );
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, script)?;
    Ok(fs::set_permissions(
        path,
        fs::Permissions::from_mode(0o755),
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_version_is_read_from_the_banner() {
        let banner = |version| format!("QEMU emulator version {version} (Debian 1:{version}+ds)");
        assert_eq!(major_version(&banner("7.2.22")), Some(7));
        assert_eq!(major_version(&banner("10.0.2")), Some(10));
        assert_eq!(major_version("command not found"), None);
    }
}
