//! `salve watch`: the monitor alone, for any upgrade.

use std::{fmt::Write, path::Path, sync::Mutex};

use salve_chain::{Chain, Matched, Watch, WatchEnd, is_clean};
use salve_core::{Events, Phase, Stage};
use salve_heal::scan::{ScanOptions, scan};
use serde_json::json;
use tokio::task::block_in_place;

use super::{connect::Target, previous::Source, report};
use crate::{
    exit::Exit,
    output::{self, Format},
    settings::Settings,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    source: Source,
    /// Blocks to follow [default: `blocks` in [monitor], or 100]
    #[arg(long, value_name = "N")]
    blocks: Option<u64>,
    /// A function that the upgrade is meant to change, as in `deposit()`
    #[arg(long, value_name = "SIGNATURE")]
    allow_change: Vec<String>,
    /// Start afresh, and do not go on with a watch that was stopped
    #[arg(long)]
    restart: bool,
}

pub(super) async fn run(args: Args, settings: &Settings) -> anyhow::Result<Exit> {
    let (address, events) = (args.target.address, output::progress());
    let adjust = |config: &mut salve_chain::Config| {
        config.monitor.blocks = args.blocks.unwrap_or(config.monitor.blocks);
        config.contracts.entry(address).or_default().allow_change.extend(args.allow_change.iter().cloned());
    };
    let (chain, outbox) = args.target.connect(settings, adjust).await?;
    let name = format!("watch-{address:x}");
    if args.restart {
        chain.end_job(&name)?;
    }
    let mut judged = None;
    let (watch, end) = loop {
        let job = chain.current_job(&name)?;
        let mut watch = match chain.saved_watch(&job)? {
            Some(watch) => {
                events.say(
                    Stage::Monitor,
                    Phase::Progress,
                    "going on with a watch that was stopped; --restart begins anew",
                );
                watch
            }
            None => begin(&chain, &job, &args, &mut judged, settings, &events).await?,
        };
        chain.save_watch(&watch)?;
        if let Some(subject) = watch.unapproved() {
            for signature in &args.target.signatures {
                if let Err(error) = chain.add_signature(subject, signature) {
                    events.say(Stage::Approve, Phase::Alert, error.to_string());
                }
            }
            let approval = chain.approval(subject)?;
            if !approval.is_complete() {
                events.say(
                    Stage::Approve,
                    Phase::Alert,
                    "this chain is not local: on harm salve will alert, and send nothing",
                );
                anstream::eprint!("{}", report::request(&outbox, &approval)?.1);
            }
        }
        let end = follow(&chain, &mut watch, &outbox, &events).await?;
        chain.end_job(&name)?;
        // A newer upgrade, or one that a reorg has moved, gets a watch of its own.
        if !matches!(end, WatchEnd::Dropped | WatchEnd::Superseded) {
            break (watch, end);
        }
    };
    match args.target.format {
        Format::Text => output::text(&summary(&watch, end)?)?,
        Format::Json => output::json(&json!({
            "status": end,
            "implementation": watch.implementation,
            "previous": watch.before.implementation,
            "first_block": watch.first_block,
            "blocks": watch.blocks_read(),
            "transactions": watch.transactions_seen,
            "alerts": watch.alerts,
            "harm": watch.harm,
            "recovered": watch.recovered,
            "handover": watch.handover,
        }))?,
    }
    Ok(if end == WatchEnd::Clean { Exit::Fine } else { Exit::Attention })
}

/// `judged` holds the code that the source matched and whether it is clean, so that an upgrade does not wait for a second scan.
async fn begin(
    chain: &Chain,
    job: &str,
    args: &Args,
    judged: &mut Option<(alloy_primitives::Bytes, bool)>,
    settings: &Settings,
    events: &Events,
) -> anyhow::Result<Watch> {
    let mut watched = chain.find_watched(args.target.address).await?;
    let before = &watched.before;
    if judged.is_none() {
        // The source may be that of the code which runs now, given ahead of the next upgrade.
        let now = chain.inspect(before.address).await?;
        let (proxy, matched) = match args.source.matched(chain, before, settings).await {
            Err(error) if now.code != before.code => {
                (&now, args.source.matched(chain, &now, settings).await.or(Err(error))?)
            }
            matched => (before, matched?),
        };
        *judged = Some((proxy.code.clone(), matched.is_some_and(|it| block_in_place(|| is_source_clean(it, events)))));
    }
    watched.previous_is_clean = judged.as_ref().is_some_and(|(code, is_clean)| *is_clean && *code == before.code);

    let subject = match watched.transaction {
        Some(hash) => format!("the upgrade {hash}, from {} to {}", before.implementation, watched.implementation),
        None => "no recent upgrade; if one comes, the watch starts again from it".into(),
    };
    events.say(Stage::Inspect, Phase::Finished, format!("found {subject}"));
    let answer = if watched.previous_is_clean {
        "the previous code is clean, so harm from an upgrade brings a rollback"
    } else {
        "the previous code is not known to be clean (see --source), so harm brings a freeze"
    };
    events.say(Stage::Inspect, Phase::Finished, answer);
    Ok(chain.begin_watching(job, &watched).await?)
}

fn is_source_clean(matched: Matched, events: &Events) -> bool {
    let Matched { mut project, file, .. } = matched;
    let reached: Vec<String> = project.closure(&file).into_iter().map(Into::into).collect();
    project.files.retain(|name, _| reached.contains(name));
    project.files.values_mut().for_each(|file| file.selected = file.role == salve_solidity::project::Role::Own);
    project.skipped.retain(|skipped| reached.contains(&skipped.file));
    let options = ScanOptions { witnesses: true, ignore_suppressions: true, ..Default::default() };
    let report = scan(&project, &options, events).report;
    report.skipped.is_empty() && is_clean(&report.findings)
}

async fn follow(chain: &Chain, watch: &mut Watch, outbox: &Path, events: &Events) -> anyhow::Result<WatchEnd> {
    let shown = Mutex::new(None);
    let keep = |watch: &Watch| -> anyhow::Result<()> {
        chain.save_watch(watch)?;
        let mut shown = shown.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some(handover) = watch.handover.as_ref().filter(|handover| shown.as_ref() != Some(*handover)) {
            anstream::eprint!("{}", report::handover(outbox, shown.insert(handover.clone()))?);
        }
        Ok(())
    };
    // A full disk must not stop the watching.
    let save = |watch: &Watch| keep(watch).unwrap_or_else(|error| output::error(&error));
    Ok(chain.watch(watch, &save, events).await?)
}

fn summary(watch: &Watch, end: WatchEnd) -> anyhow::Result<String> {
    let (address, blocks, seen, alerts) =
        (watch.before.address, watch.blocks_read(), watch.transactions_seen, watch.alerts.len());
    let mut text = format!(
        "{}: {address}, after {blocks} blocks, {seen} transactions and {alerts} alerts\n",
        end.to_string().replace('_', " ")
    );
    if let Some(harm) = &watch.harm {
        writeln!(text, "Harm in block {}: {}", harm.block, harm.message)?;
    }
    match end {
        WatchEnd::Frozen => writeln!(text, "To end the freeze: salve unfreeze {address} --to IMPLEMENTATION")?,
        WatchEnd::Harmed => writeln!(text, "Nothing was sent. To stop the contract: salve freeze {address}")?,
        WatchEnd::Clean if seen == 0 => {
            writeln!(text, "No transaction reached the contract, so only simulated calls tested it.")?
        }
        _ => {}
    }
    Ok(text)
}
