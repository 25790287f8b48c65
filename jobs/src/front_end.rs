//! How each front end's user raises a limit.

use thawbox::Killed;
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

    pub(crate) fn explain_memory(self, limit: u64, victim: &str) -> String {
        let option = match self {
            Self::Command => "--memory",
            Self::Batch => "the job's `memory`, or --memory",
            Self::Python => "the `memory` argument",
            Self::Mcp => "--memory, on the command line of `thawbox mcp`",
            Self::OneShot => "the request's `memory` (--memory)",
            Self::Lasting => {
                "`memoryMB` or `thawbox create --memory` for a new sandbox, or with \
                 `thawbox build --memory` for its template"
            }
        };
        format!(
            "the sandbox ran out of its {} of memory, and {victim} was killed; \
             raise the limit with {option}",
            show_size(limit)
        )
    }
}
