//! What this host's CPU can do, and how much of that a guest is told.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::path::Path;

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2};
use kvm_ioctls::Kvm;
use serde::{Deserialize, Serialize};

use super::raw;
use crate::{Error, Result};

/// Where each word of [`Features::bits`] stands in CPUID: its function, index and register. The
/// third is XCR0, which a guest has as its table says.
const WORDS: [(u32, u32, usize); 9] = [
    (1, 0, 2),
    (1, 0, 3),
    (0xd, 0, 0),
    (7, 1, 0),
    (7, 0, 1),
    (7, 0, 2),
    (7, 0, 3),
    (0x8000_0001, 0, 2),
    (0x8000_0001, 0, 3),
];
const XCR0_WORD: usize = 2;
/// VMX and SVM, each as its word and its bit.
const VIRTUALISATION: [(usize, u32); 2] = [(0, 1 << 5), (7, 1 << 2)];
/// OSPKE, in the same form.
const PROTECTION_KEYS: (usize, u32) = (5, 1 << 4);

/// A host's CPU. A snapshot is good only on one that [covers](Self::cover) all that its guest
/// [could see](Self::seen_through) of the CPU that it was made on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Features {
    /// Each bit is a feature.
    bits: [u32; 9],
    /// Where XSAVE puts each part of the vector state.
    vector_offsets: [u32; 6],
    /// These two decide only what is best: programs tune themselves to the model, and KVM hides the
    /// features that its own version does not know.
    model: u32,
    host_release: Vec<u8>,
}

/// A line of the table from which KVM answers the CPUID instruction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Leaf {
    pub function: u32,
    pub index: u32,
    pub flags: u32,
    pub registers: [u32; 4],
}

/// The CPU that a new guest sees: this one, alone, without nested virtualisation, KVM's
/// paravirtual features, or any state that the guest's kernel does not switch.
pub fn guest_cpu(kvm: &Kvm) -> Result<Vec<Leaf>> {
    let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES);
    let supported = supported.map_err(Error::system("ask KVM about the CPU"))?;
    let leaves = supported.as_slice().iter().map(|entry| {
        let &kvm_cpuid_entry2 { function, index, flags, eax, ebx, ecx, edx, .. } = entry;
        // KVM leaves the CPU's name to its caller.
        let name = (0x8000_0002..=0x8000_0004).contains(&function).then(|| words(function, 0));
        Leaf { function, index, flags, registers: name.unwrap_or([eax, ebx, ecx, edx]) }
    });
    Ok(leaves.filter_map(Leaf::for_guest).collect())
}

fn words(function: u32, index: u32) -> [u32; 4] {
    let CpuidResult { eax, ebx, ecx, edx } = __cpuid_count(function, index);
    [eax, ebx, ecx, edx]
}

impl Leaf {
    /// As much of this as a guest may be told.
    pub fn for_guest(self) -> Option<Self> {
        let [mut eax, mut ebx, mut ecx, mut edx] = self.registers;
        let without = |bits: &[u32]| !bits.iter().fold(0, |mask, bit| mask | 1 << bit);
        // KVM ignores the index of a line that does not say that it matters.
        let is_indexed = self.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX != 0;
        match (self.function, if is_indexed { self.index } else { 0 }) {
            (1, _) => {
                ebx = ebx & 0xffff | 1 << 16;
                // MONITOR, VMX, SMX, x2APIC and its timer; and this is a hypervisor.
                ecx = ecx & without(&[3, 5, 6, 21, 24]) | 1 << 31;
            }
            (7, 0) => {
                // MPX; protection keys, UMWAIT, shadow stacks and five-level paging; IBT and AMX.
                ebx &= without(&[14]);
                ecx &= without(&[3, 4, 5, 7, 16]);
                edx &= without(&[20, 22, 24, 25]);
            }
            (0xd, 0) => (eax, edx) = (eax & abi::layout::VECTOR_FEATURES as u32, 0),
            (0xd, 1) => (ecx, edx) = (0, 0),
            (0x4000_0000..0x5000_0000, _) => return None,
            // SVM.
            (0x8000_0001, _) => ecx &= without(&[2]),
            _ => {}
        }
        Some(Self { registers: [eax, ebx, ecx, edx], ..self })
    }

    /// The same with `number` as the APIC id, by which programs tell CPUs apart.
    pub fn for_cpu(mut self, number: u32) -> Self {
        let [eax, ebx, _, edx] = &mut self.registers;
        match self.function {
            1 => *ebx = *ebx & 0xff_ffff | number << 24,
            0xb | 0x1f | 0x8000_0026 => *edx = number,
            // AMD's, with the id of the core.
            0x8000_001e => (*eax, *ebx) = (number, number),
            _ => {}
        }
        self
    }
}

impl Features {
    pub fn of_host() -> Result<Self> {
        let [basic, extended] = [1, 7].map(|function| __cpuid_count(function, 0));
        let has_base_registers = extended.ebx & 1 != 0;
        let Some(enabled) = raw::xcr0().filter(|_| has_base_registers) else {
            let reason = "the CPU lacks XSAVE or FSGSBASE".into();
            let remedy = "use a CPU from 2014 or later; in a VM, pass the host's CPU model through";
            return Err(Error::NoKvm { reason, remedy });
        };
        let mut bits = WORDS.map(|(function, index, register)| words(function, index)[register]);
        bits[XCR0_WORD] = enabled;
        // PVM does not use them, even where the CPU has them.
        if has_virtualisation(&bits) && Path::new("/sys/module/kvm_pvm").exists() {
            VIRTUALISATION.into_iter().for_each(|(word, bit)| bits[word] &= !bit);
        }
        let offset =
            |part: usize| if enabled >> part & 1 != 0 { words(0xd, part as u32)[1] } else { 0 };
        Ok(Self {
            bits,
            vector_offsets: std::array::from_fn(|index| offset(index + 2)),
            model: basic.eax,
            host_release: rustix::system::uname().release().to_bytes().into(),
        })
    }

    #[cfg(feature = "testing")]
    pub fn add_basic(&mut self, bits: u32) {
        self.bits[0] |= bits;
    }

    /// As much of this as a guest with the CPUID `table` could see. With hardware virtualisation
    /// that is what the table has. Without, its programs ask the real CPU.
    pub fn seen_through(&self, table: &[Leaf]) -> Self {
        let mut seen = self.clone();
        if has_virtualisation(&self.bits) {
            for (word, (function, index, register)) in seen.bits.iter_mut().zip(WORDS) {
                let leaf = table.iter().find(|it| (it.function, it.index) == (function, index));
                *word &= leaf.map_or(0, |leaf| leaf.registers[register]);
            }
            for (part, offset) in (2..).zip(&mut seen.vector_offsets) {
                *offset *= seen.bits[XCR0_WORD] >> part & 1;
            }
        }
        seen
    }

    /// Whether its guests run in hardware, and not under PVM.
    pub(crate) fn has_virtualisation(&self) -> bool {
        has_virtualisation(&self.bits)
    }

    /// Whether a guest can write to PKRU. It is told of no such register, but under PVM it runs with
    /// the host's CR4. KVM then keeps the value with the vCPU, whatever vector state it is given.
    pub(super) fn exposes_protection_keys(&self) -> bool {
        let (word, bit) = PROTECTION_KEYS;
        !self.has_virtualisation() && self.bits[word] & bit != 0
    }

    /// Whether programs that were started on `other` can go on here.
    pub fn cover(&self, other: &Self) -> bool {
        let mut bits = self.bits.iter().zip(other.bits);
        let mut offsets = self.vector_offsets.iter().zip(other.vector_offsets);
        bits.all(|(ours, theirs)| theirs & !ours == 0)
            && offsets.all(|(&ours, theirs)| theirs == 0 || theirs == ours)
    }
}

fn has_virtualisation(bits: &[u32; 9]) -> bool {
    VIRTUALISATION.into_iter().any(|(word, bit)| bits[word] & bit != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const AVX2: u32 = 1 << 5;
    const MPX: u32 = 1 << 14;

    /// A CPU with these features of leaf 7, and the table that its guests get.
    fn cpu(has_vmx: bool, extended: u32) -> (Features, Vec<Leaf>) {
        let has_mpx = extended & MPX != 0;
        let (mut bits, bounds) = ([0; 9], if has_mpx { [960, 1024] } else { [0; 2] });
        (bits[0], bits[4]) = (u32::from(has_vmx) << 5, extended);
        bits[XCR0_WORD] = if has_mpx { 0x1f } else { 0x7 };
        let flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
        let table = [(1, [0, 0, bits[0], 0]), (7, [0, extended, 0, 0]), (0xd, [bits[2], 0, 0, 0])]
            .map(|(function, registers)| Leaf { function, index: 0, flags, registers });
        let vector_offsets = [576, bounds[0], bounds[1], 0, 0, 0];
        let features = Features { bits, vector_offsets, model: 0, host_release: Vec::new() };
        (features, table.into_iter().filter_map(Leaf::for_guest).collect())
    }

    fn moves((from, table): (Features, Vec<Leaf>), (to, _): (Features, Vec<Leaf>)) -> bool {
        to.cover(&from.seen_through(&table))
    }

    #[test]
    fn only_what_a_guest_could_see_keeps_it_from_another_cpu() {
        assert!(moves(cpu(true, AVX2 | MPX), cpu(true, AVX2)));
        assert!(moves(cpu(true, AVX2 | MPX), cpu(false, AVX2)));
        assert!(moves(cpu(true, 0), cpu(true, AVX2)));
        assert!(!moves(cpu(true, AVX2 | MPX), cpu(true, MPX)));
        // Under PVM nothing is hidden.
        assert!(!moves(cpu(false, AVX2 | MPX), cpu(false, AVX2)));
        assert!(!moves(cpu(false, AVX2 | MPX), cpu(true, AVX2)));
    }
}
