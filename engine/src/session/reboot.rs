//! What tells a reboot from a pause: the one keeps only a guest's files, and the other even its boot id.

use std::io;
use std::path::Path;
use std::time::Duration;

use abi::message::Request;

use super::transfer::Copy;
use super::{Session, Transfer};
use crate::{Error, Result};

/// Enough for the largest disks.
const PATIENCE: Duration = Duration::from_secs(1800);

impl Session {
    /// Has the sandboxes of the next [last snapshot](crate::SharedSandbox::snapshot_and_end) keep this
    /// one's `/proc/sys/kernel/random/boot_id`. That is right if only one of them is ever started.
    pub fn keep_boot_id(&mut self) -> Result<()> {
        // An older kernel refuses it, and nothing waits for the reply.
        self.operate("keep boot id", |wire, _, _| wire.request(&Request::KeepBootId).map(drop))
    }

    /// Kills this guest's processes, and gives its files to `new`, which has booted from the same image.
    pub(crate) fn hand_files_to(&mut self, new: &mut Session) -> Result<()> {
        // With an older kernel they run on meanwhile, as during a backup, and holes are filled.
        let is_recent = self.ask_if_known("kill all", &Request::KillAll)?;
        let (options, mut exported) = (Transfer::default().timeout(Some(PATIENCE)), Ok(()));
        let applied = new.operate("apply changes", |wire, handle, _| {
            let request = |stream| Request::ApplyChanges { stream };
            Copy::new(wire, handle, options).import(request, |archive| {
                let (root, changes) =
                    (Path::new("/"), options.changes_only().packing_holes(is_recent));
                exported =
                    self.export_with_attributes(root, changes, &mut |entry, marks, content| {
                        if !marks.is_empty() {
                            archive.append_attributes(marks)?;
                        }
                        archive.append(entry, content)
                    });
                exported.as_ref().map(drop).map_err(|error| io::Error::other(error.to_string()))
            })
        });
        // Each side sees the other's failure as that of an archive.
        match applied {
            Err(Error::Archive(_)) => exported.and(applied),
            _ => applied,
        }
    }
}
