//! Reads dpkg's database of installed packages.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

pub const FOLDER: &str = "/var/lib/dpkg";

/// The installed packages that run on x86-64.
pub struct Database {
    packages: BTreeMap<String, Package>,
    /// For each virtual package, the first real one that provides it.
    providers: BTreeMap<String, String>,
}

struct Package {
    /// Its dependencies, each a choice of names.
    depends: Vec<Vec<String>>,
    is_essential: bool,
    /// Its paragraph of the database.
    stanza: String,
}

impl Database {
    pub fn of_host() -> Option<Self> {
        let status = fs::read(Path::new(FOLDER).join("status")).ok()?;
        Some(Self::parse(&String::from_utf8_lossy(&status)))
    }

    pub fn parse(status: &str) -> Self {
        let mut database = Self { packages: BTreeMap::new(), providers: BTreeMap::new() };
        for stanza in status.split("\n\n") {
            let field = |name: &str| {
                let value =
                    stanza.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
                value.unwrap_or_default().trim()
            };
            let state = field("Status").rsplit(' ').next().unwrap_or_default();
            if !matches!(state, "installed" | "triggers-pending" | "triggers-awaited")
                || !matches!(field("Architecture"), "amd64" | "all")
            {
                continue;
            }
            let name = field("Package").to_owned();
            for provided in relations(field("Provides")).flatten() {
                database.providers.entry(provided).or_insert_with(|| name.clone());
            }
            let depends = relations(field("Pre-Depends")).chain(relations(field("Depends")));
            let (is_essential, stanza) = (field("Essential") == "yes", stanza.trim().to_owned());
            database
                .packages
                .insert(name, Package { depends: depends.collect(), is_essential, stanza });
        }
        database
    }

    /// The package and all that it depends on, or nothing if it is not installed.
    pub fn closure(&self, name: &str) -> BTreeSet<String> {
        let mut closure = BTreeSet::new();
        let mut pending = Vec::from_iter(self.real_name(name).and_then(|it| self.installed(it)));
        while let Some((name, Package { depends, .. })) = pending.pop() {
            if closure.insert(name.clone()) {
                let pick =
                    |choice: &Vec<String>| choice.iter().find_map(|name| self.installed(name));
                pending.extend(depends.iter().filter_map(pick));
            }
        }
        closure
    }

    /// The packages that every other may use without depending on them.
    pub fn essential(&self) -> impl Iterator<Item = &str> {
        self.packages.iter().filter(|(_, it)| it.is_essential).map(|(name, _)| name.as_str())
    }

    pub fn stanza(&self, name: &str) -> Option<&str> {
        Some(&self.packages.get(name)?.stanza)
    }

    /// The package of this name, or one that provides it.
    pub fn real_name(&self, name: &str) -> Option<&str> {
        Some(self.installed(name.strip_suffix(":amd64").unwrap_or(name))?.0)
    }

    fn installed(&self, name: &str) -> Option<(&String, &Package)> {
        let package = |name: &str| self.packages.get_key_value(name);
        package(name).or_else(|| package(self.providers.get(name)?))
    }
}

/// The paths that an installed package shipped.
pub fn files(package: &str) -> Result<Vec<PathBuf>> {
    let path = |suffix| Path::new(FOLDER).join(format!("info/{package}{suffix}.list"));
    let list = fs::read(path(":amd64")).or_else(|_| fs::read(path("")));
    Ok(parse_list(&list.map_err(Error::host(&path("")))?))
}

pub fn parse_list(list: &[u8]) -> Vec<PathBuf> {
    let lines = list.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"/"));
    lines.map(|line| OsStr::from_bytes(line).into()).collect()
}

/// The names in `a (>= 1), b:any | c`, without versions and architectures.
fn relations(field: &str) -> impl Iterator<Item = Vec<String>> {
    let name =
        |text: &str| text.trim().split([' ', ':', '(']).next().unwrap_or_default().to_owned();
    field.split_terminator(',').map(move |choice| choice.split('|').map(name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closure_follows_choices_providers_and_cycles() {
        let installed = "Status: install ok installed\nArchitecture: amd64";
        let database = Database::parse(&format!(
            "Package: app\n{installed}\nPre-Depends: early\nDepends: gone | lib:any (>= 1), awk\n\n\
             Package: early\n{installed}\nDescription: x\n Depends: other\n\n\
             Package: lib\n{installed}\nDepends: app\n\n\
             Package: lib\nStatus: install ok installed\nArchitecture: i386\nDepends: other\n\n\
             Package: mawk\n{installed}\nProvides: awk (= 1)\n\n\
             Package: other\n{installed}\n\n\
             Package: gone\nStatus: deinstall ok config-files\nArchitecture: amd64\n"
        ));
        assert_eq!(Vec::from_iter(database.closure("app")), ["app", "early", "lib", "mawk"]);
        assert!(database.closure("gone").is_empty());
    }
}
