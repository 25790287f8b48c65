//! Runs a statement on an SQLite file.

use std::path::Path;

use rusqlite::limits::Limit;
use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};
use serde_json::Value;
use thawbox::tools::{Call, Json, Refusal};

use super::{Rows, Statement, binary, bind, timeout};

/// The instructions between two looks at the clock.
const STEPS: i32 = 10_000;

pub fn run(
    path: &Path,
    statement: &Statement,
    call: &Call,
    mut result: Rows,
) -> Result<Json, Refusal> {
    let connection = open(path, call).map_err(explain)?;
    let mut prepared = connection.prepare(&statement.text).map_err(explain)?;
    // A writer that began as a reader would fail at once, where this one waits its turn.
    let begin = if prepared.readonly() { "begin" } else { "begin immediate" };
    connection.execute_batch(begin).map_err(explain)?;

    let columns = Vec::from_iter(prepared.column_names().map(String::from));
    let parameters = bind(statement, call).into_iter().map(store);
    let mut rows = prepared.query(params_from_iter(parameters)).map_err(explain)?;
    while let Some(row) = rows.next().map_err(explain)? {
        result.push(
            &columns,
            (0..columns.len()).map(|at| load(row.get_ref_unwrap(at)).into()).collect(),
        )?;
    }
    drop(rows);
    let result = result.finish(&columns, connection.total_changes())?;
    connection.execute_batch("commit").map(|()| result).map_err(explain)
}

fn open(path: &Path, call: &Call) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(call.time_left().min(std::time::Duration::from_secs(86_400)))?;
    // A parameter could otherwise have a function make a gigabyte.
    let longest = call.max_output().max(call.max_input()).clamp(16 << 20, i32::MAX as usize);
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, longest as i32)?;
    let call = call.clone();
    connection.progress_handler(STEPS, Some(move || call.is_cancelled()))?;
    Ok(connection)
}

fn store(value: Json) -> Stored {
    match value {
        Json::Plain(Value::Null) => Stored::Null,
        Json::Plain(Value::Bool(truth)) => Stored::Integer(truth.into()),
        Json::Plain(Value::String(text)) => Stored::Text(text),
        Json::Number(number) => match number.get().parse() {
            Ok(whole) => Stored::Integer(whole),
            Err(_) => Stored::Real(number.get().parse().unwrap_or(f64::NAN)),
        },
        nested => Stored::Text(nested.to_string()),
    }
}

fn load(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        // JSON has no such numbers. These are PostgreSQL's words for them.
        ValueRef::Real(f64::INFINITY) => "Infinity".into(),
        ValueRef::Real(f64::NEG_INFINITY) => "-Infinity".into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => str::from_utf8(text).map_or_else(|_| binary(text), Value::from),
        ValueRef::Blob(bytes) => binary(bytes),
    }
}

fn explain(error: rusqlite::Error) -> Refusal {
    match error.sqlite_error_code() {
        Some(ErrorCode::OperationInterrupted | ErrorCode::DatabaseBusy) => timeout(),
        // Its message has the host's path.
        Some(ErrorCode::CannotOpen) => Refusal::failed("the host cannot open the database"),
        _ => Refusal::failed(error),
    }
}
