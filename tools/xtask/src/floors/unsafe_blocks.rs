//! The limit on `unsafe` blocks in the floors above `chan` and `sync`.
//!
//! Those floors build on safe interfaces, so a rising count means that an interface is missing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use super::source::{Source, is_word};
use super::table::Floors;

const LIMIT: usize = 35;

pub fn check(floors: &Floors, sources: &[Source]) -> Result<()> {
    let primitives = floors.depth("chan").min(floors.depth("sync"));
    let primitives = primitives.context("docs/architecture.md gives `chan` or `sync` no floor")?;
    let mut counts = BTreeMap::<String, usize>::new();
    for source in sources {
        let (module, blocks) = (source.top_module(), count(source.tokens.clone()));
        if blocks > 0
            && floors
                .depth(&module)
                .is_some_and(|depth| depth < primitives)
        {
            *counts.entry(module).or_default() += blocks;
        }
    }
    let total: usize = counts.values().sum();
    ensure!(
        total <= LIMIT,
        "the floors above `chan` and `sync` have {total} `unsafe` blocks, and may have {LIMIT}: {counts:?}"
    );
    Ok(())
}

fn count(tokens: TokenStream) -> usize {
    let (mut blocks, mut follows_unsafe) = (0, false);
    for token in tokens {
        if let TokenTree::Group(group) = &token {
            let is_block = follows_unsafe && group.delimiter() == Delimiter::Brace;
            blocks += usize::from(is_block) + count(group.stream());
        }
        follows_unsafe = is_word(&token, "unsafe");
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blocks_count() {
        let text = r#"
            #[unsafe(no_mangle)]
            unsafe fn f() { unsafe { g(unsafe { h() }) } } // unsafe { }
            unsafe impl Send for S {}
            unsafe extern "C" {}
            macro_rules! m { () => { unsafe { g("unsafe { }") } } }
        "#;
        assert_eq!(count(text.parse().unwrap()), 3);
    }

    #[test]
    fn the_floors_above_chan_and_sync_share_the_limit() {
        let check_with = |in_boot| {
            let files = [
                ("boot/mod.rs", in_boot),
                ("time/sleep.rs", LIMIT - 1),
                ("sync/mod.rs", 50),
                ("vm/mod.rs", 50),
            ];
            let source = |(path, blocks)| Source::parse(path, &"unsafe {}".repeat(blocks)).unwrap();
            check(&Floors::example(), &files.map(source))
        };
        check_with(1).unwrap();
        let error = check_with(2).unwrap_err().to_string();
        assert!(error.contains("have 36 `unsafe` blocks"), "{error}");
    }
}
