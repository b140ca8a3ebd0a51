//! Prometheus metrics, and a log line for each request.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    middleware::Next,
    response::Response,
};
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use salve_pipeline::{Engine, Status, store::StoreError};
use strum::IntoEnumIterator;

use crate::App;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    pipelines: Family<Labels<1>, Gauge>,
    streams: Gauge,
    redis: Gauge,
}

/// Counts as an open event stream until it is dropped.
pub(crate) struct OpenStream(Gauge);

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("salve"),
            requests: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
            pipelines: Family::default(),
            streams: Gauge::default(),
            redis: Gauge::default(),
        };
        let Self { registry, requests, latency, pipelines, streams, redis } = &mut metrics;
        registry.register("http_requests", "Requests answered", requests.clone());
        registry.register("http_request_seconds", "Time to the response's headers", latency.clone());
        registry.register("pipelines", "Pipelines in the store", pipelines.clone());
        registry.register("event_streams", "Event streams that are open", streams.clone());
        registry.register("redis_away", "1 while Redis is configured and does not answer", redis.clone());
        metrics
    }

    pub(crate) fn open_stream(&self) -> OpenStream {
        self.streams.inc();
        OpenStream(self.streams.clone())
    }

    pub(crate) fn render(&self, engine: &Engine) -> Result<String, StoreError> {
        for status in Status::iter() {
            self.pipelines.get_or_create(&[("status", status.to_string())]).set(engine.store().count(status)?);
        }
        self.redis.set((engine.queue_is_connected() == Some(false)).into());
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("writing to a string cannot fail");
        Ok(page)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Records the route's pattern, never the URL: that may hold a sign-in code, and would make labels without end.
pub(crate) async fn observe(State(app): State<App>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let (method, started) = (request.method().clone(), Instant::now());
    let response = next.run(request).await;
    let (status, seconds) = (response.status().as_u16(), started.elapsed().as_secs_f64());
    if method.is_safe() && status < 400 {
        tracing::debug!(%method, route, status, seconds, "request");
    } else {
        tracing::info!(%method, route, status, seconds, "request");
    }
    app.metrics.latency.get_or_create(&[("route", route.clone())]).observe(seconds);
    app.metrics.requests.get_or_create(&[("route", route), ("status", status.to_string())]).inc();
    response
}
