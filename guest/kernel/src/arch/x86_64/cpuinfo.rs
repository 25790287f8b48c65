//! `/proc/cpuinfo`.

use frame::arch::x86_64::cpuid;

use crate::prelude::*;

const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// Linux's names for the bits of some CPUID words, from bit 0 up; `-` skips a bit.
const FLAGS: [(u32, usize, &str); 7] = [
    (
        1,
        EDX,
        "fpu vme de pse tsc msr pae mce cx8 - - sep mtrr pge mca cmov pat pse36 - clflush - - - mmx fxsr sse sse2",
    ),
    (
        0x8000_0001,
        EDX,
        "- - - - - - - - - - - syscall - - - - - - - - nx - mmxext - - - pdpe1gb rdtscp - lm",
    ),
    (
        1,
        ECX,
        "pni pclmulqdq - - - - - - - ssse3 - - fma cx16 - - - - - sse4_1 sse4_2 - movbe popcnt - aes xsave - avx f16c rdrand hypervisor",
    ),
    (0x8000_0001, ECX, "lahf_lm - - - - abm sse4a misalignsse 3dnowprefetch"),
    (
        7,
        EBX,
        "fsgsbase - - bmi1 - avx2 - - bmi2 erms - - - - - - avx512f avx512dq rdseed adx - avx512ifma - clflushopt clwb - - - avx512cd sha_ni avx512bw avx512vl",
    ),
    (
        7,
        ECX,
        "- avx512vbmi - - - - avx512_vbmi2 - gfni vaes vpclmulqdq avx512_vnni avx512_bitalg - avx512_vpopcntdq - - - - - - - rdpid",
    ),
    (
        7,
        EDX,
        "- - - - fsrm - - - avx512_vp2intersect - - - - - serialize - - - - - - - - avx512_fp16",
    ),
];

fn text(words: impl IntoIterator<Item = u32>) -> String {
    let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    String::from_utf8_lossy(&bytes).trim_matches(['\0', ' ']).into()
}

/// The whole file.
pub fn cpuinfo() -> Vec<u8> {
    let vendor = cpuid(0);
    let vendor = text([vendor[EBX], vendor[EDX], vendor[ECX]]);
    let name = text((0x8000_0002..=0x8000_0004).flat_map(cpuid));
    let signature = cpuid(1)[0];
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    let (model, stepping) = (signature >> 4 & 0xf | signature >> 12 & 0xf0, signature & 0xf);
    let kilohertz = frame::clock::ticks_per_millisecond();
    let (megahertz, fraction) = (kilohertz / 1000, kilohertz % 1000);
    let mut flags = String::new();
    for (number, register, names) in FLAGS {
        let word = cpuid(number)[register];
        for (bit, name) in names.split(' ').enumerate() {
            if name != "-" && word >> bit & 1 != 0 {
                flags.extend([" ", name]);
            }
        }
    }
    crate::sched::show_count();
    let count = frame::cpus::count();
    let describe = |cpu| {
        format!(
            "processor\t: {cpu}\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
             model name\t: {name}\nstepping\t: {stepping}\ncpu MHz\t\t: {megahertz}.{fraction:03}\n\
             flags\t\t:{flags}\nphysical id\t: 0\nsiblings\t: {count}\ncore id\t\t: {cpu}\n\
             cpu cores\t: {count}\nclflush size\t: 64\ncache_alignment\t: 64\n\n"
        )
    };
    (0..count).map(describe).collect::<String>().into()
}
