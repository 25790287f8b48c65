//! The jail of `run` and `eval`: what each option opens in it.

use thawbox::{Jail, Result, Sandbox, Store};

use super::RunOptions;
use super::copies::Copies;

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
