//! Where guests run when this process cannot enter the jail itself.
//!
//! Tools and builds need the host's files and network. Their guests are kept in jailed workers,
//! which have neither the secrets nor that reach.

use std::path::PathBuf;

use thawbox::{Error, Jail, PoolOptions, Result, Store, Tools};

/// A path that leads to this very release, even after an upgrade has replaced its file.
pub fn this_program() -> Result<PathBuf> {
    let path = PathBuf::from("/proc/self/exe");
    let found = if path.exists() { Ok(path) } else { std::env::current_exe() };
    found.map_err(Error::system("find this program, for its workers"))
}

/// The user's store, for work that may make a template or a snapshot of one.
pub fn store() -> Result<Store> {
    Ok(Store::from_env()?.worker(this_program()?))
}

/// A pool that keeps its VMs in workers, and grants `tools`.
pub fn pool(options: PoolOptions, tools: Option<&Tools>) -> Result<PoolOptions> {
    Ok(tools.cloned().into_iter().fold(options.worker(this_program()?), PoolOptions::tools))
}

/// Whether this host can keep a jail to the files of its copies and snapshots, if it has any.
pub fn jail_can_limit(has_copies: bool, has_snapshots: bool) -> bool {
    Jail::is_turned_off()
        || (!has_copies || Jail::can_limit_copies())
            && (!has_snapshots || Jail::can_limit_snapshots())
}
