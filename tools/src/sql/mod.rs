//! `kind = "sql"`: one fixed statement, whose parameters the guest supplies.
//!
//! Each call has a connection and a transaction of its own, which is committed only if the call
//! has kept within its limits.

mod postgres;
mod sqlite;
mod statement;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use thawbox::tools::{Argument, Call, Code, Json, Kind, Refusal, Tool};

use self::statement::Statement;
use crate::policy::{self, Table};

pub const KEYS: &[&str] = &["database", "statement", "arguments", "max_rows"];

const DEFAULT_MAX_ROWS: u64 = 1000;

pub fn read(table: &Table) -> policy::Result<Tool> {
    let (database, text) = (table.require("database")?, table.require("statement")?);
    let max_rows = table.get("max_rows").map_or(Ok(DEFAULT_MAX_ROWS), |field| field.count())?;
    let url = database.text()?;
    let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
    let statement = Statement::parse(text.literal()?, is_postgres).map_err(|it| text.error(it))?;

    let is_used = |name: &str| statement.parameters.iter().any(|it| it == name);
    if let Some(stray) = table.entries("arguments")?.iter().find(|field| !is_used(field.name())) {
        return Err(stray.error(format!("the statement has no :{}", stray.name())));
    }
    let declared = policy::declared(table)?;
    let arguments = Vec::from_iter(statement.parameters.iter().map(|name| {
        let own = declared.iter().find(|argument| argument.name() == name).cloned();
        own.unwrap_or_else(|| Argument::new(name, Kind::Scalar))
    }));

    let tool = if let Some(path) = url.strip_prefix("sqlite:") {
        let path = database.folder().join(path.strip_prefix("//").unwrap_or(path));
        if !path.is_file() {
            return Err(database.error(format!("there is no file {}", path.display())));
        }
        Tool::exact(move |call| sqlite::run(&path, &statement, call, Rows::new(call, max_rows)))
    } else if is_postgres {
        let server = postgres::Server::parse(&url, &database)?;
        Tool::exact(move |call| server.run(&statement, call, Rows::new(call, max_rows)))
    } else {
        return Err(database.error("write \"sqlite:FILE\" or a postgres:// URL"));
    };
    Ok(tool.arguments(arguments))
}

/// A result as it grows.
struct Rows<'a> {
    call: &'a Call,
    max_rows: u64,
    rows: Vec<Json>,
    bytes: usize,
}

impl<'a> Rows<'a> {
    fn new(call: &'a Call, max_rows: u64) -> Self {
        Self { call, max_rows, rows: Vec::new(), bytes: 1 }
    }

    fn push(&mut self, columns: &[String], values: Vec<Json>) -> Result<(), Refusal> {
        let mut row = BTreeMap::new();
        for (name, value) in columns.iter().zip(values) {
            // As with `select a.id, b.id`.
            let mut names =
                [name.clone()].into_iter().chain((2..).map(|it| format!("{name}_{it}")));
            row.insert(
                names.find(|name: &String| !row.contains_key(name)).unwrap_or_default(),
                value,
            );
        }
        let row = Json::Object(row);
        self.bytes += row.to_string().len() + 1;
        self.rows.push(row);
        if self.bytes > self.call.max_output() {
            return Err(Refusal::too_large("the result", self.call.max_output()));
        }
        self.check(self.rows.len() as u64)
    }

    /// The rows, or for a statement that has no columns the number that its transaction has changed,
    /// by triggers and cascades too. After this it may be committed.
    fn finish(self, columns: &[String], changed: u64) -> Result<Json, Refusal> {
        self.check(changed)?;
        match columns {
            _ if self.call.is_cancelled() => Err(timeout()),
            [] => Ok(json!({"rows_affected": changed}).into()),
            _ => Ok(Json::Array(self.rows)),
        }
    }

    fn check(&self, rows: u64) -> Result<(), Refusal> {
        (rows <= self.max_rows).then_some(()).ok_or_else(|| {
            let most = self.max_rows;
            Refusal::new(
                Code::TooLarge,
                format!("it reaches more than {most} rows; nothing was changed"),
            )
        })
    }
}

/// The call's argument for each of the statement's parameters.
fn bind(statement: &Statement, call: &Call) -> Vec<Json> {
    let mut given = call.exact_arguments();
    Vec::from_iter(
        statement.parameters.iter().map(|name| given.remove(name).unwrap_or(Value::Null.into())),
    )
}

fn timeout() -> Refusal {
    Refusal::new(Code::Timeout, "the statement did not finish in time; nothing was changed")
}

fn binary(bytes: &[u8]) -> Value {
    use base64::Engine;
    json!({"base64": base64::prelude::BASE64_STANDARD.encode(bytes)})
}
