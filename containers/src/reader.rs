//! Turns an archive, or an image's layers, into a tree.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use thawbox::Progress;
use thawbox::image::Tree;

use crate::digest::{Check, Digest};
use crate::layer::Layer;
use crate::limits::Quota;
use crate::manifest::{Blob, Image};
use crate::stream::{CHUNK, Span, Stream};
use crate::{Error, Limits, Result, archive};

pub struct Reader<'a> {
    limits: Limits,
    scratch: &'a Path,
    /// All that has been decompressed. It has no name, and goes with the last tree that uses it.
    spool: Arc<File>,
    meter: RefCell<Meter<'a>>,
}

struct Meter<'a> {
    done: u64,
    total: u64,
    progress: &'a mut dyn FnMut(Progress),
}

/// A reader that shows what it reads to a function.
struct Inspect<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8])> Read for Inspect<R, F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|&len| self.1(&into[..len]))
    }
}

impl<'a> Reader<'a> {
    pub fn new(
        limits: Limits,
        scratch: &'a Path,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let spool =
            tempfile::tempfile_in(scratch).map_err(Error::file("write in", scratch))?.into();
        Ok(Self { limits, scratch, spool, meter: Meter { done: 0, total: 0, progress }.into() })
    }

    /// The files in a tar, which may be a pipe.
    pub fn archive(&self, file: File, what: &str) -> Result<Tree> {
        let (failed, quota) = (Error::reading(what), Quota::new(self.limits));
        let spool = (&self.spool, self.scratch);
        let stream = if file.metadata().map_err(failed)?.is_file() {
            let span = Span::whole(file).map_err(failed)?;
            self.begin(span.size());
            match span.is_compressed().map_err(failed)? {
                true => Stream::decoding(self.metered(span), spool, None, &quota),
                false => Ok(Stream::in_place(span)),
            }
        } else {
            Stream::decoding(file, spool, None, &quota)
        };
        let (stream, mut tree) = (stream.map_err(failed)?, Tree::new());
        if !stream.reach(1).map_err(failed)? {
            return Err(Error::Unsupported(format!("{what} is empty")));
        }
        let mut layer = Layer::over(&mut tree, &quota);
        let add = |path: &Path, member| layer.add(path, member);
        // Without a digest, only the marker tells that nothing is missing.
        if !archive::read(&stream, what, (&quota, self.scratch), add)? {
            return Err(Error::truncated(what));
        }
        stream.finish(what).map(|()| tree)
    }

    /// The files of an image, each layer having been checked against its digests.
    pub fn layers(&self, image: &Image) -> Result<Tree> {
        let (mut tree, quota) = (Tree::new(), Quota::new(self.limits));
        self.begin(image.layers.iter().map(|blob| blob.span.size()).sum());
        for (blob, plain) in image.layers.iter().zip(&image.config.rootfs.diff_ids) {
            self.layer(&mut tree, blob, plain, &quota)?;
        }
        Ok(tree)
    }

    fn layer(&self, tree: &mut Tree, blob: &Blob, plain: &Digest, quota: &Quota) -> Result<()> {
        let what = &format!("the layer {}", blob.digest.as_ref().unwrap_or(plain));
        let (failed, mut layer) = (Error::reading(what), Layer::over(tree, quota));
        let mut apply = |stream: Stream| {
            let apply = |path: &Path, member| layer.apply(path, member);
            archive::read(&stream, what, (quota, self.scratch), apply)?;
            stream.finish(what)
        };
        let is_compressed = blob.span.is_compressed().map_err(failed)?;
        let stored = blob.digest.as_ref().filter(|&digest| is_compressed || digest != plain);
        let (mut stored, mut plain) = (stored.map(Check::new).transpose()?, Check::new(plain)?);
        let mut input = Inspect(self.metered(blob.span.clone()), |bytes: &[u8]| {
            stored.iter_mut().for_each(|check| check.update(bytes));
        });

        let applied = match is_compressed {
            true => {
                Stream::decoding(&mut input, (&self.spool, self.scratch), Some(&mut plain), quota)
                    .map_err(failed)
                    .and_then(apply)
            }
            false => apply(Stream::in_place(blob.span.clone())),
        };
        // Damage can show in many ways, and the digest is the clearest.
        let damage = match applied {
            Ok(()) => None,
            Err(error @ (Error::TooLarge(_) | Error::TooManyFiles(_) | Error::File { .. })) => {
                return Err(error);
            }
            Err(error) => Some(error),
        };
        let mut rest = BufReader::with_capacity(CHUNK, input);
        match is_compressed {
            true => io::copy(&mut rest, &mut io::sink()),
            false => io::copy(&mut rest, &mut plain),
        }
        .map_err(failed)?;
        drop(rest);
        stored.map_or(Ok(()), |check| check.finish(what))?;
        match (plain.finish(&format!("the content of {what}")), damage) {
            (Err(mismatch), _) if !is_compressed => Err(mismatch),
            (checked, damage) => damage.map_or(checked, Err),
        }
    }

    fn begin(&self, total: u64) {
        let mut meter = self.meter.borrow_mut();
        (meter.done, meter.total) = (0, total);
    }

    fn metered(&self, span: Span) -> impl Read {
        Inspect(span, |bytes: &[u8]| {
            let Meter { done, total, progress } = &mut *self.meter.borrow_mut();
            *done += bytes.len() as u64;
            progress(Progress::Unpacking { done: *done, total: *total });
        })
    }
}
