//! What the proxy does about a rejection: derive a transform, check it, report it, and follow the decision.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderName, HeaderValue};
use salve_core::{Phase, Stage, redact};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::{sync::OwnedSemaphorePermit, task::spawn_blocking, time::sleep};
use url::Url;

use super::{Exchange, Options, Proxy, State, Transform, transform::violations};
use crate::{AppError, spec::Document};

/// The vendor's document is fetched at most this often.
const QUIET: Duration = Duration::from_secs(2);

/// How the vendor is told that a request must have no effect.
#[derive(Clone, Debug)]
pub enum DryRun {
    Header(HeaderName, HeaderValue),
    Query(String, String),
}

impl std::str::FromStr for DryRun {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let header = |(name, value): (&str, &str)| Some(Self::Header(name.parse().ok()?, value.trim().parse().ok()?));
        let query = |(name, value): (&str, &str)| Self::Query(name.to_owned(), value.to_owned());
        let read = text.split_once(':').and_then(header).or(text.split_once('=').map(query));
        read.ok_or("give a header, as `Name: value`, or a query parameter, as `name=value`".to_owned())
    }
}

/// The salve server that takes the incidents.
pub struct Server {
    pub url: Url,
    pub token: Option<SecretString>,
    /// The app's name in the server's `[services]`.
    pub service: String,
}

/// The vendor's previous document, if one was kept, and its current one.
pub(super) async fn documents(options: &Options) -> Result<(Option<Document>, Document), AppError> {
    let (source, archive) = (options.spec.clone(), options.archive.clone());
    let load = move || Document::load(&source).and_then(|new| Ok((archive.remember(&source, &new)?, new)));
    spawn_blocking(load).await.map_err(|error| AppError::Settings(error.to_string()))?
}

pub(super) async fn inquire(proxy: Arc<Proxy>, exchange: Exchange, answer: String, _permit: OwnedSemaphorePermit) {
    if let Err(error) = propose(&proxy, exchange, &answer).await {
        proxy.options.events.say(Stage::Detect, Phase::Failed, error.to_string());
    }
    sleep(QUIET).await;
}

async fn propose(proxy: &Proxy, exchange: Exchange, answer: &str) -> Result<(), AppError> {
    let Ok(request) = serde_json::from_slice::<Value>(&exchange.body) else { return Ok(()) };
    let (old, new) = documents(&proxy.options).await?;
    let new = Arc::new(new);
    *proxy.document.write() = new.clone();
    let Some(operation) = exchange.operation(&new) else { return Ok(()) };
    let mut transform = Transform::derive(proxy.options.upstream.as_str(), old.as_ref(), &new, &operation, &request);
    let (broken, rewritten) = (violations(&new, &operation, &request), transform.request(&request));
    // A request that fits the schema was refused for another reason, such as a declined card.
    let known = proxy.options.transforms.all().iter().any(|known| known.id == transform.id);
    if known || (broken.is_empty() && rewritten.is_none()) {
        return Ok(());
    }

    if let (Some(dry_run), Some(body), State::Proposed) = (&proxy.options.dry_run, rewritten, transform.state) {
        let mut trial = Exchange { body: body.to_string().into(), ..exchange };
        match dry_run {
            DryRun::Header(name, value) => drop(trial.headers.insert(name, value.clone())),
            DryRun::Query(name, value) => drop(trial.url.query_pairs_mut().append_pair(name, value)),
        }
        // A key of its own: the app's would tie the dry run's answer to the app's next real attempt.
        trial.headers.extend(
            format!("salve-dry-run-{}", transform.id)
                .parse()
                .map(|key| (HeaderName::from_static("idempotency-key"), key)),
        );
        let status = proxy.send(&trial).await.map(|reply| reply.status()).map_err(reqwest::Error::without_url);
        if !status.as_ref().is_ok_and(|status| status.is_success()) {
            transform.state = State::Blocked;
        }
        transform.notes.push(format!(
            "the vendor's dry run answered {}",
            status.map_or_else(|error| error.to_string(), |status| status.to_string())
        ));
    }

    let changes = transform.changes.iter().map(ToString::to_string);
    let lines: Vec<String> = [format!("{} was rejected with {answer}", transform.operation)]
        .into_iter()
        .chain(broken)
        .chain(changes)
        .chain(transform.notes.clone())
        .collect();
    let log = redact(&lines.join("\n"));
    if let Some(server) = &proxy.options.server {
        let report = json!({"service": server.service, "log": log});
        match call(proxy, server, "incidents", Some(report)).await {
            Ok(incident) => transform.incident = incident["id"].as_str().map(str::to_owned),
            Err(error) => transform.notes.push(format!("the incident was not reported: {}", error.without_url())),
        }
    }
    proxy.options.transforms.save(&transform)?;
    proxy.options.events.say(
        Stage::Patch,
        Phase::Alert,
        format!("{log}\nThe transform {} is {}.", transform.id, transform.state),
    );
    Ok(())
}

async fn call(proxy: &Proxy, server: &Server, route: &str, body: Option<Value>) -> reqwest::Result<Value> {
    let url = format!("{}/{route}", server.url.as_str().trim_end_matches('/'));
    let request = body.map_or_else(|| proxy.client.get(&url), |body| proxy.client.post(&url).json(&body));
    let request = server.token.iter().fold(request, |request, token| request.bearer_auth(token.expose_secret()));
    request.timeout(Duration::from_secs(30)).send().await?.error_for_status()?.json().await
}

/// Picks up approvals made with `salve app approve`, and retires a transform once its code fix is merged.
pub(super) async fn follow_decisions(proxy: Arc<Proxy>) {
    for tick in 0u64.. {
        sleep(Duration::from_millis(500)).await;
        proxy.reload();
        let Some(server) = proxy.options.server.as_ref().filter(|_| tick % 10 == 0) else { continue };
        let active = proxy.active.read().clone();
        for transform in active {
            let Some(id) = &transform.incident else { continue };
            let incident = call(&proxy, server, &format!("incidents/{id}"), None).await.unwrap_or_default();
            // Merged is not yet deployed: while old requests still arrive, they still need the transform.
            if incident["pull_request"]["status"] == "merged" && proxy.outgrown.read().contains(&transform.id) {
                let said = proxy
                    .options
                    .transforms
                    .set(&transform.id, State::Retired)
                    .map(|_| format!("The fix is merged and live, so the transform {} is retired.", transform.id));
                proxy.options.events.say(Stage::Patch, Phase::Finished, said.unwrap_or_else(|error| error.to_string()));
            }
        }
    }
}
