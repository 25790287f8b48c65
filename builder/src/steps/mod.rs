//! The steps of a build, and their cache.
//!
//! A step's key is a hash of the files that it starts from, and of all that it is told. Those files
//! count by their image's hash, and not by the steps that made them. So when a step runs again and
//! makes other files, no later step is taken from the cache.

mod base;
mod copy;
mod download;
mod mounts;
mod run;
mod unpack;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::Serialize;
use thawbox::image::Tree;
use thawbox::{Error, Progress, Result, Step, StepKey, StepSandbox, Store};
use thawbox_containers::{Account, Limits};

pub use self::base::Base;
pub use self::copy::Destination;
pub use self::download::Download;
pub use self::mounts::{Mount, Mounted};
pub use self::run::{Run, Secret, cancel_with};
use crate::files::make_folders;
use crate::refusal;

/// Changes when a step comes to make other files from the same input.
const VERSION: u32 = 1;

/// Names and their values.
pub type Variables = BTreeMap<String, String>;

/// What holds for the steps of a build.
#[derive(Clone, Default)]
pub struct Options {
    /// Where commands run.
    pub sandbox: StepSandbox,
    /// The text of the policy that grants its tools. A command can succeed with less of a network
    /// than it wants, as `apt-get update` does, so its result is kept for that policy only.
    pub policy: Vec<u8>,
    /// The limit on each command's wall time.
    pub timeout: Option<Duration>,
    /// What the files may come to after any step.
    pub limits: Limits,
    /// Every step is taken anew.
    pub ignores_cache: bool,
    /// Another thread can set it to end the command that runs.
    pub is_cancelled: Arc<AtomicBool>,
}

/// What a build reports as it goes.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A step begins, or has been found in the cache.
    Step {
        /// What [`Builder::announce`] was told.
        title: &'a str,
        /// It has no work to do.
        is_cached: bool,
    },
    /// What its command has printed, on either stream.
    Output(&'a [u8]),
    /// How far its other work is.
    Progress(Progress<'a>),
}

/// Takes steps, each from the files of one [`Step`] to those of the next.
pub struct Builder<'a> {
    store: &'a Store,
    /// They may be changed between steps.
    pub options: Options,
    observer: &'a mut dyn FnMut(Event),
    title: Option<String>,
    /// The caches for mounts that this build has written, and so uses even if it ignores the cache.
    own_caches: HashSet<StepKey>,
}

impl<'a> Builder<'a> {
    /// A builder whose cache is in `store`.
    pub fn new(store: &'a Store, options: Options, observer: &'a mut dyn FnMut(Event)) -> Self {
        Self { store, options, observer, title: None, own_caches: HashSet::new() }
    }

    /// Names the next step, for its [`Event`].
    pub fn announce(&mut self, title: String) {
        self.title = Some(title);
    }

    /// A step that changes the tree itself. `inputs` must tell it from every other such change.
    pub fn edit(
        &mut self,
        files: &Step,
        inputs: impl Serialize,
        change: impl FnOnce(&mut Tree) -> Result<()>,
    ) -> Result<Step> {
        self.cached(&key(("edit", files.id(), inputs)), |_| {
            let mut tree = files.tree()?;
            change(&mut tree).map(|()| tree)
        })
    }

    /// Makes what is missing of the folder `path`, for `user`.
    pub fn make_folder(&mut self, files: &Step, path: &str, user: &str) -> Result<Step> {
        self.edit(files, ("folder", path, user), |tree| {
            if tree.follow(path).is_some_and(|it| it.is_folder()) {
                return Ok(());
            }
            let Account { uid, gid, .. } = Account::find(tree, user)?;
            make_folders(tree, path.as_ref(), (uid, gid)).map(drop)
        })
    }

    pub(crate) fn note(&mut self, note: &str) {
        (self.observer)(Event::Progress(Progress::Note(note)));
    }

    /// Reports the step that was announced, unless that has been done.
    pub fn begin(&mut self, is_cached: bool) {
        if let Some(title) = self.title.take() {
            (self.observer)(Event::Step { title: &title, is_cached });
        }
    }

    fn cached(
        &mut self,
        key: &StepKey,
        make: impl FnOnce(&mut Self) -> Result<Tree>,
    ) -> Result<Step> {
        match self.find(key) {
            Some(step) => Ok(step),
            None => make(self).and_then(|tree| self.keep(Some(key), &tree, String::new())),
        }
    }

    fn find(&mut self, key: &StepKey) -> Option<Step> {
        let found = if self.options.ignores_cache { None } else { self.store.step(key) };
        self.begin(found.is_some());
        found
    }

    fn keep(&mut self, key: Option<&StepKey>, tree: &Tree, note: String) -> Result<Step> {
        self.check_size(tree)?;
        self.store.keep_step(key, (tree, note), &mut |it| (self.observer)(Event::Progress(it)))
    }

    fn check_size(&self, tree: &Tree) -> Result<()> {
        /// What an image rounds a file up to.
        const BLOCK: u64 = 4096;
        let (mut seen, mut bytes, mut files) = (HashSet::new(), 0_u64, 0);
        for (_, node) in tree.walk("/") {
            let content = node.content().filter(|_| seen.insert(std::ptr::from_ref(node)));
            bytes = bytes.saturating_add(content.map_or(0, |it| it.len().next_multiple_of(BLOCK)));
            files += 1;
        }
        match self.options.limits {
            most if bytes > most.bytes => Err(thawbox_containers::Error::TooLarge(most.bytes))?,
            most if files > most.files => Err(thawbox_containers::Error::TooManyFiles(most.files))?,
            _ => Ok(()),
        }
    }

    /// A file without a name. The store's folder is there once it has a step.
    fn scratch_file(&self) -> Result<File> {
        let folder = self.store.path();
        tempfile::tempfile_in(folder).map_err(Error::file("write in", folder))
    }
}

fn key(inputs: impl Serialize) -> StepKey {
    let text = serde_json::to_vec(&(VERSION, inputs)).expect("the inputs of steps are plain data");
    blake3::hash(&text).into()
}

/// What a step's note says is only ever damaged by a hand.
fn damaged_note(cause: serde_json::Error) -> Error {
    refusal(format!("the cache of steps is damaged ({cause}); empty it with `thawbox gc`"))
}
