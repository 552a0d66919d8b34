//! The format of translation tables: 4 KiB pages, four levels, 48-bit addresses.

#![forbid(unsafe_code)]

/// The size in bytes of a page, and of a table.
pub const PAGE: usize = 4096;
/// The number of entries in a table.
pub const ENTRIES: usize = 512;

/// Set in every entry that the hardware follows.
pub const VALID: u64 = 0b01;
/// An entry that points to the next table or, in the last level, to a page. Without the second
/// bit it maps a whole block.
pub const TABLE_OR_PAGE: u64 = 0b11;
/// The bits of an entry that hold a physical address.
pub const ADDRESS: u64 = 0x0000_ffff_ffff_f000;

/// MAIR_EL1: write-back memory, Device-nGnRE and non-cacheable memory, in that order.
pub const MEMORY_TYPES: u64 = 0x44_04_ff;
/// The type of an entry that sets no other.
pub const TYPE_WRITE_BACK: u64 = 0;
const TYPE_DEVICE: u64 = 1 << 2;
/// Turns an entry for write-back memory into one for non-cacheable memory.
pub const TYPE_UNCACHED: u64 = 2 << 2;

const READ_ONLY: u64 = 1 << 7;
const INNER_SHAREABLE: u64 = 0b11 << 8;
const ACCESSED: u64 = 1 << 10;
const NO_EXECUTE_EL1: u64 = 1 << 53;
const NO_EXECUTE_EL0: u64 = 1 << 54;
const ANY_PAGE: u64 = TABLE_OR_PAGE | INNER_SHAREABLE | ACCESSED | NO_EXECUTE_EL0;

/// A page that can be read and executed.
pub const CODE: u64 = ANY_PAGE | READ_ONLY;
/// A page that can only be read.
pub const CONSTANTS: u64 = CODE | NO_EXECUTE_EL1;
/// A page that can be read and written.
pub const DATA: u64 = ANY_PAGE | NO_EXECUTE_EL1;
/// A page of device registers.
pub const DEVICE: u64 = DATA | TYPE_DEVICE;

/// The bytes that one entry covers in a table of `level`, from 0 (the root) to 3 (pages).
pub const fn entry_span(level: usize) -> usize {
    PAGE << (9 * (3 - level))
}

/// Which entry of a table of `level` translates `address`.
pub const fn entry_index(address: usize, level: usize) -> usize {
    (address >> (12 + 9 * (3 - level))) % ENTRIES
}
