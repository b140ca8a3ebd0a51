//! A trigger also fires in a call that a wallet makes while it is being paid.

use salve_evm::{Callback, Evm, Reentry, Trace};
use salve_harness::fuzz::{Allowed, Call, ExtraWrite, Past, Run, Trigger};

use super::Rule;

pub(super) struct Nested(pub(super) Box<dyn Rule>);

impl Nested {
    /// What is allowed because of the inner call, as it would run just before the outer one or just after it.
    fn fired_inside(&self, old: &mut Run<'_>, reentry: &Reentry) -> Vec<Allowed> {
        let Some(wallet) = old.trace.reentries(old.world.target).next().map(|frame| frame.from) else { return Vec::new() };
        let origin = Some(old.call.tx(&old.before).origin);
        let inner = Call { origin, as_wallet: true, ..Call::new(wallet, reentry.to, reentry.data.clone()) };
        let inner = inner.with_value(reentry.value);
        let later: Vec<Past> = old.history.iter().cloned().chain([Past::new(old.call.clone(), old.trace, &old.after)]).collect();
        let mut allowed = Vec::new();
        for (start, history) in [(&old.before, old.history), (&old.after, &later[..])] {
            let (before, mut after) = (start.clone(), start.clone());
            let trace: Trace = inner.run(&mut after);
            allowed.extend(self.0.fired(&mut Run { world: old.world, call: &inner, trace: &trace, history, before, after }));
        }
        let outer = |allowed: Allowed| match allowed {
            Allowed::ActAs { setup, call } => {
                let callback = Callback::Reenter(Reentry { data: call.data, ..reentry.clone() });
                vec![Allowed::ActAs { setup, call: Call { callback, origin: call.origin, ..old.call.clone() } }]
            }
            _ => vec![Allowed::Revert, Allowed::act_as(old.call.clone().with_callback(Callback::Accept))],
        };
        allowed.into_iter().flat_map(outer).collect()
    }
}

impl Trigger for Nested {
    fn prepare(&self, old: &mut Evm) {
        self.0.prepare(old);
    }

    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let mut allowed = self.0.fired(old);
        if let (Callback::Reenter(reentry), false) = (&old.call.callback, allowed.contains(&Allowed::InTurn)) {
            allowed.extend(self.fired_inside(old, reentry));
        }
        allowed
    }

    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        self.0.accepts(old, new)
    }

    fn explains(&self, old: Option<&mut Run<'_>>, write: &ExtraWrite) -> bool {
        self.0.explains(old, write)
    }

    /// Any harm that the rule can measure in this very call.
    fn still_open(&self, new: &mut Run<'_>) -> Option<String> {
        let mark = new.before.mark();
        let mut scene = salve_harness::witness::Scene { world: new.world, evm: &mut new.before, history: new.history };
        let harm = self.0.harm(&mut scene, &super::target::at_once(new.call));
        new.before.rollback(mark);
        harm.map(|harm| harm.text)
    }
}
