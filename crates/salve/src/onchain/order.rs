//! `salve freeze` and `salve unfreeze`.

use std::{path::Path, time::Duration};

use alloy_primitives::Address;
use salve_chain::{Chain, Order, Proxy, Remedy, Step, source};
use serde_json::json;

use super::{
    connect::{Target, parse_address},
    previous::Source,
    report,
};
use crate::{
    exit::Exit,
    output::{self, Format},
    settings::Settings,
};

const FOLLOW_EVERY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct FreezeArgs {
    #[command(flatten)]
    target: Target,
    // With a source the freeze answers every view; without, those that salve can find in the bytecode.
    #[command(flatten)]
    source: Source,
    /// Where a Safe or a timelock must send it, stay until it has landed
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub(crate) struct UnfreezeArgs {
    #[command(flatten)]
    target: Target,
    /// The implementation to run. `salve freeze` prints the one that it replaced
    #[arg(long, value_name = "IMPLEMENTATION", value_parser = parse_address)]
    to: Address,
    /// Where a Safe or a timelock must send it, stay until it has landed
    #[arg(long)]
    wait: bool,
}

pub(super) async fn freeze(args: FreezeArgs, settings: &Settings) -> anyhow::Result<Exit> {
    let (chain, outbox) = args.target.connect(settings, |_| {}).await?;
    let proxy = chain.inspect(args.target.address).await?;
    if let Some(matched) = args.source.matched(&chain, &proxy, settings).await? {
        chain.remember_views(proxy.logic(), &source::views(&matched.artifact()?.abi))?;
    }
    carry_out(&chain, &outbox, &args.target, &proxy, Remedy::Freeze, args.wait).await
}

pub(super) async fn unfreeze(args: UnfreezeArgs, settings: &Settings) -> anyhow::Result<Exit> {
    let (chain, outbox) = args.target.connect(settings, |_| {}).await?;
    let proxy = chain.inspect(args.target.address).await?;
    carry_out(&chain, &outbox, &args.target, &proxy, Remedy::Unfreeze { to: args.to }, args.wait).await
}

async fn carry_out(
    chain: &Chain,
    outbox: &Path,
    target: &Target,
    proxy: &Proxy,
    action: Remedy,
    wait: bool,
) -> anyhow::Result<Exit> {
    let (address, events) = (proxy.address, output::progress());
    let name = format!("{}-{address:x}", action.name());
    let order = Order { job: chain.current_job(&name)?, proxy: address, expected: proxy.implementation, action };
    for signature in &target.signatures {
        chain.add_signature(&order.subject(), signature)?;
    }
    let mut shown = None;
    let (exit, text, report) = loop {
        match chain.carry_out(&order, &events).await? {
            Step::Done(recovered) => {
                chain.end_job(&name)?;
                let (status, text) = match action {
                    Remedy::Freeze => (
                        "frozen",
                        format!(
                            "{address} is frozen. To end that:\n  salve unfreeze {address} --to {}\n",
                            proxy.logic()
                        ),
                    ),
                    _ => ("unfrozen", format!("{address} runs {}, and is not frozen.\n", recovered.implementation)),
                };
                break (Exit::Fine, text, json!({ "status": status, "result": recovered, "previous": proxy.logic() }));
            }
            Step::NeedsApproval(approval) => {
                let (file, text) = report::request(outbox, &approval)?;
                let report = json!({ "status": "awaiting_approval", "approval": approval, "file": file });
                break (Exit::Attention, format!("No transaction was sent. {text}"), report);
            }
            Step::Waiting(handover) => {
                let text = format!("Not done yet: {}.\n{}", handover.summary, report::handover(outbox, &handover)?);
                if !wait {
                    break (Exit::Attention, text, json!({ "status": "waiting", "handover": handover }));
                }
                if shown.as_ref() != Some(&text) {
                    anstream::eprint!("{}", shown.insert(text));
                }
                tokio::time::sleep(FOLLOW_EVERY).await;
            }
        }
    };
    match target.format {
        Format::Text => output::text(&text)?,
        Format::Json => output::json(&report)?,
    }
    Ok(exit)
}
