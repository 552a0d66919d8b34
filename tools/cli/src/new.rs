//! `gobare new`: a firmware project in which `cargo run` and `cargo test` work.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::install;

const MANIFEST: &str = include_str!("../template/Cargo.toml.in");
const CONFIG: &str = include_str!("../template/config.toml");
const MAIN: &str = include_str!("../template/main.rs");

/// Names that Cargo keeps for its own folders, or that clash with the one dependency.
const RESERVED: [&str; 5] = ["build", "deps", "examples", "incremental", "gobare"];

/// The arguments of `gobare new`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder to create
    folder: PathBuf,
    /// The package's name [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// Depend on the gobare in this git repository [default: where this tool came from]
    #[arg(long, value_name = "URL", conflicts_with = "path")]
    git: Option<String>,
    /// Depend on the gobare in this folder
    #[arg(long, value_name = "FOLDER")]
    path: Option<PathBuf>,
}

/// Where the project gets the gobare crate.
#[derive(Debug, PartialEq)]
enum Source {
    Git { url: String, rev: Option<String> },
    Path(PathBuf),
    Registry,
}

/// Writes the project, then installs what it needs to run.
pub fn execute(args: Args) -> Result<ExitCode> {
    let (folder, shown) = (path::absolute(&args.folder)?, args.folder.display());
    let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
    let name = args.name.as_deref().unwrap_or(&folder_name);
    check_name(name)?;
    ensure!(
        !folder.exists() || fs::read_dir(&folder).is_ok_and(|mut files| files.next().is_none()),
        "{shown} already exists and is not an empty folder"
    );
    let source = match (args.git, args.path) {
        (Some(url), _) => Source::Git { url, rev: None },
        (_, Some(path)) => {
            let found = path.join("Cargo.toml").is_file();
            ensure!(found, "there is no Cargo.toml in {}", path.display());
            Source::Path(path.canonicalize()?)
        }
        (None, None) => Source::of_this_tool(),
    };

    let manifest = MANIFEST.replace("@NAME@", name);
    let manifest = manifest.replace("@SOURCE@", &source.dependency()?);
    for (file, contents) in [
        ("Cargo.toml", manifest.as_str()),
        (".cargo/config.toml", CONFIG),
        (".gitignore", "/target\n"),
        ("src/main.rs", MAIN),
    ] {
        let path = folder.join(file);
        fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| fs::write(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    println!("created {name} in {shown}: try `cargo run` and `cargo test` there");
    install::essentials()?;
    Ok(ExitCode::SUCCESS)
}

fn check_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(allowed),
        "`{name}` cannot name a package: give --name a letter, then letters, digits, - and _"
    );
    let reserved = RESERVED.contains(&name);
    ensure!(!reserved, "`{name}` is reserved: give another --name");
    Ok(())
}

impl Source {
    /// Where this tool came from: a git commit, a checkout, or else the registry.
    fn of_this_tool() -> Self {
        // `cargo install` lists what it installed one folder above the binaries.
        let installed = env::current_exe().ok().and_then(|tool| {
            fs::read_to_string(tool.parent()?.parent()?.join(".crates.toml")).ok()
        });
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let checkout = package.ancestors().nth(2);
        let checkout = checkout.filter(|_| package.ends_with("tools/cli") && package.exists());
        (installed.as_deref().and_then(Self::from_install_list))
            .or(checkout.map(|checkout| Self::Path(checkout.into())))
            .unwrap_or(Self::Registry)
    }

    /// Finds a key such as `gobare-cli 0.1.0 (git+URL?branch=main#COMMIT)`.
    fn from_install_list(list: &str) -> Option<Self> {
        let list: BTreeMap<String, BTreeMap<String, Vec<String>>> = toml::from_str(list).ok()?;
        let ours = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));
        let mut packages = list.get("v1")?.keys();
        let source = packages.find_map(|key| key.strip_prefix(ours)?.strip_prefix(" (git+"))?;
        let (address, rev) = source.strip_suffix(')')?.rsplit_once('#')?;
        let url = address.split_once('?').map_or(address, |(url, _)| url);
        let (url, rev) = (url.into(), Some(rev.into()));
        Some(Self::Git { url, rev })
    }

    /// The value of the dependency in a manifest.
    fn dependency(&self) -> Result<String> {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        Ok(match self {
            Self::Git { url, rev: None } => format!("{{ git = {} }}", quoted(url)),
            Self::Git {
                url,
                rev: Some(rev),
            } => {
                format!("{{ git = {}, rev = {} }}", quoted(url), quoted(rev))
            }
            Self::Path(path) => {
                let path = path.to_str().context("Cargo needs a path in UTF-8")?;
                format!("{{ path = {} }}", quoted(path))
            }
            Self::Registry => quoted(env!("CARGO_PKG_VERSION")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_from_git_gives_its_own_commit() {
        let version = env!("CARGO_PKG_VERSION");
        let list = |source| format!("[v1]\n\"gobare-cli {version} ({source})\" = [\"gobare\"]");
        let found = Source::from_install_list(&list("git+file:///repo?branch=next#abc")).unwrap();
        let dependency = found.dependency().unwrap();
        assert_eq!(dependency, r#"{ git = "file:///repo", rev = "abc" }"#);
        assert_eq!(Source::from_install_list(&list("path+file:///repo")), None);
    }

    #[test]
    fn any_path_stays_text_in_the_manifest() {
        let path = "/a \"b\"\\c'\n[d]";
        let dependency = Source::Path(path.into()).dependency().unwrap();
        let table: toml::Table = toml::from_str(&format!("gobare = {dependency}")).unwrap();
        assert_eq!(table["gobare"]["path"].as_str(), Some(path));
    }

    #[test]
    fn a_name_that_cargo_would_refuse_is_refused_first() {
        check_name("motor-ctl_2").unwrap();
        for name in ["", "2fast", "my firmware", "a\"b", "gobare", "build"] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
