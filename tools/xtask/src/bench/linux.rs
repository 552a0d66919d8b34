//! Linux guests: Debian's kernel, with one static program as its only process.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gobare_cli::process::CommandExt;

use super::machine::{self, Clock};
use super::peers;
use crate::install;

/// The installer's package is the one that brings an arm64 kernel to a host of any architecture.
const KERNEL_PACKAGE: &str = "debian-installer-12-netboot-arm64";
const KERNEL: &str = "/usr/lib/debian-installer/images/12/arm64/text/debian-installer/arm64/linux";
/// Without the mitigations that gobare does not have either.
const KERNEL_ARGS: &str = "console=ttyAMA0 quiet panic=-1 mitigations=off";

/// The newest for which conda-forge has the standard library of `RUST_TARGET`.
const RUST_VERSION: &str = "1.94.0";
const RUST_TARGET: &str = "aarch64-unknown-linux-gnu";
const CROSS_LIBC: &str = "/usr/aarch64-linux-gnu/lib/libc.a";

/// A guest's root file system, as a folder in which the program is `init`.
pub struct Linux {
    root: PathBuf,
}

impl Linux {
    /// Builds the main package in the folder `package` of benches/peers.
    pub fn with_go(package: &str) -> Result<Self> {
        let guest = Self::empty(package)?;
        peers::go()?
            .current_dir(peers::sources().join(package))
            .args(["build", "-o"])
            .arg(guest.root.join("init"))
            .run()?;
        Ok(guest)
    }

    /// Builds a package of the peers' Cargo workspace.
    pub fn with_rust(package: &str) -> Result<Self> {
        let linker = install::system("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")?;
        if ARCH != "aarch64" {
            install::system(CROSS_LIBC, "libc6-dev-arm64-cross")?;
        }
        let packages = [
            "--no-deps",
            &format!("rust={RUST_VERSION}"),
            &format!("rust-std-{ARCH}-unknown-linux-gnu={RUST_VERSION}"),
            &format!("rust-std-{RUST_TARGET}={RUST_VERSION}"),
        ];
        let cargo = install::conda_forge(&format!("rust-{RUST_VERSION}"), "bin/cargo", &packages)?;
        let mut build = Command::new(&cargo);
        build.env("RUSTC", cargo.with_file_name("rustc"));
        build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", linker);
        let program =
            peers::build_rust(build, package, RUST_TARGET, "-Ctarget-feature=+crt-static")?;

        let guest = Self::empty(package)?;
        fs::copy(program, guest.root.join("init"))?;
        Ok(guest)
    }

    fn empty(name: &str) -> Result<Self> {
        let root = peers::build_folder()
            .join("linux")
            .join(name.replace('/', "-"));
        fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
        Ok(Self { root })
    }

    /// Adds modules of the kernel, under names that sort in the order given.
    pub fn add_modules(&self, modules: &[&str]) -> Result<()> {
        let packed = install::system(KERNEL, KERNEL_PACKAGE)?.with_file_name("initrd.gz");
        let unpacked = self.root.with_extension("initrd");
        Command::new("gzip")
            .arg("-dc")
            .arg(packed)
            .stdout(File::create(&unpacked)?)
            .run()?;
        for (index, module) in modules.iter().enumerate() {
            let file = self.root.join(format!("{index}-{module}.ko"));
            Command::new(install::system("cpio", "cpio")?)
                .args([
                    "--extract",
                    "--quiet",
                    "--to-stdout",
                    &format!("*/{module}.ko"),
                ])
                .stdin(File::open(&unpacked)?)
                .stdout(File::create(&file)?)
                .run()?;
            ensure!(
                fs::metadata(file)?.len() > 0,
                "the kernel has no module {module}"
            );
        }
        Ok(fs::remove_file(unpacked)?)
    }

    /// The command that boots it. The program finds each `name=value` of `boot_args` in its environment.
    pub fn qemu(&self, clock: Clock, boot_args: &str) -> Result<Command> {
        let mut qemu = machine::qemu(clock)?;
        qemu.arg("-kernel")
            .arg(install::system(KERNEL, KERNEL_PACKAGE)?);
        qemu.arg("-initrd").arg(self.archive()?);
        qemu.args(["-append", &format!("{KERNEL_ARGS} {boot_args}")]);
        Ok(qemu)
    }

    /// Packs the files of the folder into an initramfs.
    fn archive(&self) -> Result<PathBuf> {
        let archive = self.root.with_extension("cpio");
        let mut cpio = Command::new(install::system("cpio", "cpio")?)
            .current_dir(&self.root)
            .args(["--create", "--format=newc", "--reproducible", "--quiet"])
            .stdin(Stdio::piped())
            .stdout(File::create(&archive)?)
            .spawn()?;
        let mut names = cpio.stdin.take().expect("it is piped");
        for file in fs::read_dir(&self.root)? {
            writeln!(names, "{}", file?.file_name().display())?;
        }
        drop(names);
        ensure!(cpio.wait()?.success(), "cannot pack {}", archive.display());
        Ok(archive)
    }
}
