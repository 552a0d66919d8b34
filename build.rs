//! Hands the linker script to every program that depends on gobare.
//!
//! Cargo does not pass a dependency's linker arguments on, but it does pass on its native
//! libraries, and the linker reads a "library" that is not an archive as a script.

use std::path::Path;
use std::{env, fs, io};

const SCRIPT: &str = "linker/gobare.ld";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={SCRIPT}");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none") {
        let out = env::var("OUT_DIR").map_err(io::Error::other)?;
        fs::copy(SCRIPT, Path::new(&out).join("libgobare_layout.a"))?;
        println!("cargo::rustc-link-search=native={out}");
        println!("cargo::rustc-link-lib=static:-bundle=gobare_layout");
    }
    Ok(())
}
