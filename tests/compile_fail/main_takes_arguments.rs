#![no_std]
#![no_main]

#[gobare::main]
// error: takes no arguments
fn main(count: usize) {}
