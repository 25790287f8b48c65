//! Whole files into a sandbox and out of it, which takes no program in its template.

use std::io::Read;

use thawbox::{Entry, EntryKind, Result, Session, Transfer};

pub fn write(sandbox: &mut Session, path: &str, mode: u16, content: &[u8]) -> Result<()> {
    let kind = EntryKind::File { size: content.len() as u64 };
    let file = Entry { path: Vec::new(), kind, mode, uid: 0, gid: 0, modified: 0 };
    sandbox.import(path, Transfer::default(), |archive| archive.append(&file, content))
}

/// Up to `most` bytes of it.
pub fn read(sandbox: &mut Session, path: &str, most: usize) -> Result<Vec<u8>> {
    let mut content = Vec::with_capacity(most);
    sandbox.export(path, Transfer::default(), |_, file| {
        file.take((most - content.len()) as u64).read_to_end(&mut content).map(drop)
    })?;
    Ok(content)
}
