//! The raw samples, for other programs.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde_json::json;
use thawbox::printable;

use crate::statistics::histogram;
use crate::{Key, Phase, Results};

/// What [`Results::read`] reads, with the `summary` of each series added. Each series is one line.
pub fn json(results: &Results) -> String {
    let with_summary = results.series.iter().map(|series| {
        let mut object = json!(series);
        object["summary"] = json!(series.summary());
        format!("\n    {object}")
    });
    let series = Vec::from_iter(with_summary).join(",");
    let rest = format!("{:#}\n", json!(Results { series: Vec::new(), ..results.clone() }));
    rest.replacen("\n  \"series\": [", &format!("\n  \"series\": [{series}"), 1)
}

/// A line for each sample, with its phases. Comments before the header say where it comes from.
pub fn csv(results: &Results) -> String {
    let phases = Phase::ALL.map(|phase| format!("{phase}_ns")).join(",");
    let mut text = format!("# {}\n", provenance(results).replace([',', '"'], ""));
    text += &format!("part,cache,subject,size,cost,turn,value,unit,{phases},workload\n");
    for series in &results.series {
        let Key { part, cache, subject, size, cost, workload } = &series.key;
        let workload = or_empty(workload.as_deref().map(plain));
        let key =
            format!("{part},{cache},{},{},{}", plain(subject), or_empty(*size), or_empty(*cost));
        for (index, (turn, value)) in series.turns.iter().zip(&series.samples).enumerate() {
            let phases = Phase::ALL.map(|it| or_empty(series.phases.get(&it).map(|it| it[index])));
            let (unit, phases) = (series.unit, phases.join(","));
            let _ = writeln!(text, "{key},{turn},{value},{unit},{phases},{workload}");
        }
    }
    text
}

/// An interval log of HdrHistogram's, with one tagged histogram for each series.
pub fn hdr_log(results: &Results) -> String {
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let started = SystemTime::UNIX_EPOCH + Duration::from_secs(results.host.started.min(1 << 40));
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment(&provenance(results))
        .add_comment("Values are in nanoseconds, or for memory in bytes; maxima are in millions.")
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut log, &mut serializer)
        .expect("it writes to memory");
    for series in &results.series {
        let (subject, workload) =
            (plain(&series.key.subject), series.key.workload.as_deref().map(plain));
        let tag = Key { subject, workload, ..series.key.clone() }.to_string();
        let (histogram, zero) = (histogram(&series.samples), Duration::ZERO);
        writer
            .write_histogram(&histogram, zero, zero, Tag::new(&tag))
            .expect("it writes to memory");
    }
    String::from_utf8_lossy(&log).into()
}

fn provenance(results: &Results) -> String {
    printable(results.host.to_string())
}

/// A name in a file of results may be anything. This one needs no quoting, and is no formula.
fn plain(name: &str) -> String {
    let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"._-+".contains(letter);
    name.replace(is_odd, "_").trim_start_matches(['-', '+']).into()
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
