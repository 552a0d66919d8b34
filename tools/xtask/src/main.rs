//! A host tool.
fn main() {}
