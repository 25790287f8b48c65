//! `pause`, `resume`, `fork` and `snapshot`: storing a [lasting](crate::lasting) sandbox, and going on
//! from what was stored.

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};
use thawbox::Result;

use crate::client::{Client, failure, read_json};
use crate::console::{print, report_error};
use crate::lasting::{Sandboxes, Server, field, lifetime};
use crate::values::{self, Limit};

#[derive(clap::Args)]
pub struct ResumeArguments {
    /// How long each lives from now [default: the timeout that it had]
    #[arg(long, value_name = "DURATION", value_parser = values::limit)]
    timeout: Option<Limit>,
    #[command(flatten)]
    sandboxes: Sandboxes,
}

#[derive(clap::Args)]
pub struct ForkArguments {
    /// How many copies to start
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    count: usize,
    /// How long each copy lives [default: the timeout of the original]
    #[arg(long, value_name = "DURATION", value_parser = values::limit)]
    timeout: Option<Limit>,
    #[command(flatten)]
    server: Server,
    /// The sandbox
    id: String,
}

#[derive(clap::Args)]
pub struct SnapshotArguments {
    /// List the server's snapshots instead
    #[arg(long, conflicts_with_all = ["id", "rm"])]
    list: bool,
    /// Remove this snapshot instead
    #[arg(long, value_name = "NAME", conflicts_with = "id")]
    rm: Option<String>,
    #[command(flatten)]
    server: Server,
    /// The sandbox, which goes on
    #[arg(required_unless_present_any = ["list", "rm"])]
    id: Option<String>,
    /// The snapshot's name; an earlier one of that name is replaced [default: a new one]
    name: Option<String>,
}

pub fn pause(sandboxes: &Sandboxes) -> Result<u8> {
    sandboxes.ask_each(|client, id| change(client, id, "pause", &json!({})))
}

pub fn resume(arguments: &ResumeArguments) -> Result<u8> {
    let order = json!({"timeout": arguments.timeout.map(lifetime).transpose()?});
    // Unlike the route `resume`, this one has nothing against a sandbox that runs.
    arguments.sandboxes.ask_each(|client, id| change(client, id, "connect", &order))
}

/// The ids of the copies that have started are printed even if others have not.
pub fn fork(arguments: &ForkArguments) -> Result<u8> {
    let timeout = arguments.timeout.map(lifetime).transpose()?;
    let order = json!({"count": arguments.count, "timeout": timeout});
    let client = arguments.server.client()?;
    let copies: Vec<Value> =
        read_json(client.send(change(&client, &arguments.id, "fork", &order))?)?;
    let (started, failed): (Vec<_>, Vec<_>) = copies.iter().partition(|it| it["error"].is_null());
    print(&String::from_iter(started.iter().map(|it| field(&it["sandbox"], "sandboxID") + "\n")))?;
    let report = |copy: &Value| report_error(&failure(field(&copy["error"], "message")));
    Ok(failed.into_iter().map(report).max().unwrap_or(0))
}

pub fn snapshot(arguments: &SnapshotArguments) -> Result<u8> {
    let client = arguments.server.client()?;
    let snapshots: Vec<Value> = if let Some(id) = &arguments.id {
        let order = json!({"name": arguments.name});
        vec![read_json(client.send(change(&client, id, "snapshots", &order))?)?]
    } else if let Some(name) = &arguments.rm {
        return client.send(client.request(Method::DELETE, &["templates", name])).and(Ok(0));
    } else {
        let request = client.request(Method::GET, &["snapshots"]).query(&[("limit", u32::MAX)]);
        read_json(client.send(request)?)?
    };
    print(&String::from_iter(snapshots.iter().map(|it| field(it, "snapshotID") + "\n"))).and(Ok(0))
}

fn change(client: &Client, id: &str, how: &str, order: &Value) -> RequestBuilder {
    client.request(Method::POST, &["sandboxes", id, how]).json(order)
}
