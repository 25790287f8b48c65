//! The files that a jailed process may reach. Seccomp cannot see paths, so this is Landlock's part.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, RestrictSelfAttr, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, make_bitflags, path_beneath_rules,
};
use thawbox_sys::landlock::{restrict_others, version};
use thawbox_volumes::Root;

use crate::{Error, Result, VolumeMode};

/// The newest set of rights that the jail is written for. An older kernel enforces those it knows.
const KNOWN: ABI = ABI::V5;

/// The first version that lets a file move between folders.
const WITH_MOVES: u32 = 2;

/// The first version that confines other threads too.
const WITH_THREADS: u32 = 8;

/// What may be done with a file, or below a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Add,
    Replace,
    /// All that the store's writers do.
    Keep,
    /// Making files that have no name, in a folder that stays empty.
    Unnamed,
    /// Reading and listing.
    Browse,
    /// All that a guest does in a volume.
    Change,
}

/// What a rule is about.
#[derive(Clone, Debug)]
pub enum Target {
    Path(PathBuf),
    /// The very folder that is served, whatever has its path by now.
    Volume(Arc<Root>),
}

impl Access {
    pub fn for_volume(root: &Root) -> Self {
        if root.mode() == VolumeMode::ReadWrite { Self::Change } else { Self::Browse }
    }

    /// A template is published by moving its folder, and a guest moves what it likes.
    fn moves_files(self) -> bool {
        matches!(self, Self::Keep | Self::Change)
    }

    fn rights(self) -> BitFlags<AccessFs> {
        match self {
            Self::Read => AccessFs::ReadFile.into(),
            Self::Add => {
                make_bitflags!(AccessFs::{MakeReg | MakeDir | MakeSym | WriteFile | Refer})
            }
            Self::Replace => Self::Add.rights() | AccessFs::RemoveFile,
            Self::Unnamed => make_bitflags!(AccessFs::{ReadFile | WriteFile}),
            Self::Browse => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
            Self::Change => Self::Keep.rights() | AccessFs::MakeSym,
            Self::Keep => {
                let more = make_bitflags!(AccessFs::{ReadFile | ReadDir | RemoveDir | Truncate});
                (Self::Replace.rights() | more) & !AccessFs::MakeSym
            }
        }
    }
}

/// Whether this host can keep a process to paths with this access.
pub fn can_limit(access: Access) -> bool {
    version_for(access).is_some()
}

/// The version of Landlock, if it can do that.
fn version_for(access: Access) -> Option<u32> {
    static VERSION: LazyLock<Option<u32>> = LazyLock::new(|| version().ok());
    VERSION.filter(|&version| version >= WITH_MOVES || !access.moves_files())
}

/// Does nothing on a kernel whose Landlock cannot serve.
pub fn confine(paths: &[(Target, Access)]) -> Result<()> {
    let keeps = paths.iter().any(|&(_, access)| access.moves_files());
    let Some(version) = version_for(if keeps { Access::Keep } else { Access::Read }) else {
        return Ok(());
    };
    let failed = |cause: RulesetError| Error::Jail(format!("Landlock: {cause}"));
    let add = |ruleset: RulesetCreated, (target, access): &(Target, Access)| match target {
        // A path that cannot be opened gets no rule, and the work that needs it says why.
        Target::Path(path) => ruleset.add_rules(path_beneath_rules([path], access.rights())),
        Target::Volume(root) => ruleset.add_rule(PathBeneath::new(&**root, access.rights())),
    };
    let ruleset = (Ruleset::default().handle_access(AccessFs::from_all(KNOWN)))
        .and_then(|ruleset| paths.iter().try_fold(ruleset.create()?, add)?.all_threads(true))
        .map_err(failed)?;

    // With no other paths, seccomp lets the other threads open no file that exists.
    if version < WITH_THREADS && paths.iter().any(|&(_, access)| access != Access::Unnamed) {
        let copy = ruleset.try_clone().map_err(Error::system("share Landlock's rules"))?;
        Option::<OwnedFd>::from(copy).map_or(Ok(()), restrict_others).map_err(|cause| {
            Error::Jail(format!("Landlock cannot be applied to every thread: {cause}"))
        })?;
    }
    ruleset.restrict_self().map(drop).map_err(failed)
}
