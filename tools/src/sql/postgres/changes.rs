//! Counts the rows that a PostgreSQL transaction has changed.
//!
//! A statement reports only its own. Those of triggers, cascades, functions and `with` clauses are
//! known only to the server's statistics, which any role may read for its own transaction.

use thawbox::tools::{Code, Refusal};
use tokio_postgres::{SimpleQueryMessage, Transaction};

use super::explain;

/// In tables and materialized views that last, less the catalog, whose ids are below 16384.
const COUNT: &str = "
    select coalesce(sum(pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
        + pg_stat_get_xact_tuples_deleted(oid)), 0)
    from pg_catalog.pg_class where oid >= 16384 and relkind in ('r', 'm') and relpersistence <> 't'";

/// Why the count would fall short. `truncate` counts nothing, and gives its table a new file.
const GAP: &str = "
    select case
        when txid_current_if_assigned() is null then null
        when not current_setting('track_counts')::bool then 'the server has track_counts off'
        when exists (
            select from pg_catalog.pg_locks join pg_catalog.pg_class on pg_class.oid = relation
            where pid = pg_backend_pid() and mode = 'AccessExclusiveLock' and relkind = 'r'
                and relpersistence <> 't' and relfilenode <> pg_class.oid and age(pg_class.xmin) <= 0
        ) then 'it truncates or alters a table; use delete'
    end";

/// Behind a pooler this is not zero at first: it has what earlier transactions are yet to report.
pub async fn so_far(transaction: &Transaction<'_>) -> Result<u64, Refusal> {
    count(ask(transaction, COUNT).await?.first())
}

/// Runs the deferred triggers first, which would otherwise act in the commit.
pub async fn since(before: u64, transaction: &Transaction<'_>) -> Result<u64, Refusal> {
    let answers =
        ask(transaction, &format!("set constraints all immediate; {COUNT}; {GAP}")).await?;
    if let Some(Some(gap)) = answers.get(1) {
        let message = format!("its rows cannot be counted, so nothing was changed: {gap}");
        return Err(Refusal::new(Code::Forbidden, message));
    }
    Ok(count(answers.first())?.saturating_sub(before))
}

/// The one value of each query.
async fn ask(transaction: &Transaction<'_>, queries: &str) -> Result<Vec<Option<String>>, Refusal> {
    let messages = transaction.simple_query(queries).await.map_err(explain)?;
    Ok(Vec::from_iter(messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok().flatten().map(String::from)),
        _ => None,
    })))
}

fn count(answer: Option<&Option<String>>) -> Result<u64, Refusal> {
    let number = answer.and_then(|text| text.as_ref()?.parse().ok());
    number.ok_or_else(|| Refusal::failed("the database does not say how many rows have changed"))
}
