//! The machine and the build that a result comes from.

use std::time::SystemTime;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

/// Where and when a benchmark ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// The CPU's model.
    pub cpu: String,
    /// The cores that the process may use.
    pub cores: usize,
    /// The RAM, in bytes.
    pub memory: u64,
    /// The release of Linux.
    pub kernel: String,
    /// The kind of KVM.
    pub kvm: String,
    /// The setting of transparent huge pages.
    pub huge_pages: String,
    /// The load average over the minute before.
    pub load: f64,
    /// The version of Thawbox.
    pub thawbox: String,
    /// The commit that it was built at.
    pub commit: String,
    /// The compiler that built it.
    pub compiler: String,
    /// Whether that was a release build. No other is worth timing.
    pub is_optimised: bool,
    /// The start, in seconds since 1970.
    pub started: u64,
}

impl Host {
    /// This host, now. It fails without KVM.
    pub fn here() -> thawbox::Result<Self> {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (cpus, status) = (read("/proc/cpuinfo"), rustix::system::sysinfo());
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name\t: "));
        let huge_pages = read("/sys/kernel/mm/transparent_hugepage/enabled");
        Ok(Self {
            cpu: model.unwrap_or("An unnamed CPU").into(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory: status.totalram * u64::from(status.mem_unit),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            kvm: thawbox::doctor::kvm()?.to_string(),
            huge_pages: huge_pages.split(['[', ']']).nth(1).unwrap_or("never").into(),
            load: (status.loads[0] as f64 / 65536.0 * 100.0).round() / 100.0,
            thawbox: env!("CARGO_PKG_VERSION").into(),
            commit: env!("THAWBOX_COMMIT").into(),
            compiler: env!("THAWBOX_COMPILER").into(),
            is_optimised: !cfg!(debug_assertions),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        })
    }

    /// What must be the same for two results to be comparable.
    pub(crate) fn machine(&self) -> String {
        let Self { cpu, cores, kernel, kvm, huge_pages, .. } = self;
        let memory = (self.memory as f64 / f64::from(1 << 30)).round();
        format!(
            "{cpu}, {cores} cores, {memory} GiB, Linux {kernel}, {kvm}, huge pages {huge_pages}"
        )
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { thawbox, commit, compiler, .. } = self;
        write!(f, "{}. Thawbox {thawbox} at commit {commit}, built by {compiler}", self.machine())?;
        f.write_str(if self.is_optimised { "." } else { " WITHOUT OPTIMISATION." })
    }
}
