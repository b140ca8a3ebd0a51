//! `salve app proxy`.

use std::net::SocketAddr;

use anyhow::Context;
use salve_app::proxy::{self, DryRun, Options, Server};
use tokio::net::TcpListener;
use url::Url;

use crate::{output, settings::Settings};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The vendor's base address
    #[arg(long, value_name = "URL")]
    upstream: Url,
    /// The vendor's OpenAPI document, as a file or a URL [default: /openapi.json at the upstream]
    #[arg(long, value_name = "SPEC")]
    spec: Option<String>,
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8100")]
    listen: SocketAddr,
    /// How this vendor is asked for a dry run: a header, as `Name: value`, or a query parameter, as `name=value`
    #[arg(long, value_name = "HOW")]
    vendor_dry_run: Option<DryRun>,
    /// Also open each incident on this salve server, with SALVE_TOKEN
    #[arg(long, value_name = "URL", requires = "service")]
    server: Option<Url>,
    /// The app's name in that server's [services]
    #[arg(long, value_name = "NAME", requires = "server")]
    service: Option<String>,
}

pub(super) fn run(args: Args, settings: &Settings) -> anyhow::Result<()> {
    let token = settings.env("SALVE_TOKEN").map(Into::into);
    let options = Options {
        spec: args.spec.unwrap_or_else(|| format!("{}/openapi.json", args.upstream.as_str().trim_end_matches('/'))),
        upstream: args.upstream,
        archive: super::archive(settings)?,
        transforms: super::transforms(settings)?,
        dry_run: args.vendor_dry_run,
        server: args.server.zip(args.service).map(|(url, service)| Server { url, token, service }),
        events: output::progress(),
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener =
            TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
        anstream::eprintln!("Point the app at http://{}", listener.local_addr()?);
        Ok(proxy::serve(listener, options).await?)
    })
}
