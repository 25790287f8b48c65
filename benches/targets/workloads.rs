//! What real jobs, and the operations that they are made of, pay for their isolation. The figures are
//! those of `thawbox bench`.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use thawbox::RestoreMode;
use thawbox_benches::{default_template, is_trial, profile_folder, store};
use thawbox_measure::{Cost, Pair, Part, Plan, Results, Way};

use crate::table::{Table, scaled};

const WAYS: [(Way, &str); 2] = [(Way::NewVm(RestoreMode::Auto), "new VM"), (Way::Pool, "pooled")];
const HOST: (&str, &str) = ("process", "the host");
const GVISOR: (&str, &str) = ("gvisor", "gVisor");

pub fn workloads(table: &mut Table) {
    let results = measure(Part::Workloads, HOST, scaled(7));
    list_omitted(table, &results);
    for (way, label) in WAYS {
        let pairs = results.pairs(Part::Workloads, way.name(), HOST.0);
        summarise(table, &pairs, label, HOST, [1.0, 1.3]);
        for pair in pairs.iter().filter(|_| way != Way::Pool) {
            add(table, &format!("The workload {}, {label}", pair.name), pair, HOST, None);
        }
    }
}

/// One turn is enough to tell, and is slow.
pub fn beside_gvisor(table: &mut Table) {
    let (way, label) = WAYS[0];
    let results = measure(Part::Workloads, GVISOR, 1);
    list_omitted(table, &results);
    let pairs = results.pairs(Part::Workloads, way.name(), GVISOR.0);
    summarise(table, &pairs, label, GVISOR, [1.0, 1.0]);
}

pub fn operations(table: &mut Table) {
    let results = measure(Part::Isolation, HOST, scaled(45));
    let reasons = Vec::from_iter(results.omitted.iter().map(|it| it.reason.as_str()));
    for (cost, work, target) in [
        (Cost::GlibcCall, "A null system call through glibc", 0.7),
        (Cost::MuslCall, "A null system call through musl", 0.7),
        (Cost::CreateRemove, "Create, write and remove a small file", 0.6),
        (Cost::DynamicExec, "`fork`, `exec` and `wait` of a dynamically linked program", 1.0),
        (Cost::HeapTouch, "A scattered first touch in a large heap", 3.0),
    ] {
        for (way, label) in WAYS {
            let pairs = results.pairs(Part::Isolation, way.name(), HOST.0);
            let work = format!("{work}, {label}");
            match pairs.iter().find(|pair| pair.name == cost.to_string()) {
                Some(pair) => add(table, &work, pair, HOST, Some(target)),
                None => table.skip(&work, &reasons.join("; ")),
            }
        }
    }
}

fn measure(part: Part, (peer, _): (&str, &str), samples: usize) -> Results {
    drop(default_template());
    let mut plan = Plan::new(store(), profile_folder().join("thawbox"));
    plan.parts = Some(vec![part]);
    plan.ways = Some(WAYS.map(|(way, _)| way).into());
    plan.peers = Some(vec![peer.into()]);
    plan.workloads = is_trial().then(|| vec!["search".into()]);
    (plan.samples, plan.duration) = (Some(samples), Duration::from_secs(12));
    plan.timeout = Duration::from_secs(300);
    let results = thawbox_measure::run(&plan, &AtomicBool::new(false), &mut |_| {});
    let results = results.unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(results.thawbox_breakdowns().next(), None);
    results
}

fn list_omitted(table: &mut Table, results: &Results) {
    results.omitted.iter().for_each(|it| table.skip(&it.subject, &it.reason));
}

/// The targets are for the geometric mean, and for the worst.
fn summarise(table: &mut Table, pairs: &[Pair], way: &str, peer: (&str, &str), targets: [f64; 2]) {
    let Some((mean, worst)) = Pair::geometric_mean(pairs).zip(Pair::worst(pairs)) else { return };
    let all = format!("The geometric mean of {} workloads, {way}", pairs.len());
    add(table, &all, &mean, peer, Some(targets[0]));
    add(table, &format!("The worst of them, {}, {way}", worst.name), worst, peer, Some(targets[1]));
}

fn add(table: &mut Table, work: &str, pair: &Pair, (_, peer): (&str, &str), target: Option<f64>) {
    let [ours, theirs] = pair.medians.map(|nanoseconds| Duration::from_nanos(nanoseconds as u64));
    table.compare((work, ours), (peer, theirs), target);
}
