//! `salve approve`: shows an approver what they are signing, and signs it or takes a wallet's signature.

use std::{
    fmt::Write,
    fs,
    io::{IsTerminal, stdin},
    path::{Path, PathBuf},
    time::Duration,
};

use alloy_primitives::{B256, keccak256};
use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use reqwest::{Client, RequestBuilder, Url};
use salve_chain::{Action, Approval, Key, Message};
use salve_core::Finding;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::open_keystore;
use crate::{exit::Exit, output, settings::Settings};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A pipeline's id, or a request file that `salve freeze`, `unfreeze` or `watch` wrote
    #[arg(value_name = "PIPELINE|FILE")]
    request: String,
    /// For a pipeline: upgrade, reject, pause, resume, rollback, freeze or unfreeze
    #[arg(long, default_value = "upgrade")]
    action: Action,
    /// For `--action unfreeze`: the implementation to run
    #[arg(long, value_name = "IMPLEMENTATION", value_parser = super::connect::parse_address)]
    to: Option<alloy_primitives::Address>,
    /// The server that runs the pipeline; its token is in SALVE_TOKEN
    #[arg(long, env = "SALVE_SERVER", default_value = "http://127.0.0.1:8000", value_name = "URL")]
    server: Url,
    /// The approver's encrypted keystore [default: the key in APPROVER_KEY]
    #[arg(long, value_name = "FILE")]
    keystore: Option<PathBuf>,
    /// Print the EIP-712 message for an outside wallet, and sign nothing
    #[arg(long, conflicts_with_all = ["keystore", "signature"])]
    typed_data: bool,
    /// A signature of that message, made in an outside wallet
    #[arg(long, value_name = "HEX", conflicts_with = "keystore")]
    signature: Option<String>,
    /// Sign without asking
    #[arg(long, short)]
    yes: bool,
}

/// What a server sends with the message. None of it is trusted beyond the hashes in the message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    typed_data: Value,
    diff: String,
    evidence: String,
    gaps: Vec<String>,
    reopens: Vec<Finding>,
    signed_by: Vec<String>,
}

pub(super) async fn run(args: Args, settings: &Settings) -> anyhow::Result<Exit> {
    let is_file = args.request.ends_with(".json") || Path::new(&args.request).is_file();
    let server = if is_file { None } else { Some(Server::new(&args, settings)?) };
    let request = match &server {
        Some(server) => server.request(&args).await?,
        None => read_file(Path::new(&args.request))?,
    };
    let message = Message::from_typed_data(&request.typed_data)?;
    check(&message, &request, server.as_ref().map(|_| &args))?;
    anstream::eprint!("{}", describe(&message, &request)?);
    if args.typed_data {
        output::json(&request.typed_data)?;
        return Ok(Exit::Fine);
    }

    let signature = match args.signature.clone() {
        Some(signature) => signature,
        None => {
            let key = approver_key(&args, settings)?;
            if !args.yes && !confirmed(&format!("Sign this {} as {}?", message.subject.action, key.address()))? {
                anstream::eprintln!("Nothing was signed.");
                return Ok(Exit::Attention);
            }
            key.sign(&Approval::from(message.clone()))
        }
    };
    anstream::eprintln!("Signed by {}.", message.signer(&signature)?);
    match server {
        Some(server) => output::text(&format!("{}\n", plain(&server.submit(&args, &signature).await?)))?,
        None => output::text(&format!("{}\n", signature.trim()))?,
    }
    Ok(Exit::Fine)
}

fn read_file(path: &Path) -> anyhow::Result<Request> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let typed_data = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    Ok(Request {
        typed_data: typed_data.with_context(|| format!("{} is not a request for approval", path.display()))?,
        ..Default::default()
    })
}

/// `asked` is what was asked of a server.
fn check(message: &Message, request: &Request, asked: Option<&Args>) -> anyhow::Result<()> {
    let subject = &message.subject;
    if let Some(args) = asked {
        let is_for_pipeline = subject.job.split('/').next() == Some(&args.request);
        ensure!(
            subject.action == args.action && is_for_pipeline && args.to.is_none_or(|to| to == subject.target),
            "the server sent a message for something other than what was asked; do not sign it"
        );
    }
    for (name, shown, signed) in
        [("diff", &request.diff, subject.diff_hash), ("evidence", &request.evidence, subject.evidence_hash)]
    {
        ensure!(
            signed == B256::ZERO || keccak256(shown) == signed,
            "the {name} is not the one that the message names; do not sign it"
        );
    }
    ensure!(
        i128::from(message.expiry) > Timestamp::now().as_second().into(),
        "the request has expired; ask for a new one"
    );
    Ok(())
}

fn describe(message: &Message, request: &Request) -> anyhow::Result<String> {
    let (subject, mut text) = (&message.subject, String::new());
    if subject.action == Action::Upgrade {
        // The evidence usually holds the diff itself.
        let diff = if request.evidence.contains(&request.diff) { "" } else { &request.diff };
        writeln!(text, "{}\n{diff}", request.evidence)?;
    }
    for gap in &request.gaps {
        writeln!(text, "NOT PROVEN: {gap}")?;
    }
    for finding in &request.reopens {
        writeln!(text, "REOPENS: {} in {}.{}: {}", finding.class, finding.contract, finding.function, finding.message)?;
    }
    let expiry = i64::try_from(message.expiry).ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    let unless_zero =
        |bytes: &[u8], text: String| if bytes.iter().any(|byte| *byte != 0) { text } else { String::new() };
    let rows = [
        ("action", subject.action.to_string()),
        ("chain", message.chain_id.to_string()),
        ("proxy", unless_zero(&subject.proxy[..], subject.proxy.to_string())),
        ("runs now", unless_zero(&subject.implementation[..], subject.implementation.to_string())),
        ("goes to", unless_zero(&subject.target[..], subject.target.to_string())),
        ("new code", unless_zero(&subject.code_hash[..], subject.code_hash.to_string())),
        ("on harm", subject.recovery.clone()),
        ("expires", expiry.map_or("never".into(), |time| time.to_string())),
        ("signed by", request.signed_by.join(", ")),
    ];
    for (label, value) in rows.iter().filter(|(_, value)| !value.is_empty()) {
        writeln!(text, "{label:>9}  {}", value.replace('\n', " "))?;
    }
    Ok(plain(&text.replace("\r\n", "\n")))
}

/// Control characters and direction overrides in a diff could hide lines from the approver.
fn plain(text: &str) -> String {
    let hides = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().map(|c| if hides(c) { c.escape_unicode().to_string() } else { c.to_string() }).collect()
}

fn approver_key(args: &Args, settings: &Settings) -> anyhow::Result<Key> {
    match (&args.keystore, settings.env("APPROVER_KEY")) {
        (Some(keystore), _) => open_keystore(keystore, "APPROVER_PASSWORD", settings),
        (None, Some(key)) => Key::from_hex(&key).context("APPROVER_KEY"),
        (None, None) => {
            bail!("there is no key to sign with: give --keystore, set APPROVER_KEY, or use --typed-data and a wallet")
        }
    }
}

fn confirmed(question: &str) -> anyhow::Result<bool> {
    ensure!(stdin().is_terminal(), "there is no terminal to ask on; give --yes to sign what is shown above");
    anstream::eprint!("{question} [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

struct Server {
    client: Client,
    pipeline: Url,
    token: Option<String>,
}

impl Server {
    fn new(args: &Args, settings: &Settings) -> anyhow::Result<Self> {
        let mut pipeline = args.server.clone();
        let segments = pipeline.path_segments_mut().ok();
        segments.context("--server must be an http or https URL")?.pop_if_empty().extend([
            "pipeline",
            &args.request,
            "",
        ]);
        let client = Client::builder().timeout(Duration::from_secs(300)).redirect(reqwest::redirect::Policy::none());
        let is_loopback = matches!(pipeline.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        let client = if is_loopback { client.no_proxy() } else { client };
        Ok(Self { client: client.build()?, pipeline, token: settings.env("SALVE_TOKEN") })
    }

    async fn request(&self, args: &Args) -> anyhow::Result<Request> {
        let request = self.client.get(self.pipeline.join("approval")?).query(&[("action", args.action)]);
        let request = request.query(&Vec::from_iter(args.to.map(|to| ("implementation", to))));
        serde_json::from_value(self.exchange(request).await?)
            .context("the server's answer is not a request for approval")
    }

    /// Returns what the server says of it.
    async fn submit(&self, args: &Args, signature: &str) -> anyhow::Result<String> {
        let route = match args.action {
            Action::Upgrade => "approve".into(),
            Action::Rollback => "force-rollback".into(),
            other => other.to_string(),
        };
        let mut body = json!({ "approver_1": signature.trim() });
        if let Some(to) = args.to {
            body["implementation"] = json!(to);
        }
        let answer = self.exchange(self.client.post(self.pipeline.join(&route)?).json(&body)).await?;
        Ok(answer["message"].as_str().unwrap_or("The server has the signature.").into())
    }

    async fn exchange(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let request = self.token.iter().fold(request, RequestBuilder::bearer_auth);
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.context("the server does not answer; check --server")?;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        ensure!(status != 401, "the server refuses the credential; set SALVE_TOKEN");
        ensure!(
            status.is_success(),
            "the server answered {status}: {}",
            plain(answer["error"].as_str().unwrap_or_default())
        );
        Ok(answer)
    }
}
