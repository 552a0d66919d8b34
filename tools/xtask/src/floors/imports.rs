//! Imports must run downward, or within a floor.
//!
//! A path can leave its top-level module only through the crate root, so it must begin with
//! `crate`, `super` or `self`. Each such path is resolved as far as its first name in the root.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};

use super::source::{Source, is_word};
use super::table::{Floors, ROOT};

/// Stands for everything in the crate root, which a glob or an alias of the root gives.
const WHOLE_ROOT: &str = "*";

/// The one module of the top floor that the others may import.
const UPCALL: &str = "upcall";

/// A message for each upward path, and for each file that has no floor.
pub fn check(floors: &Floors, sources: &[Source]) -> Vec<String> {
    let mut violations = Vec::new();
    for source in sources {
        let (file, module) = (source.path.display(), source.top_module());
        let Some(own_depth) = floors.depth(&module) else {
            violations.push(format!(
                "src/{file}: docs/architecture.md gives `{module}` no floor"
            ));
            continue;
        };
        let is_public_api_only = floors.public_api_only().any(|name| name == module);
        let mut scanner = Scanner::default();
        scanner.scan(source.tokens.clone(), &source.module(), false);
        for (name, span) in scanner.found {
            // A name that is not in the table is defined or re-exported in `lib.rs`.
            let depth = floors.depth(&name).or(floors.depth(ROOT));
            // The top floor is the paths that programs use, so these modules must use them too.
            let is_public_path =
                depth == floors.depth(ROOT) && name != WHOLE_ROOT && name != "__private";
            let is_exempt = match is_public_api_only {
                true => is_public_path && name != UPCALL,
                false => name == UPCALL,
            };
            if depth < Some(own_depth) && !is_exempt {
                let line = span.start().line;
                violations.push(format!("src/{file}:{line}: `crate::{name}` leads upward"));
            }
        }
    }
    violations
}

#[derive(Default)]
struct Scanner {
    /// The name in the crate root that each path goes through.
    found: Vec<(String, Span)>,
}

impl Scanner {
    /// Finds the paths in `tokens`, which are in `module`.
    fn scan(&mut self, tokens: TokenStream, module: &[String], in_exported_macro: bool) {
        let tokens = Vec::from_iter(tokens);
        let (mut index, mut is_exported) = (0, in_exported_macro);
        while let Some(token) = tokens.get(index) {
            let (before, rest) = tokens.split_at(index);
            index += 1;
            match (token, before) {
                (TokenTree::Group(body), [.., keyword, name]) if is_word(keyword, "mod") => {
                    let inner = [module, &[name.to_string()]].concat();
                    self.scan(body.stream(), &inner, is_exported);
                }
                (TokenTree::Group(attribute), [.., hash]) if is_punct(hash, '#') => {
                    let first = attribute.stream().into_iter().next();
                    is_exported |= first.is_some_and(|first| is_word(&first, "macro_export"));
                    self.scan(attribute.stream(), module, in_exported_macro);
                }
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream(), module, is_exported);
                    is_exported = in_exported_macro;
                }
                // An exported macro's `$crate` paths are the caller's, who needs the public ones.
                (_, [.., dollar]) if in_exported_macro && is_punct(dollar, '$') => {}
                // `extern crate self as name`.
                (_, [.., keyword]) if is_word(keyword, "crate") && is_word(token, "self") => {
                    self.found.push((WHOLE_ROOT.into(), token.span()));
                }
                _ if starts_path(before, rest) => index += self.resolve(rest, module) - 1,
                _ => {}
            }
        }
    }

    /// Resolves the path or `use` tree at the start of `tokens` from the module `from`. Returns
    /// how many tokens that took: at least one, unless there are none.
    fn resolve(&mut self, tokens: &[TokenTree], from: &[String]) -> usize {
        let Some((first, rest)) = tokens.split_first() else {
            return 0;
        };
        let next = match first {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                for tree in Vec::from_iter(group.stream()).split(|token| is_punct(token, ',')) {
                    self.resolve(tree, from);
                }
                return 1;
            }
            _ if is_word(first, "crate") => Vec::new(),
            _ if is_word(first, "super") => from[..from.len().saturating_sub(1)].into(),
            _ if is_word(first, "self") => from.into(),
            // A name, a glob, or the `$` of a macro's variable.
            _ => [from, &[first.to_string()]].concat(),
        };
        match after_separator(rest) {
            Some(rest) if is_path_keyword(first) => 3 + self.resolve(rest, &next),
            _ => {
                let name = next.into_iter().next().unwrap_or(WHOLE_ROOT.into());
                self.found.push((name, first.span()));
                1
            }
        }
    }
}

/// Whether `tokens` begin a path. The keywords also occur in `pub(crate)` and `self.field`.
fn starts_path(before: &[TokenTree], tokens: &[TokenTree]) -> bool {
    let [first, rest @ ..] = tokens else {
        return false;
    };
    let follows_use = before.last().is_some_and(|token| is_word(token, "use"));
    is_path_keyword(first) && (follows_use || after_separator(rest).is_some())
}

fn is_path_keyword(token: &TokenTree) -> bool {
    ["crate", "super", "self"]
        .iter()
        .any(|word| is_word(token, word))
}

/// What follows `::`, if `tokens` begin with that.
fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [one, two, rest @ ..] if is_punct(one, ':') && is_punct(two, ':') => Some(rest),
        _ => None,
    }
}

fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn violations(path: &str, text: &str) -> Vec<String> {
        check(&Floors::example(), &[Source::parse(path, text).unwrap()])
    }

    /// The names in the crate root that the file may not use.
    fn upward(path: &str, text: &str) -> Vec<String> {
        let name = |message: &String| message.split('`').nth(1).unwrap().replace("crate::", "");
        violations(path, text).iter().map(name).collect()
    }

    #[test]
    fn a_violation_names_its_file_and_line() {
        assert_eq!(
            violations(
                "vm/mod.rs",
                "use crate::{\n    vm::PAGE,\n    diag::stop,\n};"
            ),
            ["src/vm/mod.rs:3: `crate::diag` leads upward"]
        );
    }

    #[test]
    fn upward_paths_are_found_in_every_position() {
        for text in [
            "use crate::diag::stop;",
            "use crate::{vm::{self, PAGE}, diag};",
            "use {core::mem, crate::diag};",
            "fn f() { crate::diag::stop() }",
            "fn f(_: Vec<crate::diag::Report>) {}",
            "fn f() { g::<crate::diag::Report>() }",
            "struct S { field: crate::diag::Report }",
            "impl crate::diag::Trait for S {}",
            "fn f() { assert!(crate::diag::is_on(), \"off\") }",
            "macro_rules! m { () => { $crate::diag::stop() } }",
            "#[macro_export] macro_rules! m { () => {} } macro_rules! n { () => { $crate::diag } }",
        ] {
            assert_eq!(upward("vm/mod.rs", text), ["diag"], "{text}");
        }
    }

    #[test]
    fn super_and_self_are_resolved_from_the_files_module() {
        for (path, text) in [
            ("vm.rs", "use super::diag;"),
            ("vm/mod.rs", "use super::diag;"),
            ("vm/mod.rs", "use self::super::diag;"),
            ("vm/frames.rs", "use super::diag; use super::super::diag;"),
            ("vm/frames.rs", "use super::{diag, super::diag};"),
            (
                "vm/mod.rs",
                "mod inner { use super::diag; use super::super::diag; }",
            ),
            ("vm/mod.rs", "mod inner {} fn f() { super::diag::stop() }"),
        ] {
            assert_eq!(upward(path, text), ["diag"], "{path}: {text}");
        }
    }

    #[test]
    fn the_crate_root_is_the_top_floor() {
        assert_eq!(upward("vm/mod.rs", "use crate::Builder;"), ["Builder"]);
        for text in [
            "use crate::*;",
            "use super::*;",
            "use crate as root;",
            "use crate::{self as root};",
            "extern crate self as root;",
        ] {
            assert_eq!(upward("vm/mod.rs", text), ["*"], "{text}");
        }
    }

    #[test]
    fn other_paths_comments_and_strings_pass() {
        let text = r#"
            use crate::{diag::stop, vm::PAGE};
            use core::fmt::{self, Write};
            /// See [`crate::boot`].
            pub(crate) fn f(&self) -> &str { self.g(); "crate::boot" } // crate::boot
            pub(super) struct S;
            #[macro_export]
            macro_rules! m { () => { $crate::runtime::f() } }
            mod tests { use super::*; }
        "#;
        assert_eq!(violations("time/mod.rs", text), [""; 0]);
        assert_eq!(violations("lib.rs", "pub use self::boot::*;"), [""; 0]);
    }

    #[test]
    fn public_api_only_modules_may_use_the_top_floor_but_no_other_above_them() {
        let text = "use crate::{Builder, __private, boot, runtime::stats, time}; use crate::*;";
        assert_eq!(upward("net/mod.rs", text), ["__private", "boot", "*"]);
        assert_eq!(
            upward("diag/mod.rs", text),
            ["Builder", "__private", "boot", "runtime", "*"]
        );
    }

    #[test]
    fn upcalls_are_open_to_every_floor_but_those_on_the_public_api() {
        let text = "use crate::upcall::fatal;";
        assert_eq!(upward("vm/mod.rs", text), [""; 0]);
        assert_eq!(upward("net/mod.rs", text), ["upcall"]);
    }

    #[test]
    fn a_module_without_a_floor_is_a_violation() {
        assert_eq!(
            violations("gpio/mod.rs", ""),
            ["src/gpio/mod.rs: docs/architecture.md gives `gpio` no floor"]
        );
    }
}
