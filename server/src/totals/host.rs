//! How much memory this process can have: the host's, or less if a control group says so.

use std::fs;
use std::path::{Path, PathBuf};

/// The files of a version of control groups.
struct Version {
    limits: &'static [&'static str],
    usage: &'static str,
    /// What the names in `memory.stat` start with, that count a group's descendants too.
    prefix: &'static str,
}

const V1: Version = Version {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    prefix: "total_",
};

/// Past `memory.high` nothing is killed, but without swap all of the group crawls.
const V2: Version =
    Version { limits: &["memory.max", "memory.high"], usage: "memory.current", prefix: "" };

pub struct HostMemory {
    /// The least of the host's memory and its groups' limits.
    pub size: u64,
    meminfo: PathBuf,
    /// This process's groups, and those above them, that have less than the host.
    groups: Vec<(PathBuf, &'static Version)>,
}

impl HostMemory {
    /// `root` is the root of the file system. It is `None` without `/proc`.
    pub fn find(root: &Path) -> Option<Self> {
        let meminfo = root.join("proc/meminfo");
        let whole = field(&read(&meminfo), "MemTotal:")? << 10;
        let mut groups = own_groups(root);
        groups.retain(|(folder, version)| limit(folder, version).is_some_and(|it| it < whole));
        let limits = groups.iter().filter_map(|(folder, version)| limit(folder, version));
        Some(Self { size: limits.fold(whole, u64::min), meminfo, groups })
    }

    /// How many more bytes can be had now, by dropping cached files or swapping if need be.
    pub fn available(&self) -> u64 {
        let in_group = |(folder, version): &(PathBuf, &Version)| {
            let counts = read(&folder.join("memory.stat"));
            let count = |name| field(&counts, &format!("{}{name}", version.prefix)).unwrap_or(0);
            let cached = count("active_file") + count("inactive_file");
            let used = number(&folder.join(version.usage))?.saturating_sub(cached);
            Some(limit(folder, version)?.saturating_sub(used))
        };
        let counts = read(&self.meminfo);
        let swap = field(&counts, "SwapFree:").unwrap_or(0);
        let on_host = field(&counts, "MemAvailable:").map(|kibibytes| (kibibytes + swap) << 10);
        self.groups.iter().filter_map(in_group).chain(on_host).fold(self.size, u64::min)
    }
}

/// The folder of each group that this process is in, as far up as its mounts show.
fn own_groups(root: &Path) -> Vec<(PathBuf, &'static Version)> {
    let [memberships, mounts] =
        ["cgroup", "mountinfo"].map(|it| read(&root.join("proc/self").join(it)));
    let has_memory = |controllers: &str| controllers.split(',').any(|it| it == "memory");
    let group_with = |fits: &dyn Fn(&str) -> bool| {
        let mut all = memberships.lines().filter_map(|it| it.split_once(':')?.1.split_once(':'));
        all.find(|(controllers, _)| fits(controllers)).map(|(_, group)| Path::new(group))
    };
    let below_mount = |line: &str| {
        let (place, kind) = line.split_once(" - ")?;
        let (top, point) = place.split(' ').nth(3).zip(place.split(' ').nth(4))?;
        let (version, group) = match Vec::from_iter(kind.split(' '))[..] {
            ["cgroup2", ..] => (&V2, group_with(&str::is_empty)?),
            ["cgroup", _, options] if has_memory(options) => (&V1, group_with(&has_memory)?),
            _ => return None,
        };
        let point = root.join(point.trim_start_matches('/'));
        let folders = group.strip_prefix(top).ok()?.ancestors().map(|it| (point.join(it), version));
        Some(Vec::from_iter(folders))
    };
    mounts.lines().filter_map(below_mount).flatten().collect()
}

fn limit(folder: &Path, version: &Version) -> Option<u64> {
    version.limits.iter().filter_map(|name| number(&folder.join(name))).min()
}

/// A file that is missing says nothing.
fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn number(path: &Path) -> Option<u64> {
    read(path).trim().parse().ok()
}

/// The number after `name`, at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == name).and(words.next())?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size and what is available, on a host of 1,024,000 bytes that has these files.
    fn sizes(files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        let meminfo = ("proc/meminfo", "MemTotal:  1000 kB\nMemFree: 1 kB\nMemAvailable: 500 kB\n");
        for (name, text) in files.iter().chain([&meminfo]) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let host = HostMemory::find(root.path()).unwrap();
        (host.size, host.available())
    }

    #[test]
    fn with_no_group_the_host_counts() {
        assert_eq!(sizes(&[]), (1_024_000, 512_000));
    }

    #[test]
    fn the_tightest_group_of_version_2_counts_and_its_cache_is_free() {
        let found = sizes(&[
            ("proc/self/cgroup", "0::/slice/service\n"),
            ("proc/self/mountinfo", "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("cg/slice/service/memory.max", "max\n"),
            ("cg/slice/service/memory.high", "8000\n"),
            ("cg/slice/service/memory.current", "1000\n"),
            ("cg/slice/memory.max", "9000\n"),
            ("cg/slice/memory.current", "7000\n"),
            ("cg/slice/memory.stat", "anon 6000\ninactive_file 300\nactive_file 200\n"),
        ]);
        assert_eq!(found, (8000, 2500));
    }

    #[test]
    fn a_containers_group_of_version_1_is_the_top_of_its_mount() {
        let mounts = "1 0 0:1 /docker/a /cg/cpu rw - cgroup cgroup rw,cpu\n\
                      2 0 0:2 /docker/a /cg/memory rw - cgroup cgroup rw,memory\n";
        let found = sizes(&[
            ("proc/self/cgroup", "5:cpu:/elsewhere\n4:memory:/docker/a/inner\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("cg/memory/inner/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/memory/memory.limit_in_bytes", "4000\n"),
            ("cg/memory/memory.usage_in_bytes", "3000\n"),
            ("cg/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 700\n"),
        ]);
        assert_eq!(found, (4000, 1700));
    }
}
