//! Adds installed Debian packages.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::dpkg::{self, Database};
use super::search::is_readable;
use super::{Collector, alternatives};
use crate::{Error, Result};

/// What only people read. Debian's policy lets it be deleted.
const DOCUMENTATION: [&str; 6] = [
    "/usr/share/bug",
    "/usr/share/doc",
    "/usr/share/info",
    "/usr/share/lintian",
    "/usr/share/locale",
    "/usr/share/man",
];

/// Folders that a package fills when it is installed.
const GENERATED: [(&str, &str); 2] =
    [("ca-certificates", "/etc/ssl/certs"), ("fontconfig-config", "/etc/fonts/conf.d")];

impl Collector {
    /// Adds an installed Debian package and those that it depends on, without their documentation.
    /// Files that not every user of the host may read are left out: they may hold its secrets.
    pub fn add_package(&mut self, name: &str) -> Result<()> {
        let refuse = |reason| Error::Package { name: name.to_owned(), reason };
        let database = self.database();
        let database =
            database.ok_or_else(|| refuse("this host has no dpkg; add its programs by name"))?;
        let packages = database.closure(name);
        if packages.is_empty() {
            return Err(refuse("it is not installed on this host; install it with apt first"));
        }
        for package in &packages {
            for path in dpkg::files(package)? {
                let is_documentation = DOCUMENTATION.iter().any(|folder| path.starts_with(folder));
                // A listed file may be missing: container images delete many.
                if !is_documentation && is_public(&path) && is_readable(&path) {
                    self.add_file(&path)?;
                }
            }
            for (_, folder) in GENERATED.iter().filter(|(owner, _)| owner == package) {
                let folder = Path::new(folder);
                self.add_folder(folder, &|below| !is_public(&folder.join(below)))?;
            }
        }
        self.add_host_bytecode()?;
        alternatives::install(&mut self.tree)
    }

    pub(super) fn has_package(&mut self, name: &str) -> bool {
        self.database().is_some_and(|database| !database.closure(name).is_empty())
    }

    fn database(&mut self) -> Option<&Database> {
        if self.dpkg.is_none() {
            self.dpkg = Database::of_host();
        }
        self.dpkg.as_ref()
    }
}

fn is_public(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|status| status.mode() & 0o004 != 0)
}
