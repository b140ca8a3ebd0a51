//! Tries many versions of one call from the same state: other callers, other wallets, and the far side of each
//! comparison that the patch touches.

use salve_evm::{Callback, Comparison, Trace};

use super::episode::{Episode, Failure};
use crate::fuzz::{
    Call,
    generate::{Probe, is_telling},
};

/// Each changed function is explored this many times before chance decides.
const FIRST_EXPLORATIONS: u64 = 24;
/// The longest array that is made to pass a limit on its length.
const MAX_LENGTH: usize = 1024;
const MAX_CHANGED_COMPARISONS: usize = 6;

impl Episode<'_> {
    pub(super) fn wants_exploring(&mut self, entry: usize, succeeded: bool) -> bool {
        if !self.plan.changed[entry] || !self.plan.compared[entry] {
            return false;
        }
        let (done, here) = (self.campaign.tally.usage[entry].explored, &mut self.tally.usage[entry].explored);
        let is_early = succeeded && done < FIRST_EXPLORATIONS && *here < 2;
        let wanted = is_early || self.generator.dice.percent(if self.campaign.is_overtime { 20 } else { 3 });
        *here += u64::from(wanted && succeeded);
        wanted
    }

    /// Compares the variants and undoes each. Gives one that succeeded along a new path, to go on from.
    pub(super) fn explore(&mut self, call: &Call, fixed_sender: bool) -> Result<Option<Call>, Failure> {
        let mut variants = self.callers(call, fixed_sender);
        // A way in that the patch opens shows only when the usual one is shut.
        let stranger = Call { from: self.generator.any_actor(), ..call.clone() };
        for base in [call, &stranger].into_iter().take(if fixed_sender { 1 } else { 2 }) {
            variants.extend(self.across_comparisons(base, 1, fixed_sender));
        }
        variants.extend(self.across_comparisons(call, 0, fixed_sender));

        let mut found = None;
        for mut variant in variants {
            if self.generator.history().iter().any(|past| !past.recoveries.is_empty()) {
                let trace = self.peek(&variant, 0).0;
                let signed = (!trace.succeeded()).then(|| self.generator.with_signature(&variant, &trace));
                variant = signed.flatten().unwrap_or(variant);
            }
            let heard = self.compare(&variant, [None, None], false)?;
            if heard.is_novel && heard.succeeded {
                found = Some(variant);
            }
        }
        if self.tally.late_effect.is_none() && self.plan.compares(call) {
            self.tally.late_effect = self.pair.distant_count(self.plan, call).or_else(|| {
                (0..2).find_map(|side| {
                    let trace = self.peek(call, side).0;
                    self.pair.distant_limit(self.plan, self.generator.history(), call, side, &trace)
                })
            });
        }
        Ok(found)
    }

    /// The call's trace with its comparisons on one version, and the block that it ran in. Nothing changes.
    fn peek(&mut self, call: &Call, side: usize) -> (Trace, salve_evm::Block) {
        let evm = self.chain(side);
        let mark = evm.mark();
        let seen = (call.run_recording(evm, true), evm.block);
        evm.rollback(mark);
        seen
    }

    fn callers(&mut self, call: &Call, fixed_sender: bool) -> Vec<Call> {
        let wallet = Call { as_wallet: true, ..call.clone() };
        let mut variants = vec![wallet.clone().with_callback(Callback::Work)];
        let trace = self.peek(&wallet, 0).0;
        variants.extend((0..3).filter_map(|_| self.generator.with_hostile_wallet(&wallet, &trace)));
        if !fixed_sender {
            variants.extend((0..2).map(|_| Call { from: self.generator.any_actor(), ..call.clone() }));
            // The caller is talked into calling some contract, which makes the call in their transaction.
            variants.push(Call { from: self.generator.any_actor(), origin: Some(call.from), ..wallet.clone() });
        }
        variants.extend([call.clone().after(call.warp + self.generator.duration()), wallet]);
        variants
    }

    /// Calls that turn comparisons round: on the new code those of the patch, and a few others on either.
    fn across_comparisons(&mut self, call: &Call, side: usize, fixed_sender: bool) -> Vec<Call> {
        let (trace, block) = self.peek(call, side);
        let probe = Probe { call, block, fixed_sender, may_wait: true };
        let leaves = self.plan.setting.interface.leaves(&call.data);
        let uneven = &self.plan.setting.dictionary.uneven;
        let is_patched = |comparison: &&Comparison| {
            let is_uneven = |operand| uneven.binary_search(operand).is_ok();
            side == 1 && self.plan.code.pcs.contains(&comparison.pc)
                || is_uneven(&comparison.left)
                || is_uneven(&comparison.right)
        };
        let (mut patched, others): (Vec<&Comparison>, Vec<&Comparison>) =
            trace.comparisons.iter().filter(|comparison| is_telling(comparison, call)).partition(is_patched);

        let generator = &mut self.generator;
        let mut variants = Vec::new();
        for _ in 0..patched.len().min(MAX_CHANGED_COMPARISONS) {
            let comparison = patched.swap_remove(generator.dice.below(patched.len()));
            // The state may not allow the value yet; later calls of this sequence can build it up.
            generator.memory.note(comparison.left.max(comparison.right));
            if let Ok(limit @ 2..=MAX_LENGTH) = usize::try_from(comparison.left.max(comparison.right)) {
                let longer = self
                    .plan
                    .setting
                    .interface
                    .entry_of(&call.data)
                    .resized(&call.data, limit + generator.dice.below(2));
                variants.extend(longer.map(|data| Call { data, ..call.clone() }));
            }
            let nudged = generator.nudge(&probe, &leaves, comparison);
            variants.extend(nudged.or_else(|| generator.guess(&probe, &leaves, comparison)));
        }
        let tries = (0..others.len().min(8)).filter_map(|_| {
            let comparison = generator.dice.pick(&others)?;
            generator.nudge(&probe, &leaves, comparison)
        });
        variants.extend(tries.take(2 - side));
        variants
    }
}
