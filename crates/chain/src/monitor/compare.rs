//! Compares honest calls on the previous and the new code, on the live state.

use alloy_primitives::{Address, U256};
use salve_evm::Evm;

use super::{AlertKind, Baseline, Harm, HarmKind, Watch};
use crate::{
    Book, Chain, MonitorSettings, Result,
    ledger::{
        Reading,
        honest::{Breakage, Versions},
    },
};

/// The honest calls to try, ready to be moved to a simulation.
pub(crate) struct Trial {
    books: Vec<(Book, Vec<Address>, U256)>,
    gas_factor: f64,
}

impl Trial {
    pub(crate) fn new(
        baseline: &Baseline,
        readings: &[Reading],
        settings: &MonitorSettings,
        is_eligible: impl Fn(&Address) -> bool,
    ) -> Self {
        let books = baseline.books.iter().zip(readings).enumerate().filter(|(_, (book, _))| book.has_claims());
        let books = books.map(|(index, (book, reading))| {
            let matters = |holder: &Address| book.units(reading.claim_of(holder)) > baseline.threshold(index, settings);
            let holders = reading.largest_first().into_iter().filter(|holder| matters(holder) && is_eligible(holder));
            (book.clone(), holders.collect(), reading.shortfall())
        });
        Self { books: books.collect(), gas_factor: settings.gas_harm_factor }
    }

    pub(crate) fn run(&self, old: &Evm, new: &Evm) -> Vec<Breakage> {
        let versions = Versions { old, new, gas_factor: self.gas_factor };
        self.books.iter().flat_map(|(book, holders, shortfall)| versions.compare(book, holders, *shortfall)).collect()
    }
}

impl Chain {
    /// On the state at `block`, under the previous code and under the watched code.
    pub(super) async fn breakages(&self, watch: &Watch, block: u64, head: u64) -> Result<Vec<Breakage>> {
        let (proxy, memory) = (watch.before.clone(), &watch.memory);
        if proxy.logic() == watch.implementation {
            return Ok(Vec::new());
        }
        let trial = Trial::new(&watch.baseline, &memory.readings, &self.config.monitor, |holder| {
            memory.passive.contains(holder)
        });
        let new_code = self.rpc.code(watch.implementation, head).await?;
        self.simulate(block, move |new| {
            let mut old = new.clone();
            proxy.swap_code(&mut old, &new.code(proxy.logic()));
            proxy.swap_code(new, &new_code);
            trial.run(&old, new)
        })
        .await
    }

    pub(super) async fn compare_honest_calls(&self, watch: &mut Watch, head: u64) -> Result<()> {
        let mut breakages = self.breakages(watch, head, head).await?;
        breakages.sort_by_key(|breakage| std::cmp::Reverse(breakage.harm));
        let memory = &mut watch.memory;
        memory.operator_has_called &= breakages.iter().any(|breakage| breakage.harm.is_some());
        for breakage in &mut breakages {
            breakage.harm.take_if(|kind| {
                // An outsider can fill a deposit cap, and an operator can switch on a pause that the previous code
                // does not know. Neither can have done so before the new code existed.
                let may_be_meant = *kind == HarmKind::Deposit || memory.operator_has_called;
                (memory.refusals_intended && *kind != HarmKind::Gas)
                    || (may_be_meant && !memory.broken_from_start.contains(kind))
            });
        }

        let has_passed =
            |harm: &mut Harm| harm.kind.is_simulated() && breakages.iter().all(|it| it.harm != Some(harm.kind));
        if let Some(harm) = watch.harm.take_if(has_passed) {
            watch.handover = None;
            watch.alert(
                head,
                AlertKind::Notice,
                format!("the harm found in block {} has passed by block {head}", harm.block),
            );
        }
        for Breakage { harm, text } in breakages {
            match harm {
                Some(kind) => watch.suffer(Harm {
                    kind,
                    block: head,
                    message: text,
                    transactions: Vec::new(),
                    previous_misbehaves: false,
                }),
                None => watch.alert(head, AlertKind::Notice, text),
            }
        }
        watch.memory.compared_at = Some(head);
        Ok(())
    }
}
