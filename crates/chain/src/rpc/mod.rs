//! JSON-RPC over HTTP or a websocket, behind one concrete type.

mod logs;
mod methods;
mod types;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use alloy::{
    rpc::client::{ClientBuilder, RpcClient, WsConnect},
    transports::{RpcError, TransportError, TransportErrorKind},
};
use alloy_primitives::B256;
use backon::{ExponentialBuilder, Retryable};
use futures::future::BoxFuture;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, Notify},
    time::timeout,
};
use url::{Host, Url};

pub(crate) use self::{
    logs::Filter,
    types::{Block, Log, Receipt, Transaction},
};
use crate::{ChainError, Result};

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const LOOPBACK_POLL: Duration = Duration::from_millis(100);
const REMOTE_POLL: Duration = Duration::from_millis(500);
/// A subscription can go quiet without closing, so a websocket is polled too.
const WEBSOCKET_POLL: Duration = Duration::from_secs(2);
/// Requests that one job keeps in flight.
pub(crate) const CONCURRENCY: usize = 8;

#[derive(Clone)]
pub(crate) struct Rpc(Arc<Shared>);

struct Shared {
    url: Url,
    /// Dropped after a transport error, so that the next request connects again.
    client: Mutex<Option<RpcClient>>,
    new_head: Arc<Notify>,
    /// Set for a node that must get one request at a time.
    turn: OnceLock<Mutex<()>>,
}

impl Rpc {
    /// `setting` names where the URL came from, since an error must not quote it.
    pub(crate) fn new(url: &SecretString, setting: &str) -> Result<Self> {
        let url = Url::parse(url.expose_secret().trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https" | "ws" | "wss"))
            .ok_or_else(|| ChainError::Settings(format!("{setting} must be an http, https, ws or wss URL")))?;
        let (client, new_head, turn) = Default::default();
        Ok(Self(Arc::new(Shared { url, client, new_head, turn })))
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match self.0.url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    /// A forked anvil deadlocks when it reads its parent's state for two requests at once.
    pub(crate) fn take_turns(&self) {
        self.0.turn.get_or_init(Mutex::default);
    }

    fn is_websocket(&self) -> bool {
        self.0.url.scheme().starts_with("ws")
    }

    /// Returns when there may be a new block.
    pub(crate) async fn tick(&self) {
        let pause = match (self.is_websocket(), self.is_loopback()) {
            (true, _) => WEBSOCKET_POLL,
            (false, true) => LOOPBACK_POLL,
            (false, false) => REMOTE_POLL,
        };
        let _ = timeout(pause, self.0.new_head.notified()).await;
    }

    pub(crate) async fn request<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        serde_json::from_value(self.request_value(method, params).await?)
            .map_err(|error| ChainError::BadAnswer { method: method.into(), cause: self.redact(&error.to_string()) })
    }

    /// Every method that salve uses is safe to repeat: a signed transaction can only be mined once.
    /// Boxed, since every step's future would otherwise hold many copies of this one.
    fn request_value<'a>(&'a self, method: &'a str, params: Value) -> BoxFuture<'a, Result<Value>> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(3);
        Box::pin(async move { (|| self.attempt(method, &params)).retry(backoff).when(ChainError::is_transient).await })
    }

    async fn attempt(&self, method: &str, params: &Value) -> Result<Value> {
        let _turn = match self.0.turn.get() {
            Some(turn) => Some(turn.lock().await),
            None => None,
        };
        let exchange = async { self.client().await?.request(method.to_owned(), params.clone()).await };
        let error = match timeout(REQUEST_DEADLINE, exchange).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => self.classify(method, &error),
            Err(_) => self.unreachable("no answer in 30 s"),
        };
        if error.is_transient() && self.is_websocket() {
            *self.0.client.lock().await = None;
        }
        Err(error)
    }

    async fn client(&self) -> Result<RpcClient, TransportError> {
        let mut slot = self.0.client.lock().await;
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let client = if self.is_websocket() {
            let client = ClientBuilder::default().ws(WsConnect::new(self.0.url.as_str()).with_max_retries(0)).await?;
            self.follow_heads(&client).await;
            client
        } else {
            // A redirect or a proxy would carry a request for a loopback node to some other host.
            let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
            let builder = if self.is_loopback() { builder.no_proxy() } else { builder };
            // Loading the system's certificates takes longer than many requests.
            let builder = if self.0.url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
            RpcClient::new_http_with_client(builder.build().map_err(TransportErrorKind::custom)?, self.0.url.clone())
        };
        Ok(slot.insert(client).clone())
    }

    /// Heads only wake the pollers, so a missed one loses no block.
    async fn follow_heads(&self, client: &RpcClient) {
        let Ok(id) = client.request::<_, B256>("eth_subscribe", json!(["newHeads"])).await else { return };
        let Ok(mut heads) = client.expect_pubsub_frontend().get_subscription(id).await else { return };
        let new_head = self.0.new_head.clone();
        tokio::spawn(async move {
            while !matches!(heads.recv().await, Err(tokio::sync::broadcast::error::RecvError::Closed)) {
                new_head.notify_waiters();
                new_head.notify_one();
            }
        });
    }

    fn classify(&self, method: &str, error: &TransportError) -> ChainError {
        let rejected = |code, message: &str| {
            let lower = message.to_lowercase();
            if code == 429 || lower.contains("rate limit") || lower.contains("too many requests") {
                return self.unreachable("it is limiting the request rate");
            }
            ChainError::Rejected { method: method.into(), code, message: self.redact(message) }
        };
        match error {
            RpcError::ErrorResp(payload) => rejected(payload.code, &payload.message),
            RpcError::Transport(kind) => match kind.as_http_error() {
                // Some providers refuse a wide log range with a plain HTTP status.
                Some(http) if (400..500).contains(&http.status) && http.status != 408 => {
                    rejected(http.status.into(), &format!("HTTP {} {}", http.status, http.body))
                }
                _ => {
                    let causes = std::iter::successors(Some(kind as &dyn std::error::Error), |error| error.source());
                    self.unreachable(&causes.last().map(ToString::to_string).unwrap_or_default())
                }
            },
            other => self.unreachable(&other.to_string()),
        }
    }

    fn unreachable(&self, cause: &str) -> ChainError {
        let url = &self.0.url;
        // Providers put keys in the first label of a host name too.
        let host = match url.host() {
            Some(Host::Domain(name)) if name.matches('.').count() > 1 => name.split_once('.').map_or(name, |x| x.1),
            _ => url.host_str().unwrap_or_default(),
        };
        let node = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        ChainError::Unreachable { node, cause: self.redact(cause) }
    }

    /// Cuts a node's text to size, and takes out each part of the URL that could be a credential.
    fn redact(&self, text: &str) -> String {
        let url = &self.0.url;
        let parts = [url.username(), url.password().unwrap_or_default(), url.path(), url.query().unwrap_or_default()];
        let secrets = parts.into_iter().chain(url.domain()).flat_map(|part| part.split(['/', '&', '=', '.']));
        let text = secrets.filter(|part| part.len() >= 6).fold(text.to_owned(), |text, part| text.replace(part, "***"));
        text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(300).collect()
    }
}
