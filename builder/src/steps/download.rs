//! `ADD URL`.
//!
//! The host fetches nothing. A sandbox of the default template does, so the policy decides on the
//! URL and on each redirect, and its audit log has them.

use std::io::{self, Read};
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde::Serialize;
use sha2::{Digest, Sha256};
use thawbox::image::{Content, Kind, Node, Spool, Tree};
use thawbox::{Command, Error, Outcome, Result, Sandbox, Step, Template, Transfer};

use super::{Builder, Destination, Event, key};
use crate::files::{Selection, reader};
use crate::refusal;

const FILE: &str = "/tmp/download";

/// A host need have only one of the two.
const FETCH: &str = r#"
if command -v curl >/dev/null; then exec curl -fsSLg --proto =http,https -o "$2" --url "$1"; fi
exec python3 -c 'import sys, urllib.request as it; it.urlretrieve(*sys.argv[1:])' "$@"
"#;

#[derive(Clone, Debug, Serialize)]
pub struct Download {
    pub url: String,
    /// Its SHA-256, in lowercase hexadecimal.
    pub checksum: Option<String>,
}

impl Builder<'_> {
    /// Without a checksum, only the download itself can tell whether the cached step still holds.
    pub(crate) fn download(
        &mut self,
        files: &Step,
        it: &Download,
        to: &Destination,
    ) -> Result<Step> {
        let nowhere = Tree::new();
        let fetch = |builder: &mut Self| {
            let mut selection = Selection::empty(&nowhere);
            selection.push(it.file_name(), Node::new(Kind::File(builder.fetch(it)?), 0o600));
            Ok(selection)
        };
        match it.checksum {
            None => fetch(self).and_then(|selection| self.copy(files, selection, to)),
            Some(_) => self.cached(&key(("download", files.id(), it, to)), |builder| {
                fetch(builder).and_then(|selection| builder.put(files, &selection, to))
            }),
        }
    }

    fn fetch(&mut self, download: &Download) -> Result<Content> {
        let progress = &mut |it: thawbox::Progress| (self.observer)(Event::Progress(it));
        let (template, place) =
            (self.store.open(Template::DEFAULT, progress)?, &self.options.sandbox);
        let confined = place.workers.as_ref().map(|workers| template.in_workers(workers));
        let mut sandbox =
            Sandbox::start_with(confined.as_ref().unwrap_or(&template), place.options)?;
        place.tools.iter().try_for_each(|tools| sandbox.grant(tools))?;
        let mut command = Command::new("sh");
        command.args(["-c", FETCH, "sh", &download.url, FILE]).timeout(self.options.timeout);
        let report = sandbox.run(&command)?;
        if report.outcome != Outcome::Exited(0) {
            let reason = report.explain_with("allow it more (--timeout)");
            return Err(refusal(format!("the download {reason}; does the policy allow its host?")));
        }
        let (mut spool, most) = (Spool::new(self.scratch_file()?), self.options.limits.bytes);
        let keep = |_, file: &mut dyn Read| spool.append(file.take(most.saturating_add(1)));
        let content = sandbox.read_with(FILE, Transfer::default(), keep)?;
        download.check(&content).map(|()| content)
    }
}

impl Download {
    fn check(&self, content: &Content) -> Result<()> {
        let Some(expected) = &self.checksum else { return Ok(()) };
        let actual = sha256(reader(content)?).map_err(Error::system("read the download"))?;
        (actual == *expected).then_some(()).ok_or_else(|| {
            refusal(format!("the download's checksum is sha256:{actual}, not sha256:{expected}"))
        })
    }

    fn file_name(&self) -> PathBuf {
        let address = self.url.split(['?', '#']).next().unwrap_or_default();
        let path = percent_decode_str(address.splitn(4, '/').nth(3).unwrap_or_default());
        let path = PathBuf::from(&*path.decode_utf8_lossy());
        path.file_name().unwrap_or("__unnamed__".as_ref()).into()
    }
}

fn sha256(mut input: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    while let len @ 1.. = input.read(&mut buffer)? {
        hasher.update(&buffer[..len]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
