//! The routes. Each is declared once, for the router and for the OpenAPI document.

mod control;
mod pipelines;
mod service;
mod stream;

use axum::routing::{get, post};
pub(crate) use service::Paging;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    App,
    access::github,
    error::{ApiError, ApiResult},
    integrations,
};

const DEFAULT_PAGE: u32 = 50;
const MAX_PAGE: u32 = 500;

/// Those that need a credential. Their handlers may take an `Extension<Caller>`.
pub(crate) fn guarded() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(pipelines::heal))
        .routes(routes!(pipelines::list))
        .routes(routes!(pipelines::show, pipelines::delete))
        .routes(routes!(stream::stream))
        .routes(routes!(control::approval))
        .routes(routes!(control::approve))
        .routes(routes!(control::reject))
        .routes(routes!(control::pause))
        .routes(routes!(control::resume))
        .routes(routes!(control::force_rollback))
        .routes(routes!(control::freeze))
        .routes(routes!(control::unfreeze))
        .routes(routes!(service::session))
        .routes(routes!(service::audit))
        .routes(routes!(service::kb_health))
        .routes(routes!(service::metrics))
        .routes(routes!(service::openapi))
        .merge(integrations::guarded())
}

/// Those that need none, or that check their own.
pub(crate) fn open() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(service::health))
        .route(github::START, get(github::start))
        .route(github::CALLBACK, get(github::finish))
        .route(github::SIGN_OUT, post(github::sign_out))
        .merge(integrations::open())
}

/// One page of a list that runs from newest to oldest, and the cursor of the next. `fetch` is given the cursor to
/// start below and how many to get, and returns each item with its cursor.
pub(crate) fn page<T>(
    cursor: Option<i64>,
    limit: Option<u32>,
    fetch: impl FnOnce(i64, u32) -> ApiResult<Vec<(i64, T)>>,
) -> ApiResult<(Vec<T>, Option<i64>)> {
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(ApiError::bad_request(format!("`limit` is from 1 to {MAX_PAGE}")));
    }
    let mut items = fetch(cursor.unwrap_or(i64::MAX), limit + 1)?;
    let has_more = items.len() > limit as usize;
    items.truncate(limit as usize);
    let next = items.last().map(|(cursor, _)| *cursor).filter(|_| has_more);
    Ok((items.into_iter().map(|(_, item)| item).collect(), next))
}
