//! `thawbox page-server`.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use thawbox::{Error, Result};
use thawbox_snapshotter::page_server::{Event, Options, PageServer};

use crate::console::{print, say};
use crate::signals::stop_signals;
use crate::values::{self, Limit};

#[derive(clap::Args)]
pub struct Arguments {
    /// The Unix socket to listen at: the `backend_path` of Firecracker's snapshot load
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The snapshot's memory file
    #[arg(long, value_name = "FILE")]
    memory: PathBuf,
    /// The socket's permissions, in octal; whoever can connect can read the memory
    #[arg(long, value_name = "MODE", default_value = "600", value_parser = permissions)]
    socket_mode: u32,
    /// Keep the working set in this file: it is read if it exists, else written once recorded
    #[arg(long, value_name = "FILE")]
    working_set: Option<PathBuf>,
    /// How long the first VM's faults are recorded; 0 for as long as it runs
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::limit)]
    record_for: Limit,
}

/// Returns the exit status, once a signal has stopped it.
pub fn serve(arguments: Arguments) -> Result<u8> {
    let stop = pipe_of_signals().map_err(Error::system("watch for signals"))?;
    crate::descriptors::raise_limit();

    let mut options = Options::default();
    options.socket_mode = arguments.socket_mode;
    options.working_set = arguments.working_set;
    options.record_for = arguments.record_for.0.unwrap_or(Duration::MAX);
    let server = PageServer::bind(&arguments.socket, &arguments.memory, options)?;
    say(format_args!("listening at {}", arguments.socket.display()));
    server.serve(stop.as_fd(), |event| match event {
        Event::Served { .. } => print(&format!("{event}\n")).unwrap_or_else(say),
        _ => say(event),
    })?;
    Ok(0)
}

/// Becomes readable when a signal asks Thawbox to stop.
fn pipe_of_signals() -> io::Result<io::PipeReader> {
    let (reader, writer) = io::pipe()?;
    for signal in stop_signals() {
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(reader)
}

fn permissions(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
    mode.ok_or("expected permissions in octal, such as 660")
}
