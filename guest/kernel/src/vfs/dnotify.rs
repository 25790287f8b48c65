//! `F_NOTIFY`: a signal when something happens in a directory. It hears what inotify hears.

use super::File;
use super::inotify::Listening;
use crate::prelude::*;
use crate::process::Process;

/// What an open directory waits for. Its file holds it.
pub struct Watch {
    file: Weak<File>,
    fd: Cell<i32>,
    /// The `DN_` bits.
    mask: Cell<u32>,
    /// The cookie of the last name that was moved away.
    departure: Cell<u32>,
    _listening: Listening,
}

/// Adds the events of `mask` to those that `file` waits for. Without any, it waits no more.
pub fn watch(process: &Process, fd: i32, file: &Rc<File>, mask: u32) -> Result {
    let (sigio, inode) = (file.sigio(), &file.inode);
    if mask & !DN_MULTISHOT == 0 {
        sigio.directory_watch.take();
        return Ok(());
    }
    ensure(inode.is_directory(), ENOTDIR)?;
    sigio.default_to(process, None)?;
    let watch = sigio.directory_watch.take().unwrap_or_else(|| {
        let (fd, mask, departure) = Default::default();
        let file = Rc::downgrade(file);
        let watch = Rc::new(Watch { file, fd, mask, departure, _listening: Listening::new() });
        inode.extras().watches.add_directory_watch(&watch);
        inode.ops().watched(inode);
        watch
    });
    watch.fd.set(fd);
    watch.mask.update(|old| old | mask);
    sigio.directory_watch.replace(Some(watch));
    Ok(())
}

impl Watch {
    /// Takes an event of inotify's.
    pub(super) fn hear(&self, event: u32, cookie: u32) {
        let events = match event & IN_ALL_EVENTS {
            IN_ACCESS => DN_ACCESS,
            IN_MODIFY => DN_MODIFY,
            IN_ATTRIB => DN_ATTRIB,
            IN_MOVED_TO if cookie != 0 && cookie == self.departure.get() => DN_CREATE | DN_RENAME,
            IN_CREATE | IN_MOVED_TO => DN_CREATE,
            IN_DELETE | IN_MOVED_FROM => DN_DELETE,
            _ => 0,
        };
        self.departure.set(cookie);
        if let Some(file) = self.file.upgrade().filter(|_| events & self.mask.get() != 0) {
            file.sigio().send(self.fd.get(), POLL_MSG);
            if self.mask.get() & DN_MULTISHOT == 0 {
                file.sigio().directory_watch.take();
            }
        }
    }
}
