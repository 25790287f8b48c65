/* A kernel has a fixed place in the direct map. Its code has a block to itself: as nothing writes to
   that, clones share it, and map it with one fault. */

ENTRY(main)

PHDRS { entry PT_LOAD; data PT_LOAD; code PT_LOAD; }

SECTIONS {
    . = kernel_start;
    .entry : { KEEP(*(.syscall_entry)) } :entry

    /* Writes near code that is running would stall the CPU. */
    . = ALIGN(4096);
    .data : { *(.data.entry) *(.data.rel.ro .data.rel.ro.*) *(.got .got.*) *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data
    data_end = .;

    . = ALIGN(2M);
    .text : { *(.text .text.*) } :code
    .rodata : { *(.rodata .rodata.*) } :code

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.* .note.*) }
}

/* What compiled code expects of a C library. Nothing unwinds, so the last two are never called. */
memcpy = frame_memcpy;
memmove = frame_memmove;
memset = frame_memset;
memcmp = frame_memcmp;
bcmp = frame_memcmp;
strlen = frame_strlen;
rust_eh_personality = frame_unreachable;
_Unwind_Resume = frame_unreachable;
