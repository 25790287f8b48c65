//! Files out of a sandbox: for the model to read, or for the user to keep.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use thawbox::copy::{CopyOut, is_repository};
use thawbox::{EntryKind, Transfer};

use super::McpServer;
use super::answer::{Answer, MAX_IMAGE};
use crate::failure::{Failure, Result};
use crate::guest::Guest;

impl McpServer {
    pub(super) async fn read_file(
        &self,
        guest: &Arc<Guest>,
        path: &Path,
        offset: u64,
        answer: &mut Answer,
    ) -> Result<()> {
        let (path, most) = (self.resolve(path), self.config.max_output);
        let wanted = (most as u64).max(if offset == 0 { MAX_IMAGE + 1 } else { 0 });
        let take = move |size, content: &mut dyn Read| {
            let mut bytes = Vec::new();
            io::copy(&mut content.take(offset), &mut io::sink())?;
            content.take(wanted).read_to_end(&mut bytes).and(Ok((bytes, size)))
        };
        let (mut bytes, size) =
            guest.call(move |_, view| Ok(view.read_with(path, Transfer::default(), take)?)).await?;
        if offset == 0 && answer.image(&bytes) {
            return Ok(());
        }
        bytes.truncate(most);
        if bytes.contains(&0) {
            return Err(Failure::invalid(format!(
                "the file's {size} bytes are not text; use a command to look at them"
            )));
        }
        // A letter that the limit has cut is left for the next part.
        if let Some(cut) = str::from_utf8(&bytes)
            .err()
            .filter(|it| it.error_len().is_none() && it.valid_up_to() > 0)
        {
            bytes.truncate(cut.valid_up_to());
        }
        answer.text(&bytes);
        let end = offset + bytes.len() as u64;
        if end < size {
            answer.note(format!("the file has {size} bytes; read on with offset {end}"));
        }
        Ok(())
    }

    pub(super) async fn export(
        &self,
        guest: &Arc<Guest>,
        path: &Path,
        name: Option<PathBuf>,
        overwrite: bool,
        answer: &mut Answer,
    ) -> Result<()> {
        let folder = self
            .config
            .export
            .as_ref()
            .ok_or_else(|| Failure::invalid("nothing can be exported"))?;
        let path = self.resolve(path);
        let name = name.or_else(|| path.file_name().map(PathBuf::from)).unwrap_or_default();
        let is_one_name = name.file_name() == Some(name.as_os_str());
        if !is_one_name || is_repository(name.as_os_str().as_encoded_bytes()) {
            return Err(Failure::invalid(format!(
                "an export cannot be called {name:?}; give it a plain `name`"
            )));
        }
        let (target, exclude) = (folder.join(&name), self.config.exclude.clone());
        // The export is a copy of the launch folder that holds one name, so the rules that keep a
        // guest's entries inside a copy keep this one inside too.
        let copy = CopyOut::new(&path, folder).overwrite(overwrite).exclude(exclude);
        let copied = guest.call(move |_, view| {
            let (root, name) = (view.stat("/", false)?, name.into_os_string().into_encoded_bytes());
            let below = |path: &[u8]| {
                if path.is_empty() { name.clone() } else { [&name[..], path].join(&b'/') }
            };
            Ok(copy.apply_from(|source, visit| {
                if source != path {
                    return Err(thawbox::Error::Archive(io::Error::other(
                        "a hard link leads to what is left out",
                    )));
                }
                visit(&root, &mut io::empty()).map_err(thawbox::Error::Archive)?;
                view.export(source, Transfer::default(), |entry, content: &mut dyn Read| {
                    let mut entry = entry.clone();
                    entry.path = below(&entry.path);
                    if let EntryKind::HardLink { target } = &mut entry.kind {
                        *target = below(target);
                    }
                    visit(&entry, content)
                })
            })?)
        });
        let copied = copied.await?;
        answer.note(format!("files copied to {}: {}", target.display(), copied.files));
        copied
            .skipped
            .iter()
            .for_each(|it| answer.paragraph(&format!("left out {}: {}", it.path, it.reason)));
        if !copied.is_complete() {
            answer.fail("the copy is not complete; use another `name`, or `overwrite`".into());
        }
        Ok(())
    }
}
