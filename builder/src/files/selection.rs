//! The files that one step copies.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use thawbox::image::{Content, Kind, Node, Spool, Tree};
use thawbox::{Error, Result};
use thawbox_containers::without_dots;

use super::{Files, Ignore, make_folders, reader, resolve};
use crate::pattern::Pattern;
use crate::refusal;

/// Files, links and whole folders, each with the name that it was asked for by.
pub struct Selection<'a> {
    files: &'a dyn Files,
    pub(crate) sources: Vec<Source>,
}

pub(crate) struct Source {
    pub name: PathBuf,
    /// The source itself comes first, and each folder before its content.
    items: Vec<Item>,
    /// Its place in the files, until its items have their content.
    real: Option<PathBuf>,
}

struct Item {
    below: PathBuf,
    node: Node,
    /// The earlier item that it is a hard link to.
    link: Option<usize>,
}

/// What `COPY` asks for.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub patterns: Vec<String>,
    pub exclude: Ignore,
    /// Each source keeps the folders in its path, from any `/./` on.
    pub keeps_parents: bool,
}

impl<'a> Selection<'a> {
    pub(crate) fn empty(files: &'a dyn Files) -> Self {
        Self { files, sources: Vec::new() }
    }

    /// What is at `path`, which stays a link if it is one.
    pub fn of(files: &'a dyn Files, path: &Path) -> Result<Self> {
        let (mut selection, path) = (Self::empty(files), without_dots(path));
        let (name, folder) = (path.file_name().unwrap_or_default(), path.parent().unwrap_or(&path));
        match selection.add(name.into(), resolve(files, folder)?.join(name), &Ignore::default())? {
            true => Ok(selection),
            false => Err(refusal(format!("there is no {path:?} to copy"))),
        }
    }

    pub(crate) fn matching(files: &'a dyn Files, wanted: &Wanted) -> Result<Self> {
        Self::check(files, wanted)?;
        let mut selection = Self::empty(files);
        for pattern in &wanted.patterns {
            let pivot = pattern.split_once("/./").map_or("", |(before, _)| before);
            let pivot = without_dots(pivot.as_ref()).iter().count();
            for path in expand(files, pattern, wanted.keeps_parents)? {
                let name: PathBuf = match wanted.keeps_parents {
                    true => path.iter().skip(pivot).collect(),
                    false => path.file_name().unwrap_or_default().into(),
                };
                let is_file = |it: (Node, u128)| !it.0.is_folder();
                let real = resolve(files, &path)?;
                if wanted.exclude.leaves_out(&name) && files.node(&real)?.is_some_and(is_file) {
                    continue;
                }
                selection.add(name, real, &wanted.exclude)?;
            }
        }
        Ok(selection)
    }

    /// Refuses a name that is missing. A wildcard need not match.
    pub(crate) fn check(files: &dyn Files, wanted: &Wanted) -> Result<()> {
        for pattern in &wanted.patterns {
            if Pattern::has_wildcards(pattern) {
                Pattern::for_paths(pattern)?;
            } else if files.node(&resolve(files, &without_dots(pattern.as_ref()))?)?.is_none() {
                return Err(refusal(format!(
                    "there is no {pattern:?} to copy; it is missing, ignored, or a link that leads \
                     outside"
                )));
            }
        }
        Ok(())
    }

    /// Adds a file that is not among the files.
    pub(crate) fn push(&mut self, name: PathBuf, node: Node) {
        let items = vec![Item { below: PathBuf::new(), node, link: None }];
        self.sources.push(Source { name, items, real: None });
    }

    /// Says whether there is anything at `real`.
    fn add(&mut self, name: PathBuf, real: PathBuf, exclude: &Ignore) -> Result<bool> {
        let (mut items, mut first_names) = (Vec::new(), HashMap::new());
        let mut pending = vec![PathBuf::new()];
        while let Some(below) = pending.pop() {
            let path = join(&real, &below);
            let Some((node, inode)) = self.files.node(&path)? else { continue };
            let is_excluded = exclude.leaves_out(&below);
            if node.is_folder() && (!is_excluded || exclude.may_keep_below(&below)) {
                pending.extend(self.files.names_in(&path)?.iter().rev().map(|it| below.join(it)));
            }
            if !is_excluded {
                let first = *first_names.entry(inode).or_insert(items.len());
                let link = (first != items.len() && !node.is_folder()).then_some(first);
                items.push(Item { below, node, link });
            }
        }
        let is_there = !items.is_empty();
        self.sources.extend(is_there.then_some(Source { name, items, real: Some(real) }));
        Ok(is_there)
    }

    /// A hash of all that a copy gets, except for times.
    pub(crate) fn digest(&self) -> Result<[u8; 32]> {
        let mut hasher = blake3::Hasher::new();
        for source in &self.sources {
            hasher.update(format!("{:?}\n", source.name).as_bytes());
            for Item { below, node, link } in &source.items {
                let kind = match &node.kind {
                    _ if link.is_some() => String::new(),
                    Kind::File(content) => {
                        let mut hasher = blake3::Hasher::new();
                        let read = hasher.update_reader(source.open(self.files, below, content)?);
                        read.map_err(Error::system("read a file to copy"))?.finalize().to_string()
                    }
                    other => format!("{other:?}"),
                };
                let (it, attributes) = (node.metadata, &node.attributes);
                let all = (below, kind, link, it.mode, it.uid, it.gid, attributes);
                hasher.update(format!("{all:?}\n").as_bytes());
            }
        }
        Ok(hasher.finalize().into())
    }

    /// Takes a copy of the host's files, so that what is hashed from now on is what is written.
    pub(crate) fn settle(&mut self, spool: &mut Spool, mut room: u64) -> Result<()> {
        for Source { items, real, .. } in &mut self.sources {
            let Some(real) = &real.take() else { continue };
            for item in items.iter_mut().filter(|it| it.link.is_none()) {
                if let Kind::File(content) = &mut item.node.kind
                    && let Some(file) = self.files.open(&join(real, &item.below))?
                {
                    let copy = spool.append(file.take(room.saturating_add(1)));
                    *content = copy.map_err(Error::system("copy a file of the context"))?;
                    room = room.checked_sub(content.len()).ok_or_else(|| {
                        refusal("the files are too large; to allow more, use --max-image-size")
                    })?;
                }
            }
        }
        Ok(())
    }
}

impl Source {
    pub fn node(&self) -> &Node {
        &self.items[0].node
    }

    fn open(&self, files: &dyn Files, below: &Path, content: &Content) -> Result<Box<dyn Read>> {
        match self.real.as_ref().map_or(Ok(None), |real| files.open(&join(real, below)))? {
            Some(file) => Ok(Box::new(file)),
            None => reader(content),
        }
    }

    /// Puts it at `path`. A folder that is there keeps its own mode and owner, and gains the content.
    pub fn put(
        &self,
        tree: &mut Tree,
        path: &Path,
        owner: (u32, u32),
        adjust: &dyn Fn(&mut Node),
    ) -> Result<()> {
        make_folders(tree, path.parent().unwrap_or(path), owner)?;
        for Item { below, node, link } in &self.items {
            let (place, mut node) = (join(path, below), node.clone());
            let is_folder = tree.get(&place).is_some_and(Node::is_folder);
            let leads_to_folder = tree.follow(&place).is_some_and(Node::is_folder);
            adjust(&mut node);
            match (node.is_folder(), link) {
                // To put a folder in place of a link such as /bin would hide all that it leads to.
                (true, _) if leads_to_folder && (!is_folder || below.as_os_str().is_empty()) => {}
                (false, _) if is_folder => {
                    return Err(refusal(format!("a file cannot replace the folder {place:?}")));
                }
                (_, Some(first)) => tree.hard_link(join(path, &self.items[*first].below), place)?,
                _ => tree.insert(place, node)?,
            }
        }
        Ok(())
    }
}

/// Unlike `Path::join`, it adds no slash for an empty path.
fn join(folder: &Path, below: &Path) -> PathBuf {
    folder.components().chain(below.components()).collect()
}

/// The paths that `pattern` may mean. With `is_deep`, `**` stands for any number of folders.
fn expand(files: &dyn Files, pattern: &str, is_deep: bool) -> Result<Vec<PathBuf>> {
    let is_folder = |path: &Path| files.node(path).map(|it| it.is_some_and(|it| it.0.is_folder()));
    let mut paths = vec![PathBuf::new()];
    for part in without_dots(pattern.as_ref()).iter().map(|part| part.to_string_lossy()) {
        if !Pattern::has_wildcards(&part) {
            paths.iter_mut().for_each(|path| path.push(&*part));
            continue;
        }
        let (pattern, is_deep) = (Pattern::for_paths(&part)?, is_deep && part == "**");
        let mut folders = std::mem::take(&mut paths);
        while let Some(folder) = folders.pop() {
            let real = resolve(files, &folder)?;
            if !is_folder(&real)? {
                continue;
            }
            for name in files.names_in(&real)? {
                if is_deep && is_folder(&real.join(&name))? {
                    folders.push(folder.join(name));
                } else if !is_deep && pattern.matches(&name.to_string_lossy()) {
                    paths.push(folder.join(name));
                }
            }
            paths.extend(is_deep.then_some(folder));
        }
        paths.sort();
    }
    Ok(paths)
}
