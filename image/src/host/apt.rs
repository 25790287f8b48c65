//! Gives `dpkg` and `apt` a database that tells the truth about the image.

use std::fs;
use std::path::Path;

use super::accounts::{supply, text_of};
use super::dpkg::{self, Database};
use super::search::{is_public, matching};
use super::{Collector, etc};
use crate::{Node, Result};

/// What a package's install scripts would have made.
const FOLDERS: [&str; 7] = [
    "/var/cache/apt/archives/partial",
    "/var/cache/debconf",
    "/var/lib/apt/lists/partial",
    "/var/lib/dpkg/alternatives",
    "/var/lib/dpkg/triggers",
    "/var/lib/dpkg/updates",
    "/var/log/apt",
];

/// The parts of dpkg's folder that belong to no one package.
const SHARED_FILES: [&str; 3] = ["diversions", "info/format", "triggers/*"];

/// The distribution's own sources. Others may be private, with a token in their address.
const SOURCES: [&str; 3] = [
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/debian.sources",
    "/etc/apt/sources.list.d/ubuntu.sources",
];

impl Collector {
    /// Whether the packages that are added must be recorded: the tree is made of this host's
    /// programs, and has dpkg's database or is to get it. A container image keeps its own.
    pub(super) fn keeps_packages(&self) -> Result<bool> {
        let has_database = self.tree.get(Path::new(dpkg::FOLDER).join("status")).is_some();
        let is_wanted = has_database || self.wants_database;
        Ok(is_wanted && text_of(&self.tree, "/etc/os-release")? == etc::OS_RELEASE)
    }

    /// Lists the packages that were added as installed.
    pub(super) fn record_packages(&mut self, host: &Database) -> Result<()> {
        let folder = Path::new(dpkg::FOLDER);
        let mut status = text_of(&self.tree, folder.join("status"))?;
        let recorded = Database::parse(&status);
        let mut patterns = Vec::from(SHARED_FILES.map(String::from));
        for name in self.packages.iter().filter(|name| recorded.stanza(name).is_none()) {
            status.extend(host.stanza(name).into_iter().flat_map(|stanza| [stanza, "\n\n"]));
            patterns.extend([format!("info/{name}.*"), format!("info/{name}:amd64.*")]);
        }
        for path in patterns.iter().flat_map(|pattern| matching(folder, pattern)) {
            // `python3.*` matches the files of `python3.11` too.
            let owner = path.file_stem().and_then(|stem| stem.to_str()?.split(':').next());
            let is_wanted = path.extension().is_none()
                || owner.is_some_and(|owner| self.packages.contains(owner));
            if is_wanted && is_public(&path) {
                self.mirror(&path)?;
            }
        }
        self.tree.insert(folder.join("status"), Node::file(status.into_bytes()))?;
        supply(&mut self.tree, folder.join("available"), Node::file(""))?;
        for path in FOLDERS {
            supply(&mut self.tree, path, Node::folder())?;
        }
        for path in SOURCES.into_iter().filter(|path| is_public(path.as_ref())) {
            let text = without_credentials(&fs::read_to_string(path).unwrap_or_default());
            supply(&mut self.tree, path, Node::file(text.into_bytes()))?;
        }
        self.add_standard_accounts()
    }
}

/// A list of sources without its comments, and without the user and password of any URL.
fn without_credentials(sources: &str) -> String {
    let clean = |word: &str| match (word.split_once("://"), word.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => word.to_owned(),
    };
    let lines = sources.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| line.split_inclusive(char::is_whitespace)).map(clean).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_password_is_taken_with_the_sources() {
        let sources =
            "# deb https://old:pw@a.example/ x\ndeb https://me:p@ss@a.example/d s main\n\n";
        assert_eq!(super::without_credentials(sources), "deb https://a.example/d s main\n\n");
    }
}
