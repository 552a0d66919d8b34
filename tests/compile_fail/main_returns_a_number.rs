#![no_std]
#![no_main]

#[gobare::main]
// error: `u8`
fn main() -> u8 {
    0
}
