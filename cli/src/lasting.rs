//! `create`, `exec`, `cp`, `ps` and `kill`: a lasting sandbox on a `thawbox serve`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};
use thawbox::copy::{CopyOut, Exclude};
use thawbox::{Error, Result, Template, printable};
use thawbox_jobs::{Bytes, Job, Request, Stream, to_line};

use crate::client::{Client, read_json};
use crate::console::{print, report_error};
use crate::remote::{self, Plan, Remote};
use crate::stdio::terminal;
use crate::values::{self, Limit};

#[derive(clap::Args)]
pub struct Server {
    /// The server, whose key is in $THAWBOX_API_KEY [default: $THAWBOX_URL, else this host's]
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
}

impl Server {
    pub fn client(&self) -> Result<Client> {
        Client::new(self.remote.as_deref())
    }
}

#[derive(clap::Args)]
pub struct CreateArguments {
    /// The server's template or snapshot to start from
    #[arg(short = 'T', long, value_name = "NAME", default_value = Template::DEFAULT)]
    template: String,
    /// How long the sandbox lives unless it is killed
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::limit)]
    timeout: Limit,
    /// The sandbox's RAM [default: the template's]
    #[arg(short, long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<u64>,
    /// The most that its files may take [default: the template's, usually 10G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    disk: Option<u64>,
    /// How many threads can run at once [default: the template's, usually 1]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Mount one of the server's volumes
    #[arg(short, long, value_name = "NAME:GUEST", value_parser = mount)]
    volume: Vec<serde_json::Value>,
    /// Set a variable for every command
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::text_variable)]
    env: Vec<(String, String)>,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
pub struct ExecArguments {
    /// The limit on wall time; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::limit)]
    timeout: Limit,
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable())]
    env: Vec<(OsString, OsString)>,
    /// The working directory, made if it is missing [default: the template's]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Run as this user: a name, UID or UID:GID [default: the template's]
    #[arg(short, long, value_name = "USER")]
    user: Option<String>,
    /// Give the command a terminal, as for an interactive shell
    #[arg(short, long)]
    tty: bool,
    /// Accepted as for Docker; standard input is always passed through
    #[arg(short, long)]
    interactive: bool,
    /// Print one result object instead of streaming
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
    /// The sandbox
    id: String,
    /// The program and its arguments [default: the template's, else bash]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct CopyArguments {
    /// A file or folder: a path on this host, or ID:PATH
    from: OsString,
    /// Its place: ID:PATH, or a path on this host
    to: OsString,
    /// Leave what matches out
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Overwrite files on this host
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
pub struct ListArguments {
    /// Print only the ids
    #[arg(short, long)]
    quiet: bool,
    /// Print one object a line
    #[arg(long, conflicts_with = "quiet")]
    json: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
pub struct Sandboxes {
    /// The sandboxes
    #[arg(required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    server: Server,
}

impl Sandboxes {
    /// Sends a request for each. One failure does not spare the others.
    pub fn ask_each(&self, request: impl Fn(&Client, &str) -> RequestBuilder) -> Result<u8> {
        let client = self.server.client()?;
        let errors = self.ids.iter().filter_map(|id| client.send(request(&client, id)).err());
        Ok(errors.map(|error| report_error(&error)).max().unwrap_or(0))
    }
}

fn mount(text: &str) -> Result<serde_json::Value, &'static str> {
    let parts = text.split_once(':').filter(|(_, path)| !path.is_empty() && !path.contains(':'));
    let (name, path) =
        parts.ok_or("write NAME:GUEST, such as data:/data; the server sets the mode")?;
    Ok(json!({"name": name, "path": path}))
}

/// In whole seconds, as the server takes it.
pub fn lifetime(timeout: Limit) -> Result<u64> {
    let no_end = || Error::InvalidInput("a lasting sandbox needs a --timeout above 0".into());
    Ok(timeout.0.ok_or_else(no_end)?.as_secs_f64().ceil() as u64)
}

/// Prints the new sandbox's id.
pub fn create(arguments: CreateArguments) -> Result<u8> {
    let order = json!({
        "templateID": arguments.template,
        "timeout": lifetime(arguments.timeout)?,
        "memoryMB": arguments.memory.map(|bytes| bytes.div_ceil(1 << 20)),
        "diskSizeMB": arguments.disk.map(|bytes| bytes.div_ceil(1 << 20)),
        "cpuCount": arguments.cpus,
        "volumeMounts": arguments.volume,
        "envVars": BTreeMap::from_iter(arguments.env),
    });
    let client = arguments.server.client()?;
    let sandbox =
        read_json(client.send(client.request(Method::POST, &["sandboxes"]).json(&order))?)?;
    print(&format!("{}\n", field(&sandbox, "sandboxID"))).and(Ok(0))
}

pub fn exec(arguments: &ExecArguments) -> u8 {
    remote::run(arguments.json, || {
        let job = Job {
            args: Some(arguments.command.iter().map(Bytes::from).collect()),
            env: arguments.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            timeout: Some(arguments.timeout),
            ..Job::default()
        };
        let terminal = arguments.tty.then(terminal::size);
        let request = Request {
            job,
            workdir: arguments.workdir.as_ref().map(Bytes::from),
            user: arguments.user.clone(),
            stream: Some(Stream { capture: arguments.json, terminal, ..Stream::default() }),
            ..Request::default()
        };
        let remote = Remote::lasting(arguments.server.client()?, &arguments.id);
        Ok(Plan { remote, request, outward: Vec::new() })
    })
}

pub fn copy(arguments: &CopyArguments) -> u8 {
    remote::run(false, || {
        let (exclude, mut outward) = (Exclude::new(&arguments.exclude)?, Vec::new());
        let remote = |id| arguments.server.client().map(|client| Remote::lasting(client, id));
        let remote = match (in_sandbox(&arguments.from), in_sandbox(&arguments.to)) {
            (None, Some((id, to))) => {
                remote(id)?.with_copies(|inward| inward.add(&arguments.from, to, &exclude))?
            }
            (Some((id, from)), None) => {
                outward.push(
                    CopyOut::new(from, &arguments.to)
                        .exclude(exclude)
                        .overwrite(arguments.force)
                        .checked()?,
                );
                remote(id)?
            }
            _ => {
                let usage = "write one end as ID:PATH, and the other as a path here (./NAME if it has a colon)";
                return Err(Error::InvalidInput(usage.into()));
            }
        };
        let request = Request {
            job: Job { args: Some(Vec::new()), ..Job::default() },
            stream: Some(Stream { copies_only: true, ..Stream::default() }),
            copy_timeout: Some(Limit(None)),
            ..Request::default()
        };
        Ok(Plan { remote, request, outward })
    })
}

pub fn list(arguments: &ListArguments) -> Result<u8> {
    let client = arguments.server.client()?;
    let request = client.request(Method::GET, &["v2", "sandboxes"]).query(&[("limit", u32::MAX)]);
    let sandboxes: Vec<Value> = read_json(client.send(request)?)?;
    let row = |[id, template, state, end]: [&str; 4]| {
        format!("{id:<28}  {template:<16}  {state:<7}  {end}\n")
    };
    let line = |sandbox: &Value| match (arguments.quiet, arguments.json) {
        (true, _) => field(sandbox, "sandboxID") + "\n",
        (_, true) => to_line(sandbox),
        _ => {
            let end = if sandbox["state"] == "paused" { "expiresAt" } else { "endAt" };
            row(["sandboxID", "templateID", "state", end]
                .map(|name| field(sandbox, name))
                .each_ref()
                .map(String::as_str))
        }
    };
    let head =
        (!arguments.quiet && !arguments.json).then(|| row(["ID", "TEMPLATE", "STATE", "ENDS"]));
    print(&String::from_iter(head.into_iter().chain(sandboxes.iter().map(line)))).and(Ok(0))
}

pub fn kill(sandboxes: &Sandboxes) -> Result<u8> {
    sandboxes.ask_each(|client, id| client.request(Method::DELETE, &["sandboxes", id]))
}

pub fn field(object: &Value, name: &str) -> String {
    printable(object[name].as_str().unwrap_or("-"))
}

/// As for Docker, a colon after a slash is part of a path on the host.
fn in_sandbox(text: &OsString) -> Option<(&str, &Path)> {
    let (id, path) =
        text.as_bytes().split_at(text.as_bytes().iter().position(|&byte| byte == b':')?);
    let id = str::from_utf8(id).ok().filter(|id| !id.is_empty() && !id.contains('/'))?;
    let path = if path == b":" { b"." } else { &path[1..] };
    Some((id, std::ffi::OsStr::from_bytes(path).as_ref()))
}
