//! The files of `/proc` that are about the whole machine.

use super::{mounts, sysctl, thawbox, usage};
use crate::arch;
use crate::prelude::*;
use crate::system::{RELEASE, VERSION};
use crate::vfs::synthetic::Leaf::{self, Line, Setting, Symlink, Table, Text};

pub const LEAVES: &[(&str, Leaf)] = &[
    ("cmdline", Line("")),
    ("cpuinfo", Text(arch::cpuinfo)),
    ("diskstats", Text(usage::diskstats)),
    ("filesystems", Text(mounts::filesystems)),
    ("loadavg", Text(usage::loadavg)),
    ("meminfo", Text(usage::meminfo)),
    ("modules", Text(Vec::new)),
    ("mounts", Symlink("self/mounts")),
    ("net", Symlink("self/net")),
    ("partitions", Line("major minor  #blocks  name\n")),
    ("stat", Text(usage::stat)),
    ("swaps", Line("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority")),
    ("sys", Table(sysctl::LEAVES)),
    ("sysvipc", Table(super::ipc::LISTS)),
    ("thawbox/co_owner", Setting(thawbox::set_co_owner)),
    ("thawbox/exit", Setting(thawbox::exit)),
    ("thawbox/feign_fork", Setting(thawbox::feign_fork)),
    ("tty/drivers", Line(TERMINAL_DRIVERS)),
    ("uptime", Text(usage::uptime)),
    ("version", Text(|| format!("Linux version {RELEASE} (thawbox) {VERSION}\n").into())),
    ("vmstat", Text(usage::vmstat)),
];

/// `ps` finds the name of a terminal by its number here.
const TERMINAL_DRIVERS: &str = "\
/dev/tty             /dev/tty        5       0 system:/dev/tty
/dev/ptmx            /dev/ptmx       5       2 system
pty_slave            /dev/pts      136 0-1048575 pty:slave";
