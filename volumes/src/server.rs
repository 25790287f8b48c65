//! One guest's volumes, and the way from its requests to the work.

use std::sync::Arc;

use abi::message::{decode, encode};
use abi::volume::{Action, Answer, Attributes, MAX_MESSAGE, Reply, Request};
use abi::window::Slot;
use rustix::io::Errno;

use crate::open_files::OpenFiles;
use crate::quota::Quota;
use crate::{Allowance, Result, Root, attributes, links, listing};

/// Answers one guest's requests for its volumes.
pub struct Server {
    volumes: Vec<(Arc<Root>, Quota)>,
    files: OpenFiles,
}

/// What one request works with.
pub(crate) struct Call<'a> {
    pub volume: u8,
    pub root: &'a Root,
    pub path: &'a [u8],
    pub quota: &'a mut Quota,
    pub files: &'a mut OpenFiles,
}

impl Server {
    /// Each root comes with the bytes by which the guest may make it grow.
    pub fn new(roots: impl IntoIterator<Item = (Arc<Root>, u64)>) -> Self {
        let volumes = roots.into_iter().map(|(root, limit)| (root, Quota::new(limit))).collect();
        Self { volumes, files: OpenFiles::default() }
    }

    /// Has each volume that is given an allowance grow by no more than is left of that, too.
    #[must_use]
    pub fn sharing(mut self, allowances: impl IntoIterator<Item = Option<Arc<Allowance>>>) -> Self {
        self.volumes.iter_mut().zip(allowances).for_each(|((_, quota), it)| quota.shared = it);
        self
    }

    /// Forgets all that the guest has done, for the next one.
    pub fn reset(&mut self) {
        self.volumes.iter_mut().for_each(|(_, quota)| quota.reset());
        self.files = OpenFiles::default();
    }

    /// Answers the request of `len` bytes that is in the guest's `window`, and returns the reply's
    /// length. That is zero if there is no room for one.
    pub fn answer(&mut self, window: &mut [u8], len: u64) -> u64 {
        let Some((message, rest)) = window.split_at_mut_checked(MAX_MESSAGE) else { return 0 };
        let served = message.get(..len as usize).and_then(decode).and_then(|request: Request| {
            let start = (request.data as usize).checked_sub(MAX_MESSAGE)?;
            let room = Slot::SIZE - request.data as usize % Slot::SIZE;
            Some(self.serve(&request, rest.get_mut(start..start + room)?))
        });
        let reply = encode(&served.unwrap_or(Err(number(Errno::INVAL))));
        message[..reply.len()].copy_from_slice(&reply);
        reply.len() as u64
    }

    /// The same for a request that has been decoded, with the part of the window that it names.
    pub fn serve(&mut self, request: &Request, data: &mut [u8]) -> Reply {
        let Request { volume, ref path, ref action, ref closed, .. } = *request;
        let (root, quota) =
            self.volumes.get_mut(usize::from(volume)).ok_or(number(Errno::STALE))?;
        closed.iter().for_each(|&id| self.files.close((volume, id)));
        let mut call = Call { volume, root, path, quota, files: &mut self.files };
        let outcome = match call.run(action, data) {
            // Other sandboxes share this process's descriptors.
            Err(Errno::MFILE) => {
                *call.files = OpenFiles::default();
                call.run(action, data)
            }
            outcome => outcome,
        };
        outcome.map_err(number)
    }
}

impl Call<'_> {
    fn run(&mut self, action: &Action, data: &mut [u8]) -> Result<Answer> {
        let Self { root, path, .. } = *self;
        if !only_reads(action) {
            root.ensure_changeable(path)?;
        }
        let described = |attributes: Attributes| Answer { attributes, ..Answer::default() };
        let done = |()| Answer::default();
        match *action {
            Action::Close => Ok(Answer::default()),
            Action::Describe { file } => self.describe(file).map(described),
            Action::List { from, most } => listing::list(root, path, from, most as usize, data),
            Action::ListEach { ref names, most } => {
                Ok(listing::list_each(root, path, names, most as usize, data))
            }
            Action::ReadLink => give(&links::target(root, path)?, data),
            Action::Measure => give(&encode(&self.quota.room(root)?), data),
            Action::Open { file, writes, len } => self.open(file, writes, first(data, len)?),
            Action::Read { file, at, len } => self.read(file, at, first(data, len)?),
            Action::Write { file, at, len } => self.write(file, at, first(data, len)?),
            Action::Resize { file, size } => self.resize(file, size),
            Action::Allocate { file, at, len, makes_hole } => {
                self.allocate(file, at, len, makes_hole)
            }
            Action::Sync { file } => self.sync(file).map(done),
            Action::Change { file, permissions, times } => {
                attributes::change(root, path, file, permissions, times)
            }
            Action::MakeFile { permissions } => self.make_file(permissions).map(described),
            Action::MakeFolder { permissions } => self.make_folder(permissions).map(described),
            Action::MakeLink { ref target } => self.make_link(target).map(described),
            Action::Link { file, ref to } => self.link(file, to),
            Action::Rename { ref to, replaces, exchanges } => self.rename(to, replaces, exchanges),
            Action::Remove { is_folder } => self.remove(is_folder).map(done),
        }
    }
}

/// An action that is not named here counts as a change.
fn only_reads(action: &Action) -> bool {
    use Action::{Close, Describe, List, ListEach, Measure, Open, Read, ReadLink};
    matches!(action, Close | Describe { .. } | List { .. } | ReadLink | Measure | Read { .. })
        || matches!(action, ListEach { .. } | Open { writes: false, .. })
}

fn first(data: &mut [u8], len: u32) -> Result<&mut [u8]> {
    data.get_mut(..len as usize).ok_or(Errno::INVAL)
}

fn give(bytes: &[u8], data: &mut [u8]) -> Result<Answer> {
    let len = bytes.len() as u32;
    first(data, len)?.copy_from_slice(bytes);
    Ok(Answer { len, ..Answer::default() })
}

fn number(errno: Errno) -> u16 {
    errno.raw_os_error() as u16
}
