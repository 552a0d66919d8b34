// The entry code. entry.rs describes it and supplies the values in braces.

// For the linker script.
.global __gobare_image_address, __gobare_fixed_tables, __gobare_system_stack_size
.set __gobare_image_address, {IMAGE_ADDRESS}
.set __gobare_fixed_tables, {LAST_LEVEL_TABLES} + 1
.set __gobare_system_stack_size, {STACK_SIZE}

// The address of a symbol as the running code sees it: physical until the jump to the link address.
.macro locate register, symbol
    adrp    \register, \symbol
    add     \register, \register, :lo12:\symbol
.endm

.pushsection .text.gobare_entry, "ax"
.global _start
_start:
    // The Linux arm64 boot header.
    b       .Lprimary
    .ascii  "goba"                      // Never run: `gobare image` recognises its own files by it.
    .quad   0                           // No offset from a 2 MiB boundary is needed.
    .quad   __gobare_image_size
    .quad   0b1010                      // Little-endian, 4 KiB pages, anywhere in RAM.
    .quad   0, 0, 0
    .ascii  "ARM\x64"
    .word   0

.Lprimary:
    mov     x19, x0
    bl      .Lenter_el1
    bl      .Lbuild_tables
    bl      .Lenable_mmu
    locate  x0, __gobare_bss_start
    locate  x1, __gobare_bss_end
    bl      .Lzero
    ldr     x0, ={FIRST_STACK_TOP}
    ldr     x20, ={boot_primary}
    b       .Lenter_rust

.global __gobare_secondary_entry
__gobare_secondary_entry:
    bl      .Lenter_el1
    bl      .Lenable_mmu
    mrs     x0, mpidr_el1
    ldr     x1, ={AFFINITY}
    and     x0, x0, x1
    locate  x1, {BOOTING_CORE}
    mov     x4, #{NO_CORE}
1:  ldaxr   x2, [x1]
    ubfx    x3, x2, #0, #{INDEX_SHIFT}
    cmp     x3, x0
    b.ne    .Lhalt
    stxr    w3, x4, [x1]
    cbnz    w3, 1b
    lsr     x19, x2, #{INDEX_SHIFT}
    ldr     x0, ={FIRST_STACK_TOP}
    mov     x1, #{STACK_STRIDE}
    madd    x0, x19, x1, x0
    ldr     x20, ={boot_secondary}

// Calls x20(x19) on the stack whose top is x0, as the end of the frame chain.
.Lenter_rust:
    msr     spsel, #1
    mov     sp, x0
    mov     x29, #0
    bl      {detect_errata}
    mov     x0, x19
    mov     x30, #0
    br      x20

.Lhalt:
    wfi
    b       .Lhalt

// Returns at EL1 with interrupts masked and floating point on.
.Lenter_el1:
    msr     daifset, #0xf
    ldr     x1, ={CONTROL_OFF}
    mrs     x0, currentel
    cmp     x0, #2 << 2
    b.hi    .Lhalt
    b.lo    2f

    mov     x0, #1 << 31                // EL1 is AArch64, and nothing traps.
    msr     hcr_el2, x0
    isb
    msr     sctlr_el1, x1
    mov     x0, #3                      // EL1 may use the physical counter and timer.
    msr     cnthctl_el2, x0
    msr     cntvoff_el2, xzr
    mrs     x0, midr_el1                // What EL1 reads from these two registers.
    msr     vpidr_el2, x0
    mrs     x0, mpidr_el1
    msr     vmpidr_el2, x0
    mov     x0, #0x33ff                 // Only the reserved bits: floating point does not trap.
    msr     cptr_el2, x0
    msr     hstr_el2, xzr
    msr     vttbr_el2, xzr              // Its VMID tags TLB entries even with stage 2 off.

    mrs     x0, id_aa64dfr0_el1         // EL1 gets every performance counter, if there are any.
    sbfx    x0, x0, #8, #4
    cmp     x0, #0
    mov     x0, #0
    b.le    1f
    mrs     x0, pmcr_el0
    ubfx    x0, x0, #11, #5
1:  msr     mdcr_el2, x0

    mrs     x0, id_aa64pfr0_el1         // EL1 may use a GICv3's system registers, if there is one.
    ubfx    x0, x0, #24, #4
    cbz     x0, 1f
    mrs     x0, icc_sre_el2
    mov     x2, #0b1001
    orr     x0, x0, x2
    msr     icc_sre_el2, x0
    isb
    mrs     x0, icc_sre_el2             // Firmware may have kept them off.
    tbz     x0, #0, 1f
    msr     ich_hcr_el2, xzr

1:  mov     x0, #0x3c5                  // EL1 on its own stack pointer, everything masked.
    msr     spsr_el2, x0
    adr     x0, 2f
    msr     elr_el2, x0
    eret

2:  msr     sctlr_el1, x1
    mov     x0, #0b11 << 20
    msr     cpacr_el1, x0
    msr     mdscr_el1, xzr
    isb
    msr     fpcr, xzr
    msr     fpsr, xzr
    ret

// Fills the boot tables, with the MMU off.
.Lbuild_tables:
    mov     x28, x30
    adrp    x20, _start
    adrp    x21, __gobare_boot_tables
    adrp    x22, __gobare_boot_stack
    bl      .Lflush_tables              // A dirty line of the loader's could overwrite them later.
    mov     x0, x21
    mov     x1, x22
    bl      .Lzero

    // The root leads to level 1, that to level 2, and that to each last-level table.
    add     x0, x21, #{PAGE}
    orr     x1, x0, #{TABLE}
    str     x1, [x21, #{ROOT_INDEX} * 8]
    add     x1, x1, #{PAGE}
    str     x1, [x0]
    add     x0, x0, #{PAGE}
    add     x23, x21, #{LAST_LEVEL_TABLES} * {PAGE}
    mov     x1, x23
    mov     x2, x22
    mov     x3, #{TABLE}
    bl      .Lmap

    add     x0, x23, #({STACK_STRIDE} - {STACK_SIZE}) / {PAGE} * 8
    mov     x1, x22
    add     x2, x22, #{STACK_SIZE}
    ldr     x3, ={DATA}
    bl      .Lmap

    add     x0, x23, #{PAGE}
    mov     x1, x20
    adrp    x2, __gobare_rodata_start
    ldr     x3, ={CODE}
    bl      .Lmap
    adrp    x2, __gobare_data_start
    ldr     x3, ={CONSTANTS}
    bl      .Lmap
    mov     x2, x22
    ldr     x3, ={DATA}
    bl      .Lmap

    // Identity-map this page, which is executing while the MMU is enabled.
    add     x0, x21, #{IDENTITY_TABLES} * {PAGE}
    .irp shift, 39, 30, 21
    ubfx    x1, x20, #\shift, #9
    add     x2, x0, #{PAGE}
    orr     x3, x2, #{TABLE}
    str     x3, [x0, x1, lsl #3]
    mov     x0, x2
    .endr
    ubfx    x1, x20, #12, #9
    ldr     x3, ={CODE}
    orr     x3, x3, x20
    str     x3, [x0, x1, lsl #3]

    bl      .Lflush_tables              // The walker reads through the caches.
    ret     x28

// Writes entries with attributes x3 for the frames from x1 to x2, at x0. Advances x0 and x1.
.Lmap:
    cmp     x1, x2
    b.hs    1f
    orr     x4, x1, x3
    str     x4, [x0], #8
    add     x1, x1, #{PAGE}
    b       .Lmap
1:  ret

// Zeroes from x0 to x1, which are multiples of 64.
.Lzero:
    movi    v0.2d, #0
1:  cmp     x0, x1
    b.hs    2f
    stp     q0, q0, [x0, #32]
    stp     q0, q0, [x0], #64
    b       1b
2:  ret

// Drops the lines from x21 to x22 from every data cache.
.Lflush_tables:
    dsb     sy
    mrs     x0, ctr_el0
    ubfx    x0, x0, #16, #4
    mov     x1, #4
    lsl     x1, x1, x0
    mov     x0, x21
1:  dc      civac, x0
    add     x0, x0, x1
    cmp     x0, x22
    b.lo    1b
    dsb     sy
    ret

// Returns to the caller's link address, with the caches on and the lower half unmapped.
.Lenable_mmu:
    ldr     x0, ={MEMORY_TYPES}
    msr     mair_el1, x0
    mrs     x0, id_aa64mmfr0_el1        // As many physical address bits as the core has, up to 48.
    and     x0, x0, #0xf
    mov     x1, #5
    cmp     x0, x1
    csel    x0, x0, x1, lo
    ldr     x2, ={TRANSLATION}
    bfi     x2, x0, #32, #3
    msr     tcr_el1, x2
    adrp    x0, __gobare_boot_tables
    msr     ttbr1_el1, x0
    add     x0, x0, #{IDENTITY_TABLES} * {PAGE}
    msr     ttbr0_el1, x0
    isb
    tlbi    vmalle1
    ic      iallu
    dsb     nsh
    isb
    ldr     x0, ={CONTROL_ON}
    msr     sctlr_el1, x0
    isb

    ldr     x0, ={IMAGE_ADDRESS}
    adrp    x1, _start
    sub     x0, x0, x1
    add     x30, x30, x0
    adr     x1, 1f
    add     x1, x1, x0
    br      x1
1:  orr     x2, x2, #{NO_LOWER_HALF}
    msr     tcr_el1, x2
    isb
    tlbi    vmalle1
    dsb     nsh
    isb
    ret

.ltorg
.popsection
.purgem locate
