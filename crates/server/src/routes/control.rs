//! What takes two approvers.

use alloy_primitives::Address;
use axum::{Extension, Json, extract::State, http::StatusCode};
use salve_pipeline::{ApprovalRequest, Command, Controlled, parse_address};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::{
    App,
    access::Caller,
    error::{ApiResult, Body, Path, Query},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    /// `upgrade` unless given.
    action: Option<Command>,
    /// What an unfreeze goes to.
    #[param(pattern = "^0x[0-9a-fA-F]{40}$")]
    implementation: Option<String>,
}

/// Each approver is a signature of the message from `/approval`. Under `salve dev`, it may be a name instead.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approvers {
    approver_1: Option<String>,
    approver_2: Option<String>,
    /// What an unfreeze goes to; the implementation from before the freeze unless given.
    #[schema(pattern = "^0x[0-9a-fA-F]{40}$")]
    implementation: Option<String>,
}

/// Get the message that approvers sign for an action.
#[utoipa::path(
    get,
    path = "/pipeline/{id}/approval",
    params(("id" = String, Path), Wanted),
    responses((status = OK, description = "It stays the same until it is used or expires", body = ApprovalRequest))
)]
pub(super) async fn approval(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(wanted): Query<Wanted>,
) -> ApiResult<Json<ApprovalRequest>> {
    let to = implementation(wanted.implementation)?;
    Ok(Json(app.engine.approval_request(&id, wanted.action.unwrap_or_default(), to).await?))
}

macro_rules! control_route {
    ($name:ident, $path:literal, $command:ident, $summary:literal) => {
        #[utoipa::path(
            post,
            path = $path,
            summary = $summary,
            params(("id" = String, Path)),
            request_body = Approvers,
            responses(
                (status = OK, description = "Done", body = Controlled),
                (status = ACCEPTED, description = "It waits for a signature or a transaction", body = Controlled),
            )
        )]
        pub(super) async fn $name(
            State(app): State<App>,
            Extension(caller): Extension<Caller>,
            Path(id): Path<String>,
            Body(approvers): Body<Approvers>,
        ) -> ApiResult<(StatusCode, Json<Controlled>)> {
            control(&app, &caller, &id, Command::$command, approvers).await
        }
    };
}

control_route!(approve, "/pipeline/{id}/approve", Upgrade, "Approve the upgrade.");
control_route!(reject, "/pipeline/{id}/reject", Reject, "End the pipeline without its upgrade.");
control_route!(pause, "/pipeline/{id}/pause", Pause, "Hold the pipeline. The contract and the watch go on.");
control_route!(resume, "/pipeline/{id}/resume", Resume, "Let a paused pipeline go on.");
control_route!(force_rollback, "/pipeline/{id}/force-rollback", Rollback, "Undo the upgrade, which reopens its bugs.");
control_route!(freeze, "/pipeline/{id}/freeze", Freeze, "Stop every state change of the contract.");
control_route!(unfreeze, "/pipeline/{id}/unfreeze", Unfreeze, "Undo a freeze.");

async fn control(
    app: &App,
    caller: &Caller,
    id: &str,
    command: Command,
    approvers: Approvers,
) -> ApiResult<(StatusCode, Json<Controlled>)> {
    let to = implementation(approvers.implementation)?;
    let given: Vec<String> = approvers.approver_1.into_iter().chain(approvers.approver_2).collect();
    let outcome = app.engine.control(id, command, to, &given, &caller.name).await?;
    Ok((if outcome.done { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(outcome)))
}

fn implementation(text: Option<String>) -> ApiResult<Option<Address>> {
    Ok(text.map(|text| parse_address("implementation", &text)).transpose()?)
}
