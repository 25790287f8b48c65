//! The routes that give a sandbox's [journal](crate::journal).

use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::timestamp;
use crate::failure::Result;
use crate::journal::{Level, Line, MAX_LINES};
use crate::request::{App, Id, Query, Reply};

#[derive(Deserialize)]
pub struct Wanted {
    /// The time to start from, in milliseconds since 1970. Lines of that millisecond are included.
    #[serde(alias = "start")]
    cursor: Option<u64>,
    limit: Option<usize>,
    direction: Option<Direction>,
    /// The lowest.
    level: Option<Level>,
    search: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Forward,
    Backward,
}

pub async fn entries(service: App, id: Id, Query(wanted): Query<Wanted>) -> Reply {
    let lines = select(service, id, &wanted)?;
    Ok(json!({"logs": Value::from_iter(lines.iter().map(describe))}).into())
}

/// The older route, which also has each entry as a line of text.
pub async fn lines(service: App, id: Id, Query(wanted): Query<Wanted>) -> Reply {
    let entries = Vec::from_iter(select(service, id, &wanted)?.iter().map(describe));
    let as_text =
        |entry: &Value| json!({"timestamp": entry["timestamp"], "line": entry.to_string()});
    Ok(json!({"logs": Value::from_iter(entries.iter().map(as_text)), "logEntries": entries}).into())
}

fn select(service: App, Id(id): Id, wanted: &Wanted) -> Result<Vec<Line>> {
    let mut lines = service.sandboxes.get(&id)?.record().journal.lines();
    let is_backward = wanted.direction == Some(Direction::Backward);
    lines.retain(|line| {
        let time = line.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let is_reached = |start| if is_backward { time <= start } else { time >= start };
        wanted.cursor.map(u128::from).is_none_or(is_reached)
            && wanted.level.is_none_or(|lowest| line.level >= lowest)
            && wanted.search.as_ref().is_none_or(|text| line.message.contains(text))
    });
    if is_backward {
        lines.reverse();
    }
    lines.truncate(wanted.limit.unwrap_or(MAX_LINES));
    Ok(lines)
}

fn describe(Line { time, level, message, fields }: &Line) -> Value {
    json!({"timestamp": timestamp(*time), "level": level, "message": message, "fields": fields})
}
