//! Real jobs in several languages and tools, and what each needs from the host.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use thawbox::Recipe;

use crate::error::Attempt;
use crate::{Failure, Work, process};

/// Where the programs come from, so that none is a user's own build.
const SYSTEM_PATH: &str = "/usr/bin:/bin";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub name: String,
    #[serde(default)]
    programs: Vec<String>,
    #[serde(default)]
    packages: Vec<String>,
    bash: String,
}

impl Workload {
    pub fn all() -> Vec<Self> {
        #[derive(Deserialize)]
        struct File {
            workload: Vec<Workload>,
        }

        toml::from_str::<File>(include_str!("workloads.toml")).expect("a test reads it").workload
    }

    pub fn work(&self) -> Work {
        Work::Command(vec!["bash".into(), "-c".into(), self.bash.clone()])
    }

    /// Adds what it needs to `recipe`, or else nothing.
    pub fn add_to(&self, recipe: &mut Recipe) -> Attempt<()> {
        let absent = |name: &String| Failure(format!("{name} is not installed"));
        if let Some(package) = self.packages.iter().find(|name| !is_installed(name)) {
            return Err(absent(package));
        }
        let programs = self.programs.iter().map(|name| find(name).ok_or_else(|| absent(name)));
        for program in programs.collect::<Attempt<Vec<_>>>()? {
            recipe.programs.extend((!recipe.programs.contains(&program)).then_some(program));
        }
        for package in &self.packages {
            recipe.packages.extend((!recipe.packages.contains(package)).then(|| package.clone()));
        }
        recipe.env.insert("PATH".into(), SYSTEM_PATH.into());
        Ok(())
    }
}

fn find(program: &str) -> Option<PathBuf> {
    let mut places = SYSTEM_PATH.split(':').map(|folder| Path::new(folder).join(program));
    places.find(|path| path.is_file())
}

fn is_installed(package: &str) -> bool {
    let query = ["--show", "--showformat=${db:Status-Status}", package];
    let answer = process("dpkg-query", SYSTEM_PATH).and_then(|mut it| it.args(query).output());
    answer.is_ok_and(|answer| answer.stdout.starts_with(b"installed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_that_lacks_something_adds_nothing() {
        let mut recipe = Recipe::default();
        for (programs, packages) in [(vec!["sh", "no-such"], vec![]), (vec!["sh"], vec!["no-such"])]
        {
            let [programs, packages] =
                [programs, packages].map(|it| it.into_iter().map(String::from).collect());
            let workload = Workload { programs, packages, ..Workload::all().remove(0) };
            assert_eq!(workload.add_to(&mut recipe).unwrap_err().0, "no-such is not installed");
        }
        assert!(recipe.programs.is_empty() && recipe.packages.is_empty());
    }
}
