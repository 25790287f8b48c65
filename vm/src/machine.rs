//! A VM and its first vCPU: every call to KVM that does not load or save registers.

use std::sync::Arc;
use std::time::Duration;

use abi::control;
use abi::layout::{IMAGE, RAM, WINDOW};
use abi::ring::Shared;
use kvm_bindings::{KVM_MEM_LOG_DIRTY_PAGES, KVM_MEM_READONLY};
use kvm_ioctls::{VcpuFd, VmFd};

use crate::dirty::{DirtyLog, PageSet, RamSlot};
use crate::ram::Ram;
use crate::vcpu::{self, Exit};
use crate::window::Window;
use crate::{Counters, Error, Hypervisor, Image, Result, State, arch, kvm, trace};

/// The start and the length of a mapping of the host's.
type Span = (*const u8, u64);

/// The RAM that a guest boots with. A slot costs time by its size, used or not.
const BOOT_RAM: u64 = 64 << 20;

/// The RAM that a restored guest gains when it first asks.
const FIRST_GROWTH: u64 = 8 << 20;

/// The slots before this one are for the image, the window and the rewinding stub.
const FIRST_RAM_SLOT: u32 = 4;

/// How many VMs are made before a lack of memory at the first entry is believed.
const MOST_ATTEMPTS: u32 = 4;

/// The fields are dropped in this order, so KVM lets go of the memory before it is unmapped.
pub struct Machine {
    vcpu: VcpuFd,
    vm: Arc<VmFd>,
    pub ram: Ram,
    pub image: Arc<Image>,
    window: Option<Window>,
    /// What the vCPU was loaded with, until it is [primed](Self::prime).
    unprimed: Option<Arc<State>>,
    ram_slots: Vec<RamSlot>,
    other_slots: u32,
    logs_writes: bool,
    /// Whether RAM is logged as soon as it is added. KVM then maps it page by page, which takes
    /// several times as long.
    logs_growth: bool,
    signal_mask: Option<u64>,
    clock_rate: Option<u32>,
    exits: u64,
}

/// A VM with its vCPU set up, and no memory yet.
pub struct Empty {
    vcpu: VcpuFd,
    vm: Arc<VmFd>,
    state: Arc<State>,
    logs_writes: bool,
}

impl Empty {
    /// Only one that `logs_writes` from the start can be rewound.
    pub fn new(state: &Arc<State>, logs_writes: bool) -> Result<Self> {
        let vm = trace::phase("create VM", || Hypervisor::get()?.create_vm())?;
        trace::phase("restrict VM", || arch::restrict_vm(&vm))?;
        match logs_writes {
            true => DirtyLog::enable(&vm).map(|()| arch::spare_other_slots(&vm))?,
            false => arch::make_disposable(&vm, &Hypervisor::get()?.features)?,
        }
        let vcpu = trace::phase("create vCPU", || vm.create_vcpu(0));
        let vcpu = vcpu.map_err(Error::system("create a vCPU"))?;
        trace::phase("load vCPU", || state.load(&vcpu))?;
        Ok(Self { vcpu, vm: Arc::new(vm), state: state.clone(), logs_writes })
    }
}

impl Machine {
    pub fn new(empty: Empty, image: Arc<Image>, ram: Ram) -> Result<Self> {
        let Empty { vcpu, vm, state, logs_writes } = empty;
        let mut machine = Self {
            vcpu,
            vm,
            ram,
            image,
            window: None,
            unprimed: Some(state),
            ram_slots: Vec::new(),
            other_slots: 0,
            logs_writes,
            logs_growth: false,
            signal_mask: None,
            clock_rate: None,
            exits: 0,
        };
        trace::phase("add memory", || {
            machine.add_read_only(IMAGE, machine.image.span())?;
            match machine.ram.restored_len() {
                0 => machine.back_ram(BOOT_RAM, logs_writes),
                restored => machine.back_ram(restored, logs_writes),
            }
        })?;
        machine.ram.check()?;
        Ok(machine)
    }

    /// Enters the vCPU for the first time, and leaves before any instruction.
    ///
    /// KVM starts a helper task at this entry. Some kernels from 6.8 to 6.13 answer `ENOMEM` if a
    /// signal is pending just then, and go on doing so for that VM. As the guest has not run, another
    /// VM can take its place.
    pub fn prime(&mut self) -> Result<()> {
        let Some(state) = self.unprimed.clone() else { return Ok(()) };
        let mut entered = self.leave_at_once();
        for _ in 1..MOST_ATTEMPTS {
            let Err(Error::System { cause, .. }) = &entered else { break };
            if cause.raw_os_error() != Some(libc::ENOMEM) {
                break;
            }
            Empty { vcpu: self.vcpu, vm: self.vm, .. } = Empty::new(&state, self.logs_writes)?;
            self.set_slot(0, IMAGE, self.image.span(), KVM_MEM_READONLY)?;
            self.ram_slots.iter().try_for_each(|&slot| self.set_ram_slot(slot))?;
            entered = self.leave_at_once();
        }
        entered.inspect(|()| self.unprimed = None)
    }

    pub fn vcpu(&self) -> &VcpuFd {
        &self.vcpu
    }

    pub fn vcpu_mut(&mut self) -> &mut VcpuFd {
        &mut self.vcpu
    }

    /// The rate of the guest's clock. KVM is asked once.
    pub fn ticks_per_millisecond(&mut self) -> Result<u32> {
        match self.clock_rate {
            Some(rate) => Ok(rate),
            None => Ok(*self.clock_rate.insert(arch::ticks_per_millisecond(&self.vcpu)?)),
        }
    }

    /// The bytes of RAM that have a slot.
    pub fn ram_size(&self) -> u64 {
        self.ram_slots.last().map_or(0, |slot| slot.offset + slot.len)
    }

    /// Gives the guest more RAM, as far as its limit allows: a little at first, and soon as much
    /// again as it has.
    pub fn grow(&mut self) -> Result<()> {
        let (size, gained) = (self.ram_size(), self.ram_size() - self.ram.restored_len());
        self.back_ram(size + (3 * gained).min(size).max(FIRST_GROWTH), self.logs_growth)
    }

    /// Takes away the RAM that a restored guest has gained, and frees it. With a slot, KVM drops
    /// whatever it has derived from the page tables there.
    pub fn shrink(&mut self) -> Result<()> {
        let restored = self.ram.restored_len();
        if self.ram_size() == restored {
            return Ok(());
        }
        while let Some(slot) = self.ram_slots.pop_if(|slot| slot.offset >= restored) {
            self.set_ram_slot(RamSlot { len: 0, ..slot })?;
        }
        self.ram.discard_growth()
    }

    /// Gives the guest its window, unless it has it already.
    pub fn open_window(&mut self) -> Result<()> {
        if self.window.is_none() {
            let span = self.window.insert(Window::new()?).span();
            self.add_writable(WINDOW, span)?;
        }
        Ok(())
    }

    /// The window's bytes: none until it is opened.
    pub fn window(&mut self) -> &mut [u8] {
        self.window.as_mut().map_or(&mut [], Window::bytes)
    }

    /// The window stays open, since taking a slot away is slow, above all before Linux 6.12.
    pub fn wipe_window(&mut self) -> Result<()> {
        self.window.as_mut().map_or(Ok(()), Window::wipe)
    }

    /// Tells the guest how much RAM it has.
    pub fn announce_ram(&self) {
        self.ram.store(control!(ram_size), self.ram_size());
    }

    /// Says whether KVM can.
    pub fn expose_triple_faults(&self) -> bool {
        arch::expose_triple_faults(&self.vm)
    }

    pub fn dirty_log(&self) -> Result<DirtyLog> {
        DirtyLog::read(&self.vm, &self.ram_slots)
    }

    /// The pages in `log`, and those that the host has written.
    pub fn written(&self, log: &DirtyLog) -> PageSet {
        let mut pages = self.ram.written();
        log.add_to(&mut pages);
        pages
    }

    /// Logs the writes from now on, and forgets those so far.
    pub fn restart_log(&mut self) -> Result<()> {
        self.ram.forget_written();
        match std::mem::replace(&mut self.logs_writes, true) {
            true => self.clear_dirty_log(&self.dirty_log()?)?,
            false => DirtyLog::enable(&self.vm)?,
        }
        self.logs_growth = true;
        for index in 0..self.ram_slots.len() {
            if !std::mem::replace(&mut self.ram_slots[index].is_logged, true) {
                self.set_ram_slot(self.ram_slots[index])?;
            }
        }
        Ok(())
    }

    pub fn clear_dirty_log(&self, log: &DirtyLog) -> Result<()> {
        log.clear(&self.vm)
    }

    /// Shows the guest a mapping of the host's, which the [`Vm`](crate::Vm) keeps for longer than this.
    pub fn add_read_only(&mut self, address: u64, span: Span) -> Result<()> {
        self.add_slot(address, span, KVM_MEM_READONLY)
    }

    /// The same, for one that the guest can write to.
    pub fn add_writable(&mut self, address: u64, span: Span) -> Result<()> {
        self.add_slot(address, span, 0)
    }

    fn back_ram(&mut self, size: u64, is_logged: bool) -> Result<()> {
        let (offset, size) = (self.ram_size(), size.min(self.ram.limit()));
        if size > offset {
            let number = FIRST_RAM_SLOT + self.ram_slots.len() as u32;
            let slot = RamSlot { number, offset, len: size - offset, is_logged };
            self.set_ram_slot(slot)?;
            self.ram_slots.push(slot);
            self.announce_ram();
        }
        Ok(())
    }

    fn add_slot(&mut self, address: u64, span: Span, flags: u32) -> Result<()> {
        assert!(self.other_slots < FIRST_RAM_SLOT, "a VM has a fixed number of these");
        self.other_slots += 1;
        self.set_slot(self.other_slots - 1, address, span, flags)
    }

    fn set_ram_slot(&self, RamSlot { number, offset, len, is_logged }: RamSlot) -> Result<()> {
        let flags = if is_logged { KVM_MEM_LOG_DIRTY_PAGES } else { 0 };
        self.set_slot(number, RAM + offset, (self.ram.host_address(offset), len), flags)
    }

    fn set_slot(&self, slot: u32, at: u64, span: Span, flags: u32) -> Result<()> {
        kvm::set_slot(&self.vm, slot, at, span, flags)
            .map_err(Error::system("give the guest memory"))
    }

    /// Sets the signals that stay blocked while the guest runs.
    pub fn set_signal_mask(&mut self, mask: u64) -> Result<()> {
        if self.signal_mask.replace(mask) == Some(mask) {
            return Ok(());
        }
        kvm::set_signal_mask(&self.vcpu, mask).map_err(Error::system("set the vCPU's signal mask"))
    }

    /// Interrupts the guest as it next runs. Returns false if it cannot take an interrupt now.
    pub fn interrupt(&mut self) -> Result<bool> {
        Ok(arch::has_interrupt_handler(&self.ram) && arch::interrupt(&mut self.vcpu)?)
    }

    pub fn run(&mut self) -> Result<Exit> {
        self.exits += 1;
        // A page that could not be read is the likelier cause of any failure.
        vcpu::run(&mut self.vcpu).or_else(|error| self.ram.check().and(Err(error)))
    }

    /// What makes a further vCPU of some number, with nothing loaded, on any thread.
    pub fn vcpu_maker(&self) -> impl FnOnce(u64) -> Result<VcpuFd> + use<> {
        let vm = self.vm.clone();
        move |number| vm.create_vcpu(number).map_err(Error::system("create a vCPU"))
    }

    /// Those of the first CPU, which has used `cpu_time` on this thread.
    pub fn counters(&self, cpu_time: Duration) -> Counters {
        Counters::read(&self.vcpu, self.exits, cpu_time)
    }

    /// Finishes the doorbell write at which the vCPU has stopped, if it has. Until then, its
    /// registers can be neither saved nor replaced.
    pub fn complete_exit(&mut self) -> Result<()> {
        if self.unprimed.is_some() { self.prime() } else { self.leave_at_once() }
    }

    fn leave_at_once(&mut self) -> Result<()> {
        self.exits += 1;
        vcpu::leave_at_once(&mut self.vcpu).or_else(|error| self.ram.check().and(Err(error)))
    }
}
