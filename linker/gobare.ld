/* The layout of a gobare program. The entry code (src/arch/entry.rs) maps it at these addresses
 * wherever it was loaded, and defines the `__gobare_*` constants that this script only reads. */

ENTRY(_start)
EXTERN(GOBARE_NO_MAIN)
PROVIDE(GOBARE_MAIN = GOBARE_NO_MAIN);

PHDRS
{
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
}

SECTIONS
{
    . = __gobare_image_address;
    __gobare_image_start = .;

    .text : {
        __gobare_text_start = .;
        KEEP(*(.text.gobare_entry))
        __gobare_entry_end = .;
        *(.text .text.*)
        __gobare_text_end = .;
    } :text

    .rodata : ALIGN(4K) {
        __gobare_rodata_start = .;
        *(.rodata .rodata.*)
    } :rodata
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) } :rodata
    .got : { *(.got .got.*) } :rodata
    .gobare_tests : ALIGN(8) {
        __gobare_tests_start = .;
        KEEP(*(.gobare_tests))
        __gobare_tests_end = .;
    } :rodata
    .gobare_consoles : ALIGN(8) {
        __gobare_consoles_start = .;
        KEEP(*(.gobare_consoles))
        __gobare_consoles_end = .;
    } :rodata

    .data : ALIGN(4K) {
        __gobare_data_start = .;
        *(.data .data.*)
    } :data

    .bss (NOLOAD) : ALIGN(64) {
        __gobare_bss_start = .;
        *(.bss .bss.*)
        *(COMMON)
        . = ALIGN(4K);
        __gobare_bss_end = .;
    } :data

    /* The tables that map the image, one for each 2 MiB of it, and core 0's system stack. */
    .boot (NOLOAD) : ALIGN(4K) {
        __gobare_boot_tables = .;
        . += (__gobare_fixed_tables + ((. - __gobare_image_start) >> 21) + 2) * 4K;
        __gobare_boot_stack = .;
        . += __gobare_system_stack_size;
        __gobare_image_end = .;
    } :data

    /* A panic ends the program, so nothing unwinds. */
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.*) }
}

__gobare_image_size = ABSOLUTE(__gobare_image_end - __gobare_image_start);

ASSERT(__gobare_entry_end - __gobare_image_start <= 4K, "gobare: the entry code must fit in one page")
ASSERT(__gobare_image_size <= 1000M, "gobare: code and statics are limited to 1000 MiB")
