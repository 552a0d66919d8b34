//! The source files of a crate, as tokens.
//!
//! The checks read tokens and not a syntax tree, because a syntax tree leaves the arguments and
//! bodies of macros unparsed. Comments and strings cannot be mistaken for code in either.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use proc_macro2::{TokenStream, TokenTree};

use super::table::ROOT;

pub struct Source {
    /// Relative to `src/`.
    pub path: PathBuf,
    pub tokens: TokenStream,
}

impl Source {
    /// Every Rust file below `src`, whatever `cfg` it is built under, sorted by path.
    pub fn read_all(src: &Path) -> Result<Vec<Self>> {
        let (mut sources, mut folders) = (Vec::new(), vec![src.to_owned()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    let source = Self::parse(path.strip_prefix(src)?, &fs::read_to_string(&path)?);
                    sources.push(source.with_context(|| path.display().to_string())?);
                }
            }
        }
        sources.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(sources)
    }

    pub fn parse(path: impl Into<PathBuf>, text: &str) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            tokens: text.parse().map_err(|error| anyhow!("{error}"))?,
        })
    }

    /// The path of the file's module from the crate root, going by where the file is.
    pub fn module(&self) -> Vec<String> {
        let path = self.path.with_extension("");
        let mut names = Vec::from_iter(path.iter().map(|name| name.to_string_lossy().into_owned()));
        let is_root = names == [ROOT];
        names.pop_if(|name| is_root || name == "mod");
        names
    }

    /// The name under which the table of floors lists the file.
    pub fn top_module(&self) -> String {
        self.module().into_iter().next().unwrap_or(ROOT.into())
    }
}

/// Whether `token` is the identifier or keyword `word`.
pub fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}
