//! The instructions, and the calls to KVM, that have no safe form.
#![allow(unsafe_code, reason = "assembly, and requests that kvm-ioctls lacks or marks unsafe")]

use std::arch::asm;
use std::arch::x86_64::{
    __cpuid_count, __m256i, _mm256_castsi256_pd, _mm256_cmpeq_epi8, _mm256_cmpeq_epi64,
    _mm256_movemask_epi8, _mm256_movemask_pd, _mm256_setzero_si256, _xgetbv,
};
use std::io;
use std::os::fd::AsRawFd;

use abi::doorbell::Call;
use abi::layout::{DIRECT_MAP, RAM};
use kvm_bindings::{kvm_interrupt, kvm_xsave};
use kvm_ioctls::VcpuFd;
use thawbox_sys::check;
use thawbox_sys::kick::without_signals;

use super::stub::{CODE, LIST, START};
use super::vcpu::KVM_INTERRUPT;
use crate::ram::{LINES, Line};

/// The parts of the vector state that the host's kernel has enabled, if it uses XSAVE.
pub fn xcr0() -> Option<u32> {
    let has_osxsave = __cpuid_count(1, 0).ecx >> 27 & 1 != 0;
    // SAFETY: OSXSAVE says that the instruction is enabled.
    has_osxsave.then(|| unsafe { _xgetbv(0) } as u32)
}

/// A bit for each line in which two pages differ, and for each line a bit for each such word.
pub type Differences = (u64, [u8; LINES]);

/// # Safety
/// `page` must be a whole page, to which nothing writes meanwhile.
pub unsafe fn compare_page(page: *const Line, original: &[Line; LINES]) -> Differences {
    // SAFETY: the caller's promise is passed on, and the CPU has what each needs.
    unsafe {
        match is_x86_feature_detected!("avx2") {
            true => compare_by_vectors(page, original),
            false => compare_by_words(page, original),
        }
    }
}

/// It has no branch, and reads each page at two places at once. So it goes as fast as the cache can.
#[target_feature(enable = "avx2")]
unsafe fn compare_by_vectors(page: *const Line, original: &[Line; LINES]) -> Differences {
    let (page, original) = (page.cast::<__m256i>(), original.as_ptr().cast::<__m256i>());
    let equal_words = |at| {
        // SAFETY: it is called only for vectors within the pages.
        let [one, other] =
            unsafe { [page.add(at).read_unaligned(), original.add(at).read_unaligned()] };
        _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(one, other))) as u8
    };
    let mut words = [0; LINES];
    for first in 0..LINES / 2 {
        for index in [first, first + LINES / 2] {
            words[index] = !(equal_words(2 * index) | equal_words(2 * index + 1) << 4);
        }
    }
    let [low, high]: [__m256i; 2] = zerocopy::transmute!(words);
    let zeros =
        |words| _mm256_movemask_epi8(_mm256_cmpeq_epi8(words, _mm256_setzero_si256())) as u32;
    (!(u64::from(zeros(high)) << 32 | u64::from(zeros(low))), words)
}

unsafe fn compare_by_words(page: *const Line, original: &[Line; LINES]) -> Differences {
    let words = std::array::from_fn(|index| {
        // SAFETY: the line lies within the page.
        let line = unsafe { page.add(index).read() };
        (0..8).fold(0, |bits, word| bits | u8::from(line[word] != original[index][word]) << word)
    });
    ((0..LINES).fold(0, |bits, index| bits | u64::from(words[index] != 0) << index), words)
}

/// The calling thread's DS, ES, FS and GS.
///
/// PVM neither loads nor saves a guest's. They stay in the thread, where the next guest would find
/// them, in whichever VM.
#[derive(Clone, Copy, PartialEq)]
pub struct Selectors([u16; 4]);

impl Selectors {
    pub fn of_thread() -> Self {
        let [ds, es, fs, gs]: [u16; 4];
        // SAFETY: it only reads registers.
        unsafe {
            asm!(
                "mov {:x}, ds", "mov {:x}, es", "mov {:x}, fs", "mov {:x}, gs",
                out(reg) ds, out(reg) es, out(reg) fs, out(reg) gs,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self([ds, es, fs, gs])
    }

    /// Gives the thread these again, if a guest has changed them.
    pub fn restore(self) {
        if self == Self::of_thread() {
            return;
        }
        let [ds, es, fs, gs] = self.0;
        // SAFETY: the thread had these selectors, and keeps its bases. No handler runs in between,
        // when it has no thread-local storage. PVM needs the instructions for the bases too.
        without_signals(|| unsafe {
            asm!(
                "mov ds, {ds:x}", "mov es, {es:x}",
                "rdfsbase {base}", "mov fs, {fs:x}", "wrfsbase {base}",
                "rdgsbase {base}", "mov gs, {gs:x}", "wrgsbase {base}",
                ds = in(reg) ds, es = in(reg) es, fs = in(reg) fs, gs = in(reg) gs,
                base = out(reg) _, options(nostack, preserves_flags),
            );
        });
    }
}

pub fn set_xsave(vcpu: &VcpuFd, image: &kvm_xsave) -> io::Result<()> {
    // SAFETY: KVM reads past the classic 4 KiB only for a vCPU whose CPUID enables AMX, which
    // `Leaf::for_guest` hides.
    Ok(unsafe { vcpu.set_xsave(image) }?)
}

pub fn inject_interrupt(vcpu: &VcpuFd, vector: u8) -> io::Result<()> {
    let argument = kvm_interrupt { irq: vector.into() };
    // SAFETY: the argument has the type that the request names, and is only read.
    check(unsafe { libc::ioctl(vcpu.as_raw_fd(), KVM_INTERRUPT, &argument) }).map(drop)
}

pub const CODE_SIZE: usize = 160;

// Only the words in each mask are written, because each write to an upper page table is emulated.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl thawbox_rewind_stub",
    ".hidden thawbox_rewind_stub",
    "thawbox_rewind_stub:",
    // Clear PKRU, if asked to.
    "    test esi, esi",
    "    jz 2f",
    "    wrpkru",
    // For each entry, find its line.
    "2:  mov rsi, {list}",
    "3:  mov edi, [rsi]",
    "    add rsi, 4",
    "    movzx edx, dil",
    "    test edx, edx",
    "    jz 5f",
    "    mov rax, {ram}",
    "    shr edi, 8",
    "    shl edi, 6",
    "    add rdi, rax",
    // Write each of its listed words, by one instruction: between two, the host may write to it.
    "4:  bsf ecx, edx",
    "    or qword ptr [rdi + 8 * rcx], 0",
    "    lea eax, [rdx - 1]",
    "    and edx, eax",
    "    jnz 4b",
    "    jmp 3b",
    // Wipe the list.
    "5:  mov rdi, {list}",
    "    mov ecx, {list_size} / 8",
    "    xor eax, eax",
    "    rep stosq",
    // With a stack, go on as the guest. Without, call the host.
    "    test rsp, rsp",
    "    jz 6f",
    "    pop rax; pop rcx; pop rdx; pop rsi; pop rdi; popfq; pop rsp",
    "    jmp [rip + 7f]",
    "6:  mov rdi, {doorbell}",
    "    mov [rdi], rax",
    ".org thawbox_rewind_stub + {size}, 0xcc",
    "7:",
    ".popsection",
    list = const START + LIST,
    list_size = const CODE - LIST,
    ram = const DIRECT_MAP + RAM,
    doorbell = const DIRECT_MAP + Call::Idle.address(),
    size = const CODE_SIZE,
);

// SAFETY: the assembly above defines these bytes, and nothing writes to them.
unsafe extern "C" {
    /// The code of the [rewinding stub](super::stub).
    pub safe static thawbox_rewind_stub: [u8; CODE_SIZE];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_to_compare_find_just_the_words_that_differ() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let original: [Line; LINES] = std::array::from_fn(|_| [(); 8].map(|()| random.u64(..)));
            let (mut page, mut expected) = (original, (0, [0; LINES]));
            for _ in 0..random.usize(..100) {
                let (line, word) = (random.usize(..LINES), random.usize(..8));
                page[line][word] = original[line][word] ^ 1 << random.u32(..64);
                expected.0 |= 1 << line;
                expected.1[line] |= 1 << word;
            }
            for compare in [compare_page, compare_by_words] {
                // SAFETY: it is a whole page.
                assert_eq!(unsafe { compare(page.as_ptr(), &original) }, expected);
            }
        }
    }
}
