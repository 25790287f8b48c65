# Every way between user code, the kernel and ring 0.
#
# Some hosts emulate ring 0, slowly and only in part. So its stubs are a few plain integer
# instructions that hand the event to ring 3, where the registers are saved.
#
# Interrupts stay enabled throughout ring 3, which could not enable them again. They have a stack
# of their own, so the stack pointer is free for other uses here.
#
# Each further CPU runs a copy of this code and its data, so nothing here may name an address
# outside the two, except through a word of the data.

# Applies `move` to each register but the three special ones, in the order of `Registers`.
.macro each_register move
    .set .Loffset, 0
    .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx
        \move \register, .Loffset
        .set .Loffset, .Loffset + 8
    .endr
.endm

.macro save_register register, offset
    mov [rsp + \offset], \register
.endm

.macro load_register register, offset
    .ifnc \register, rax
        mov \register, [rax + \offset]
    .endif
.endm

# Saves the state of a program that makes a system call, with its address in rcx and flags in r11.
.macro save_caller
    mov rsp, [rip + .Lsaved]
    each_register save_register
    mov [rsp + {saved_rip}], rcx
    mov [rsp + {saved_rflags}], r11
    mov rax, [rip + .Luser_stack]
    mov [rsp + {saved_rsp}], rax
.endm

# Leaves ring 0 for `.Ltrapped`.
.macro reflect
    lea rsp, [rip + .Lreflection]
    iretq
.endm

.pushsection .syscall_entry, "ax"
.globl frame_syscall_entry
frame_syscall_entry:
    mov [rip + .Luser_stack], rsp
    save_caller
    # Hardware has entered ring 0. A host that emulates ring 0 has not, and `sysret` would fault.
    mov ecx, cs
    mov eax, {syscall}
    test cl, 3
    jnz .Lstopped
    lea rcx, [rip + .Lstopped]
    mov r11d, 0x202
    sysretq

# Once several CPUs run, programs jump here instead. The GS base is then the entry below, in their
# CPU's copy, unless they have taken it for themselves. No flag may change on the way.
.globl frame_shared_jump_entry, frame_slow_call
frame_shared_jump_entry:
    rdgsbase r11
    bswap r11
    movzx r11d, r11b
    xchg rcx, r11
    jrcxz .Lhas_own_base
    mov rcx, r11
    rdgsbase r11
    jmp r11
.Lhas_own_base:
    mov rcx, r11
frame_slow_call:
    ud2

# The CPU's number, where the vDSO finds it.
    .long 0
# A program jumps here in place of a `syscall`, and this does the rest of that instruction's work.
.globl frame_jump_entry
frame_jump_entry:
    mov [rip + .Luser_stack], rsp
    mov rsp, [rip + .Lkernel_stack]
    pushfq
    pop r11
    test r11d, {mode_flags}
    jz .Lhas_plain_flags
    push 0x202
    popfq
.Lhas_plain_flags:
    save_caller
    mov eax, {jump}
    jmp .Lstopped

.Ltrapped:
    cmp byte ptr [rip + .Lin_user], 0
    je .Lkernel_fault
    mov rsp, [rip + .Lsaved]
    each_register save_register
    mov rax, [rip + frame_trap + {trap_rip}]
    mov [rsp + {saved_rip}], rax
    mov rax, [rip + frame_trap + {trap_rflags}]
    mov [rsp + {saved_rflags}], rax
    mov rax, [rip + frame_trap + {trap_rsp}]
    mov [rsp + {saved_rsp}], rax
    mov eax, [rip + frame_trap + {trap_vector}]
.Lstopped:
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps [rsp + {saved_xmm} + 16 * \n], xmm\n
    .endr
.Lreturn:
    mov byte ptr [rip + .Lin_user], 0
    mov rsp, [rip + .Lkernel_stack]
    .irp register, r15, r14, r13, r12, rbx, rbp
        pop \register
    .endr
    ret

.Lkernel_fault:
    mov rdi, rbp
    lea rsi, [rip + frame_trap]
    call [rip + .Lfault_handler]

.globl frame_enter
frame_enter:
    .irp register, rbp, rbx, r12, r13, r14, r15
        push \register
    .endr
    mov [rip + .Lkernel_stack], rsp
    mov [rip + .Lsaved], rdi
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps xmm\n, [rdi + {saved_xmm} + 16 * \n]
    .endr
    push {data}
    push qword ptr [rdi + {saved_rsp}]
    push qword ptr [rdi + {saved_rflags}]
    push {code}
    push qword ptr [rdi + {saved_rip}]
    mov rax, [rip + frame_attention]
    # An interrupt from here until user code runs is too late for this test, and abandons the entry.
.Lcommitted:
    cmp qword ptr [rax], 0
    jne .Labandoned
    mov byte ptr [rip + .Lin_user], 1
    mov rax, rdi
    each_register load_register
    # After a system call rcx holds the address anyway, and a jump is several times quicker.
    cmp rcx, [rax + {saved_rip}]
    jne .Lreturn_anywhere
    test dword ptr [rax + {saved_rflags}], {mode_flags}
    jnz .Lreturn_anywhere
    push qword ptr [rax + {saved_rflags}]
    popfq
    mov rsp, [rax + {saved_rsp}]
    mov rax, [rax + {saved_rax}]
    jmp rcx
.Lreturn_anywhere:
    mov rax, [rax + {saved_rax}]
    iretq
.Labandoned:
    mov eax, {interrupt}
    jmp .Lreturn

# The rest runs in ring 0, with interrupts off.

.balign {stub_size}
.globl frame_exception_stubs
frame_exception_stubs:
    .set .Lvector, 0
    .rept {interrupt}
        mov byte ptr [rip + frame_trap + {trap_vector}], offset .Lvector
        jmp .Lreflect
        .balign {stub_size}
        .set .Lvector, .Lvector + 1
    .endr
.Lreflect:
    reflect

.globl frame_page_fault
frame_page_fault:
    mov rsp, cr2
    mov [rip + frame_trap + {trap_address}], rsp
    mov byte ptr [rip + frame_trap + {trap_vector}], 14
    reflect

# From the kernel, a breakpoint asks for the page tables in rax. `int n` does not work everywhere.
.globl frame_breakpoint
frame_breakpoint:
    cmp byte ptr [rip + .Lin_user], 0
    jne frame_exception_stubs + 3 * {stub_size}
    mov cr3, rax
    iretq

# The host has set the attention flag already, so the kernel need not be disturbed. It is told from
# user code by its address, since `.Lin_user` is still set on the way back from there.
.globl frame_interrupt
frame_interrupt:
    cmp dword ptr [rsp + 4], 0
    js .Lin_kernel
    # The next interrupt would overwrite this stack, so the frame moves to the exceptions'.
    pop qword ptr [rip + frame_trap + {trap_rip}]
    pop qword ptr [rip + frame_trap + {trap_cs}]
    pop qword ptr [rip + frame_trap + {trap_rflags}]
    pop qword ptr [rip + frame_trap + {trap_rsp}]
    mov byte ptr [rip + frame_trap + {trap_vector}], {interrupt}
    reflect
.Lin_kernel:
    push rax
    lea rax, [rip + .Lcommitted]
    cmp [rsp + 8], rax
    jb .Lresume
    lea rax, [rip + .Labandoned]
    cmp [rsp + 8], rax
    jae .Lresume
    mov [rsp + 8], rax
.Lresume:
    pop rax
    iretq
.popsection

.pushsection .data.entry, "aw"
.balign 16
.globl frame_trap
frame_trap: .zero {trap_size}
    .zero 64
.globl frame_interrupt_stack
frame_interrupt_stack:
.Lreflection: .quad .Ltrapped, {code}, 0x202, .Lfault_stack, {data}
.Lfault_handler: .quad {kernel_fault}
.globl frame_attention
frame_attention: .quad {attention}
# A copy starts with zeros from here on, whatever the first CPU is doing as it is made.
.globl frame_entry_state
frame_entry_state:
.Lsaved: .quad 0
.Lkernel_stack: .quad 0
.Luser_stack: .quad 0
.Lin_user: .byte 0
.popsection

.pushsection .bss.entry, "aw", @nobits
.balign 16
    .zero 8192
.Lfault_stack:
.popsection
