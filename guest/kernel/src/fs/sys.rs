//! `/sys`: the parts from which programs learn what the machine has: its CPUs, one node of memory, one
//! disk and one network interface, and no battery or sensor.

use super::cpus;
use super::proc::usage;
use crate::net::Network;
use crate::prelude::*;
use crate::vfs::synthetic::Leaf::{self, Line, Listed, Number, Symlink, Table, Text};
use crate::vfs::synthetic::{Site, Tree};
use crate::vfs::{FileSystem, Inode, Superblock};

const LEAVES: &[(&str, Leaf)] = &[
    ("block/vda", Symlink("../devices/virtual/block/vda")),
    ("bus", Table(&[])),
    ("class/block/vda", Symlink("../../devices/virtual/block/vda")),
    ("class/hwmon", Table(&[])),
    ("class/net/lo", Symlink("../../devices/virtual/net/lo")),
    ("class/power_supply", Table(&[])),
    ("class/thermal", Table(&[])),
    ("dev/block/254:0", Symlink("../../devices/virtual/block/vda")),
    ("devices/system/cpu", Listed(cpus::directory)),
    ("devices/system/node/has_cpu", Number(0)),
    ("devices/system/node/has_memory", Number(0)),
    ("devices/system/node/node0", Listed(cpus::node)),
    ("devices/system/node/online", Number(0)),
    ("devices/system/node/possible", Number(0)),
    ("devices/virtual/block/vda/dev", Line("254:0")),
    ("devices/virtual/block/vda/removable", Number(0)),
    ("devices/virtual/block/vda/ro", Number(0)),
    (
        "devices/virtual/block/vda/size",
        Text(|| format!("{}\n", frame::host::disk_limit() / 512).into()),
    ),
    ("devices/virtual/block/vda/stat", Text(usage::disk_counts)),
    ("devices/virtual/net/lo/addr_len", Number(6)),
    ("devices/virtual/net/lo/address", Line("00:00:00:00:00:00")),
    ("devices/virtual/net/lo/broadcast", Line("00:00:00:00:00:00")),
    ("devices/virtual/net/lo/carrier", Number(1)),
    ("devices/virtual/net/lo/flags", Line("0x9")),
    ("devices/virtual/net/lo/ifindex", Number(1)),
    ("devices/virtual/net/lo/iflink", Number(1)),
    ("devices/virtual/net/lo/mtu", Number(65536)),
    ("devices/virtual/net/lo/operstate", Line("unknown")),
    ("devices/virtual/net/lo/statistics", Table(TRAFFIC)),
    ("devices/virtual/net/lo/type", Number(772)),
    ("fs/cgroup", Table(&[])),
    ("kernel/mm/transparent_hugepage/enabled", Line("always madvise [never]")),
];

/// Loopback receives all that it sends, and loses nothing.
const TRAFFIC: &[(&str, Leaf)] = {
    const BYTES: Leaf = Text(|| format!("{}\n", Network::current().traffic().0).into());
    const PACKETS: Leaf = Text(|| format!("{}\n", Network::current().traffic().1).into());
    &[
        ("rx_bytes", BYTES),
        ("rx_dropped", Number(0)),
        ("rx_errors", Number(0)),
        ("rx_packets", PACKETS),
        ("tx_bytes", BYTES),
        ("tx_dropped", Number(0)),
        ("tx_errors", Number(0)),
        ("tx_packets", PACKETS),
    ]
};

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
