//! A pipeline's events as server-sent events. They are read from the store, so a slow client holds nothing up.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures::{Stream, StreamExt};
use salve_pipeline::store::{Follower, StoreError};

use crate::{
    App,
    error::{ApiError, ApiResult, Path},
    metrics::OpenStream,
};

/// Follow a pipeline's events, from the start or from `Last-Event-ID`, until it ends.
#[utoipa::path(
    get,
    path = "/pipeline/{id}/stream",
    params(
        ("id" = String, Path),
        ("Last-Event-ID" = Option<u32>, Header, nullable = false, description = "The last event that the client has"),
    ),
    responses(
        (status = OK, description = "Each `data:` line is the JSON of a `RecordedEvent`", body = Object,
            content_type = "text/event-stream"),
        (status = NO_CONTENT, description = "The pipeline has ended, and the client has all of its events"),
    )
)]
pub(super) async fn stream(State(app): State<App>, Path(id): Path<String>, headers: HeaderMap) -> ApiResult<Response> {
    let last = headers.get("last-event-id").map_or(Some(0), |last| last.to_str().ok()?.parse().ok());
    let last = last.ok_or_else(|| ApiError::bad_request("Last-Event-ID is the number on an event's `id:` line"))?;
    app.engine.summary(&id)?;
    let follower = app.engine.store().follow(&id, last);
    // This is how a browser is told to stop reconnecting.
    if follower.has_ended()? {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let events = events(follower, app.metrics.open_stream()).take_until(app.stopping.cancelled_owned());
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

fn events(mut follower: Follower, counted: OpenStream) -> impl Stream<Item = Result<Event, StoreError>> {
    async_stream::try_stream! {
        let _counted = counted;
        loop {
            let batch = follower.next().await?;
            if batch.is_empty() {
                break;
            }
            for (id, json) in batch {
                yield Event::default().id(id.to_string()).data(json);
            }
        }
    }
}
