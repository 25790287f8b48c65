//! Debian's alternatives: links such as `awk` and `cc` that no package lists, because they are made
//! when one is installed.

use std::fs;
use std::path::Path;

use super::dpkg;
use super::search::list;
use crate::{Node, Result, Tree};

const LINKS: &str = "/etc/alternatives";

/// Links that are switched together.
pub struct Group<'a> {
    /// Each link's name under `/etc/alternatives` and its public path, the main one first.
    links: Vec<(&'a str, &'a str)>,
    /// A priority, and a target for each link, which may be empty.
    choices: Vec<(i64, Vec<&'a str>)>,
}

/// Makes the links of every group that has a choice in the tree: the host's if it is there, else the
/// one of highest priority.
pub fn install(tree: &mut Tree) -> Result<()> {
    let folder = Path::new(dpkg::FOLDER).join("alternatives");
    for name in list(&folder).unwrap_or_default() {
        let Ok(text) = fs::read_to_string(folder.join(&name)) else { continue };
        let Some(group) = name.to_str().and_then(|name| parse(name, &text)) else { continue };
        group.install(tree, &fs::read_link(Path::new(LINKS).join(&name)).unwrap_or_default())?;
    }
    Ok(())
}

impl Group<'_> {
    pub fn install(&self, tree: &mut Tree, hosts_choice: &Path) -> Result<()> {
        let present = self.choices.iter().filter(|(_, targets)| tree.follow(targets[0]).is_some());
        let best =
            present.max_by_key(|(priority, targets)| (*hosts_choice == *targets[0], priority));
        let Some((_, targets)) = best else { return Ok(()) };
        for (&(name, public), target) in self.links.iter().zip(targets) {
            if !target.is_empty() && tree.follow(target).is_some() {
                let link = Path::new(LINKS).join(name);
                tree.insert(&link, Node::symlink(target))?;
                if tree.get(public).is_none() {
                    tree.insert(public, Node::symlink(link))?;
                }
            }
        }
        Ok(())
    }
}

pub fn parse<'a>(name: &'a str, text: &'a str) -> Option<Group<'a>> {
    let mut lines = text.lines().skip(1);
    let mut group = Group { links: vec![(name, lines.next()?)], choices: Vec::new() };
    while let Some(name) = lines.next().filter(|line| !line.is_empty()) {
        group.links.push((name, lines.next()?));
    }
    while let Some(main) = lines.next().filter(|line| !line.is_empty()) {
        let priority = lines.next()?.parse().ok()?;
        let others = lines.by_ref().take(group.links.len() - 1);
        group.choices.push((priority, [main].into_iter().chain(others).collect()));
    }
    Some(group)
}
