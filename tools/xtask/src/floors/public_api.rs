//! The floors marked "Public API only" must use nothing that a user's crate could not.
//!
//! Paths do not show that, since a public type may have `pub(crate)` methods. So the compiler
//! decides: these modules are built again in a generated crate that depends on gobare. Its root
//! has `pub use gobare::*`, so their `crate::` paths reach the public items and each other.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gobare_cli::process::{self, CommandExt};
use toml::{Table, Value, toml};

use super::table::Floors;

/// Builds the marked modules of the package at `root` as part of another crate.
pub fn check(floors: &Floors, root: &Path) -> Result<()> {
    let modules = Vec::from_iter(floors.public_api_only());
    ensure!(
        !modules.is_empty(),
        "docs/architecture.md marks no floor \"Public API only\""
    );
    let target = root.join("target");
    let package = target.join("public-api");
    fs::create_dir_all(package.join("src"))?;
    fs::write(package.join("src/lib.rs"), crate_root(&modules, root)?)?;
    fs::write(package.join("Cargo.toml"), manifest(root)?.to_string())?;
    // The same versions of the dependencies, so that their builds are shared.
    fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock"))?;

    let mut cargo = process::cargo();
    cargo
        .current_dir(&package)
        .args(["check", "--quiet", "--all-features"]);
    let built = cargo.arg("--target-dir").arg(target).text();
    built
        .map(drop)
        .with_context(|| format!("{modules:?} do not build on the public API alone"))
}

fn crate_root(modules: &[&str], root: &Path) -> Result<String> {
    // Warnings are left to the real build: here, what only gobare's other modules call is unused.
    let mut text =
        String::from("#![no_std]\n#![allow(warnings)]\nextern crate alloc;\npub use gobare::*;\n");
    for module in modules {
        let files = [format!("src/{module}/mod.rs"), format!("src/{module}.rs")];
        let file = files
            .map(|file| root.join(file))
            .into_iter()
            .find(|file| file.is_file());
        let file = file.with_context(|| format!("there is no module `{module}` in src/"))?;
        text += &format!("#[path = {file:?}]\npub mod {module};\n");
    }
    Ok(text)
}

/// A manifest with gobare's features, profiles and third-party dependencies, and gobare itself.
fn manifest(root: &Path) -> Result<Table> {
    let mut manifest: Table = fs::read_to_string(root.join("Cargo.toml"))?.parse()?;
    manifest.retain(|key, _| ["dependencies", "features", "profile", "target"].contains(&key));
    keep_third_party_dependencies(&mut manifest);
    let platforms = manifest.get_mut("target").and_then(Value::as_table_mut);
    for (_, platform) in platforms.into_iter().flatten() {
        platform.as_table_mut().map(keep_third_party_dependencies);
    }

    let features = manifest.get("features").and_then(Value::as_table);
    let features = Vec::from_iter(features.into_iter().flat_map(Table::keys).cloned());
    let path = root.to_str().context("Cargo needs a path in UTF-8")?;
    let dependencies = manifest
        .entry("dependencies")
        .or_insert(Table::new().into());
    let dependencies = dependencies
        .as_table_mut()
        .context("[dependencies] is not a table")?;
    dependencies.extend(toml! { gobare = { path = path, features = features } });
    manifest.extend(toml! {
        [package]
        name = "public-api"
        edition = "2024"

        [workspace]
    });
    Ok(manifest)
}

/// Removes the development dependencies, and the repository's own crates, which are not API.
fn keep_third_party_dependencies(table: &mut Table) {
    table.remove("dev-dependencies");
    if let Some(Value::Table(dependencies)) = table.get_mut("dependencies") {
        dependencies.retain(|_, dependency| dependency.get("path").is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = "package = { name = 'gobare', edition = '2024' }\n\
        features = { net = [] }\nworkspace = {}";
    const LIB: &str = "#![no_std]
        pub mod bus;
        pub mod net;
        mod vm { pub fn map() {} }
        pub struct Timer;
        impl Timer {
            pub fn start() {}
            pub(crate) fn start_raw() {}
        }";

    /// Checks a small stand-in for gobare, whose `net` has `statement` behind a feature.
    fn check_net(statement: &str) -> Result<(), String> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("src/net")).unwrap();
        let net = format!("#[cfg(feature = \"net\")] pub fn f() {{ {statement} }}");
        for (file, text) in [
            ("Cargo.toml", MANIFEST),
            ("Cargo.lock", "version = 4"),
            ("src/lib.rs", LIB),
            ("src/bus.rs", "pub fn scan() {}"),
            ("src/net/mod.rs", &net),
        ] {
            fs::write(root.path().join(file), text).unwrap();
        }
        check(&Floors::example(), root.path()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn public_items_pass() {
        check_net("crate::Timer::start(); crate::bus::scan();").unwrap();
    }

    #[test]
    fn a_private_module_is_caught() {
        let error = check_net("crate::vm::map();").unwrap_err();
        assert!(error.contains("E0433") && error.contains("`vm`"), "{error}");
    }

    #[test]
    fn a_private_method_of_a_public_type_is_caught() {
        let error = check_net("crate::Timer::start_raw();").unwrap_err();
        assert!(error.contains("`start_raw` is private"), "{error}");
    }

    #[test]
    fn a_table_that_marks_no_floor_is_an_error() {
        let floors = Floors::parse("| Floor in `src/` |\n|---|\n| `net` |").unwrap();
        let error = check(&floors, Path::new("unused")).unwrap_err().to_string();
        assert!(error.contains("marks no floor"), "{error}");
    }
}
