//! Reads a policy file into a set of tools.

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use thawbox::tools::{Rate, Tool};
use thawbox::{Store, Tools};
use thawbox_units as units;

use crate::gateway::Gateway;
use crate::network::Allowed;
use crate::policy::{Document, Error, Field, Result, Table};
use crate::{command, email, http, sql};

const MAX_SIZE: u64 = 1 << 20;

/// The keys that every kind of tool has.
const COMMON: [&str; 7] =
    ["kind", "description", "rate", "max_calls", "timeout", "max_input", "max_output"];

/// Reads a policy, and the variables that it names. Nothing is connected to before a guest calls.
///
/// The rates are kept in [the user's store](Store::from_env), by the file's real path and the tool's
/// name.
pub fn load(path: impl AsRef<Path>) -> Result<Tools> {
    let path = path.as_ref();
    let whole = |message| Error { path: path.into(), line: None, message };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes));
    read.map_err(|cause| whole(format!("cannot read the policy: {cause}")))?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(whole("a policy may have at most 1 MiB".into()));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if let Some((sound, _)) = text.split_once(char::REPLACEMENT_CHARACTER).filter(|_| is_damaged) {
        let line = sound.split('\n').count();
        return Err(whole(format!("line {line} is not UTF-8; save the file as UTF-8")));
    }
    // A pipe has no folder, and its paths start from the working directory.
    let real = fs::canonicalize(path).or_else(|_| std::path::absolute("-")).unwrap_or_default();
    let variable = &|name: &str| std::env::var(name).ok();
    read_document(&Document { path, real, text: &text, variable, secrets: RefCell::default() })
}

fn read_document(document: &Document) -> Result<Tools> {
    let parsed = document.parse()?;
    let top = Table::top(document, &parsed);
    top.only(&["audit", "tools", "network"])?;
    let (mut tools, mut gateway) = (Tools::new(), Gateway::default());
    if let Some(audit) = top.get("audit") {
        let path = audit.path()?;
        if path.is_dir() || !path.parent().is_some_and(Path::is_dir) {
            return Err(
                audit.error("it must name a file in a folder that exists; for ~, write ${HOME}")
            );
        }
        tools.audit(path);
    }
    for field in top.entries("tools")? {
        let table = field.table()?;
        let only = |own: &[&str]| table.only(&[&COMMON, own].concat());
        let kind = table.require("kind")?;
        let tool = match kind.literal()? {
            "sql" => only(sql::KEYS).and_then(|()| sql::read(&table)),
            "email" => only(email::KEYS).and_then(|()| email::read(&table)),
            "command" => only(command::KEYS).and_then(|()| command::read(&table)),
            "http" => only(http::KEYS).and_then(|()| gateway.mount(&table)),
            _ => Err(kind.error("use \"sql\", \"email\", \"http\" or \"command\"")),
        };
        let tool = limit(tool?, &table, document)?;
        tools.add(table.name(), tool).map_err(|cause| field.error(cause))?;
    }
    if let Some(network) = top.get("network") {
        let network = network.table()?;
        network.only(&["allow"])?;
        let entries = network.require("allow")?.list()?;
        let entries = entries.iter().map(|entry| entry.parse(str::parse)).collect::<Result<_>>()?;
        gateway.allow(Allowed::new(entries));
    }
    gateway.install(&mut tools);
    document.secrets.take().iter().for_each(|secret| _ = tools.hide(secret));
    Ok(tools)
}

/// Applies the keys that every tool has.
fn limit(mut tool: Tool, table: &Table, document: &Document) -> Result<Tool> {
    let size = |field: Field| field.parse(units::size).map(|bytes| bytes as usize);
    if let Some(field) = table.get("description") {
        tool = tool.description(field.literal()?);
    }
    if let Some(field) = table.get("max_calls") {
        tool = tool.max_calls(field.count()?);
    }
    if let Some(field) = table.get("max_input") {
        tool = tool.max_input(size(field)?);
    }
    if let Some(field) = table.get("max_output") {
        tool = tool.max_output(size(field)?);
    }
    if let Some(field) = table.get("timeout") {
        tool = tool.timeout(field.parse(units::limit)?.0.unwrap_or(Duration::MAX));
    }
    if let Some(field) = table.get("rate") {
        let (count, period) = field.parse(units::rate)?;
        let policy = blake3::hash(document.real.as_os_str().as_encoded_bytes()).to_hex();
        let file = format!("rates/{}-{}", &policy[..16], table.name());
        let rate = Store::from_env().and_then(|it| Rate::new(count, period, it.path().join(file)));
        tool = tool.rate(rate.map_err(|cause| field.error(cause))?);
    }
    Ok(tool)
}
