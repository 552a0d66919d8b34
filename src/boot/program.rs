//! What `#[gobare::main]` and `#[gobare::test]` leave for the runtime to call.

use core::fmt::Debug;

use crate::console::println;
use crate::cpu::fatal;

/// The program's `main`.
pub struct Main {
    /// Runs it, and gives the exit status.
    pub run: fn() -> i32,
    /// The limit of its stack, and the default for all others.
    pub max_stack: Option<usize>,
}

/// The linker script uses this where there is no `main`, which makes the program a test binary.
#[unsafe(no_mangle)]
static GOBARE_NO_MAIN: Main = Main {
    run: || fatal!("the program has no #[gobare::main] function, and no test was chosen"),
    max_stack: None,
};

/// One test. The runner reads these from the ELF file.
#[repr(C)]
pub struct Test {
    run: fn() -> i32,
    spec: &'static u8,
    spec_len: usize,
}

impl Test {
    /// `spec` is its name and its options, for the runner.
    pub const fn new(run: fn() -> i32, spec: &'static str) -> Self {
        Self {
            run,
            spec: &spec.as_bytes()[0],
            spec_len: spec.len(),
        }
    }
}

unsafe extern "Rust" {
    safe static GOBARE_MAIN: Main;
    static __gobare_tests_start: [Test; 0];
    static __gobare_tests_end: [Test; 0];
}

pub(super) fn max_stack() -> Option<usize> {
    GOBARE_MAIN.max_stack
}

/// Runs `main`, or the test with that number.
pub(super) fn run(test: Option<usize>) -> i32 {
    let Some(number) = test else {
        return (GOBARE_MAIN.run)();
    };
    let (start, end) = (
        &raw const __gobare_tests_start,
        &raw const __gobare_tests_end,
    );
    let count = (end.addr() - start.addr()) / size_of::<Test>();
    // SAFETY: the linker script puts these two symbols round the tests, and nothing else.
    let tests = unsafe { core::slice::from_raw_parts(start.cast::<Test>(), count) };
    match tests.get(number) {
        Some(test) => (test.run)(),
        None => fatal!("boot argument gobare.test={number}: the program has {count} tests"),
    }
}

/// What `main` and tests may return.
#[diagnostic::on_unimplemented(
    message = "`main` and tests return `()`, `!` or a `Result`, not `{Self}`"
)]
pub trait Termination {
    /// The exit status.
    fn report(self) -> i32;
}

impl Termination for () {
    fn report(self) -> i32 {
        0
    }
}

impl Termination for core::convert::Infallible {
    fn report(self) -> i32 {
        match self {}
    }
}

impl<T: Termination, E: Debug> Termination for Result<T, E> {
    fn report(self) -> i32 {
        self.map_or_else(
            |error| {
                println!("Error: {error:?}");
                1
            },
            T::report,
        )
    }
}
