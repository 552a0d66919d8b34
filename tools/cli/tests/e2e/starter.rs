//! A newcomer's path, outside the checkout: install the tool, `gobare new`, run, test, image.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use gobare_cli::process::CommandExt;

use crate::harness::{Finished, cargo, finish, gobare, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A folder outside the checkout, where the tool is installed and projects are made.
struct Outside(tempfile::TempDir);

impl Outside {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The command in `folder`, with only the freshly installed tool to find as `gobare`.
    fn command(&self, mut command: Command, folder: &str) -> Command {
        let path = env::var_os("PATH").unwrap();
        let path = iter::once(self.path("bin")).chain(env::split_paths(&path));
        command.current_dir(self.path(folder));
        command.env("PATH", env::join_paths(path).unwrap());
        // Both ways of installing build the same dependencies.
        command.env("CARGO_TARGET_DIR", self.path("target"));
        command
    }

    fn install(&self, source: &[&str]) {
        let mut install = self.command(cargo(), "");
        install.args(["install", "--debug", "--force", "--root", "."]);
        install.args(["--config", "profile.dev.opt-level=0"]);
        install.args(["--config", "profile.dev.debug=false"]);
        install.args(source).text().unwrap();
    }

    fn gobare(&self, folder: &str, args: &[&str]) -> Finished {
        finish(
            self.command(Command::new(self.path("bin/gobare")), folder)
                .args(args),
        )
    }

    /// Makes the project `name`, uses it, and gives its manifest.
    fn start_project(&self, name: &str) -> String {
        self.gobare("", &["new", name]).exits(0);
        let cargo = |args: &[&str]| self.command(cargo(), name).args(args).text().unwrap();
        let output = cargo(&["run", "--", "--timeout", "60"]);
        assert_eq!(output, "Hello from 4 cores!\n1 + 4 + ... + 100 = 385\n");
        assert!(cargo(&["test"]).contains("test every_square_arrives ... ok"));

        let elf = format!("../target/aarch64-unknown-none/debug/{name}");
        let image = ["image", &elf, "--board", "qemu-virt", "--out", "Image"];
        self.gobare(name, &image).exits(0);
        let image = fs::read(self.path(name).join("Image")).unwrap();
        assert_eq!(&image[56..60], b"ARM\x64");
        fs::read_to_string(self.path(name).join("Cargo.toml")).unwrap()
    }
}

/// Commits the working tree to a new repository, and gives its URL.
fn publish_to_git(repository: &Path) -> String {
    let git = |words: &str| {
        let mut git = Command::new("git");
        git.env("GIT_DIR", repository).env("GIT_WORK_TREE", root());
        git.env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env_remove("GIT_INDEX_FILE");
        git.args(words.split(' '))
            .current_dir(root())
            .text()
            .unwrap();
    };
    git("init");
    git("add --all");
    git("-c user.name=test -c user.email=test@localhost commit --message=Snapshot");
    git("config --unset core.worktree");
    git("config core.bare true");
    format!("file://{}", repository.display())
}

/// Unpacks the archives that would be published, and has Cargo take them for the registry's.
fn publish_archives(outside: &Outside) {
    let mut package = cargo();
    package.args(["package", "--workspace", "--exclude", "xtask"]);
    package.args(["--no-verify", "--allow-dirty", "--target-dir"]);
    package.arg(outside.path("packed")).text().unwrap();
    let mut patches = String::from("[patch.crates-io]\n");
    for name in [
        "gobare",
        "gobare-cli",
        "gobare-devicetree",
        "gobare-macros",
        "gobare-trace-format",
    ] {
        let archive = format!("packed/package/{name}-{VERSION}.crate");
        let mut tar = outside.command(Command::new("tar"), "");
        tar.args(["-xzf", &archive]).text().unwrap();
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let packed = fs::read(outside.path(&format!("{name}-{VERSION}/{licence}"))).unwrap();
            assert_eq!(packed, fs::read(root().join(licence)).unwrap(), "{name}");
        }
        patches += &format!("{name}.path = '{name}-{VERSION}'\n");
    }
    fs::create_dir(outside.path(".cargo")).unwrap();
    fs::write(outside.path(".cargo/config.toml"), patches).unwrap();
}

#[test]
fn the_tool_installs_and_its_project_works_from_git_and_from_archives() {
    let outside = Outside(tempfile::tempdir().unwrap());
    let url = publish_to_git(&outside.path("gobare.git"));
    outside.install(&["--locked", "--git", &url, "gobare-cli"]);
    let manifest = outside.start_project("from-git");
    assert!(manifest.contains(&format!("gobare = {{ git = \"{url}\", rev = ")));

    publish_archives(&outside);
    outside.install(&["--path", &format!("gobare-cli-{VERSION}")]);
    let manifest = outside.start_project("from-archives");
    assert!(manifest.contains(&format!("gobare = \"{VERSION}\"")));
}

#[test]
fn a_tool_built_in_the_checkout_depends_on_the_checkout() {
    let folder = tempfile::tempdir().unwrap();
    let new = || finish(gobare().args(["new", "--name", "fw"]).arg(folder.path()));
    new().exits(0);
    let manifest = folder.path().join("Cargo.toml");
    let dependency = format!("gobare = {{ path = {:?} }}", root());
    assert!(fs::read_to_string(&manifest).unwrap().contains(&dependency));

    fs::write(&manifest, "the user's work").unwrap();
    new().exits(1).complains("already exists");
    assert_eq!(fs::read_to_string(&manifest).unwrap(), "the user's work");
}
