//! Sees to it that Python sources have bytecode beside them. A sandbox forgets what it compiles,
//! so without this every run would compile every module that it imports.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::thread;

use super::installation::is_optimised_bytecode;
use super::{Python, script};
use crate::host::Collector;
use crate::host::search::{is_readable, list};
use crate::{Content, Error, Node, Result, Tree};

const CACHE_FOLDER: &str = "__pycache__";

/// Larger sources are data, and are left for the guest to compile if it ever imports them.
const MAX_SOURCE: u64 = 16 << 20;

/// Fewer sources than this do not repay the start of another interpreter.
const MIN_BATCH: usize = 32;

struct Source {
    path: PathBuf,
    text: Content,
    /// Its time as bytecode records it: the low 32 bits of the seconds.
    modified: u32,
}

impl Collector {
    /// Compiles the sources in `python`'s folders of the tree whose bytecode is missing or stale.
    pub fn compile(&mut self, python: &Python) -> Result<()> {
        let sources = stale_sources(&self.tree, python)?;
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let batches = sources.chunks(sources.len().div_ceil(cores).max(MIN_BATCH));
        let compiled = thread::scope(|scope| {
            let workers =
                Vec::from_iter(batches.map(|batch| scope.spawn(|| compile(python, batch))));
            let join = |worker: thread::ScopedJoinHandle<_>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().map(join).collect::<Result<Vec<_>>>()
        })?;
        for (source, bytecode) in sources.iter().zip(compiled.into_iter().flatten()) {
            if !bytecode.is_empty() {
                self.tree.insert(cache_path(&source.path, python), Node::file(bytecode))?;
            }
        }
        Ok(())
    }

    /// Adds the host's bytecode for the sources under `/usr`. Debian makes it when a package is
    /// installed, so no package lists it.
    pub(in crate::host) fn add_host_bytecode(&mut self) -> Result<()> {
        let folders = self.tree.walk("/usr").filter(|(_, node)| node.is_folder());
        let caches = Vec::from_iter(folders.map(|(folder, _)| folder.join(CACHE_FOLDER)));
        for cache in caches {
            for name in list(&cache).unwrap_or_default() {
                let path = cache.join(name);
                let module = path.with_extension("").with_extension("py");
                let source = cache.with_file_name(module.file_name().unwrap_or_default());
                if self.tree.get(source).is_some()
                    && !is_optimised_bytecode(&path)
                    && is_readable(&path)
                {
                    self.mirror(&path)?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn cache_path(source: &Path, python: &Python) -> PathBuf {
    let mut name = source.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{}.pyc", python.cache_tag));
    source.with_file_name(CACHE_FOLDER).join(name)
}

fn stale_sources(tree: &Tree, python: &Python) -> Result<Vec<Source>> {
    let folders = python.standard_library.iter().chain(&python.sites);
    let paths = folders.flat_map(|folder| tree.walk(folder)).map(|(path, _)| path);
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "py"));
    let nodes =
        BTreeMap::from_iter(paths.filter_map(|path| Some((path.clone(), tree.follow(path)?))));

    let mut stale = Vec::new();
    for (path, node) in nodes {
        let Some(text) = node.content().filter(|text| text.len() <= MAX_SOURCE) else { continue };
        let modified = node.metadata.modified.seconds as u32;
        let cached = tree.follow(cache_path(&path, python)).and_then(Node::content);
        let header = cached.map(|bytecode| bytecode.read(16)).transpose()?.unwrap_or_default();
        let fresh = match Vec::from_iter(
            header.as_chunks().0.iter().copied().map(u32::from_le_bytes),
        )[..]
        {
            [_magic, 0, time, len] => time == modified && u64::from(len) == text.len(),
            // Bytecode that records a hash instead does not depend on the source's time.
            [_, _, _, _] => true,
            _ => false,
        };
        if !fresh {
            stale.push(Source { path, text: text.clone(), modified });
        }
    }
    Ok(stale)
}

/// The bytecode of each source, in order. It is empty for one that does not compile.
fn compile(python: &Python, sources: &[Source]) -> Result<Vec<Content>> {
    let failed = Error::io("compile Python sources");
    let mut input = BufWriter::new(tempfile::tempfile().map_err(failed)?);
    for Source { path, text, modified } in sources {
        let (path, text) = (path.as_os_str().as_bytes(), text.read(usize::MAX)?);
        let header = [path.len() as u32, text.len() as u32, *modified].map(u32::to_le_bytes);
        input.write_all(&[header.as_flattened(), path, &text].concat()).map_err(failed)?;
    }
    let output = Arc::new(run_compiler(python, input).map_err(failed)?);

    let mut end = 0;
    let next = |_| {
        let mut len = [0; 4];
        output.read_exact_at(&mut len, end).map_err(failed)?;
        let (start, len) = (end + 4, u64::from(u32::from_le_bytes(len)));
        end = start + len;
        Ok(Content::range(output.clone(), start, len))
    };
    sources.iter().map(next).collect()
}

fn run_compiler(python: &Python, input: BufWriter<File>) -> io::Result<File> {
    let mut input = input.into_inner()?;
    input.rewind()?;
    let output = tempfile::tempfile()?;
    let mut command = script(&python.executable, include_str!("compile.py"));
    let status = command.stdin(input).stdout(output.try_clone()?).stderr(Stdio::null()).status()?;
    if status.success() {
        Ok(output)
    } else {
        Err(io::Error::other(format!("Python ended with {status}")))
    }
}
