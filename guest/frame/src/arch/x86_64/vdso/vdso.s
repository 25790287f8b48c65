# The vDSO: the clocks that a program can read without a system call.
#
# It reads the page before it, which `clock.rs` lays out and keeps up to date.

.intel_syntax noprefix
.hidden time_page
.text

.set GENERATION, 0
.set SCALE, 8
.set MONOTONIC, 16
.set REALTIME, 24

# Bit masks over Linux's clock numbers.
.set WALL_CLOCKS, (1 << 0) | (1 << 5)
.set STEADY_CLOCKS, (1 << 1) | (1 << 4) | (1 << 6) | (1 << 7)

.macro function name
    .globl __vdso_\name
    .type __vdso_\name, @function
    .weak \name
    .type \name, @function
    .p2align 4
__vdso_\name:
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size __vdso_\name, . - __vdso_\name
    .size \name, . - \name
.endm

# Jumps to `other` unless edi is a clock that is kept here.
.macro require_clock other
    cmp edi, 7
    ja \other
    mov eax, WALL_CLOCKS | STEADY_CLOCKS
    bt eax, edi
    jnc \other
.endm

# Reads the clock whose offset is at field r8, into seconds in rax and nanoseconds in rdx.
# A snapshot can fall anywhere in here; the generation shows it, and the read starts again.
.macro read_clock
    lea r9, [rip + time_page]
1:  mov r10, [r9 + GENERATION]
    lfence
    rdtsc
    shl rdx, 32
    or rax, rdx
    mul qword ptr [r9 + SCALE]
    shrd rax, rdx, 32
    add rax, [r9 + r8]
    cmp r10, [r9 + GENERATION]
    jne 1b
    xor edx, edx
    mov ecx, 1000000000
    div rcx
.endm

function clock_gettime
    require_clock 3f
    mov r8d, MONOTONIC
    mov eax, WALL_CLOCKS
    bt eax, edi
    jnc 2f
    mov r8d, REALTIME
2:  read_clock
    mov [rsi], rax
    mov [rsi + 8], rdx
    xor eax, eax
    ret
3:  mov eax, 228
    syscall
    ret
end clock_gettime

function clock_getres
    require_clock 3f
    test rsi, rsi
    jz 2f
    mov qword ptr [rsi], 0
    mov qword ptr [rsi + 8], 1
2:  xor eax, eax
    ret
3:  mov eax, 229
    syscall
    ret
end clock_getres

function gettimeofday
    test rdi, rdi
    jz 2f
    mov r8d, REALTIME
    read_clock
    mov [rdi], rax
    mov eax, edx
    xor edx, edx
    mov ecx, 1000
    div ecx
    mov [rdi + 8], rax
2:  test rsi, rsi
    jz 3f
    mov qword ptr [rsi], 0
3:  xor eax, eax
    ret
end gettimeofday

function time
    mov r8d, REALTIME
    read_clock
    test rdi, rdi
    jz 2f
    mov [rdi], rax
2:  ret
end time

# The GS base is 0 while one CPU runs. Otherwise the CPU's number lies just before it, unless the
# program has taken it.
function getcpu
    rdgsbase rax
    test rax, rax
    jg 4f
    jz 1f
    mov eax, [rax - 4]
1:  test rdi, rdi
    jz 2f
    mov [rdi], eax
2:  xor eax, eax
    test rsi, rsi
    jz 3f
    mov [rsi], eax
3:  ret
4:  mov eax, 309
    syscall
    ret
end getcpu
