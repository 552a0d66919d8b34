//! Installs QEMU and the Rust target, or prints the command that would.
//!
//! Every function returns at once if nothing is missing. `GOBARE_NO_INSTALL=1` turns each
//! installation into an error that holds its command.
#![forbid(unsafe_code)]

use std::env;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::process::{CommandExt, Supervised};

/// The Rust target that firmware is built for.
pub const TARGET: &str = "aarch64-unknown-none";
/// The emulator's program name.
pub const QEMU: &str = "qemu-system-aarch64";

/// Behind some firewalls rustup's download neither fails nor ends.
const RUSTUP_LIMIT: Duration = Duration::from_secs(90);

/// A system's package manager.
struct Manager {
    /// The commands that come before the package's name; the last one takes it.
    commands: &'static [&'static [&'static str]],
    needs_root: bool,
    /// Its names for Debian's packages, where they differ.
    names: &'static [(&'static str, &'static str)],
}

const MANAGERS: &[Manager] = &[
    Manager {
        commands: &[
            &["apt-get", "update", "-qq"],
            &["apt-get", "install", "-qq", "--no-install-recommends"],
        ],
        needs_root: true,
        names: &[],
    },
    Manager {
        commands: &[&["dnf", "install", "-y"]],
        needs_root: true,
        names: &[
            ("qemu-system-arm", "qemu-system-aarch64"),
            ("gdb-multiarch", "gdb"),
            ("fdisk", "util-linux"),
        ],
    },
    Manager {
        commands: &[&["pacman", "-S", "--needed", "--noconfirm"]],
        needs_root: true,
        names: &[
            ("qemu-system-arm", "qemu-system-aarch64"),
            ("gdb-multiarch", "gdb"),
            ("fdisk", "util-linux"),
        ],
    },
    Manager {
        commands: &[&["brew", "install"]],
        needs_root: false,
        names: &[("qemu-system-arm", "qemu"), ("gdb-multiarch", "gdb")],
    },
];

/// Installs QEMU and the Rust target if they are missing.
pub fn essentials() -> Result<()> {
    qemu()?;
    rust_target()
}

/// The path of QEMU.
pub fn qemu() -> Result<PathBuf> {
    system(QEMU, "qemu-system-arm")
}

/// The path of `wanted`, a program's name or a file's absolute path, which Debian has in `package`.
pub fn system(wanted: &str, package: &str) -> Result<PathBuf> {
    provide(wanted, || find(wanted), || install_package(package))
}

/// Adds the bare target to the active toolchain with rustup, if it is missing.
pub fn rust_target() -> Result<()> {
    rust_target_or(|_| bail!("rustup could not add it"))
}

/// [`rust_target`], which calls `fallback` with the target's library folder if rustup fails.
pub fn rust_target_or(fallback: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let print = ["--print", "target-libdir", "--target", TARGET];
    let libraries = PathBuf::from(Command::new("rustc").args(print).text()?.trim());
    let locate = || library_files(&libraries, "liballoc-").next();
    let install = || {
        let mut rustup = Command::new("rustup");
        rustup.args(["target", "add", TARGET]).stdout(io::stderr());
        let advice = format!("run:\n    {}", rustup.shown());
        ensure!(is_allowed(), advice);
        let added = Supervised::spawn(&mut rustup)
            .and_then(|mut rustup| rustup.wait_for(Some(RUSTUP_LIMIT)));
        if matches!(added, Ok(Some(status)) if status.success()) {
            return Ok(());
        }
        fallback(&libraries).map_err(|error| anyhow!("{error:#}\nfix that and {advice}"))
    };
    provide(&format!("the Rust target {TARGET}"), locate, install).map(drop)
}

/// The path that `locate` finds, after calling `install` if it found none. `what` is for messages.
pub fn provide(
    what: &str,
    locate: impl Fn() -> Option<PathBuf>,
    install: impl FnOnce() -> Result<()>,
) -> Result<PathBuf> {
    if let Some(path) = locate() {
        return Ok(path);
    }
    // Parallel tests ask at once, and package managers refuse to run twice.
    let lock = File::create(cache()?.join("install.lock"))?;
    lock.lock()?;
    if locate().is_none() {
        if is_allowed() {
            eprintln!("installing {what}");
        }
        install().with_context(|| format!("{what} is missing"))?;
    }
    locate().with_context(|| format!("{what} is still missing after its installation"))
}

fn install_package(debian_name: &str) -> Result<()> {
    let present = |manager: &&Manager| find(manager.commands[0][0]).is_some();
    let Some(manager) = MANAGERS.iter().find(present) else {
        bail!("install your system's equivalent of Debian's package {debian_name}");
    };
    let renamed = manager.names.iter().find(|(from, _)| *from == debian_name);
    let package = renamed.map_or(debian_name, |(_, to)| to);
    let needs_sudo = manager.needs_root && !rustix::process::geteuid().is_root();
    let sudo = needs_sudo.then_some("sudo");

    let mut commands = Vec::new();
    for words in manager.commands {
        let mut words = sudo.iter().chain(*words);
        let mut command = Command::new(words.next().expect("a command has a program"));
        command.args(words).env("DEBIAN_FRONTEND", "noninteractive");
        commands.push(command);
    }
    commands.last_mut().expect("one installs").arg(package);
    run_all(&mut commands, !needs_sudo || can_sudo())
}

/// Whether sudo needs no password, or has someone to ask for it.
fn can_sudo() -> bool {
    find("sudo").is_some()
        && (io::stdin().is_terminal() || Command::new("sudo").args(["-n", "true"]).text().is_ok())
}

/// Runs installation commands, if permitted. Every error ends with the command line to run by hand.
pub fn run_all(commands: &mut [Command], has_rights: bool) -> Result<()> {
    let shown = commands.iter().map(Command::shown).collect::<Vec<_>>();
    let advice = format!("run:\n    {}", shown.join(" && "));
    ensure!(has_rights && is_allowed(), advice);
    for command in commands {
        if let Err(error) = command.stdin(Stdio::null()).stdout(io::stderr()).run() {
            bail!("{error:#}\nfix that and {advice}");
        }
    }
    Ok(())
}

/// The files in `folder` whose names begin with `stem`.
pub fn library_files(folder: &Path, stem: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(stem))
        .map(|entry| entry.path())
}

/// Looks for a program on `PATH`, and in the `sbin` folders, which often only root has on it.
pub fn find(wanted: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders
        .map(|folder| folder.join(wanted))
        .find(|path| path.is_file())
}

/// Whether `GOBARE_NO_INSTALL` permits installing.
pub fn is_allowed() -> bool {
    env::var_os("GOBARE_NO_INSTALL").is_none_or(|value| value.is_empty() || value == "0")
}

/// The folder `gobare` in the user's cache, which is created if need be.
pub fn cache() -> Result<PathBuf> {
    let root = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let root = root.or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = root.context("there is no home folder")?.join("gobare");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}
