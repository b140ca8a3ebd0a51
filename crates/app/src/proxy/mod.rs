//! Sits between an app and a vendor. It sends each request once, whatever the answer.

mod incident;
mod store;
mod transform;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State as Shared},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use parking_lot::RwLock;
use reqwest::{Client, redirect::Policy};
use salve_core::Events;
use serde_json::Value;
use tokio::{net::TcpListener, sync::Semaphore};
use url::Url;

pub use incident::{DryRun, Server};
pub use store::Transforms;
pub use transform::{State, Transform};

use crate::{
    AppError,
    spec::{Archive, Document, openapi},
};

const LARGEST_BODY: usize = 16 << 20;
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
    "host",
    "content-length",
];

pub struct Options {
    pub upstream: Url,
    /// The file or URL of the vendor's OpenAPI document, read again after a rejection.
    pub spec: String,
    pub archive: Archive,
    pub transforms: Transforms,
    pub dry_run: Option<DryRun>,
    pub server: Option<Server>,
    pub events: Events,
}

struct Proxy {
    options: Options,
    client: Client,
    document: RwLock<Arc<Document>>,
    active: RwLock<Vec<Transform>>,
    /// The active transforms whose latest request needed no rewriting.
    outgrown: RwLock<BTreeSet<String>>,
    /// One rejection is looked into at a time; a flood of them has one cause.
    inquiry: Arc<Semaphore>,
}

struct Exchange {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
}

/// Runs until the listener fails.
pub async fn serve(listener: TcpListener, options: Options) -> Result<(), AppError> {
    let settings = |error: &dyn std::fmt::Display| AppError::Settings(error.to_string());
    // A redirect or a retry would be a second request.
    let client = Client::builder().redirect(Policy::none()).retry(reqwest::retry::never()).no_gzip().no_brotli();
    let client = client.connect_timeout(Duration::from_secs(30)).build().map_err(|error| settings(&error))?;
    let (_, document) = incident::documents(&options).await?;
    let proxy = Arc::new(Proxy {
        document: RwLock::new(Arc::new(document)),
        active: RwLock::default(),
        outgrown: RwLock::default(),
        inquiry: Arc::new(Semaphore::new(1)),
        client,
        options,
    });
    proxy.reload();
    tokio::spawn(incident::follow_decisions(proxy.clone()));
    let router = Router::new().fallback(relay).layer(DefaultBodyLimit::max(LARGEST_BODY)).with_state(proxy);
    axum::serve(listener, router).await.map_err(|error| settings(&error))
}

impl Proxy {
    fn reload(&self) {
        let applies = |transform: &Transform| {
            transform.state == State::Active && transform.upstream == self.options.upstream.as_str()
        };
        *self.active.write() = self.options.transforms.all().into_iter().filter(applies).collect();
    }

    /// The active transform that changes this request, and the request as changed.
    fn transformed(&self, exchange: &Exchange) -> Option<(Transform, Value)> {
        let active = self.active.read();
        active.first()?;
        let document = self.document.read().clone();
        let name = exchange.operation(&document)?.name();
        let body: Value = serde_json::from_slice(&exchange.body).ok()?;
        active.iter().filter(|transform| transform.operation == name).find_map(|transform| {
            let rewritten = transform.request(&body);
            let mut outgrown = self.outgrown.write();
            match rewritten {
                Some(_) => outgrown.remove(&transform.id),
                None => outgrown.insert(transform.id.clone()),
            };
            Some((transform.clone(), rewritten?))
        })
    }

    async fn send(&self, exchange: &Exchange) -> reqwest::Result<reqwest::Response> {
        let request = self.client.request(exchange.method.clone(), exchange.url.clone());
        request.headers(exchange.headers.clone()).body(exchange.body.clone()).send().await
    }
}

impl Exchange {
    fn operation<'a>(&self, document: &'a Document) -> Option<openapi::Operation<'a>> {
        openapi::find(&openapi::operations(document), Some(&self.method.as_str().to_lowercase()), self.url.path(), '\0')
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(*name)));
    headers
}

async fn relay(
    Shared(proxy): Shared<Arc<Proxy>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    // Only the path and the query are the caller's, so it cannot choose another host.
    let mut url = proxy.options.upstream.clone();
    url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), uri.path()));
    url.set_query(uri.query());
    let mut exchange = Exchange { method, url, headers: end_to_end(headers), body };
    // A compressed reply could not be read or rewritten.
    exchange.headers.remove(header::ACCEPT_ENCODING);
    let transform = proxy.transformed(&exchange).map(|(transform, body)| {
        exchange.body = body.to_string().into();
        transform
    });

    let unreachable =
        |error: reqwest::Error| (StatusCode::BAD_GATEWAY, format!("salve: {}", error.without_url())).into_response();
    let reply = match proxy.send(&exchange).await {
        Ok(reply) => reply,
        Err(error) => return unreachable(error),
    };
    let (status, headers) = (reply.status(), end_to_end(reply.headers().clone()));
    let rejected = matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
    if !rejected && transform.is_none() {
        return (status, headers, Body::from_stream(reply.bytes_stream())).into_response();
    }
    let body = match reply.bytes().await {
        Ok(body) => body,
        Err(error) => return unreachable(error),
    };
    if let Some(transform) = transform {
        let restored =
            serde_json::from_slice(&body).ok().filter(|_| status.is_success()).map(|json| transform.response(json));
        return (status, headers, restored.map_or(body, |json| json.to_string().into())).into_response();
    }
    if let Ok(permit) = proxy.inquiry.clone().try_acquire_owned() {
        let answer = format!("{status}: {}", String::from_utf8_lossy(&body));
        tokio::spawn(incident::inquire(proxy, exchange, answer, permit));
    }
    (status, headers, body).into_response()
}
