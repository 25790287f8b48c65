//! What the work is given besides its template.

use std::ffi::OsString;
use std::path::PathBuf;

use thawbox::copy::{CopyIn, Exclude};
use thawbox::{Settings, Tools};

/// The options of `thawbox run` that every run gets.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inputs {
    /// The limit on memory, in bytes, in place of the template's.
    pub memory: Option<u64>,
    /// Variables, over the template's.
    pub env: Vec<(String, String)>,
    /// Files and folders of the host, each with its place in a sandbox.
    pub copy_in: Vec<(PathBuf, PathBuf)>,
    /// Patterns for what those copies leave out.
    pub exclude: Vec<String>,
    /// A policy's file, and the tools that it grants.
    pub policy: Option<(PathBuf, Tools)>,
}

impl Inputs {
    pub(crate) fn list_copies(&self, settings: &Settings) -> thawbox::Result<CopyIn> {
        let mut copies =
            CopyIn::new(settings, settings.disk_limit(self.memory.unwrap_or(settings.memory)));
        let exclude = Exclude::new(&self.exclude)?;
        self.copy_in.iter().try_for_each(|(host, guest)| copies.add(host, guest, &exclude))?;
        Ok(copies)
    }

    /// The same as options of the command, in any working directory.
    pub(crate) fn to_options(&self) -> std::io::Result<Vec<OsString>> {
        let mut options = Vec::from_iter(self.memory.map(|it| format!("--memory={it}").into()));
        options.extend(self.env.iter().map(|(name, value)| format!("--env={name}={value}").into()));
        options.extend(self.exclude.iter().map(|pattern| format!("--exclude={pattern}").into()));
        for (host, guest) in &self.copy_in {
            let host = std::path::absolute(host)?;
            let parts = ["--copy-in=".as_ref(), host.as_os_str(), ":".as_ref(), guest.as_os_str()];
            options.push(parts.into_iter().collect());
        }
        if let Some((file, _)) = &self.policy {
            options.extend(["--policy".into(), std::path::absolute(file)?.into()]);
        }
        Ok(options)
    }

    /// For the head of a report. It leaves out the variables' values, which may be secrets.
    pub(crate) fn describe(&self) -> Vec<String> {
        let memory = self.memory.map(|bytes| format!("-m {}M", bytes >> 20));
        let env = self.env.iter().map(|(name, _)| format!("-e {name}"));
        let copies = (self.copy_in.iter())
            .map(|(host, guest)| format!("--copy-in {}:{}", host.display(), guest.display()));
        let exclude = self.exclude.iter().map(|pattern| format!("--exclude {pattern}"));
        let policy = self.policy.iter().map(|(file, _)| format!("--policy {}", file.display()));
        memory.into_iter().chain(env).chain(copies).chain(exclude).chain(policy).collect()
    }
}
