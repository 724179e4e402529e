//! The checks `/readyz` and `/healthz/database`, and `/metrics` for Prometheus. Processes of every role serve them.

use std::{collections::BTreeMap, fmt::Display, sync::Arc, time::Duration};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use tokio::time::timeout;

use crate::{
    server::Server,
    store::{
        self,
        metrics::{Load, RunTotal},
    },
};

/// Less than probes and scrapers usually wait.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);
/// The buckets of the histogram of run durations, as powers of two: from one second to a little over an hour.
const BUCKETS: std::ops::RangeInclusive<i32> = 0..=12;

const OUT_OF_STEP: &str = "This process takes no work, because its TERRACE_CONFIG has other rules than that of the \
    processes that were running before it. It starts by itself once those are gone. `terrace doctor` lists them.\n";

pub async fn ready(State(server): State<Arc<Server>>) -> (StatusCode, &'static str) {
    if server.standing.is_out_of_step() {
        return (StatusCode::SERVICE_UNAVAILABLE, OUT_OF_STEP);
    }
    database(State(server)).await
}

/// For rolling updates, which stop an old process only once a new one passes. With a changed `TERRACE_CONFIG`, `/readyz`
/// would have the two wait for each other. A process that is out of step can store webhooks all the same.
pub async fn database(State(server): State<Arc<Server>>) -> (StatusCode, &'static str) {
    match timeout(DATABASE_TIMEOUT, store::connect::ping(&server.db)).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "The database cannot be reached.\n"),
    }
}

pub async fn metrics(State(server): State<Arc<Server>>) -> impl IntoResponse {
    let read = async {
        let totals = store::metrics::run_totals(&server.db).await?;
        let pools = store::pools::load(&server.db, &server.platform.pools.names()).await?;
        anyhow::Ok((store::metrics::load(&server.db).await?, pools, totals, server.github_if_configured().await?))
    };
    let figures = timeout(DATABASE_TIMEOUT, read).await.map_err(Into::into).flatten();

    let mut text = Exposition::default();
    text.family("build_info", "gauge", "The version of this process.");
    text.sample("build_info", concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}"), 1);
    text.gauge("database_up", "Whether this process reaches its database.", u8::from(figures.is_ok()));
    let out_of_step = u8::from(server.standing.is_out_of_step());
    text.gauge("out_of_step", "Whether this process takes no work because of its TERRACE_CONFIG.", out_of_step);
    match figures {
        Ok((load, pools, totals, app)) => {
            text.load(&load);
            text.pools(&pools);
            text.runs(&totals);
            let name = "github_rate_limit_remaining";
            text.family(name, "gauge", "REST calls left in this hour, when this process last made one.");
            for (installation, remaining) in app.iter().flat_map(|app| app.rate_limits()) {
                text.sample(name, &format!("{{installation=\"{installation}\"}}"), remaining);
            }
        }
        Err(error) => tracing::warn!("the metrics could not be read: {error:#}"),
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.0)
}

/// Prometheus's text format. A pool's name is the only label that a person wrote, and it is too plain to need escaping.
#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn load(&mut self, load: &Load) {
        self.gauge("queue_depth", "Runs that wait for a worker.", load.queued);
        self.gauge("queue_age_seconds", "How long the oldest of them has waited.", load.oldest_queued_seconds);
        self.gauge("runs_running", "Runs that a worker has.", load.running);
        self.gauge("workers", "Workers whose lease holds.", load.workers);
        self.gauge("tasks_failing", "Decisions, reports and notifications that are being retried.", load.tasks_failing);
        self.gauge("deliveries_waiting", "Webhooks that are stored and not yet handled.", load.deliveries_waiting);
        self.gauge("deliveries_age_seconds", "How long the oldest of them has waited.", load.oldest_delivery_seconds);
        self.family("deliveries_recovered_total", "counter", "Webhooks that were found in GitHub's delivery log.");
        self.sample("deliveries_recovered_total", "", load.deliveries_recovered);
    }

    fn pools(&mut self, pools: &[store::pools::Load]) {
        let mut gauge = |name: &str, help: &str, value: fn(&store::pools::Load) -> f64| {
            self.family(name, "gauge", help);
            pools.iter().for_each(|load| self.sample(name, &format!("{{pool=\"{}\"}}", load.pool), value(load)));
        };
        gauge("pool_queue_depth", "Runs that wait for a runner of the pool.", |load| load.queued as f64);
        gauge("pool_queue_age_seconds", "How long the oldest of them has waited.", |load| load.oldest_queued_seconds);
        gauge("pool_runs_running", "Runs that a runner of the pool has.", |load| load.running as f64);
        gauge("pool_runners", "Runners of the pool whose lease holds.", |load| load.runners.len() as f64);
    }

    fn runs(&mut self, totals: &[RunTotal]) {
        // These series start at zero, or Prometheus's `increase()` would miss the first failure of each.
        let alarming = [("plan", "failed"), ("apply", "failed"), ("apply", "interrupted")];
        let mut results = BTreeMap::from(alarming.map(|labels| (labels, 0)));
        for total in totals {
            *results.entry((&total.kind, &total.result)).or_default() += total.runs;
        }
        self.family("runs_total", "counter", "Runs that have ended.");
        for ((kind, result), runs) in results {
            self.sample("runs_total", &format!("{{kind=\"{kind}\",result=\"{result}\"}}"), runs);
        }

        self.family("run_duration_seconds", "histogram", "How long runs took, from their start to their end.");
        for totals in totals.chunk_by(|a, b| a.kind == b.kind) {
            let kind = format!("kind=\"{}\"", totals[0].kind);
            let up_to =
                |bucket| totals.iter().filter(|total| total.bucket <= bucket).map(|total| total.runs).sum::<i64>();
            for bucket in BUCKETS {
                self.sample(
                    "run_duration_seconds_bucket",
                    &format!("{{{kind},le=\"{}\"}}", 1 << bucket),
                    up_to(bucket),
                );
            }
            self.sample("run_duration_seconds_bucket", &format!("{{{kind},le=\"+Inf\"}}"), up_to(i32::MAX));
            let seconds: f64 = totals.iter().map(|total| total.seconds).sum();
            self.sample("run_duration_seconds_sum", &format!("{{{kind}}}"), seconds);
            self.sample("run_duration_seconds_count", &format!("{{{kind}}}"), up_to(i32::MAX));
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, "", value);
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP terrace_{name} {help}\n# TYPE terrace_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        self.0 += &format!("terrace_{name}{labels} {value}\n");
    }
}
