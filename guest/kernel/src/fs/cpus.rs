//! The CPUs in `/sys`: one package in one node, with a core for each.

use frame::cpus::{self, CpuSet, MAX_CPUS};

use super::proc::usage;
use crate::prelude::*;
use crate::vfs::Inode;
use crate::vfs::synthetic::Leaf::{self, Line, Number, Text};
use crate::vfs::synthetic::{Listing, Site, Tree, line, number_named};

const LIST: Leaf = Text(|| {
    crate::sched::show_count();
    line(cpu_list(cpus::all()).as_bytes())
});

const CPUS: &[(&str, Leaf)] = &[
    ("kernel_max", Number(MAX_CPUS as u64 - 1)),
    ("offline", Line("")),
    ("online", LIST),
    ("possible", LIST),
    ("present", LIST),
];

const NODE: &[(&str, Leaf)] = &[
    ("cpulist", LIST),
    ("cpumap", Text(|| line(cpu_mask(cpus::all()).as_bytes()))),
    ("distance", Number(10)),
    ("meminfo", Text(node_memory)),
];

/// Each file, and what it says of a CPU.
type Fact = (&'static str, fn(u32) -> String);

const TOPOLOGY: [Fact; 10] = [
    ("core_cpus", |cpu| cpu_mask(1 << cpu)),
    ("core_cpus_list", |cpu| cpu_list(1 << cpu)),
    ("core_id", |cpu| cpu_list(1 << cpu)),
    ("core_siblings", |_| cpu_mask(cpus::all())),
    ("core_siblings_list", |_| cpu_list(cpus::all())),
    ("package_cpus", |_| cpu_mask(cpus::all())),
    ("package_cpus_list", |_| cpu_list(cpus::all())),
    ("physical_package_id", |_| "0".into()),
    ("thread_siblings", |cpu| cpu_mask(1 << cpu)),
    ("thread_siblings_list", |cpu| cpu_list(1 << cpu)),
];

/// A set in hexadecimal, with a digit for each four of the machine's CPUs.
pub fn cpu_mask(set: CpuSet) -> String {
    match cpus::count().div_ceil(4) as usize {
        digits @ ..=8 => format!("{set:0digits$x}"),
        digits => format!("{:0high$x},{:08x}", set >> 32, set as u32, high = digits - 8),
    }
}

/// A set in the form `0-2,5`.
pub fn cpu_list(mut set: CpuSet) -> String {
    let mut text = String::new();
    while set != 0 {
        let first = set.trailing_zeros();
        let last = first + (set >> first).trailing_ones() - 1;
        set &= (CpuSet::MAX << last) << 1;
        let rest = if last == first { String::new() } else { format!("-{last}") };
        text += &format!("{first}{rest}{}", if set == 0 { "" } else { "," });
    }
    text
}

/// `/sys/devices/system/cpu`.
pub fn directory(site: Site) -> Rc<Inode> {
    site.directory(0o555, WithCpus(CPUS, |site, cpu| site.directory(0o555, Cpu(cpu))))
}

/// `/sys/devices/system/node/node0`.
pub fn node(site: Site) -> Rc<Inode> {
    site.directory(0o555, WithCpus(NODE, |site, cpu| site.symlink(&format!("../../cpu/cpu{cpu}"))))
}

/// The one node has all the memory.
fn node_memory() -> Vec<u8> {
    let lines = usage::meminfo();
    lines
        .split_inclusive(|&byte| byte == b'\n')
        .flat_map(|line| [b"Node 0 ", line].concat())
        .collect()
}

/// A directory with these leaves, and an entry for each CPU.
struct WithCpus(&'static [(&'static str, Leaf)], fn(Site, u32) -> Rc<Inode>);

impl Listing for WithCpus {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        match name.strip_prefix(b"cpu").and_then(number_named) {
            Some(cpu) => (cpu < cpus::count()).then(|| self.1(site, cpu)),
            None => Tree::new(self.0).find(site, name),
        }
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        let mut names = Tree::new(self.0).names();
        (0..cpus::count())
            .for_each(|cpu| names.push((names.len() as u64, format!("cpu{cpu}").into())));
        names
    }
}

struct Cpu(u32);

impl Listing for Cpu {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        match name {
            b"node0" => Some(site.symlink("../../node/node0")),
            b"topology" => Some(site.directory(0o555, Topology(self.0))),
            _ => None,
        }
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        vec![(0, b"node0".into()), (1, b"topology".into())]
    }
}

struct Topology(u32);

impl Listing for Topology {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let (&(_, fact), cpu) = (TOPOLOGY.iter().find(|it| it.0.as_bytes() == name)?, self.0);
        Some(site.file(0o444, move || Ok(line(fact(cpu).as_bytes()))))
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        (0..).zip(TOPOLOGY.iter().map(|it| it.0.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_has_ranges() {
        let lists = [0, 1, 0b110_1101, u64::MAX].map(super::cpu_list);
        assert_eq!(lists, ["", "0", "0,2-3,5-6", "0-63"]);
    }
}
