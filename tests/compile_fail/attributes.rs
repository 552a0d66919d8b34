#![no_std]
#![no_main]

#[gobare::main]
// error: cannot be async
async fn asynchronous() {}

// error: takes `max_stack = BYTES`
#[gobare::main(stack = 4096)]
fn misspelt() {}

#[gobare::test]
// error: takes no arguments
fn with_arguments(cores: usize) {}

// error: must be at least 1
#[gobare::test(cores = [1, 0])]
fn on_no_cores() {}
