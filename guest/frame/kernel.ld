/* A kernel is one run of bytes at a fixed place in the direct map. */

ENTRY(main)

PHDRS { code PT_LOAD; data PT_LOAD; }

SECTIONS {
    . = kernel_start;
    .text : { KEEP(*(.syscall_entry)) *(.text .text.*) } :code
    .rodata : { *(.rodata .rodata.*) } :code

    /* Writes stay off the pages that hold code, which clones can then share. */
    . = ALIGN(4096);
    .data : { *(.data.rel.ro .data.rel.ro.*) *(.got .got.*) *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data
    kernel_end = .;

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
