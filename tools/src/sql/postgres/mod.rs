//! Runs a statement on a PostgreSQL server.

mod changes;

use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::{Either, select};
use serde_json::Value;
use serde_json::value::RawValue;
use thawbox::tools::{Call, Json, Refusal};
use thawbox_tls::{is_loopback, root_cause};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{self, Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, NoTls, Row, Transaction};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Rows, Statement, binary, bind, timeout};
use crate::policy::{self, Field};

type Failure = Box<dyn Error + Sync + Send>;

pub struct Server {
    config: Config,
    tls: Option<MakeRustlsConnect>,
}

impl Server {
    pub fn parse(url: &str, field: &Field) -> policy::Result<Self> {
        // A certificate is always checked in full, so these ask for no more than `require`.
        let url = url.replace("sslmode=verify-full", "sslmode=require");
        let url = url.replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().map_err(|error| field.error(root_cause(&error)))?;
        config.get_password().inspect(|it| field.hide(&String::from_utf8_lossy(it)));
        let is_local = |host: &Host| !matches!(host, Host::Tcp(name) if !is_loopback(name));
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(|it| it.to_canonical().is_loopback());
        // The parser gives `prefer` also when nothing was asked for.
        let options = url.rsplit_once('?').map_or("", |(_, options)| options);
        let is_chosen = options.split('&').any(|it| it.starts_with("sslmode="));
        if config.get_ssl_mode() == SslMode::Prefer && is_local {
            config.ssl_mode(SslMode::Disable);
        } else if config.get_ssl_mode() == SslMode::Prefer && !is_chosen {
            config.ssl_mode(SslMode::Require);
        }
        let tls = (config.get_ssl_mode() != SslMode::Disable)
            .then(|| thawbox_tls::client_config().map(MakeRustlsConnect::new));
        Ok(Self { config, tls: tls.transpose().map_err(|error| field.error(error))? })
    }

    pub fn run(&self, statement: &Statement, call: &Call, result: Rows) -> Result<Json, Refusal> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(Refusal::failed)?.block_on(async {
            let work = async {
                transact(self.connect().await.map_err(explain)?, statement, call, result).await
            };
            let cancelled = async {
                while !call.is_cancelled() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            match select(pin!(work), pin!(cancelled)).await {
                Either::Left((result, _)) => result,
                // The commit may be on its way.
                Either::Right(_) => Err(Refusal::timeout()),
            }
        })
    }

    /// The connection's task ends with the runtime.
    async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        match self.tls.clone() {
            Some(tls) => self.config.connect(tls).await.map(|it| (it.0, tokio::spawn(it.1))),
            None => self.config.connect(NoTls).await.map(|it| (it.0, tokio::spawn(it.1))),
        }
        .map(|(client, _task)| client)
    }
}

async fn transact(
    mut client: Client,
    statement: &Statement,
    call: &Call,
    mut result: Rows<'_>,
) -> Result<Json, Refusal> {
    let transaction = client.transaction().await.map_err(explain)?;
    // The server would go on working after we have hung up.
    let milliseconds = call.time_left().as_millis().clamp(1, i32::MAX as u128);
    let limit = format!("set local statement_timeout = {milliseconds}");
    transaction.batch_execute(&limit).await.map_err(explain)?;
    let before = changes::so_far(&transaction).await?;

    let prepared = transaction.prepare(&statement.text).await.map_err(explain)?;
    let columns = Vec::from_iter(prepared.columns().iter().map(|it| it.name().to_owned()));
    let parameters = bind(statement, call).into_iter().map(Parameter);
    let portal = transaction.bind_raw(&prepared, parameters).await.map_err(explain)?;
    let most = result.max_rows.saturating_add(1).min(i32::MAX as u64) as i32;
    let mut stream = pin!(transaction.query_portal_raw(&portal, most).await.map_err(explain)?);
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while let Some(row) = stream.try_next().await.map_err(explain)? {
        // A value's binary form can be a few times as long as its JSON.
        bytes += row.raw_size_bytes();
        if bytes / 8 > call.max_output() {
            return Err(Refusal::too_large("the result", call.max_output()));
        }
        rows.push(row);
    }
    result.check(rows.len() as u64)?;
    for row in &rows {
        let values = (0..columns.len()).map(|at| load(row, at, &transaction));
        result.push(&columns, futures_util::future::try_join_all(values).await?)?;
    }
    // Only the statement's own count has the rows of a foreign table.
    let changed =
        changes::since(before, &transaction).await?.max(stream.rows_affected().unwrap_or(0));
    let result = result.finish(&columns, changed)?;
    transaction.commit().await.map(|()| result).map_err(explain)
}

async fn load(row: &Row, at: usize, server: &Transaction<'_>) -> Result<Json, Refusal> {
    match read(row, at, server).await.map_err(explain)? {
        Cell::Plain(value) => Ok(value.into()),
        Cell::Document(text) => Json::parse(text.0.get().as_bytes())
            .map_err(|cause| Refusal::failed(format!("a json value cannot be read: {cause}"))),
    }
}

enum Cell {
    Plain(Value),
    Document(types::Json<Box<RawValue>>),
}

/// The server itself writes any type that is not one of JSON's, be it a user's own.
async fn read(
    row: &Row,
    at: usize,
    server: &Transaction<'_>,
) -> Result<Cell, tokio_postgres::Error> {
    let Some(raw) = row.try_get::<_, Option<Raw>>(at)? else { return Ok(Cell::Plain(Value::Null)) };
    let kind = row.columns()[at].type_();
    Ok(Cell::Plain(match *kind {
        Type::BOOL => row.try_get::<_, bool>(at)?.into(),
        Type::INT2 => row.try_get::<_, i16>(at)?.into(),
        Type::INT4 => row.try_get::<_, i32>(at)?.into(),
        Type::INT8 => row.try_get::<_, i64>(at)?.into(),
        Type::FLOAT8 if row.try_get::<_, f64>(at)?.is_finite() => row.try_get::<_, f64>(at)?.into(),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => {
            row.try_get::<_, &str>(at)?.into()
        }
        Type::JSON | Type::JSONB => return row.try_get(at).map(Cell::Document),
        Type::BYTEA => binary(raw.0),
        Type::VOID => Value::Null,
        _ => {
            // Most readers of JSON would take a decimal for a double.
            let query = match *kind {
                Type::NUMERIC => "select to_json($1::text)",
                Type::NUMERIC_ARRAY => "select to_json($1::text[])",
                _ => "select to_json($1)",
            };
            let rows = server.query_typed(query, &[(&raw, kind.clone())]).await?;
            return rows
                .first()
                .map_or(Ok(Cell::Plain(Value::Null)), |row| row.try_get(0).map(Cell::Document));
        }
    }))
}

/// An argument, sent as text so that the server reads it as whatever type the statement needs.
#[derive(Debug)]
struct Parameter(Json);

impl ToSql for Parameter {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        let is_array = matches!(kind.kind(), tokio_postgres::types::Kind::Array(_));
        let text = match &self.0 {
            Json::Plain(Value::Null) => return Ok(IsNull::Yes),
            Json::Plain(Value::String(text)) => text.clone(),
            list @ Json::Array(_) if is_array => array_item(list),
            other => other.to_string(),
        };
        out.extend(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn array_item(value: &Json) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    match value {
        Json::Plain(Value::Null) => "NULL".into(),
        Json::Array(items) => {
            format!("{{{}}}", Vec::from_iter(items.iter().map(array_item)).join(","))
        }
        Json::Plain(Value::String(text)) => quote(text),
        other => quote(&other.to_string()),
    }
}

/// A value of any type, in the server's binary form.
#[derive(Debug)]
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Failure> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Raw<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        out.extend(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// An error's detail is left out, since it can quote rows that the statement does not return.
fn explain(error: tokio_postgres::Error) -> Refusal {
    match error.as_db_error() {
        Some(error) if *error.code() == SqlState::QUERY_CANCELED => timeout(),
        Some(error) => Refusal::failed(error.message()),
        None => {
            let reason = root_cause(&error);
            let lacks_tls = reason.contains("does not support TLS");
            let remedy = if lacks_tls {
                "; on a trusted network, add sslmode=disable to its URL"
            } else {
                ""
            };
            Refusal::failed(format!("the host cannot use the database: {reason}{remedy}"))
        }
    }
}
