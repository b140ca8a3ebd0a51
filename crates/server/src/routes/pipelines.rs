//! Starting, listing, reading and deleting pipelines.

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use salve_pipeline::{HealRequest, Pipeline, PipelineError, Status, Submitter, Summary};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page;
use crate::{
    App,
    access::Caller,
    error::{ApiError, ApiResult, Body, Path, Query},
};

#[derive(Serialize, ToSchema)]
pub(super) struct Started {
    pipeline_id: String,
    /// Always `started`.
    status: &'static str,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    status: Option<Status>,
    /// The `next_cursor` of the page before.
    cursor: Option<i64>,
    #[param(minimum = 1, maximum = 500, default = 50)]
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PipelinePage {
    pipelines: Vec<Summary>,
    /// Null on the last page.
    next_cursor: Option<i64>,
}

/// Start a pipeline.
#[utoipa::path(
    post,
    path = "/heal",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
        description = "The same request under the same key gets the same pipeline")),
    request_body = HealRequest,
    responses((status = OK, description = "The pipeline is stored and has started", body = Started))
)]
pub(super) async fn heal(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Body(request): Body<HealRequest>,
) -> ApiResult<Json<Started>> {
    let idempotency_key = headers.get("idempotency-key").map(|key| {
        let key = key.to_str().ok().filter(|key| (1..=255).contains(&key.len()));
        key.ok_or_else(|| ApiError::bad_request("an Idempotency-Key is 1 to 255 ASCII characters"))
    });
    let submitter = Submitter { name: &caller.name, idempotency_key: idempotency_key.transpose()? };
    let submission = request.into_submission(app.engine.heal_options())?;
    // The store has one writer. Waiting for it here costs a burst nothing, and waiting in there a thread each.
    let _turn = app.submitting.lock().await;
    let pipeline_id = app.engine.submit(submission, &submitter)?;
    Ok(Json(Started { pipeline_id, status: "started" }))
}

/// List pipelines, newest first.
#[utoipa::path(
    get,
    path = "/pipelines",
    operation_id = "list_pipelines",
    params(Listing),
    responses((status = OK, description = "One page", body = PipelinePage))
)]
pub(super) async fn list(State(app): State<App>, Query(listing): Query<Listing>) -> ApiResult<Json<PipelinePage>> {
    let fetch = |before, limit| Ok(app.engine.store().list(listing.status, before, limit)?);
    let (pipelines, next_cursor) = page(listing.cursor, listing.limit, fetch)?;
    Ok(Json(PipelinePage { pipelines, next_cursor }))
}

/// Read a pipeline's whole state.
#[utoipa::path(
    get,
    path = "/pipeline/{id}",
    operation_id = "get_pipeline",
    params(("id" = String, Path)),
    responses((status = OK, description = "The pipeline", body = Pipeline))
)]
pub(super) async fn show(State(app): State<App>, Path(id): Path<String>) -> ApiResult<Json<Pipeline>> {
    Ok(Json(app.engine.store().pipeline(&id)?.ok_or(PipelineError::NotFound)?))
}

/// Delete a finished pipeline's source, results and events.
#[utoipa::path(
    delete,
    path = "/pipeline/{id}",
    operation_id = "delete_pipeline",
    params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "Only its audit entries are left"))
)]
pub(super) async fn delete(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    app.engine.delete(&id, &caller.name).await?;
    Ok(StatusCode::NO_CONTENT)
}
