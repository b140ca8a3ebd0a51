//! Previews of pull requests, and the decisions on them.

use axum::{Extension, Json, extract::State, http::StatusCode};
use salve_connect::clicks::Decision;
use salve_pipeline::integrations::PullRequest;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    App,
    access::Caller,
    error::{ApiError, ApiResult, Path, Query},
    routes::{Paging, page},
};

#[derive(Serialize, ToSchema)]
pub(super) struct PullRequestPage {
    pull_requests: Vec<PullRequest>,
    /// Null on the last page.
    next_cursor: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct OfPipeline {
    /// Only this pipeline's.
    pipeline: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ForService {
    /// Its name in `[services]`, where the pipeline's address does not tell.
    service: Option<String>,
}

fn found(pull: Option<PullRequest>) -> ApiResult<Json<PullRequest>> {
    pull.map(Json).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no pull request with this id"))
}

/// List pull requests and their previews, newest first.
#[utoipa::path(get, path = "/pull-requests", operation_id = "list_pull_requests", params(Paging, OfPipeline), responses((status = OK, description = "One page", body = PullRequestPage)))]
pub(super) async fn list(
    State(app): State<App>,
    Query(paging): Query<Paging>,
    Query(of): Query<OfPipeline>,
) -> ApiResult<Json<PullRequestPage>> {
    let fetch = |before, limit| Ok(app.integrations.pull_requests(of.pipeline.as_deref(), before, limit)?);
    let (pull_requests, next_cursor) = page(paging.cursor, paging.limit, fetch)?;
    Ok(Json(PullRequestPage { pull_requests, next_cursor }))
}

/// Read one, with its diff and its files.
#[utoipa::path(get, path = "/pull-requests/{id}", operation_id = "get_pull_request", params(("id" = String, Path)), responses((status = OK, description = "The pull request", body = PullRequest)))]
pub(super) async fn show(State(app): State<App>, Path(id): Path<String>) -> ApiResult<Json<PullRequest>> {
    found(app.integrations.pull_request(&id)?)
}

/// Have it pushed and opened.
#[utoipa::path(post, path = "/pull-requests/{id}/approve", operation_id = "approve_pull_request", params(("id" = String, Path)), responses((status = OK, description = "It is on its way", body = PullRequest)))]
pub(super) async fn approve(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> ApiResult<Json<PullRequest>> {
    found(app.integrations.decide(&id, Decision::Approve, &caller.name)?)
}

/// Turn it down.
#[utoipa::path(post, path = "/pull-requests/{id}/reject", operation_id = "reject_pull_request", params(("id" = String, Path)), responses((status = OK, description = "It will not be opened", body = PullRequest)))]
pub(super) async fn reject(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> ApiResult<Json<PullRequest>> {
    found(app.integrations.decide(&id, Decision::Reject, &caller.name)?)
}

/// Make the preview of a pull request from a pipeline's patch.
#[utoipa::path(post, path = "/pipeline/{id}/pull-request", operation_id = "propose_pull_request", params(("id" = String, Path), ForService), responses((status = OK, description = "The preview", body = PullRequest)))]
pub(super) async fn propose(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(to): Query<ForService>,
) -> ApiResult<Json<PullRequest>> {
    Ok(Json(app.integrations.propose_pipeline(&id, to.service.as_deref())?))
}
