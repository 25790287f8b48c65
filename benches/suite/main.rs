//! The criterion suite. Under `cargo test` each benchmark runs once.

mod memory;
mod starts;

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};

type Group<'a> = BenchmarkGroup<'a, WallTime>;

fn main() {
    let template = thawbox_benches::default_template();
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .sample_size(30)
        .configure_from_args();
    starts::starts(&mut criterion, &template);
    memory::changes(&mut criterion, &template);
    memory::rewind(&mut criterion, &template);
    memory::fault_service(&mut criterion);
    criterion.final_summary();
}

/// `once` times itself. What it does off the clock still counts towards criterion's time.
fn measure(group: &mut Group, name: &str, mut once: impl FnMut() -> Duration) {
    group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
        bencher.iter_custom(|count| (0..count).map(|_| once()).sum());
    });
}
