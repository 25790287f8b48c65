//! Files that go to a server with a request. They are read as they are sent.

use std::io::{self, BufWriter, Read};
use std::thread;

use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use thawbox::copy::CopyIn;
use thawbox::{Error, Result, Settings};
use thawbox_jobs::upload;
use thawbox_units::show_size;

use crate::client::{Client, read_json};

pub struct Upload {
    copies: CopyIn,
    len: u64,
}

/// What a server takes for one sandbox.
#[derive(Deserialize)]
struct Limits {
    max_upload: u64,
    memory: u64,
    /// A server of the first release keeps files in memory.
    disk: Option<u64>,
}

impl Upload {
    /// Lists the files that `add` names, and refuses them if they pass the `limits` of the server.
    pub fn plan(
        client: &Client,
        limits: RequestBuilder,
        add: impl FnOnce(&mut CopyIn) -> Result<()>,
    ) -> Result<Self> {
        let Limits { max_upload, memory, disk } = read_json(client.send(limits)?)?;
        let mut copies = CopyIn::new(&Settings::default(), disk.unwrap_or(memory));
        add(&mut copies)?;
        let len = upload::len(&copies).map_err(Error::Archive)?;
        if len > max_upload {
            return Err(Error::Copy(format!(
                "cannot copy {} ({len} bytes) in: the server takes at most {} at once; leave files \
                 out (--exclude), or raise its --max-upload",
                show_size(len),
                show_size(max_upload)
            )));
        }
        Ok(Self { copies, len })
    }

    pub fn send(&self, client: &Client, post: RequestBuilder, json: &str) -> Result<Response> {
        let (line, (reader, writer)) =
            (format!("{json}\n"), io::pipe().map_err(Error::system("make a pipe"))?);
        let len = line.len() as u64 + self.len;
        let body = Body::sized(io::Cursor::new(line).chain(reader), len);
        thread::scope(|scope| {
            let write = || {
                let mut writer = BufWriter::new(writer);
                let written = upload::write(&self.copies, &mut writer);
                // A failure to write only follows from that of the request.
                written.or_else(
                    |cause| if has_no_reader(writer.get_ref()) { Ok(()) } else { Err(cause) },
                )
            };
            let writing = thread::Builder::new().spawn_scoped(scope, write);
            let writing = writing.map_err(Error::system("start a thread"))?;
            let sent = client.send_unchecked(post.header(CONTENT_TYPE, upload::TYPE).body(body));
            let written = writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            written.map_err(Error::Archive).and(sent)
        })
    }
}

fn has_no_reader(pipe: &io::PipeWriter) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(pipe, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}
