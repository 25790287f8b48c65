# The C string functions that compiled code calls. `kernel.ld` gives them their usual names.
#
# `rep` is the quickest way for long runs but slow to start, so short ones use overlapping moves.
# Only SSE is used, because the upper halves of the vector registers are still the program's.

.pushsection .text.strings, "ax"

# Up to 64 bytes are all loaded before any is stored, which serves `memmove` too.
.globl frame_memcpy
frame_memcpy:
    mov rax, rdi
    cmp rdx, 16
    jb .Lcopy_below_16
    cmp rdx, 64
    ja .Lcopy_long
    movups xmm0, [rsi]
    movups xmm1, [rsi + rdx - 16]
    cmp rdx, 32
    jbe .Lcopy_ends
    movups xmm2, [rsi + 16]
    movups xmm3, [rsi + rdx - 32]
    movups [rdi + 16], xmm2
    movups [rdi + rdx - 32], xmm3
.Lcopy_ends:
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm1
    ret
.Lcopy_below_16:
    cmp edx, 8
    jb .Lcopy_below_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lcopy_below_8:
    cmp edx, 4
    jb .Lcopy_below_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    # A futex's word is written once: another CPU may act on it, and reuse it, before a second store.
    je .Lcopied
    mov [rdi + rdx - 4], esi
    ret
.Lcopy_below_4:
    test edx, edx
    jz .Lcopied
    mov r8d, edx
    shr r8d, 1
    movzx ecx, byte ptr [rsi]
    movzx r9d, byte ptr [rsi + r8]
    movzx esi, byte ptr [rsi + rdx - 1]
    mov [rdi], cl
    mov [rdi + r8], r9b
    mov [rdi + rdx - 1], sil
.Lcopied:
    ret
.Lcopy_long:
    cmp rdx, 512
    jb .Lcopy_up
    # On AMD, `rep` is 17 times slower if the target lies 1 to 31 bytes further into its page than
    # the source does, as a large buffer from `malloc` does for a page of a file.
    lea ecx, [rdi - 1]
    sub ecx, esi
    and ecx, 4095
    cmp ecx, 31
    jb .Lcopy_up
    mov rcx, rdx
    rep movsb
    ret
.Lcopy_up:
    movups xmm1, [rsi + rdx - 16]
    sub rdx, 16
    xor ecx, ecx
.Lcopy_up_next:
    movups xmm0, [rsi + rcx]
    movups [rdi + rcx], xmm0
    add rcx, 16
    cmp rcx, rdx
    jb .Lcopy_up_next
    movups [rdi + rdx], xmm1
    ret

.globl frame_memmove
frame_memmove:
    cmp rdx, 64
    jbe frame_memcpy
    mov rax, rdi
    mov rcx, rsi
    sub rcx, rdi
    cmp rcx, rdx
    jb .Lcopy_up
    neg rcx
    cmp rcx, rdx
    jae .Lcopy_long
    movups xmm1, [rsi]
.Lcopy_down_next:
    movups xmm0, [rsi + rdx - 16]
    movups [rdi + rdx - 16], xmm0
    sub rdx, 16
    cmp rdx, 16
    ja .Lcopy_down_next
    movups [rdi], xmm1
    ret

.globl frame_memset
frame_memset:
    mov r8, rdi
    movzx eax, sil
    cmp rdx, 256
    jae .Lset_long
    cmp edx, 8
    jb .Lset_bytes
    movabs rcx, 0x0101010101010101
    imul rax, rcx
.Lset_words:
    mov [rdi + rdx - 8], rax
    sub edx, 8
    cmp edx, 8
    ja .Lset_words
    mov [rdi], rax
    jmp .Lset_done
.Lset_bytes:
    sub edx, 1
    jb .Lset_done
    mov [rdi + rdx], al
    jmp .Lset_bytes
.Lset_long:
    mov rcx, rdx
    rep stosb
.Lset_done:
    mov rax, r8
    ret

.globl frame_memcmp
frame_memcmp:
    xor ecx, ecx
.Lcompare_words:
    lea r8, [rcx + 8]
    cmp r8, rdx
    ja .Lcompare_bytes
    mov rax, [rdi + rcx]
    mov r9, [rsi + rcx]
    mov rcx, r8
    cmp rax, r9
    je .Lcompare_words
    bswap rax
    bswap r9
    cmp rax, r9
    sbb eax, eax
    or eax, 1
    ret
.Lcompare_bytes:
    xor eax, eax
    cmp rcx, rdx
    jae .Lcompared
    movzx eax, byte ptr [rdi + rcx]
    movzx r8d, byte ptr [rsi + rcx]
    inc rcx
    sub eax, r8d
    jz .Lcompare_bytes
.Lcompared:
    ret

.globl frame_strlen
frame_strlen:
    mov rax, -1
.Lmeasure:
    inc rax
    cmp byte ptr [rdi + rax], 0
    jne .Lmeasure
    ret

.globl frame_unreachable
frame_unreachable:
    ud2

.popsection
