//! Builds the kernel's UART drivers for the host, to run the tests in `src/machine/uart/tests.rs`.

#[path = "../../../src/machine"]
#[expect(dead_code, reason = "only the kernel calls the rest")]
mod machine {
    mod registers;
    mod uart;

    use registers::{MapDevice, Registers};
}

#[path = "../src/tests/builder.rs"]
#[expect(dead_code, reason = "the reader's own tests call the rest")]
mod builder;
