//! Tools: the only way out of a sandbox. They run on the host, and none is granted by default.
//!
//! ```no_run
//! use thawbox::tools::{Argument, Kind, Tool, json};
//! use thawbox::{Command, Sandbox, Template, Tools};
//!
//! let price = Tool::new(|call| Ok(json!(call.text("item").len() * 10)))
//!     .description("The price of an item, in cents")
//!     .arguments([Argument::new("item", Kind::String).max_length(40)])
//!     .max_calls(5);
//! let mut sandbox = Sandbox::start(&Template::open("default")?)?;
//! sandbox.grant(Tools::new().add("price", price)?)?;
//!
//! let code = "from thawbox_tools import call_tool; print(call_tool('price', item='tea'))";
//! assert_eq!(sandbox.run(&Command::code(code))?.stdout, b"30\n");
//! # Ok::<(), thawbox::Error>(())
//! ```
//!
//! The crate `thawbox-tools` reads a policy file into such a set.

mod argument;
mod audit;
mod caller;
mod file;
mod grant;
mod json;
mod rate;
mod refusal;
mod restriction;
mod secrets;
#[cfg(test)]
mod tests;
mod tool;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

pub use serde_json::{Value, json};

pub use self::argument::{Argument, Kind};
use self::audit::Audit;
pub use self::caller::{Caller, Permit};
pub(crate) use self::file::File;
use self::grant::Workload;
pub(crate) use self::grant::{Grant, Pending};
pub use self::json::Json;
pub use self::rate::Rate;
pub use self::refusal::{Code, Refusal};
pub use self::restriction::{Destination, Restriction};
pub use self::secrets::{Secrets, Veil};
pub use self::tool::{Call, Tool};
use crate::{Connection, Error, Result};

type Service = Arc<dyn Fn(Connection, &Caller) + Send + Sync>;

/// What a sandbox may ask of the host. Clones are cheap, and a change affects no earlier grant.
#[derive(Clone, Default)]
pub struct Tools(Arc<Set>);

#[derive(Clone, Default)]
struct Set {
    tools: BTreeMap<String, Tool>,
    services: BTreeMap<u16, Service>,
    diversion: Option<Diversion>,
    env: Vec<(String, String)>,
    files: Vec<File>,
    audit: Option<Audit>,
    secrets: Secrets,
    shared_rates: Option<rate::SharedRates>,
    hosts: Vec<String>,
    restrictions: Vec<Arc<dyn Restriction>>,
    workload: Arc<Workload>,
}

/// Addresses at which a guest reaches the host, whenever it has no listener there itself.
#[derive(Clone, Debug)]
pub struct Diversion {
    /// The port of a [service](Tools::listen) that gets each such connection as an HTTP `CONNECT`.
    pub proxy: u16,
    /// Loopback addresses, each with its one port or else with all. The unspecified address stands
    /// for all that is outside the guest, which then also resolves each name for which the service
    /// answers `GET /.names/NAME` with 200.
    pub addresses: Vec<(IpAddr, Option<u16>)>,
    /// Variables that outrank the set's others, if the guest was stored with a kernel that cannot divert.
    pub fallback_env: Vec<(String, String)>,
}

impl Tools {
    /// The empty set, which refuses every call.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool. Its name is up to 64 letters, digits, `_` and `-`, and begins with a letter.
    /// It must differ from the others by more than case, or than `-` for `_`.
    pub fn add(&mut self, name: &str, tool: Tool) -> Result<&mut Self> {
        let is_valid = name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_valid {
            return Err(Error::InvalidInput(format!(
                "{name:?} cannot name a tool; use up to 64 letters, digits, `_` and `-`, \
                 beginning with a letter"
            )));
        } else if self.0.tools.contains_key(name) {
            return Err(Error::InvalidInput(format!("there is a tool {name:?} already")));
        }
        let variable = Self::variable_name(name);
        if let Some(twin) = self.0.tools.keys().find(|it| Self::variable_name(it) == variable) {
            return Err(Error::InvalidInput(format!(
                "the tools {twin:?} and {name:?} are both {variable} in a variable's name; rename one"
            )));
        }
        Ok(self.change(|set| set.tools.insert(name.into(), tool)))
    }

    /// A tool's name as a part of a variable's. No two tools of a set have the same.
    pub fn variable_name(name: &str) -> String {
        name.to_ascii_uppercase().replace('-', "_")
    }

    /// Records every call and refusal in this file, as JSON Lines. A call that cannot be recorded
    /// is refused.
    pub fn audit(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.change(|set| set.audit = Some(Audit(path.into())))
    }

    /// Takes this text out of every result, refusal and record, should it turn up there. Text of
    /// fewer than [`Secrets::MIN_LEN`] bytes is too likely to turn up by chance, and is left in.
    pub fn hide(&mut self, secret: &str) -> &mut Self {
        self.change(|set| set.secrets.add(secret))
    }

    /// Makes the rates hold across hosts too. `take` gets a tool's name, count and period. It counts
    /// the call, or else says how long it must wait. If it fails, the call is refused.
    pub fn share_rates(
        &mut self,
        take: impl Fn(&str, u32, Duration) -> io::Result<Option<Duration>> + Send + Sync + 'static,
    ) -> &mut Self {
        self.change(|set| set.shared_rates = Some(Arc::new(take)))
    }

    /// Listens on a port of the guest's loopback. `serve` gets each connection on a new thread.
    pub fn listen(
        &mut self,
        port: u16,
        serve: impl Fn(Connection, &Caller) + Send + Sync + 'static,
    ) -> &mut Self {
        self.change(|set| set.services.insert(port, Arc::new(serve)))
    }

    /// Has the guest's kernel take some of its programs' connections to a proxy.
    pub fn divert(&mut self, diversion: Diversion) -> &mut Self {
        self.change(|set| set.diversion = Some(diversion))
    }

    /// Sets a variable for the guest's commands, unless they set it themselves.
    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.change(|set| set.env.push((name.into(), value.into())))
    }

    /// Puts a file in the guest, unless its image has one at `path`.
    pub fn file(&mut self, path: impl Into<PathBuf>, content: &[u8]) -> &mut Self {
        let content = content.to_vec();
        self.change(|set| set.files.push(File::new(path.into(), || content)))
    }

    /// The same, but the file comes only when a program first uses its path, and `make` is called for
    /// the first sandbox in which one does. That sandbox stands still meanwhile.
    ///
    /// Until then no listing, copy or snapshot has the file. A relative path starts at the root.
    pub fn file_on_demand(
        &mut self,
        path: impl Into<PathBuf>,
        make: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> &mut Self {
        self.change(|set| {
            set.files.push(File::new(Path::new("/").join(path.into()), make).on_demand())
        })
    }

    /// Each tool's name, description and arguments, as the guest can list them.
    pub fn list(&self) -> Value {
        let mut list = self.0.tools.iter().map(|(name, tool)| tool.describe(name)).collect();
        self.0.secrets.hide_in(&mut list);
        list
    }

    /// Waits for the calls and connections that are still under way, as after a timeout, so that
    /// they are recorded before the process ends. Says whether all have finished.
    pub fn settle(&self, patience: Duration) -> bool {
        self.0.workload.wait_for_none(patience)
    }

    pub(crate) fn grant(&self) -> Grant {
        Grant::new(self.clone())
    }

    pub(crate) fn diversion(&self) -> Option<&Diversion> {
        self.0.diversion.as_ref()
    }

    /// Of two variables with one name, the first counts.
    pub(crate) fn overriding(&self, env: &[(String, String)]) -> Self {
        self.clone().change(|set| set.env = [env, &set.env].concat()).clone()
    }

    fn change<T>(&mut self, change: impl FnOnce(&mut Set) -> T) -> &mut Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Debug for Tools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.tools.keys()).finish()
    }
}
