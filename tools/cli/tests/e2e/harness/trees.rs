//! Device trees for tests.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use gobare_cli::install;
use gobare_cli::process::CommandExt;
use tempfile::{NamedTempFile, TempPath};

/// Linux's tree for a board, from the folder in `LINUX_DTBS`.
///
/// Mark a test that calls this `#[ignore]`: `cargo xtask test` runs it when the variable is set.
pub fn linux_tree(name: &str) -> PathBuf {
    let folder = env::var_os("LINUX_DTBS").expect("set LINUX_DTBS to a folder of Linux's trees");
    super::root().join(folder).join(format!("{name}.dtb"))
}

/// Compiles device tree source.
pub fn compile_tree(source: &str) -> TempPath {
    let [input, output] = [(); 2].map(|()| NamedTempFile::new().unwrap().into_temp_path());
    fs::write(&input, source).unwrap();
    dtc()
        .args(["-I", "dts", "-O", "dtb", "-o"])
        .args([&output, &input])
        .text()
        .unwrap();
    output
}

fn dtc() -> Command {
    Command::new(install::system("dtc", "device-tree-compiler").unwrap())
}

/// The source of a blob.
pub fn decompile_tree(dtb: &Path) -> String {
    dtc()
        .args(["-I", "dtb", "-O", "dts"])
        .arg(dtb)
        .text()
        .unwrap()
}

/// One of our boards' trees, with `changes` appended to its source.
pub fn changed_tree(board: &str, changes: &str) -> TempPath {
    let source =
        fs::read_to_string(super::root().join(format!("boards/{board}/qemu.dts"))).unwrap();
    compile_tree(&(source + changes))
}
