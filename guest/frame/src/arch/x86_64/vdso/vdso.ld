/* One segment that starts with the ELF header, since the file is mapped as it is. */

PHDRS {
    image PT_LOAD FLAGS(5) FILEHDR PHDRS;
    dynamic PT_DYNAMIC FLAGS(4);
    unwind PT_GNU_EH_FRAME FLAGS(4);
}

SECTIONS {
    time_page = . - 4096;
    . = SIZEOF_HEADERS;
    .hash : { *(.hash) } :image
    .gnu.hash : { *(.gnu.hash) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.version : { *(.gnu.version) }
    .gnu.version_d : { *(.gnu.version_d) }
    .dynamic : { *(.dynamic) } :image :dynamic
    .eh_frame_hdr : { *(.eh_frame_hdr) } :image :unwind
    .eh_frame : { *(.eh_frame) } :image
    .text : { *(.text) }
    /DISCARD/ : { *(.data .bss .note.*) }
}

VERSION {
    LINUX_2.6 {
        global: __vdso_*; clock_gettime; clock_getres; gettimeofday; time; getcpu;
        local: *;
    };
}
