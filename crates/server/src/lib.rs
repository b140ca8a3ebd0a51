//! HTTP, server-sent events and the embedded dashboard.

mod access;
mod dashboard;
mod error;
mod integrations;
mod metrics;
mod openapi;
mod routes;

use std::{io, sync::Arc, time::Duration};

pub use access::{Access, Credentials, GitHubSettings, GitHubSignIn, Scope, TokenSettings, new_secret};
use axum::{Router, extract::DefaultBodyLimit, middleware, serve::ListenerExt};
pub use integrations::WebhookSecrets;
pub use openapi::openapi;
use salve_pipeline::{Engine, MAX_BODY_BYTES, integrations::Integrations};
use tokio::{net::TcpListener, sync::Mutex, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;

/// How long open requests get to finish once the server is told to stop.
const GRACE: Duration = Duration::from_secs(8);

/// What every handler can reach.
#[derive(Clone)]
pub(crate) struct App {
    pub(crate) engine: Engine,
    pub(crate) integrations: Integrations,
    pub(crate) webhooks: Arc<WebhookSecrets>,
    pub(crate) access: Arc<Access>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) submitting: Arc<Mutex<()>>,
    pub(crate) stopping: CancellationToken,
}

/// Answers requests until `stopping` is cancelled.
pub async fn serve(
    listener: TcpListener,
    engine: Engine,
    (integrations, webhooks): (Integrations, WebhookSecrets),
    access: Access,
    stopping: CancellationToken,
) -> io::Result<()> {
    let app = App {
        engine,
        integrations,
        webhooks: Arc::new(webhooks),
        access: Arc::new(access),
        metrics: Arc::new(Metrics::new()),
        submitting: Arc::default(),
        stopping: stopping.clone(),
    };
    // Otherwise an event can wait 40 ms for the acknowledgement of the one before it.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let server = axum::serve(listener, router(app)).with_graceful_shutdown(stopping.clone().cancelled_owned());
    tokio::select! {
        result = server => result,
        () = async { stopping.cancelled().await; sleep(GRACE).await } => Ok(()),
    }
}

fn router(app: App) -> Router {
    let guarded = routes::guarded().route_layer(middleware::from_fn_with_state(app.clone(), access::authorize));
    Router::from(guarded.merge(routes::open()))
        .fallback(dashboard::file)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), access::check_host))
        .layer(middleware::map_response(dashboard::protect))
        .layer(middleware::from_fn_with_state(app.clone(), metrics::observe))
        .with_state(app)
}
