//! `gobare image`, checked by other people's tools.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use gobare_cli::elf::Elf;
use gobare_cli::install;
use gobare_cli::process::CommandExt;
use tempfile::TempDir;

use crate::harness::{Finished, example, finish, gobare};

const PI_3_FIRMWARE: [&str; 5] = [
    "bootcode.bin",
    "start.elf",
    "fixup.dat",
    "bcm2710-rpi-3-b.dtb",
    "overlays/disable-bt.dtbo",
];

/// A folder to work in.
struct Workdir(TempDir);

impl Workdir {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Holds stand-ins for a Pi 3's firmware in `fw`.
    fn with_firmware() -> Self {
        let dir = Self::new();
        for name in PI_3_FIRMWARE {
            dir.write(&format!("fw/{name}"), name.repeat(1000));
        }
        dir
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn image(&self, words: &str) -> Finished {
        let mut command = gobare();
        command.current_dir(&self.0).arg("image").arg(program());
        finish(command.args(words.split(' ')))
    }

    fn tool(&self, program: &str, package: &str, words: &str) -> String {
        let mut command = Command::new(install::system(program, package).unwrap());
        command
            .current_dir(&self.0)
            .args(words.split(' '))
            .text()
            .unwrap()
    }
}

fn program() -> PathBuf {
    example("census")
}

fn raw_image() -> Vec<u8> {
    Elf::open(&program()).unwrap().image().unwrap()
}

#[test]
fn every_board_gets_the_same_image() {
    let dir = Workdir::new();
    for (words, kernel) in [
        ("--out Image", "Image"),
        ("--board rpi4 --out kernel8.img", "kernel8.img"),
        ("--board rpi3 --out 3", "3/kernel8.img"),
        ("--board rpi4 --out 4", "4/kernel8.img"),
        ("--board rpi5 --out 5", "5/kernel_2712.img"),
        ("--board zcu102 --out z", "z/Image"),
        ("--board u-boot --out u", "u/Image"),
    ] {
        for _again in 0..2 {
            dir.image(words).exits(0);
        }
        assert!(dir.read(kernel) == raw_image(), "{words}");
    }
}

#[test]
fn a_pi_card_passes_sfdisk_mtools_and_fsck() {
    let dir = Workdir::with_firmware();
    dir.image("--board rpi3 --firmware fw --boot-args GOMAXPROCS=2 --out sd.img")
        .exits(0);
    let table = dir
        .tool("/usr/sbin/sfdisk", "fdisk", "--dump sd.img")
        .replace(' ', "");
    assert!(
        table.contains("start=8192,size=122880,type=c,bootable"),
        "{table}"
    );

    fs::create_dir(dir.path("copy")).unwrap();
    dir.tool("mcopy", "mtools", "-s -i sd.img@@4M ::* copy");
    assert!(dir.read("copy/kernel8.img") == raw_image());
    assert_eq!(dir.read("copy/cmdline.txt"), b"GOMAXPROCS=2\n");
    assert!(dir.read("copy/config.txt").starts_with(b"arm_64bit=1\n"));
    for name in PI_3_FIRMWARE {
        assert!(
            dir.read(&format!("copy/{name}")) == name.repeat(1000).as_bytes(),
            "{name}"
        );
    }

    dir.write("partition", &dir.read("sd.img")[4 << 20..]);
    let report = dir.tool("/usr/sbin/fsck.fat", "dosfstools", "-n partition");
    assert_eq!(report.lines().count(), 2, "{report}");
}

#[test]
fn missing_vendor_files_are_named_with_their_source() {
    let dir = Workdir::with_firmware();
    fs::remove_file(dir.path("fw/start.elf")).unwrap();
    fs::remove_dir_all(dir.path("fw/overlays")).unwrap();
    dir.image("--board rpi3 --firmware fw --out sd.img")
        .exits(1)
        .complains(
            "fw lacks start.elf, overlays/disable-bt.dtbo, from the boot/ folder of https://",
        );
    dir.image("--board zcu102 --out sd.img")
        .exits(1)
        .complains("BOOT.BIN");
    assert!(!dir.path("sd.img").exists());
    dir.image("--board rpi4 --out boot")
        .exits(0)
        .prints(&["also needs start4.elf"]);
}

#[test]
fn what_gobare_did_not_make_is_left_alone() {
    let dir = Workdir::new();
    let mut linux = raw_image();
    linux[4..8].fill(0);
    for (words, file) in [
        ("--out Image", "Image"),
        ("--board u-boot --out sd.img", "sd.img"),
        ("--board rpi4 --out boot", "boot/config.txt"),
    ] {
        dir.write(file, &linux);
        dir.image(words)
            .exits(1)
            .complains("gobare did not make it");
        assert!(dir.read(file) == linux, "{words}");
    }
    assert!(!dir.path("boot/kernel8.img").exists());
}

#[test]
fn only_regular_files_are_written() {
    let dir = Workdir::new();
    dir.tool("mkfifo", "coreutils", "device");
    symlink("device", dir.path("link")).unwrap();
    for format in ["raw", "card"] {
        let to = |out| dir.image(&format!("--board u-boot --format {format} --out {out}"));
        to("device").exits(1).complains("not a regular file");
        to("link").exits(1).complains("symbolic link");
    }
}

#[test]
fn a_users_changes_survive_the_next_build() {
    let dir = Workdir::new();
    dir.image("--board rpi4 --out boot").exits(0);
    dir.write("boot/config.txt", "mine");
    dir.image("--board rpi4 --out boot --boot-args A=1")
        .exits(0)
        .prints(&["kept your changes"]);
    assert_eq!(
        [dir.read("boot/config.txt"), dir.read("boot/cmdline.txt")],
        [b"mine", b"A=1\n"]
    );
    dir.write("boot/cmdline.txt", "mine");
    dir.image("--board rpi4 --out boot --boot-args A=2")
        .exits(1)
        .complains("cmdline.txt");

    dir.image("--board u-boot --out sd.img").exits(0);
    dir.image("--board u-boot --out sd.img --boot-args A=1")
        .exits(0);
    dir.tool(
        "mcopy",
        "mtools",
        "-i sd.img@@16M boot/config.txt ::notes.txt",
    );
    dir.image("--board u-boot --out sd.img")
        .exits(1)
        .complains("has changed since");
}

const OWN_BOARD: &str = "description = 'Mine'

[boot]
kernel = 'boot/Image'
files = ['config.txt']
u-boot-script = 'boot.cmd'
";

#[test]
fn a_board_saved_on_windows_gives_the_same_files() {
    let dir = Workdir::new();
    for (folder, start, newline) in [("unix", "", "\n"), ("windows", "\u{feff}", "\r\n")] {
        for (name, text) in [
            ("board.toml", OWN_BOARD),
            ("config.txt", "a=1\n"),
            ("boot.cmd", "boot\n"),
        ] {
            dir.write(
                &format!("{folder}/{name}"),
                format!("{start}{}", text.replace('\n', newline)),
            );
        }
        dir.image(&format!("--board {folder}/board.toml --out {folder}.img"))
            .exits(0);
    }
    assert!(dir.read("unix.img") == dir.read("windows.img"));
}

#[test]
fn a_mistake_in_a_board_is_reported_with_its_line() {
    let dir = Workdir::new();
    for (right, wrong, line, cause) in [
        ("files", "flies", 5, "unknown field `flies`"),
        ("boot/Image", "../Image", 4, "not a path within"),
        ("'boot.cmd'", "boot.cmd", 6, "quoted"),
    ] {
        dir.write("board.toml", OWN_BOARD.replace(right, wrong));
        let outcome = dir.image("--board board.toml --out boot");
        outcome
            .exits(1)
            .complains(&format!("line {line},"))
            .complains(cause);
    }
    assert!(!dir.path("boot").exists());
}
