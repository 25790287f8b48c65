//! Taking samples in turns, and setting them beside each other.

use std::time::Duration;

use hdrhistogram::Histogram;
use thawbox_benches::{is_trial, or_in_trial};

/// The times of one way to do some work.
pub struct Samples(Histogram<u64>);

impl Samples {
    pub fn of(times: impl IntoIterator<Item = Duration>) -> Self {
        let mut histogram = Histogram::new(3).expect("three digits are allowed");
        for time in times {
            histogram.record(time.as_nanos() as u64).expect("the histogram grows to fit");
        }
        Self(histogram)
    }

    pub fn median(&self) -> Duration {
        self.quantile(0.5)
    }

    pub fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_quantile(quantile))
    }
}

/// Gives each way `turns` turns, in rotation, so that a noisy moment weighs on all alike. A turn is
/// `in_a_row` samples. A first turn fills the caches, and is not counted.
pub fn interleave<const N: usize>(
    turns: usize,
    in_a_row: usize,
    mut ways: [&mut dyn FnMut() -> Duration; N],
) -> [Samples; N] {
    if !is_trial() {
        take_turns(1, in_a_row, &mut ways);
    }
    take_turns(turns, or_in_trial(in_a_row, 1), &mut ways)
}

/// The same for samples that take seconds, or whose caches are full already: every one counts.
pub fn alternate<const N: usize>(
    turns: usize,
    mut ways: [&mut dyn FnMut() -> Duration; N],
) -> [Samples; N] {
    take_turns(turns, 1, &mut ways)
}

/// So many, or with `--quick` a third of that, or in a trial one.
pub fn scaled(turns: usize) -> usize {
    or_in_trial(if is_quick() { turns.div_ceil(3) } else { turns }, 1)
}

pub fn is_quick() -> bool {
    std::env::args().any(|argument| argument == "--quick")
}

fn take_turns<const N: usize>(
    turns: usize,
    in_a_row: usize,
    ways: &mut [&mut dyn FnMut() -> Duration; N],
) -> [Samples; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..scaled(turns) {
        for (way, times) in ways.iter_mut().zip(&mut times) {
            times.extend((0..in_a_row).map(|_| way()));
        }
    }
    times.map(Samples::of)
}

/// A figure, and how it is written.
pub struct Amount(f64, String);

impl Amount {
    pub fn bytes(bytes: u64) -> Self {
        let mebibytes = bytes as f64 / f64::from(1 << 20);
        Self(mebibytes, format!("{mebibytes:.2} MiB"))
    }
}

impl From<Duration> for Amount {
    fn from(time: Duration) -> Self {
        let milliseconds = time.as_secs_f64() * 1000.0;
        if milliseconds < 0.01 {
            return Self(milliseconds, format!("{:.2} µs", milliseconds * 1000.0));
        }
        let decimals = [0.1, 10.0, 100.0].iter().filter(|&&bound| milliseconds < bound).count();
        Self(milliseconds, format!("{milliseconds:.decimals$} ms"))
    }
}

impl From<&Samples> for Amount {
    fn from(samples: &Samples) -> Self {
        samples.median().into()
    }
}

/// Rows in Markdown, each printed as it comes.
#[derive(Default)]
pub struct Table(String);

impl Table {
    /// A row that is met if `ours` is at most `target` times the peer's figure.
    pub fn compare(
        &mut self,
        (work, ours): (&str, impl Into<Amount>),
        (peer, theirs): (&str, impl Into<Amount>),
        target: impl Into<Option<f64>>,
    ) {
        let (Amount(ours, our_text), Amount(theirs, their_text)) = (ours.into(), theirs.into());
        let ratio = ours / theirs;
        let verdict = target.into().map_or("|".into(), |target: f64| {
            format!("{target:.2} | {}", if ratio <= target { "met" } else { "**missed**" })
        });
        self.add(format!("{work} | {our_text} | {peer} | {their_text} | {ratio:.3} | {verdict}"));
    }

    pub fn skip(&mut self, work: &str, reason: &str) {
        eprintln!("SKIPPED {work}: {reason}");
        self.add(format!("{work} | | {} | | | | **not measured**", reason.replace('|', "/")));
    }

    fn add(&mut self, cells: String) {
        match is_trial() {
            true => println!("tried: {}", cells.split(" | ").next().unwrap_or_default()),
            false => println!("| {cells} |"),
        }
        self.0 += &format!("| {cells} |\n");
    }

    pub fn finish(self) -> String {
        "| Work | Thawbox | Compared with | Its figure | Ratio | Target | |\n\
         |---|--:|---|--:|--:|--:|---|\n"
            .to_owned()
            + &self.0
    }
}
