//! How each front end's user raises a limit.

use thawbox::{Killed, NoSpace};
use thawbox_units::show_size;

/// Where a job came from, which is where its user can change its limits.
#[derive(Clone, Copy, Debug, Default)]
pub enum FrontEnd {
    #[default]
    Command,
    Batch,
    Python,
    Mcp,
    /// A request for a fresh sandbox, which may be the command's.
    OneShot,
    /// A server's lasting sandbox.
    Lasting,
}

impl FrontEnd {
    /// Says which limit cost a process its life, and how to raise it.
    pub fn explain_kill(self, Killed { name, limit, .. }: &Killed) -> String {
        match limit {
            Some(limit) => self.explain_memory(*limit, name),
            None => format!(
                "the server ran out of memory for all its sandboxes, and {name} was killed as the \
                 largest process; kill some sandboxes, or raise the server's --total-memory"
            ),
        }
    }

    /// The same for a write that was refused.
    pub fn explain_no_space(self, no_space: NoSpace) -> String {
        let (size, limit) = match no_space {
            NoSpace::Disk(size) => (show_size(size), &DISK),
            NoSpace::Memory(size) => (show_size(size), &MEMORY),
            NoSpace::HostDisk => {
                let remedy = match self {
                    Self::OneShot | Self::Lasting => "raise the server's --total-disk",
                    _ => "set THAWBOX_HOME elsewhere",
                };
                return format!(
                    "the host's disk has no more room for the sandbox's files; free some space, \
                     or {remedy}"
                );
            }
        };
        format!("the sandbox's files filled its {size} of {}; {}", limit.name, self.remedy(limit))
    }

    pub(crate) fn explain_memory(self, limit: u64, victim: &str) -> String {
        let (size, remedy) = (show_size(limit), self.remedy(&MEMORY));
        format!("the sandbox ran out of its {size} of memory, and {victim} was killed; {remedy}")
    }

    fn remedy(self, Limit { name, in_e2b }: &Limit) -> String {
        let option = match self {
            Self::Command => format!("--{name}"),
            Self::Batch => format!("the job's `{name}`, or --{name}"),
            Self::Python => format!("the `{name}` argument"),
            Self::Mcp => format!("--{name}, on the command line of `thawbox mcp`"),
            Self::OneShot => format!("the request's `{name}` (--{name})"),
            Self::Lasting => format!(
                "`{in_e2b}` or `thawbox create --{name}` for a new sandbox, or with \
                 `thawbox build --{name}` for its template"
            ),
        };
        format!("raise the limit with {option}")
    }
}

/// What a limit is called in options and fields, and in E2B's API.
struct Limit {
    name: &'static str,
    in_e2b: &'static str,
}

const MEMORY: Limit = Limit { name: "memory", in_e2b: "memoryMB" };
const DISK: Limit = Limit { name: "disk", in_e2b: "diskSizeMB" };
