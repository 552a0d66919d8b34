//! `#[gobare::main]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::{Expr, Result};

use crate::entry;

/// With `has_unit_tests`, `cfg(test)` means that the crate's tests run in place of its main.
pub fn expand(
    options: TokenStream,
    item: TokenStream,
    has_unit_tests: bool,
) -> Result<TokenStream> {
    let mut max_stack: Option<Expr> = None;
    let parser = syn::meta::parser(|option| {
        if !option.path.is_ident("max_stack") {
            return Err(option.error("unknown option; `#[gobare::main]` takes `max_stack = BYTES`"));
        }
        match max_stack.replace(option.value()?.parse()?) {
            Some(_) => Err(option.error("`max_stack` is given twice")),
            None => Ok(()),
        }
    });
    parser.parse2(options)?;
    let max_stack = match max_stack {
        Some(bytes) => quote!(::core::option::Option::Some(#bytes)),
        None => quote!(::core::option::Option::None),
    };

    let function = entry::parse(item, "main")?;
    let caller = entry::caller(&function);
    let unless_testing = has_unit_tests.then(|| {
        // This record is not a test. It tells the runner that this is a test binary even if there
        // are none, and keeps `main` from being dead code.
        let marker = entry::test_record(caller.clone(), quote!("main"));
        quote!(#marker #[cfg(not(test))])
    });
    Ok(quote! {
        // A frame of its own, for backtraces and breakpoints.
        #[inline(never)]
        #function

        #unless_testing
        #[unsafe(no_mangle)]
        static GOBARE_MAIN: ::gobare::__private::Main = ::gobare::__private::Main {
            run: #caller,
            max_stack: #max_stack,
        };
    })
}
