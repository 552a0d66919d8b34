//! Installs what a fresh machine lacks, or says which command would.
//!
//! Every function returns at once when the thing is there. `GOBARE_NO_INSTALL=1` turns each
//! installation into an error that holds its command.

use std::env;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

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

/// Makes sure of QEMU and the Rust target.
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

/// The path of a Go that reads today's traces: `GOBARE_GO`, or else conda-forge's.
pub fn go() -> Result<PathBuf> {
    match env::var_os("GOBARE_GO") {
        Some(path) => Ok(path.into()),
        None => conda_forge("go-1.26", "bin/go", &["go-nocgo=1.26"]),
    }
}

/// The path of `file` in the conda-forge environment `name`, which is kept in the user's cache
/// folder and created from `packages`. For what the system lacks or has too old.
pub fn conda_forge(name: &str, file: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = cache()?.join(name);
    let path = prefix.join(file);
    let locate = || path.exists().then(|| path.clone());
    provide(name, locate, || {
        run_all(&mut [conda_create(&prefix, packages)], true)
    })
}

/// Gives the active toolchain the bare target: from rustup, or else built from source.
pub fn rust_target() -> Result<()> {
    let print = ["--print", "target-libdir", "--target", TARGET];
    let libraries = PathBuf::from(Command::new("rustc").args(print).text()?.trim());
    let locate = || library_files(&libraries, "liballoc-").next();
    let install = || {
        let mut rustup = Command::new("rustup");
        rustup.args(["target", "add", TARGET]).stdout(io::stderr());
        let advice = format!("run:\n    {}", rustup.shown());
        ensure!(allowed(), advice);
        let added = Supervised::spawn(&mut rustup)
            .and_then(|mut rustup| rustup.wait_for(Some(RUSTUP_LIMIT)));
        if matches!(added, Ok(Some(status)) if status.success()) {
            return Ok(());
        }
        eprintln!("rustup could not add it: building it from conda-forge's rust-src");
        build_target(&libraries).map_err(|error| anyhow::anyhow!("{error:#}\nor {advice}"))
    };
    provide(&format!("the Rust target {TARGET}"), locate, install).map(drop)
}

fn provide(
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
        if allowed() {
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

/// Runs the commands if it may; every failure ends in the line to type.
fn run_all(commands: &mut [Command], able: bool) -> Result<()> {
    let shown = commands.iter().map(Command::shown).collect::<Vec<_>>();
    let advice = format!("run:\n    {}", shown.join(" && "));
    ensure!(able && allowed(), advice);
    for command in commands {
        if let Err(error) = command.stdin(Stdio::null()).stdout(io::stderr()).run() {
            bail!("{error:#}\nmend that and {advice}");
        }
    }
    Ok(())
}

fn conda_create(prefix: &Path, args: &[&str]) -> Command {
    let clients = ["micromamba", "mamba", "conda"];
    let client = clients.into_iter().find(|client| find(client).is_some());
    let mut command = Command::new(client.unwrap_or(clients[0]));
    command.args(["create", "--yes", "--quiet", "--override-channels"]);
    command.args(["--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(args);
    command
}

/// Compiles `core`, `compiler_builtins` and `alloc` into the toolchain's folder `libraries`.
fn build_target(libraries: &Path) -> Result<()> {
    let version = Command::new("rustc").arg("--version").text()?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let scratch = tempfile::tempdir()?;
    let (source, built) = (scratch.path().join("source"), scratch.path().join("built"));
    conda_create(&source, &["--no-deps", &format!("rust-src={version}")])
        .stdout(io::stderr())
        .run()?;

    // The sysroot's crates are unstable inside, and must carry bitcode for firmware built with LTO.
    let flags = "-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cforce-frame-pointers=yes";
    crate::process::cargo()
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

fn library_files(folder: &Path, stem: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(stem))
        .map(|entry| entry.path())
}

/// Looks on `PATH`, and where systems keep what only root has on it.
fn find(wanted: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders
        .map(|folder| folder.join(wanted))
        .find(|path| path.is_file())
}

fn allowed() -> bool {
    env::var_os("GOBARE_NO_INSTALL").is_none_or(|value| value.is_empty() || value == "0")
}

fn cache() -> Result<PathBuf> {
    let root = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let root = root.or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = root.context("there is no home folder")?.join("gobare");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}
