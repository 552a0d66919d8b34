//! What `main` and tests share: a function that the runtime calls, and a test's record.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, ItemFn, Result, ReturnType, Safety, Type};

/// Parses the function under `#[gobare::<attribute>]` and checks that the runtime can call it.
pub fn parse(item: TokenStream, attribute: &str) -> Result<ItemFn> {
    let function: ItemFn = syn::parse2(item).map_err(|error| {
        let message = format!("`#[gobare::{attribute}]` goes on a function: {error}");
        Error::new(error.span(), message)
    })?;
    let signature = &function.sig;
    let (span, problem) = if let Some(keyword) = signature.asyncness {
        let problem = "cannot be async; run futures with `gobare::future::block_on`";
        (keyword.span, problem)
    } else if let Safety::Unsafe(keyword) = signature.safety {
        (keyword.span, "cannot be unsafe")
    } else if !signature.generics.params.is_empty() {
        (signature.generics.span(), "cannot be generic")
    } else if !signature.inputs.is_empty() {
        (signature.inputs.span(), "takes no arguments")
    } else {
        return Ok(function);
    };
    let message = format!("a `#[gobare::{attribute}]` function {problem}");
    Err(Error::new(span, message))
}

/// A `fn() -> i32` that calls the function and gives the exit status.
pub fn caller(function: &ItemFn) -> TokenStream {
    let name = &function.sig.ident;
    match &function.sig.output {
        ReturnType::Type(_, never) if matches!(**never, Type::Never(_)) => quote!(|| #name()),
        // With this span, the compiler points at a return type that is not allowed.
        output => {
            quote_spanned!(output.span()=> || ::gobare::__private::Termination::report(#name()))
        }
    }
}

/// An entry of the table that `gobare run` reads from the ELF file.
pub fn test_record(caller: TokenStream, spec: TokenStream) -> TokenStream {
    quote! {
        #[cfg(test)]
        const _: () = {
            #[used]
            #[unsafe(link_section = ".gobare_tests")]
            static GOBARE_TEST: ::gobare::__private::Test =
                ::gobare::__private::Test::new(#caller, #spec);
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfit_function_is_told_why() {
        for (item, reason) in [
            ("struct Main;", "goes on a function"),
            ("async fn main() {}", "cannot be async"),
            ("unsafe fn main() {}", "cannot be unsafe"),
            ("fn main<T>() {}", "cannot be generic"),
            ("fn main(argc: i32) {}", "takes no arguments"),
        ] {
            let error = parse(item.parse().unwrap(), "main").err().unwrap();
            assert!(error.to_string().contains(reason), "{item}: {error}");
        }
    }
}
