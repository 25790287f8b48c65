use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};
use thawbox_measure::compare::Comparison;
use thawbox_measure::{Peer, Results, output};

use crate::{document, read, series};

fn small() -> Value {
    document(&[series("pool", &[vec![100, 300], vec![200]]), series("process", &[vec![2000]])])
}

#[test]
fn json_reads_back_the_same_and_has_summaries() {
    let mut made_up = small();
    made_up["work"] = "\n  \"series\": [".into();
    let (results, text) = (read(&made_up), output::json(&read(&made_up)));
    assert_eq!(Results::read("it", text.as_bytes()).unwrap(), results);
    let summary = &serde_json::from_str::<Value>(&text).unwrap()["series"][0]["summary"];
    assert_eq!(
        [&summary["p50"], &summary["max"], &summary["p90"]],
        [&json!(200), &json!(300), &json!(null)]
    );
}

#[test]
fn the_first_version_stays_readable() {
    let results = Results::read("v1.json", &include_bytes!("v1.json")[..]).unwrap();
    let names = Vec::from_iter(results.series.iter().map(|series| series.key.to_string()));
    assert_eq!(names, ["starts/cold/auto", "live/warm/auto/16", "isolation/warm/auto/memory"]);
    assert_eq!(results.series[0].samples, [9_000_000, 11_000_000]);
}

#[test]
fn a_report_leads_with_varied_programs_and_a_paused_start() {
    let of = |part: &str, size: Option<u64>, subject, time: u64| {
        let mut one = series(subject, &vec![vec![time]; 5]);
        (one["part"], one["size"]) = (part.into(), json!(size));
        one
    };
    let results = read(&document(&[
        of("starts", None, "pool", 1000),
        of("starts", None, "process", 4000),
        of("varied", None, "pool", 2000),
        of("idle", Some(3000), "pool", 3000),
        of("idle", Some(3000), "process", 5000),
        of("throughput", Some(1), "pool", 500_000),
        of("throughput", Some(2), "pool", 250_000),
    ]));
    let page = output::markdown(&results);
    let rows = Vec::from_iter(page.lines().filter(|line| line.starts_with("| ")));
    assert_eq!(
        rows[..3],
        [
            "|  | Varied programs | print(1+1), after 3 s | print(1+1), back to back |",
            "| pool | 2.00 µs | 3.00 µs | 1.00 µs |",
            "| process |  | 5.00 µs | 4.00 µs |",
        ]
    );
    assert!(page.contains("(overview-medians.svg)"));
    assert!(page.contains("| 1 core | 2 cores |\n|---|--:|--:|\n| pool | 2000 | 4000 |"), "{page}");
    assert!(!output::markdown(&read(&small())).contains("overview"));
}

#[test]
fn workloads_have_their_ratios_the_geometric_mean_and_the_worst() {
    let one = |(subject, workload, time): (&str, &str, u64)| {
        let mut one = series(subject, &vec![vec![time]; 5]);
        (one["part"], one["workload"]) = ("workloads".into(), workload.into());
        one
    };
    let all = [
        ("pool", "git", 800),
        ("pool", "tar", 100),
        ("pool", "alone", 900),
        ("process", "git", 100),
        ("process", "tar", 200),
    ];
    let page = output::markdown(&read(&document(&all.map(one))));
    let rows = "| git | 800 ns (8.00×) | 100 ns |\n| tar | 100 ns (0.50×) | 200 ns |\n\
        | alone | 900 ns |  |\n| geometric mean | 2.00×, of 2 |  |\n| worst | git 8.00× |  |\n";
    assert!(page.contains(rows), "{page}");
}

#[test]
fn csv_has_a_line_for_each_sample() {
    let text = output::csv(&read(&small()));
    let lines = Vec::from_iter(text.lines().skip(1));
    assert_eq!(
        lines[..4],
        [
            "part,cache,subject,size,cost,turn,value,unit,queue_ns,open_ns,start_ns,run_ns,teardown_ns,workload",
            "starts,warm,pool,,,0,100,ns,,,,100,,",
            "starts,warm,pool,,,0,300,ns,,,,300,,",
            "starts,warm,pool,,,1,200,ns,,,,200,,",
        ]
    );
    assert_eq!(lines.len(), 5);
}

#[test]
fn hdrhistogram_reads_its_log_back() {
    let log = output::hdr_log(&read(&small()));
    let found = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| {
        let LogEntry::Interval(interval) = entry.unwrap() else { return None };
        let bytes = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
        let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
        Some((interval.tag().unwrap().as_str(), histogram.len(), histogram.max()))
    });
    assert_eq!(
        Vec::from_iter(found),
        [("starts/warm/pool", 3, 300), ("starts/warm/process", 1, 2000)]
    );
}

#[test]
fn text_stays_text_in_every_form() {
    let (mut made_up, nasty) = (small(), "<script>\x1b[2J|[a](b)\n=1,2");
    made_up["omitted"] =
        json!([{"subject": nasty, "part": nasty, "reason": nasty, "broke_down": true}]);
    for path in ["/work", "/template", "/host/cpu", "/subjects/1/label", "/subjects/1/name"]
        .into_iter()
        .chain(["/subjects/1/isolates", "/subjects/1/version", "/series/1/subject"])
    {
        *made_up.pointer_mut(path).unwrap() = nasty.into();
    }
    made_up["inputs"] = json!([nasty]);
    made_up["series"][1]["part"] = "workloads".into();
    made_up["series"][1]["workload"] = nasty.into();
    let results = read(&made_up);
    let (html, markdown) = (output::html(&results), output::markdown(&results));
    assert!(html.contains("&lt;script&gt;") && !html.contains("<script"));
    assert!(markdown.contains(r"\<script\> \[2J\|\[a\](b) =1,2") && !markdown.contains(" <script"));
    assert!(output::csv(&results).lines().skip(1).all(|line| line.split(',').count() == 14));
    let compared = output::comparison(&Comparison::new(&results, &results, 0.1).unwrap());
    for text in [html, markdown, compared, output::text(&results), output::hdr_log(&results)] {
        assert!(!text.contains('\x1b'));
    }
}

#[test]
fn any_results_that_are_read_can_be_shown() {
    let mut random = fastrand::Rng::with_seed(3);
    let parts = "starts varied idle burst arrivals throughput memory working-set live checkpoint \
        fork rollback isolation workloads";
    let parts = Vec::from_iter(parts.split(' '));
    for _ in 0..60 {
        let one = |_| {
            let top = 1 << random.u32(0..=56);
            let turns = Vec::from_iter((0..random.usize(1..4)).map(|_| vec![random.u64(..top)]));
            let mut one = series(["pool", "process"][random.usize(..2)], &turns);
            one["part"] = parts[random.usize(..parts.len())].into();
            one["size"] = json!(random.bool().then(|| u64::MAX >> random.u32(..64)));
            one["cost"] = json!(random.bool().then_some("memory"));
            one["workload"] = json!(random.bool().then(|| ["a", "b"][random.usize(..2)]));
            one
        };
        let results = read(&document(&Vec::from_iter((0..4).map(one))));
        let html = output::html(&results);
        assert!(html.contains("<table>") && !html.contains("NaN"), "{results:?}");
    }
}

#[test]
fn a_bad_file_of_results_is_named_with_its_fault() {
    let changed = |path, value| {
        let mut made_up = small();
        *made_up.pointer_mut(path).unwrap() = value;
        made_up.to_string()
    };
    for (text, complaint) in [
        (String::new(), "does not start with a JSON object"),
        ("part,cache".into(), "does not start with a JSON object"),
        (small().to_string()[..99].into(), "EOF while parsing"),
        (changed("/version", json!(2)), "needs a newer release"),
        (changed("/series/0/turns", json!([0])), "the series starts/warm/pool is damaged"),
        (changed("/series/0/subject", json!("x")), "the series starts/warm/x is damaged"),
        (changed("/series/1/samples", json!([u64::MAX])), "is damaged"),
    ] {
        let error = Results::read("old.json", text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("old.json ") && error.contains(complaint), "{error}");
    }
}

#[test]
fn a_bad_peer_is_named_with_its_fault() {
    assert!(Peer::built_in().iter().any(|peer| peer.name() == "gvisor"));
    let peer = |more: &str| format!("[[peer]]\nisolates = ''\n{more}\n");
    for (text, complaint) in [
        (peer("name = 'a'\ncomand = []"), "line 4: unknown field `comand`"),
        (peer("name = 'a'\ncommand = 'nsjail --'"), "line 4: invalid type"),
        (peer("name = 'a b'"), "\"a b\" needs a name of letters"),
        (peer("name = 'pool'"), "keeps for itself"),
        (peer("name = 'a'"), "needs a `command`"),
        (peer("name = 'a'\nkind = 'process'\ncommand = ['b']"), "takes no `command`"),
        (peer("name = 'a'\ncommand = ['b']").repeat(2), "is there twice"),
        (String::new(), "missing field `peer`"),
    ] {
        let error = Peer::parse("my.toml", &text).unwrap_err().to_string();
        assert!(error.starts_with("my.toml: ") && error.contains(complaint), "{error}");
    }
}
