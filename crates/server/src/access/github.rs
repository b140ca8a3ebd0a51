//! Sign-in through GitHub's web flow, for listed users. GitHub's token is used once, to learn the login.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use alloy_primitives::B256;
use axum::{
    extract::State,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Redirect},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::{Access, Caller, Scope, new_secret, text, tokens::sha256};
use crate::{
    App,
    error::{ApiError, ApiResult, Query},
};

pub(crate) const START: &str = "/auth/github";
pub(crate) const CALLBACK: &str = "/auth/github/callback";
pub(crate) const SIGN_OUT: &str = "/auth/sign-out";
const SESSION_COOKIE: &str = "salve_session";
/// Holds the PKCE verifier. Its hash is the `state`, which ties the callback to the browser that began.
const ATTEMPT_COOKIE: &str = "salve_sign_in";
const SESSION: Duration = Duration::from_secs(12 * 3600);
/// GitHub's codes last as long.
const ATTEMPT: Duration = Duration::from_secs(600);

/// `[server.github]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitHubSettings {
    pub client_id: String,
    /// By login.
    pub users: BTreeMap<String, Scope>,
    /// A GitHub Enterprise Server, in place of github.com.
    pub enterprise_url: Option<Url>,
}

pub struct GitHubSignIn {
    settings: GitHubSettings,
    client_secret: SecretString,
    /// Scheme, host and port, as a browser writes them in `Origin`.
    origin: String,
    /// By the hash of the cookie, with when each began.
    sessions: Mutex<HashMap<B256, (Caller, Instant)>>,
}

#[derive(Deserialize)]
pub(crate) struct Callback {
    code: Option<String>,
    state: Option<String>,
}

/// GitHub answers a refused code with 200 and an `error`.
#[derive(Deserialize)]
struct Grant {
    access_token: Option<SecretString>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct User {
    login: String,
}

impl GitHubSignIn {
    pub fn new(settings: GitHubSettings, client_secret: SecretString, public_url: &Url) -> Self {
        Self { settings, client_secret, origin: public_url.origin().ascii_serialization(), sessions: Mutex::default() }
    }

    /// A browser sends its cookie whichever page asks, so a change must also come from this server's own page.
    pub(super) fn caller(&self, headers: &HeaderMap, changes: bool) -> ApiResult<Option<Caller>> {
        let session = cookie(headers, SESSION_COOKIE).and_then(|id| self.sessions.lock().get(&sha256(id)).cloned());
        let caller = session.filter(|(_, began)| began.elapsed() < SESSION).map(|(caller, _)| caller);
        if caller.is_some() && changes && text(headers, header::ORIGIN) != Some(&self.origin) {
            return Err(ApiError::forbidden(format!("a signed-in change must come from a page of {}", self.origin)));
        }
        Ok(caller)
    }

    fn web_url(&self, path: &str) -> String {
        let site = self.settings.enterprise_url.as_ref().map_or("https://github.com", Url::as_str);
        format!("{}{path}", site.trim_end_matches('/'))
    }

    fn set_cookie(&self, name: &str, value: &str, lifetime: Duration) -> (HeaderName, String) {
        let secure = if self.origin.starts_with("https:") { "; Secure" } else { "" };
        let seconds = lifetime.as_secs();
        (header::SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"))
    }

    /// The inner error is GitHub's reason to refuse the code.
    async fn login(&self, code: &str, verifier: &str) -> reqwest::Result<Result<String, String>> {
        let client = reqwest::Client::builder().user_agent("salve").timeout(Duration::from_secs(20)).build()?;
        let form = [
            ("client_id", self.settings.client_id.as_str()),
            ("client_secret", self.client_secret.expose_secret()),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", &format!("{}{CALLBACK}", self.origin)),
        ];
        let exchange =
            client.post(self.web_url("/login/oauth/access_token")).header(header::ACCEPT, "application/json");
        let grant: Grant = exchange.form(&form).send().await?.error_for_status()?.json().await?;
        let Some(token) = grant.access_token else { return Ok(Err(grant.error.unwrap_or_default())) };

        let url = match self.settings.enterprise_url {
            Some(_) => self.web_url("/api/v3/user"),
            None => "https://api.github.com/user".to_owned(),
        };
        let user: User =
            client.get(url).bearer_auth(token.expose_secret()).send().await?.error_for_status()?.json().await?;
        Ok(Ok(user.login))
    }
}

pub(crate) async fn start(State(app): State<App>) -> ApiResult<impl IntoResponse> {
    let github = configured(&app)?;
    let verifier = new_secret();
    let challenge = challenge(&verifier);
    let query = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("client_id", &github.settings.client_id)
        .append_pair("redirect_uri", &format!("{}{CALLBACK}", github.origin))
        .append_pair("state", &challenge)
        .append_pair("code_challenge", &challenge)
        .append_pair("code_challenge_method", "S256")
        .append_pair("allow_signup", "false")
        .finish();
    let destination = github.web_url(&format!("/login/oauth/authorize?{query}"));
    Ok(([github.set_cookie(ATTEMPT_COOKIE, &verifier, ATTEMPT)], Redirect::to(&destination)))
}

pub(crate) async fn finish(
    State(app): State<App>,
    headers: HeaderMap,
    Query(callback): Query<Callback>,
) -> ApiResult<impl IntoResponse> {
    let github = configured(&app)?;
    let verifier = cookie(&headers, ATTEMPT_COOKIE).filter(|verifier| Some(challenge(verifier)) == callback.state);
    let (Some(verifier), Some(code)) = (verifier, &callback.code) else {
        return Err(ApiError::forbidden(format!("this sign-in was cancelled, or began elsewhere; open {START}")));
    };
    let login = github.login(code, verifier).await.map_err(|error| {
        ApiError::new(StatusCode::BAD_GATEWAY, format!("GitHub did not answer ({}); try again", error.without_url()))
    })?;
    let login =
        login.map_err(|why| ApiError::forbidden(format!("GitHub refused the sign-in ({why}); open {START}")))?;

    let name = format!("github:{login}");
    let listed = github.settings.users.iter().find(|(user, _)| user.eq_ignore_ascii_case(&login));
    app.engine.store().audit(&name, if listed.is_some() { "sign-in" } else { "sign-in refused" }, None, "")?;
    let Some((_, &scope)) = listed else {
        return Err(ApiError::forbidden(format!("{login} is not among the users under [server.github]")));
    };
    let id = new_secret();
    let mut sessions = github.sessions.lock();
    sessions.retain(|_, (_, began)| began.elapsed() < SESSION);
    sessions.insert(sha256(&id), (Caller { name, scope }, Instant::now()));
    let cookies =
        [github.set_cookie(SESSION_COOKIE, &id, SESSION), github.set_cookie(ATTEMPT_COOKIE, "", Duration::ZERO)];
    Ok((AppendHeaders(cookies), Redirect::to("/")))
}

pub(crate) async fn sign_out(State(app): State<App>, headers: HeaderMap) -> ApiResult<impl IntoResponse> {
    let github = configured(&app)?;
    github.caller(&headers, true)?;
    if let Some(id) = cookie(&headers, SESSION_COOKIE) {
        github.sessions.lock().remove(&sha256(id));
    }
    Ok((StatusCode::NO_CONTENT, [github.set_cookie(SESSION_COOKIE, "", Duration::ZERO)]))
}

fn configured(app: &App) -> ApiResult<&GitHubSignIn> {
    let github = match &*app.access {
        Access::Serve(credentials) => credentials.github.as_ref(),
        Access::Dev => None,
    };
    github.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "GitHub sign-in is off; see [server.github]"))
}

fn challenge(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(sha256(verifier))
}

fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}
