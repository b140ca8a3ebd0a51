//! The server itself: its health, its settings, its audit log and its metrics.

use axum::{Extension, Json, extract::State, http::header, response::IntoResponse};
use salve_chain::Network;
use salve_pipeline::{AuditEntry, MAX_BODY_BYTES, MAX_FILES, MAX_NESTING, PipelineError};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;
use utoipa::{IntoParams, ToSchema};

use super::page;
use crate::{
    Access, App, Scope,
    access::Caller,
    error::{ApiResult, Query},
};

#[derive(Serialize, ToSchema)]
pub(super) struct Liveness {
    /// Always `ok`.
    status: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    Dev,
    Serve,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Session {
    mode: Mode,
    version: &'static str,
    /// A token's name, `github:LOGIN`, or `dev`.
    caller: String,
    scope: Scope,
    approvers: Vec<Approver>,
    /// Null if the server has no chain.
    network: Option<Network>,
    limits: RequestLimits,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Approver {
    name: String,
    address: String,
    /// Whether the name may be given in place of a signature.
    signs_by_name: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct RequestLimits {
    body_bytes: usize,
    files: usize,
    nesting: usize,
    unfinished_pipelines: u32,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next_cursor` of the page before.
    pub(crate) cursor: Option<i64>,
    #[param(minimum = 1, maximum = 500, default = 50)]
    pub(crate) limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct AuditPage {
    entries: Vec<AuditEntry>,
    /// Null on the last page.
    next_cursor: Option<i64>,
}

/// Say that the server is up.
#[utoipa::path(get, path = "/health", security(()), responses((status = OK, description = "It is", body = Liveness)))]
pub(super) async fn health() -> Json<Liveness> {
    Json(Liveness { status: "ok" })
}

/// Say who the caller is, and how this server is set up.
#[utoipa::path(get, path = "/session", responses((status = OK, description = "The session", body = Session)))]
pub(super) async fn session(State(app): State<App>, Extension(caller): Extension<Caller>) -> Json<Session> {
    let engine = &app.engine;
    let approvers = engine.chain().into_iter().flat_map(|chain| &chain.config().approvals.approvers);
    let approvers = approvers.map(|(name, address)| Approver {
        name: name.clone(),
        address: address.to_string(),
        signs_by_name: engine.has_stand_in(name),
    });
    Json(Session {
        mode: if matches!(*app.access, Access::Dev) { Mode::Dev } else { Mode::Serve },
        version: env!("CARGO_PKG_VERSION"),
        caller: caller.name,
        scope: caller.scope,
        approvers: approvers.collect(),
        network: engine.chain().map(|chain| chain.network().clone()),
        limits: RequestLimits {
            body_bytes: MAX_BODY_BYTES,
            files: MAX_FILES,
            nesting: MAX_NESTING,
            unfinished_pipelines: engine.max_unfinished(),
        },
    })
}

/// Read the audit log, newest first.
#[utoipa::path(get, path = "/audit", params(Paging), responses((status = OK, description = "One page", body = AuditPage)))]
pub(super) async fn audit(State(app): State<App>, Query(paging): Query<Paging>) -> ApiResult<Json<AuditPage>> {
    let (entries, next_cursor) = page(paging.cursor, paging.limit, |before, limit| {
        Ok(app.engine.store().audit_log(before, limit)?.into_iter().map(|entry| (entry.id, entry)).collect())
    })?;
    Ok(Json(AuditPage { entries, next_cursor }))
}

/// Report the knowledge base's partitions, stale entries and conflicts.
#[utoipa::path(get, path = "/kb/health", responses((status = OK, description = "The report", body = salve_kb::Health)))]
pub(super) async fn kb_health(State(app): State<App>) -> ApiResult<Json<salve_kb::Health>> {
    Ok(Json(block_in_place(|| app.engine.kb().health()).map_err(PipelineError::from)?))
}

/// Give metrics for Prometheus.
#[utoipa::path(
    get,
    path = "/metrics",
    responses((status = OK, description = "OpenMetrics", body = String, content_type = "application/openmetrics-text"))
)]
pub(super) async fn metrics(State(app): State<App>) -> ApiResult<impl IntoResponse> {
    let format = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((format, app.metrics.render(&app.engine)?))
}

/// Give this document.
#[utoipa::path(get, path = "/openapi.json", responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
pub(super) async fn openapi() -> Json<utoipa::openapi::OpenApi> {
    Json(crate::openapi())
}
