//! Gives an image what E2B's clients take for granted. Only its files are edited, so it need not have
//! `useradd`.

use std::collections::HashSet;
use std::path::Path;

use thawbox::image::{Kind, Node, Tree};
use thawbox::{Error, Result};
use thawbox_containers::{Account, keep_path};

/// Whom commands run as, unless a build says otherwise.
pub const USUAL: &str = "user";

const FIRST_ID: u32 = 1000;
const MAX_LIST: usize = 8 << 20;

/// Adds the usual user, who may use `sudo`. Login shells, in which clients run their commands, are
/// made to keep the image's `path`.
pub fn prepare(tree: &mut Tree, path: Option<&str>) -> Result<()> {
    add(tree, USUAL)?;
    let rule = format!("{USUAL} ALL=(ALL:ALL) NOPASSWD: ALL\n");
    tree.insert("/etc/sudoers.d/thawbox-user", Node::new(Kind::File(rule.as_str().into()), 0o440))?;
    keep_path(tree, path);
    Ok(())
}

/// Adds a user with a group and a home, unless the image knows that name or it is a number.
pub fn add(tree: &mut Tree, name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if Account::find(tree, name).is_ok() {
        return Ok(());
    } else if name.len() > 32 || name.starts_with(['.', '-']) || !name.bytes().all(is_plain) {
        return Err(Error::InvalidInput(format!("the image has no user {name:?}, nor can it")));
    }
    let lists = [read(tree, "/etc/passwd")?, read(tree, "/etc/group")?];
    let ids = lists.iter().flat_map(|list| list.lines()).filter_map(|it| it.split(':').nth(2));
    let taken: HashSet<u32> = ids.flat_map(str::parse).collect();
    let uid = (FIRST_ID..).find(|id| !taken.contains(id)).unwrap_or(FIRST_ID);
    let gid = match Account::find(tree, &format!("0:{name}")) {
        Ok(known) => known.gid,
        Err(_) => append(tree, "/etc/group", &format!("{name}:x:{uid}:")).and(Ok(uid))?,
    };
    let home = format!("/home/{name}");
    append(tree, "/etc/passwd", &format!("{name}:x:{uid}:{gid}::{home}:{}", shell(tree)))?;
    if tree.follow("/etc/shadow").is_some() {
        append(tree, "/etc/shadow", &format!("{name}:*:::::::"))?;
    }

    let skeleton = tree.walk("/etc/skel").skip(1).filter_map(|(path, node)| {
        Some((Path::new(&home).join(path.strip_prefix("/etc/skel").ok()?), node.clone()))
    });
    let mut files =
        Vec::from_iter([(home.clone().into(), Node::folder())].into_iter().chain(skeleton));
    files.truncate(if tree.get(&home).is_some() { 1 } else { usize::MAX });
    files.into_iter().try_for_each(|(path, mut node)| {
        (node.metadata.uid, node.metadata.gid) = (uid, gid);
        Ok(tree.insert(path, node)?)
    })
}

pub fn shell(tree: &Tree) -> &'static str {
    if tree.follow("/bin/bash").is_some() { "/bin/bash" } else { "/bin/sh" }
}

fn read(tree: &Tree, path: &str) -> Result<String> {
    let content = tree.follow(path).and_then(Node::content);
    let bytes = content.map(|it| it.read(MAX_LIST)).transpose()?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The file keeps its owner and mode.
fn append(tree: &mut Tree, path: &str, line: &str) -> Result<()> {
    let text = String::from_iter(read(tree, path)?.lines().chain([line]).flat_map(|it| [it, "\n"]));
    let node = tree.follow(path).cloned().unwrap_or_else(|| Node::file(""));
    Ok(tree.insert(path, Node { kind: Kind::File(text.as_str().into()), ..node })?)
}
