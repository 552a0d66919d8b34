//! The attributes of gobare. Use them through that crate, as `#[gobare::main]` and
//! `#[gobare::test]`.

mod entry;
mod main_attribute;
mod test_attribute;

use proc_macro::TokenStream;

/// Marks the function that runs as the main goroutine.
///
/// It takes no arguments and returns `()`, `!`, or a `Result` whose error is printed with exit
/// status 1. When it returns, every goroutine ends and the machine powers off.
///
/// `#[gobare::main(max_stack = 256 << 20)]` sets the limit of its stack, in bytes.
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    // Cargo sets `cfg(test)` for benchmarks and integration tests too, which must keep their main.
    let has_unit_tests = std::env::var_os("CARGO_BIN_NAME").is_some();
    main_attribute::expand(options.into(), item.into(), has_unit_tests)
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Marks a test, which `cargo test` runs as the main goroutine of a freshly booted machine.
///
/// | Option | Meaning |
/// |---|---|
/// | `cores = 2`, `cores = [1, 2, 4]` | The number of cores; with a list, one boot for each |
/// | `icount` | Time is the instruction count, so runs repeat exactly |
/// | `memory = "128M"` | The amount of RAM |
/// | `boot_args = "GOMAXPROCS=1"` | Further boot arguments |
/// | `timeout = 120` | The seconds it may take, instead of 60 |
///
/// `#[ignore]` and `#[should_panic(expected = "..")]` work as usual; the latter accepts every
/// fatal error, not only a panic. The function returns `()` or a `Result`. To skip a test at run
/// time, call `gobare::testing::skip`.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    test_attribute::expand(options.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
