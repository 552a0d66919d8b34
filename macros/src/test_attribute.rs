//! `#[gobare::test]`.
//!
//! A test's spec is its path, then a NUL before each `key=value` field. `gobare run` reads it.

use std::collections::BTreeMap;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Attribute, Error, LitInt, LitStr, Meta, Result, Token, bracketed, token};

use crate::entry;

type Fields = BTreeMap<String, String>;

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function = entry::parse(item, "test")?;
    let fields = fields(options, &mut function.attrs)?;
    let mut spec = format!("::{}", function.sig.ident.unraw());
    for (key, value) in fields {
        spec += &format!("\0{key}={value}");
    }
    let spec = quote!(::core::concat!(::core::module_path!(), #spec));
    let record = entry::test_record(entry::caller(&function), spec);
    Ok(quote!(#[cfg(test)] #function #record))
}

/// Reads the options, and takes `ignore` and `should_panic` out of the attributes.
fn fields(options: TokenStream, attributes: &mut Vec<Attribute>) -> Result<Fields> {
    let mut fields = Fields::new();
    syn::meta::parser(|option| add_option(&mut fields, &option)).parse2(options)?;
    for key in ["ignore", "should_panic"] {
        for attribute in attributes.extract_if(.., |attribute| attribute.path().is_ident(key)) {
            fields.insert(key.into(), attribute_text(&attribute)?);
        }
    }
    Ok(fields)
}

fn add_option(fields: &mut Fields, option: &ParseNestedMeta) -> Result<()> {
    let key = option.path.require_ident()?.to_string();
    let value = match key.as_str() {
        "cores" => core_counts(option.value()?)?,
        "icount" => String::new(),
        "memory" | "boot_args" => text(option.value()?)?,
        "timeout" => positive(option.value()?)?,
        "ignore" | "should_panic" => {
            return Err(option.error(format!("write `#[{key}]` as an attribute of its own")));
        }
        _ => {
            return Err(option.error(
                "unknown option; `#[gobare::test]` takes `cores`, `icount`, `memory`, `boot_args` \
                 and `timeout`",
            ));
        }
    };
    match fields.insert(key.clone(), value) {
        Some(_) => Err(option.error(format!("`{key}` is given twice"))),
        None => Ok(()),
    }
}

/// The text of `#[name]`, `#[name = "text"]` or `#[should_panic(expected = "text")]`.
fn attribute_text(attribute: &Attribute) -> Result<String> {
    let mut found = String::new();
    match &attribute.meta {
        Meta::Path(_) => {}
        Meta::NameValue(syn::MetaNameValue { value, .. }) => found = text.parse2(quote!(#value))?,
        Meta::List(list) => list.parse_nested_meta(|option| {
            if !(list.path.is_ident("should_panic") && option.path.is_ident("expected")) {
                return Err(option.error(
                    r#"write `#[ignore = "reason"]` or `#[should_panic(expected = "text")]`"#,
                ));
            }
            found = text(option.value()?)?;
            Ok(())
        })?,
    }
    Ok(found)
}

fn core_counts(input: ParseStream) -> Result<String> {
    if !input.peek(token::Bracket) {
        return positive(input);
    }
    let list;
    let brackets = bracketed!(list in input);
    let counts = Vec::from_iter(list.parse_terminated(positive, Token![,])?);
    if counts.is_empty() {
        let message = "list at least one number of cores";
        return Err(Error::new(brackets.span.join(), message));
    }
    Ok(counts.join(","))
}

fn positive(input: ParseStream) -> Result<String> {
    let literal = LitInt::parse(input)?;
    match literal.base10_parse::<u32>()? {
        0 => Err(Error::new(literal.span(), "must be at least 1")),
        number => Ok(number.to_string()),
    }
}

fn text(input: ParseStream) -> Result<String> {
    let literal: LitStr = input.parse()?;
    if literal.value().contains('\0') {
        return Err(Error::new(literal.span(), "cannot contain a NUL"));
    }
    Ok(literal.value())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(options: &str, attributes: &str) -> Result<String> {
        let item = format!("{attributes} fn r#try() {{}}");
        expand(options.parse().unwrap(), item.parse().unwrap()).map(|code| code.to_string())
    }

    #[test]
    fn options_and_attributes_become_the_spec() {
        let attributes = r#"#[ignore = "slow"] #[should_panic(expected = "a=b")] #[inline]"#;
        let code = expanded(r#"cores = [1, 0x2], icount, memory = "8M""#, attributes).unwrap();
        let spec = r#""::try\0cores=1,2\0icount=\0ignore=slow\0memory=8M\0should_panic=a=b""#;
        assert!(code.contains(spec), "{code}");
        assert!(code.contains("# [inline] fn") && !code.contains("# [ignore"));
    }

    #[test]
    fn a_bad_option_is_told_why() {
        for (options, attributes, reason) in [
            ("coars = 1", "", "unknown option"),
            ("cores = 0", "", "at least 1"),
            ("cores = []", "", "at least one"),
            ("icount, icount", "", "given twice"),
            ("memory = 128", "", "expected string literal"),
            (r#"boot_args = "\0""#, "", "NUL"),
            ("ignore", "", "attribute of its own"),
            ("", r#"#[should_panic(expect = "")]"#, "expected = "),
        ] {
            let error = expanded(options, attributes).unwrap_err().to_string();
            assert!(error.contains(reason), "{options} {attributes}: {error}");
        }
    }
}
