//! Adds installed Debian packages.

use std::path::Path;
use std::rc::Rc;

use super::dpkg::{self, Database};
use super::search::{is_program, is_public};
use super::{Collector, Program, SEARCH_PATH, alternatives};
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

/// This file has pip refuse to install, for the sake of a system that lasts.
const PIP_GUARD: &str = "EXTERNALLY-MANAGED";

impl Collector {
    /// Adds an installed Debian package and those that it depends on, without their documentation.
    /// Files that not every user of the host may read are left out: they may hold its secrets.
    ///
    /// Returns the package's own commands.
    pub fn add_package(&mut self, name: &str) -> Result<Vec<Program>> {
        let refuse = |reason| Error::Package { name: name.to_owned(), reason };
        let database = self.database();
        let database =
            database.ok_or_else(|| refuse("this host has no dpkg; add its programs by name"))?;
        let name = database.real_name(name);
        let name = name
            .ok_or_else(|| refuse("it is not installed on this host; install it with apt first"))?;
        self.add_closure(&database, name)?;
        // Many packages depend on dpkg only for their install scripts.
        self.wants_database |= name == "dpkg" || self.packages.contains("apt");

        let is_in_path = |path: &Path| {
            std::env::split_paths(SEARCH_PATH).any(|folder| Some(&*folder) == path.parent())
        };
        let commands = dpkg::files(name)?.into_iter();
        let commands = commands.filter(|it| is_in_path(it) && is_program(it) && is_public(it));
        Ok(commands.map(|path| Program { is_main: path.ends_with(name), path }).collect())
    }

    /// Makes what installing the packages that were added would have made.
    pub(super) fn finish_packages(&mut self) -> Result<()> {
        let Some(database) = self.dpkg.clone().filter(|_| !self.packages.is_empty()) else {
            return Ok(());
        };
        if self.keeps_packages()? {
            database.essential().try_for_each(|name| self.add_closure(&database, name))?;
            self.record_packages(&database)?;
        }
        self.add_host_bytecode()?;
        alternatives::install(&mut self.tree)
    }

    pub(super) fn has_package(&mut self, name: &str) -> bool {
        self.database().is_some_and(|database| database.real_name(name).is_some())
    }

    fn add_closure(&mut self, database: &Database, name: &str) -> Result<()> {
        for package in database.closure(name) {
            if !self.packages.insert(package.clone()) {
                continue;
            }
            for path in dpkg::files(&package)? {
                let is_documentation = DOCUMENTATION.iter().any(|folder| path.starts_with(folder));
                // A listed file may be missing: container images delete many.
                if !is_documentation && !path.ends_with(PIP_GUARD) && is_public(&path) {
                    self.add_file(&path)?;
                }
            }
            for (_, folder) in GENERATED.iter().filter(|(owner, _)| *owner == package) {
                let folder = Path::new(folder);
                self.add_folder(folder, &|below| !is_public(&folder.join(below)))?;
            }
        }
        Ok(())
    }

    fn database(&mut self) -> Option<Rc<Database>> {
        if self.dpkg.is_none() {
            self.dpkg = Database::of_host().map(Rc::new);
        }
        self.dpkg.clone()
    }
}
