//! Gas spikes, balance drift and revert spikes. Anyone can cause these, so they only alert.

use super::{AlertKind, Sample, Watch, traffic::Traffic};
use crate::MonitorSettings;

/// Blocks over which reverts and drift are taken.
const WINDOW: u64 = 10;

/// The signals that stand once `sample` is added to the watch, each with its message.
pub(super) fn signals(
    watch: &Watch,
    sample: &Sample,
    traffic: &Traffic,
    settings: &MonitorSettings,
) -> Vec<(AlertKind, String)> {
    let (baseline, block) = (&watch.baseline, sample.block);
    let start = watch.samples.partition_point(|earlier| earlier.block + WINDOW <= block);
    let (older, window) = watch.samples.split_at(start);
    let mut found = Vec::new();

    let spike = traffic.gas_by_function().into_iter().find_map(|(function, gas)| {
        let usual = *baseline.gas_by_function.get(&function)?;
        (gas as f64 > usual as f64 * settings.gas_spike_factor)
            .then(|| format!("gas spike in block {block}: calls to {function} use {gas} gas, against {usual} before"))
    });
    found.extend(spike.map(|message| (AlertKind::GasSpike, message)));

    let earlier = older.last().map_or(&baseline.levels, |sample| &sample.levels);
    let drift = baseline.books.iter().zip(earlier).zip(&sample.levels).find_map(|((book, was), is)| {
        let (was, is) = (was.assets, is.assets);
        ((is - was).abs() > settings.min_loss.max(was * settings.balance_drift_percent / 100.0)).then(|| {
            format!("balance drift in block {block}: from {was} to {is} {} within {WINDOW} blocks", book.name())
        })
    });
    found.extend(drift.map(|message| (AlertKind::BalanceDrift, message)));

    let in_window = || window.iter().chain([sample]);
    let (reverts, calls) =
        (in_window().map(|it| it.reverts).sum::<u32>(), in_window().map(|it| it.transactions).sum::<u32>());
    let usual = 100.0 * f64::from(baseline.reverts) / f64::from(baseline.transactions.max(1));
    let share = 100.0 * f64::from(reverts) / f64::from(calls.max(1));
    if reverts >= settings.revert_spike_count.max(1) && share >= usual + settings.revert_spike_percent {
        let message = format!("revert spike in block {block}: {reverts} of {calls} calls, against {usual:.0}% before");
        found.push((AlertKind::RevertSpike, message));
    }
    found
}
