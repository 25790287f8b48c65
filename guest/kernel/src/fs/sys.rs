//! `/sys`: the parts from which runtimes learn that there is one CPU and one network interface.

use crate::prelude::*;
use crate::vfs::synthetic::Leaf::{self, Line, Number, Symlink};
use crate::vfs::synthetic::{Site, Tree};
use crate::vfs::{FileSystem, Inode, Superblock};

const LEAVES: &[(&str, Leaf)] = &[
    ("class/net/lo", Symlink("../../devices/virtual/net/lo")),
    ("devices/system/cpu/cpu0/topology/core_cpus", Number(1)),
    ("devices/system/cpu/cpu0/topology/core_cpus_list", Number(0)),
    ("devices/system/cpu/cpu0/topology/core_id", Number(0)),
    ("devices/system/cpu/cpu0/topology/core_siblings", Number(1)),
    ("devices/system/cpu/cpu0/topology/core_siblings_list", Number(0)),
    ("devices/system/cpu/cpu0/topology/physical_package_id", Number(0)),
    ("devices/system/cpu/cpu0/topology/thread_siblings", Number(1)),
    ("devices/system/cpu/cpu0/topology/thread_siblings_list", Number(0)),
    ("devices/system/cpu/kernel_max", Number(0)),
    ("devices/system/cpu/offline", Line("")),
    ("devices/system/cpu/online", Number(0)),
    ("devices/system/cpu/possible", Number(0)),
    ("devices/system/cpu/present", Number(0)),
    ("devices/virtual/net/lo/address", Line("00:00:00:00:00:00")),
    ("devices/virtual/net/lo/carrier", Number(1)),
    ("devices/virtual/net/lo/flags", Line("0x9")),
    ("devices/virtual/net/lo/ifindex", Number(1)),
    ("devices/virtual/net/lo/mtu", Number(65536)),
    ("devices/virtual/net/lo/operstate", Line("unknown")),
    ("devices/virtual/net/lo/type", Number(772)),
    ("kernel/mm/transparent_hugepage/enabled", Line("always madvise [never]")),
];

pub struct Sysfs;

impl FileSystem for Sysfs {
    fn name(&self) -> &'static str {
        "sysfs"
    }

    fn magic(&self) -> u32 {
        SYSFS_MAGIC
    }

    fn root(&self, superblock: &Rc<Superblock>) -> Result<Rc<Inode>> {
        Ok(Site::root(superblock).directory(0o555, Tree::new(LEAVES)))
    }
}
