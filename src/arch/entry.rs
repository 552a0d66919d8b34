//! From the boot loader's first jump to Rust.
//!
//! A core arrives at EL2 or EL1 with its MMU off, at whatever page the image was loaded to, so this
//! code finds everything relative to the program counter. The first core builds the tables that map
//! the image at its link address. The others touch no memory until their MMU and caches are on.
//! Each then jumps to [`upcall::boot_primary`] or [`upcall::boot_secondary`], at the top of its
//! system stack with every interrupt masked.

use core::arch::global_asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use super::paging::{self, PAGE, entry_index, entry_span};
use super::{mmu, system_stack};
use crate::upcall;

/// The link address. The 2 MiB below it hold the system stacks.
const IMAGE_ADDRESS: usize = system_stack::AREA + entry_span(2);

/// The boot tables start with the root and one table each of levels 1 and 2, then four that map the
/// entry code at its physical address. Last-level tables follow, side by side so that they can be
/// filled as one array: one for the system stacks, and then the image's.
const IDENTITY_TABLES: usize = 3;
const LAST_LEVEL_TABLES: usize = 7;

/// SCTLR_EL1 with everything off, and its reserved bits set.
const CONTROL_OFF: u64 = 0x30d0_0800;
/// The MMU, both caches, stack alignment checks and "writable never executes". Debug builds also
/// check the alignment of every access, which code from other compilers may not pass.
const CONTROL_ON: u64 =
    CONTROL_OFF | 1 | 1 << 2 | 1 << 12 | 1 << 3 | 1 << 19 | (cfg!(debug_assertions) as u64) << 1;

/// One half of TCR_EL1: 48-bit addresses, and write-back, inner-shareable table walks.
const TRANSLATION_HALF: u64 = 16 | 0b01 << 8 | 0b01 << 10 | 0b11 << 12;
/// TCR_EL1. The upper half encodes 4 KiB pages as 0b10, the lower as 0.
const TRANSLATION: u64 = TRANSLATION_HALF | TRANSLATION_HALF << 16 | 0b10 << 30;
const NO_LOWER_HALF: u64 = 1 << 7;

/// The bits of MPIDR_EL1 that tell cores apart.
const AFFINITY: u64 = 0xff_00ff_ffff;

/// The affinity of the core being started, with its index in the top byte. That core atomically
/// resets this before it touches a stack, so a core that starts after its time-out halts instead of
/// using the stack of its replacement.
static BOOTING_CORE: AtomicU64 = AtomicU64::new(NO_CORE);
const NO_CORE: u64 = u64::MAX;
const INDEX_SHIFT: u32 = 56;

unsafe extern "C" {
    static __gobare_image_start: u8;
    static __gobare_image_end: u8;
    static __gobare_secondary_entry: u8;
}

/// The RAM that holds the program, its statics, the boot tables and core 0's system stack.
pub fn image_frames() -> Range<u64> {
    let (start, end) = (
        &raw const __gobare_image_start,
        &raw const __gobare_image_end,
    );
    let physical = physical_in_image(start);
    physical..physical + (end.addr() - start.addr()) as u64
}

/// Where the image's mapping puts the byte that lies `offset` bytes into [`image_frames`].
pub fn image_address(offset: usize) -> usize {
    IMAGE_ADDRESS + offset
}

/// The physical address of a static or a function.
pub fn physical_in_image<T>(pointer: *const T) -> u64 {
    mmu::physical_address(pointer.addr()).expect("the image is mapped")
}

/// Gives the core `mpidr` the number `index`, and returns the physical address to start it at.
pub fn prepare_secondary(index: usize, mpidr: u64) -> u64 {
    mmu::publish_entries();
    BOOTING_CORE.store(
        (index as u64) << INDEX_SHIFT | mpidr & AFFINITY,
        Ordering::Release,
    );
    physical_in_image(&raw const __gobare_secondary_entry)
}

/// Cancels the last [`prepare_secondary`]. Returns false if that core has already started.
pub fn cancel_secondary() -> bool {
    BOOTING_CORE.swap(NO_CORE, Ordering::Relaxed) != NO_CORE
}

global_asm!(
    include_str!("entry.s"),
    IMAGE_ADDRESS = const IMAGE_ADDRESS,
    ROOT_INDEX = const entry_index(IMAGE_ADDRESS, 0),
    PAGE = const PAGE,
    IDENTITY_TABLES = const IDENTITY_TABLES,
    LAST_LEVEL_TABLES = const LAST_LEVEL_TABLES,
    STACK_SIZE = const system_stack::SIZE,
    STACK_STRIDE = const system_stack::STRIDE,
    FIRST_STACK_TOP = const system_stack::bounds(0).end,
    TABLE = const paging::TABLE_OR_PAGE,
    CODE = const paging::CODE,
    CONSTANTS = const paging::CONSTANTS,
    DATA = const paging::DATA,
    MEMORY_TYPES = const paging::MEMORY_TYPES,
    TRANSLATION = const TRANSLATION,
    NO_LOWER_HALF = const NO_LOWER_HALF,
    CONTROL_OFF = const CONTROL_OFF,
    CONTROL_ON = const CONTROL_ON,
    AFFINITY = const AFFINITY,
    BOOTING_CORE = sym BOOTING_CORE,
    NO_CORE = const NO_CORE,
    INDEX_SHIFT = const INDEX_SHIFT,
    boot_primary = sym upcall::boot_primary,
    boot_secondary = sym upcall::boot_secondary,
    detect_errata = sym mmu::detect_errata,
);
