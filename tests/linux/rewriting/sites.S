# System calls in each shape that the guest's kernel rewrites, with labels for `calls.c` to check by.

    .intel_syntax noprefix
    .text
    # A page to themselves, which a test can map elsewhere or make writable.
    .balign 4096
    .globl sites_start, sites_end
sites_start:

.macro function name
    .balign 256, 0xc3
    .globl \name
\name:
    .cfi_startproc
.endm

.macro label name
    .globl \name
\name:
.endm

# long by_move(long number, long first, long second, long third)
function by_move
    mov r8d, 0x12345678
    mov rax, rdi
    label by_move_middle
    mov rdi, rsi
    mov rsi, rdx
    mov rdx, rcx
    label by_move_site
    syscall
    ret
    .cfi_endproc

# The same, with no instruction long enough for a jump.
function by_padding
    mov rax, rdi
    mov rdi, rsi
    mov rsi, rdx
    mov rdx, rcx
    label by_padding_site
    syscall
    ret
    .cfi_endproc
    .byte 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0

# The same again, past the instruction that gives way.
function into_the_middle
    mov rax, rdi
    jmp by_move_middle
    .cfi_endproc

# long by_load(long *number): a moved instruction that can fault.
function by_load
    mov esi, 0x12345678
    label by_load_load
    mov rax, [rdi]
    syscall
    ret
    .cfi_endproc

# long in_doubt(long number): neither kind of room.
function in_doubt
    mov rax, rdi
    label in_doubt_site
    syscall
    ret
    .cfi_endproc

# void NAME(long state[32], long flags): calls getppid with a known value in every register, in the
# flags and in the red zone, and stores them all afterwards.
.macro keeps_state name, number, padding
function \name
    .irp register, rbx, rbp, r12, r13, r14, r15, rdi
        push \register
    .endr
    push rsi
    popfq
    mov qword ptr [rsp - 8], 0x108
    mov qword ptr [rsp - 128], 0x180
    .set .Lvalue, 1
    .irp register, ebx, ebp, edx, esi, edi, r8d, r9d, r10d, r12d, r13d, r14d, r15d
        mov \register, offset .Lvalue
        .set .Lvalue, .Lvalue + 1
    .endr
    mov eax, 110
    movq xmm0, r15
    movq xmm15, r14
    \number
    syscall
    label \name\()_end
    \padding
    xchg rax, [rsp]
    .set .Lslot, 0
    .irp register, rbx, rbp, rdx, rsi, rdi, r8, r9, r10, r12, r13, r14, r15, rcx, r11
        mov [rax + .Lslot], \register
        .set .Lslot, .Lslot + 8
    .endr
    movq [rax + 112], xmm0
    movq [rax + 120], xmm15
    mov rcx, [rsp - 8]
    mov [rax + 128], rcx
    mov rcx, [rsp - 128]
    mov [rax + 136], rcx
    pushfq
    pop [rax + 144]
    push 0x202
    popfq
    pop [rax + 152]
    .irp register, r15, r14, r13, r12, rbp, rbx
        pop \register
    .endr
    ret
    .cfi_endproc
.endm

keeps_state state_by_move, "mov eax, 110", ""
keeps_state state_by_padding, "", ".byte 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0"

# long many(void): the sum of 64 calls of getppid, each at a site of its own.
function many
    xor edx, edx
    .rept 64
        mov eax, 110
        syscall
        add rdx, rax
    .endr
    mov rax, rdx
    ret
    .cfi_endproc

    .balign 4096, 0xc3
sites_end:

    .section .note.GNU-stack, "", @progbits
