//! The ways of using Thawbox that are measured.

use std::str::FromStr;

use thawbox::RestoreMode;

use crate::{Error, Profile, Result};

/// A way of using Thawbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Way {
    /// A pool's VM, rewound after each run.
    Pool,
    /// A new VM for each run, from the library.
    NewVm(RestoreMode),
    /// The whole `thawbox` command.
    Cli,
}

impl Way {
    pub(crate) const AUTO: Self = Self::NewVm(RestoreMode::Auto);

    /// Every way.
    pub fn all() -> impl Iterator<Item = Self> {
        let new_vms = RestoreMode::ALL.iter().copied().map(Self::NewVm);
        [Self::Pool].into_iter().chain(new_vms).chain([Self::Cli])
    }

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pool => "pool",
            Self::NewVm(mode) => mode.name(),
            Self::Cli => "cli",
        }
    }

    pub(crate) fn profile(self) -> Profile {
        let (how, isolates) = match self {
            Self::Pool => ("pooled".into(), "A VM with its own kernel, rewound after each run"),
            Self::NewVm(mode) => (format!("new VM, {mode}"), "A VM with its own kernel"),
            Self::Cli => ("whole command".into(), "A VM with its own kernel, in a jailed process"),
        };
        Profile {
            name: self.name().into(),
            label: format!("Thawbox, {how}"),
            isolates: isolates.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            is_thawbox: true,
        }
    }
}

impl FromStr for Way {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::all().find(|way| way.name() == name).ok_or_else(|| {
            let names = Vec::from_iter(Self::all().map(Self::name)).join(", ");
            Error::InvalidInput(format!("use {names}"))
        })
    }
}
