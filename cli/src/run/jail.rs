//! The jail of `run` and `eval`: what each option opens in it.

use thawbox::{Jail, Result, Sandbox, Store};

use super::RunOptions;
use super::copies::Copies;

/// Whether the options open files, on a host that cannot keep the jail to those.
pub fn would_open_every_file(options: &RunOptions) -> bool {
    let copies = !options.sandbox.copy_in.is_empty() || !options.copy_out.is_empty();
    !Jail::is_turned_off()
        && (copies && !Jail::can_limit_copies()
            || options.snapshot.is_some() && !Jail::can_limit_snapshots())
}

/// Confines this process to running `sandbox`, whose guest has yet to run.
pub fn enter(sandbox: &mut Sandbox, options: &RunOptions, copies: &Copies) -> Result<()> {
    if Jail::is_turned_off() {
        return Ok(());
    }
    sandbox.prime()?;
    let mut jail = Jail::new();
    copies.allow_in(jail.allow_sandbox(sandbox))?;
    if options.tty {
        jail.allow_terminal();
    }
    if options.snapshot.is_some() {
        jail.allow_snapshots(&Store::from_env()?)?;
    }
    jail.enter()
}
