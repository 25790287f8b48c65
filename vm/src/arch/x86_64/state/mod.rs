//! A vCPU as plain data.
//!
//! A guest is saved only while its kernel is idle, in ring 3. The privileged registers are then
//! always the same, but for the page tables, so they are not stored and no snapshot can set them.

mod reset;

use std::ops::Range;

use abi::control::Launch;
use abi::layout::{self, DIRECT_MAP, selector};
use kvm_bindings::{
    CpuId, KVM_MP_STATE_RUNNABLE, Msrs, kvm_cpuid_entry2, kvm_dtable, kvm_mp_state, kvm_msr_entry,
    kvm_regs, kvm_segment, kvm_sregs, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};

use super::cpuid::{Features, Leaf, guest_cpu};
use super::raw;
use crate::{Error, Hypervisor, Kernel, Result};

/// The version of the encoded state, and of how a VM is set up around it.
pub const STATE_VERSION: u32 = 1;

/// Protection, paging, write protection, alignment checks and native x87 errors.
const CR0: u64 = 0x8005_0033;
/// PAE, SSE and its exceptions, the base-register instructions and XSAVE. SMEP and SMAP stay off,
/// since ring 0's stubs live on the kernel's pages, which belong to ring 3.
const CR4: u64 = 0x5_0620;
/// `syscall`, long mode and no-execute.
const EFER: u64 = 0xd01;

const MSR_STAR: u32 = 0xc000_0081;
const MSR_LSTAR: u32 = 0xc000_0082;
const MSR_SFMASK: u32 = 0xc000_0084;
/// The one register that a guest can change without `wrmsr`, which it is denied.
const MSR_KERNEL_GS_BASE: u32 = 0xc000_0102;
/// `syscall` clears the trap, direction, nested-task and alignment flags. Interrupts stay on: where
/// it does not enter ring 0, nothing could turn them on again.
const SYSCALL_CLEARS: u64 = 0x4_4500;

/// Where the first vCPU's `syscall` instructions land.
const SYSCALL_ENTRY: u64 = DIRECT_MAP + layout::KERNEL;

/// The word of an XSAVE image that has a bit for each part in use.
const XSAVE_PARTS: usize = 128;

/// The function and index of CPUID whose EAX has a bit for each part that can be enabled.
const PARTS_LEAF: (u32, u32) = (0xd, 0);
const PKRU_PART: u32 = 1 << 9;

/// Everything that differs between one stopped guest's vCPU and another's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    /// The kernel that the guest runs. A snapshot of a sandbox outlives the release that made it.
    pub kernel: String,
    host: Features,
    cpu: Vec<Leaf>,
    registers: [u64; 18],
    page_tables: u64,
    segment_bases: [u64; 2],
    /// KVM's XSAVE image, without its trailing zeros. It is empty before the first instruction.
    vectors: Vec<u32>,
    /// The runs of the image's pages that a typical run from here reads. They follow the rest
    /// of the encoding, if there are any.
    #[serde(skip)]
    pub image_use: Vec<Range<u32>>,
}

/// Converts between `kvm_regs` and an array. A register left out of the list breaks the build.
macro_rules! register_order {
    ($($name:ident)*) => {
        fn to_array(kvm_regs { $($name),* }: kvm_regs) -> [u64; 18] {
            [$($name),*]
        }

        fn from_array([$($name),*]: [u64; 18]) -> kvm_regs {
            kvm_regs { $($name),* }
        }
    };
}

register_order!(rax rbx rcx rdx rsi rdi rsp rbp r8 r9 r10 r11 r12 r13 r14 r15 rip rflags);

impl State {
    /// About to call a kernel's entry point.
    pub fn at_boot(hypervisor: &Hypervisor, kernel: &Kernel, page_tables: u64) -> Result<Self> {
        let entry = kernel.entry();
        let rsp = DIRECT_MAP + layout::STACK_TOP - 8;
        Ok(Self {
            kernel: kernel.id.into(),
            host: hypervisor.features.clone(),
            cpu: guest_cpu(&hypervisor.kvm)?,
            registers: to_array(kvm_regs { rip: entry, rsp, rflags: 0x202, ..Default::default() }),
            page_tables,
            segment_bases: [0; 2],
            vectors: Vec::new(),
            image_use: Vec::new(),
        })
    }

    /// The state now of a vCPU that started from this one and has no exit pending.
    pub(crate) fn advanced(&self, vcpu: &VcpuFd) -> Result<Self> {
        let failed = || Error::system("save the vCPU");
        let special = vcpu.get_sregs().map_err(failed())?;
        if special.cs.selector != selector::CODE {
            return Err(Error::protocol("went idle outside its kernel"));
        }
        let mut vectors = vcpu.get_xsave().map_err(failed())?.region.to_vec();
        while vectors.pop_if(|word| *word == 0).is_some() {}
        Ok(Self {
            kernel: self.kernel.clone(),
            host: self.host.clone(),
            cpu: self.cpu.clone(),
            registers: to_array(vcpu.get_regs().map_err(failed())?),
            page_tables: special.cr3,
            segment_bases: [special.fs.base, special.gs.base],
            vectors,
            image_use: self.image_use.clone(),
        })
    }

    /// Its bytes in a snapshot.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = abi::message::encode(&(STATE_VERSION, abi::VERSION, self));
        if !self.image_use.is_empty() {
            bytes.extend(abi::message::encode(&self.image_use));
        }
        bytes
    }

    /// Decodes a state that this release can run on this host, or says why not.
    pub fn decode(bytes: &[u8], hypervisor: &Hypervisor) -> Result<Self, &'static str> {
        let state = Self::decode_for_any_cpu(bytes)?;
        if !hypervisor.features.cover(&state.host.seen_through(&state.cpu)) {
            return Err(
                "its snapshot was made on a CPU with features that this one lacks; use one like it",
            );
        }
        Ok(state)
    }

    /// The same, whether or not this CPU has what its guest has seen.
    pub fn decode_for_any_cpu(bytes: &[u8]) -> Result<Self, &'static str> {
        let versions = abi::message::encode(&(STATE_VERSION, abi::VERSION));
        let bytes = bytes.strip_prefix(&*versions);
        let bytes = bytes.ok_or("its snapshot comes from a newer release; upgrade Thawbox")?;
        let state =
            abi::message::decode(bytes).map(|(state, image_use)| Self { image_use, ..state });
        let state = state.or_else(|| abi::message::decode(bytes));
        // Without vectors to load, a rewind would leave the last run's in place.
        let state = state.filter(|state| !state.vectors.is_empty());
        let state = state.ok_or("its saved vCPU is malformed")?;
        // The table may have come from anywhere.
        Ok(Self { cpu: state.cpu.into_iter().filter_map(Leaf::for_guest).collect(), ..state })
    }

    /// The same, as if it had been made on this host.
    #[cfg(feature = "testing")]
    pub fn made_here(self) -> Result<Self> {
        let hypervisor = Hypervisor::get()?;
        Ok(Self { host: hypervisor.features.clone(), cpu: guest_cpu(&hypervisor.kvm)?, ..self })
    }

    /// The same, as if its guest had seen a feature that no CPU has: bit 16 of leaf 1's ECX.
    #[cfg(feature = "testing")]
    pub fn with_unknown_feature(mut self) -> Self {
        self.host.add_basic(1 << 16);
        self.cpu.iter_mut().filter(|it| it.function == 1).for_each(|it| it.registers[2] |= 1 << 16);
        self
    }

    /// Gives a new vCPU its CPUID. That comes first, because KVM checks all the rest against it.
    pub(crate) fn describe_cpu(&self, vcpu: &VcpuFd, number: u64) -> Result<()> {
        let spare_parts = spare_parts()?;
        let entries = self.cpu.iter().map(|leaf| {
            let Leaf { function, index, flags, registers } = leaf.for_cpu(number as u32);
            let [mut eax, ebx, ecx, edx] = registers;
            if (function, index) == PARTS_LEAF {
                eax |= spare_parts;
            }
            kvm_cpuid_entry2 { function, index, flags, eax, ebx, ecx, edx, padding: [0; 3] }
        });
        let table = CpuId::from_entries(&entries.collect::<Vec<_>>()).map_err(invalid)?;
        vcpu.set_cpuid2(&table).map_err(Error::system("set the vCPU's features"))
    }

    /// Sets up a new first vCPU.
    pub(crate) fn load(&self, vcpu: &VcpuFd) -> Result<()> {
        self.describe_cpu(vcpu, 0)?;
        let special = special_registers(self.page_tables, self.segment_bases);
        self.load_all(vcpu, special, SYSCALL_ENTRY, self.registers())
    }

    /// Sets up a further vCPU, which has no exit pending, as the guest has asked.
    pub(crate) fn launch(
        &self,
        vcpu: &VcpuFd,
        number: u64,
        (Launch { entry, stack, syscall_entry, descriptors }, page_tables): (Launch, u64),
    ) -> Result<()> {
        let mut special = special_registers(page_tables, [0; 2]);
        for base in [&mut special.gdt.base, &mut special.idt.base, &mut special.tr.base] {
            *base = descriptors.wrapping_add(*base - (DIRECT_MAP + layout::GDT));
        }
        let (rip, rsp) = (entry, stack.wrapping_sub(8));
        let registers = kvm_regs { rip, rsp, rdi: number, rflags: 0x202, ..Default::default() };
        let loaded = self.load_all(vcpu, special, syscall_entry, registers);
        loaded.map_err(|_| Error::protocol("started a CPU in an impossible state"))?;
        make_runnable(vcpu)
    }

    /// Sets up a new vCPU to call a function that takes no exception and makes no system call.
    pub(crate) fn load_prefaulter(
        &self,
        vcpu: &VcpuFd,
        number: u64,
        page_tables: u64,
        (rip, rdi): (u64, u64),
    ) -> Result<()> {
        self.describe_cpu(vcpu, number)?;
        let registers = kvm_regs { rip, rdi, rflags: 0x202, ..Default::default() };
        // It uses no vectors, but under PVM its faults take a third longer if they are disabled.
        self.load_all(vcpu, without_handlers(page_tables), SYSCALL_ENTRY, registers)?;
        make_runnable(vcpu)
    }

    fn load_all(
        &self,
        vcpu: &VcpuFd,
        special: kvm_sregs,
        syscall_entry: u64,
        registers: kvm_regs,
    ) -> Result<()> {
        vcpu.set_sregs(&special).map_err(Error::system("put the vCPU in long mode"))?;
        self.load_extended(vcpu, syscall_entry)?;
        vcpu.set_regs(&registers).map_err(Error::system("set the vCPU's registers"))
    }

    pub(super) fn registers(&self) -> kvm_regs {
        from_array(self.registers)
    }

    pub(super) fn page_tables(&self) -> u64 {
        self.page_tables
    }

    /// Sets the vector and model-specific registers.
    fn load_extended(&self, vcpu: &VcpuFd, syscall_entry: u64) -> Result<()> {
        // A new field breaks the build here, until it is loaded too.
        let Self {
            kernel: _,
            host: _,
            cpu,
            registers: _,
            page_tables: _,
            segment_bases: _,
            vectors,
            image_use: _,
        } = self;
        let leaf = cpu.iter().find(|leaf| (leaf.function, leaf.index) == PARTS_LEAF);
        let parts = leaf.map_or(0, |leaf| leaf.registers[0]);
        let enable = |parts: u32| {
            let mut control = kvm_xcrs { nr_xcrs: 1, ..Default::default() };
            control.xcrs[0].value = parts.into();
            vcpu.set_xcrs(&control)
        };
        // Not every version of PVM allows the spare ones.
        let enabled = enable(parts | spare_parts()?).or_else(|_| enable(parts));
        enabled.map_err(Error::system("enable the vCPU's vector registers"))?;

        let selectors = u64::from(selector::CODE - 16) << 16 | u64::from(selector::PRIVILEGED_CODE);
        let entries = [
            (MSR_STAR, selectors << 32),
            (MSR_LSTAR, syscall_entry),
            (MSR_SFMASK, SYSCALL_CLEARS),
            (MSR_KERNEL_GS_BASE, 0),
        ]
        .map(|(index, data)| kvm_msr_entry { index, data, reserved: 0 });
        let failed = || Error::System { action: "set up system calls", cause: unsupported() };
        // The call can succeed in part.
        let set = vcpu.set_msrs(&Msrs::from_entries(&entries).map_err(invalid)?);
        set.ok().filter(|&count| count == entries.len()).ok_or_else(failed)?;

        if !vectors.is_empty() {
            let mut image = kvm_xsave::default();
            image.region.iter_mut().zip(vectors).for_each(|(slot, word)| *slot = *word);
            // KVM also saves parts that are hidden from guests, and that this host may lack.
            image.region[XSAVE_PARTS] &= parts;
            raw::set_xsave(vcpu, &image).map_err(Error::system("set the vector registers"))?;
        }
        Ok(())
    }
}

/// The parts of the vector state that are enabled only so that XCR0 is the same as the host's. PVM
/// otherwise switches it at each exit, which takes a tenth of that. The guest can reach them anyway.
fn spare_parts() -> Result<u32> {
    Ok(if Hypervisor::get()?.features.exposes_protection_keys() { PKRU_PART } else { 0 })
}

/// With an APIC, a further vCPU would wait for the first to send it a start-up interrupt.
fn make_runnable(vcpu: &VcpuFd) -> Result<()> {
    vcpu.set_mp_state(kvm_mp_state { mp_state: KVM_MP_STATE_RUNNABLE })
        .map_err(Error::system("start a vCPU"))
}

fn without_handlers(page_tables: u64) -> kvm_sregs {
    kvm_sregs { idt: Default::default(), ..special_registers(page_tables, [0; 2]) }
}

fn invalid<E>(_: E) -> Error {
    Error::system("describe the vCPU")(std::io::ErrorKind::InvalidData)
}

fn unsupported() -> std::io::Error {
    std::io::ErrorKind::Unsupported.into()
}

fn special_registers(cr3: u64, [fs, gs]: [u64; 2]) -> kvm_sregs {
    let flat = kvm_segment { limit: !0, present: 1, dpl: 3, s: 1, g: 1, ..Default::default() };
    let null = kvm_segment { unusable: 1, ..Default::default() };
    let table = |address, size: u64| kvm_dtable {
        base: DIRECT_MAP + address,
        limit: size as u16 - 1,
        padding: [0; 3],
    };
    kvm_sregs {
        cs: kvm_segment { selector: selector::CODE, type_: 0xb, l: 1, ..flat },
        ss: kvm_segment { selector: selector::DATA, type_: 0x3, db: 1, ..flat },
        ds: null,
        es: null,
        fs: kvm_segment { base: fs, ..null },
        gs: kvm_segment { base: gs, ..null },
        ldt: null,
        tr: kvm_segment {
            selector: selector::TASK,
            base: DIRECT_MAP + layout::TSS,
            limit: layout::TSS_SIZE as u32 - 1,
            type_: 0xb,
            present: 1,
            ..Default::default()
        },
        gdt: table(layout::GDT, layout::GDT_SIZE),
        idt: table(layout::IDT, layout::IDT_SIZE),
        cr0: CR0,
        cr3,
        cr4: CR4,
        efer: EFER,
        ..Default::default()
    }
}
