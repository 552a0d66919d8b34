//! Links the program into the RAM of QEMU's `virt` machine, above its device tree.

fn main() {
    println!("cargo::rustc-link-arg=--image-base=0x40200000");
}
