//! What the server counts, for Prometheus.

use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use thawbox::PoolStats;

use crate::failure::{Failure, Result};
use crate::totals::Totals;

/// Values come from fixed sets or are templates' names, so they need no escaping.
type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    latencies: Family<Labels, Histogram, fn() -> Histogram>,
    events: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> _ = || Histogram::new(exponential_buckets(0.000_25, 4.0, 10));
        let latencies = Family::new_with_constructor(histogram);
        Self { requests: Family::default(), latencies, events: Family::default() }
    }
}

impl Metrics {
    pub fn count_request(&self, route: &str, status: StatusCode, latency: Duration) {
        let mut labels = vec![("route", route.to_owned())];
        self.latencies.get_or_create(&labels).observe(latency.as_secs_f64());
        labels.push(("status", status.as_str().into()));
        self.requests.get_or_create(&labels).inc();
    }

    /// Counts and logs a step in a sandbox's life.
    pub fn note(&self, event: &'static str, sandbox: &str) {
        self.events.get_or_create(&vec![("event", event.into())]).inc();
        tracing::info!(sandbox, event, "sandbox");
    }

    /// The counts so far, with the number of sandboxes in each state, and each template's pool.
    pub fn report(
        &self,
        sandboxes: &[(&str, usize)],
        pools: &[(String, PoolStats)],
        totals: &Totals,
    ) -> Result<Response> {
        let Self { requests, latencies, events } = self;
        let mut registry = Registry::with_prefix("thawbox");
        registry.register("requests", "Requests answered", requests.clone());
        registry.register("request_seconds", "The time until a response begins", latencies.clone());
        registry.register("sandbox_events", "Steps in the lives of sandboxes", events.clone());

        let mut gauge = |name: &str, help: &str, values: Vec<(Labels, usize)>| {
            let family = Family::<Labels, Gauge>::default();
            for (labels, value) in values {
                family.get_or_create(&labels).set(value as i64);
            }
            registry.register(name, help, family);
        };
        let sandboxes =
            sandboxes.iter().map(|&(state, count)| (vec![("state", state.into())], count));
        gauge("sandboxes", "Sandboxes now, and the limit on those that run", sandboxes.collect());
        let each = |count: fn(&PoolStats) -> usize| {
            pools.iter().map(|(name, it)| (vec![("template", name.clone())], count(it))).collect()
        };
        gauge("pool_ready", "Rewound VMs that wait for a sandbox", each(|it| it.ready));
        gauge("pool_workers", "Worker processes", each(|it| it.workers));
        let bytes = |used: u64, total: u64| {
            let amounts = [("used", used), ("total", total)];
            amounts.map(|(kind, bytes)| (vec![("kind", kind.into())], bytes as usize)).into()
        };
        let memory = bytes(totals.read_memory().used, totals.memory.bytes);
        gauge("memory_bytes", "What the server and its sandboxes hold, and may", memory);
        let disk = bytes(totals.disk.used(&totals.group), totals.disk.bytes);
        gauge("disk_bytes", "What its sandboxes and snapshots take, and may", disk);

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|_| Failure::internal("cannot encode the metrics"))?;
        let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        Ok(([(header::CONTENT_TYPE, kind)], text).into_response())
    }
}
