//! Who is calling, and what they may do.

pub(crate) mod github;
mod tokens;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
pub use github::{GitHubSettings, GitHubSignIn};
use serde::{Deserialize, Serialize};
pub use tokens::{Credentials, TokenSettings, new_secret};
use utoipa::ToSchema;

use crate::{
    App,
    error::{ApiError, ApiResult},
};

pub enum Access {
    /// No credential, so only requests that are addressed to loopback, and that come from no other site's page.
    Dev,
    Serve(Box<Credentials>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Read,
    /// Also submit, delete, and hand in approvers' signatures.
    Operate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) scope: Scope,
}

/// Under `dev`, refuses what a web page could make the user's browser send.
pub(crate) async fn check_host(State(app): State<App>, request: Request, next: Next) -> ApiResult<Response> {
    // A webhook is signed, and arrives through a tunnel under the tunnel's name.
    if matches!(*app.access, Access::Dev) && !request.uri().path().starts_with("/webhooks/") {
        let host = text(request.headers(), header::HOST).unwrap_or_default();
        let name = host.parse::<Authority>().map(|authority| authority.host().to_lowercase()).unwrap_or_default();
        if !["localhost", "127.0.0.1", "[::1]"].contains(&name.as_str()) {
            return Err(ApiError::forbidden("`salve dev` answers only as localhost; use `salve serve` for a network"));
        }
        if request.headers().get(header::ORIGIN).is_some_and(|origin| *origin != format!("http://{host}")) {
            return Err(ApiError::forbidden("`salve dev` takes no requests from other sites' pages"));
        }
    }
    Ok(next.run(request).await)
}

/// Lets a request through with its `Caller`. Reading takes any scope, and all else takes `operate`.
pub(crate) async fn authorize(State(app): State<App>, mut request: Request, next: Next) -> ApiResult<Response> {
    let changes = !request.method().is_safe();
    let caller = match &*app.access {
        Access::Dev => Caller { name: "dev".to_owned(), scope: Scope::Operate },
        Access::Serve(credentials) => identify(credentials, request.headers(), changes)?,
    };
    if changes && caller.scope != Scope::Operate {
        return Err(ApiError::forbidden(format!("{} may only read; this takes the `operate` scope", caller.name)));
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn identify(credentials: &Credentials, headers: &HeaderMap, changes: bool) -> ApiResult<Caller> {
    let caller = match (text(headers, header::AUTHORIZATION), &credentials.github) {
        (Some(authorization), _) => credentials.bearer(authorization),
        (None, Some(github)) => github.caller(headers, changes)?,
        (None, None) => None,
    };
    caller.ok_or_else(|| {
        let mut error = ApiError::new(StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer TOKEN`");
        error.sign_in = credentials.github.as_ref().map(|_| github::START);
        error
    })
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
