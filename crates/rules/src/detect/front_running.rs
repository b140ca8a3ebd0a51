//! Transactions that are worth getting ahead of.

use salve_core::{Class, Lane, Severity};
use salve_solidity::model::{BinaryOp, Type};

use super::{Detector, Hit, Rule, hit::name_of, rule::fixture, signature_replay, spot_price};
use crate::analysis::{Change, ContractAnalysis, Entry, Gate, Message, Payment, Step, Taint, Term, TermId, Terms};

pub(super) const DETECTOR: Detector =
    Detector { rules: &[&NO_SLIPPAGE, &COPYABLE, &MOVABLE_TERMS, &APPROVAL_RACE], check };

const NO_SLIPPAGE: Rule = Rule {
    id: "no-slippage-limit",
    class: Class::FrontRunning,
    lane: Lane::Static,
    severity: Severity::Medium,
    summary: "A trade accepts any price.",
    explanation: "A swap's least output is zero, or is quoted from the same pool in the same call, and the result is \
        not checked afterwards. The contract's own curve is judged likewise: a price that each trade moves needs a \
        limit from the caller.",
    story: "A bot buys just before the trade and sells just after it, and keeps the difference.",
    remedy: "Let the caller give the least that they accept, and enforce it.",
    fixture: fixture!("front-running"),
};

const COPYABLE: Rule = Rule {
    id: "copyable-claim",
    class: Class::FrontRunning,
    lane: Lane::Static,
    severity: Severity::High,
    summary: "A secret or a signature pays whoever sends it.",
    explanation: "The proof does not name the caller, and the caller has no earlier commitment of their own. A game \
        whose moves are stored in the clear is graded low.",
    story: "A bot copies the answer from the pending transaction and sends it with a higher fee.",
    remedy: "Commit to a hash of the answer and the caller first, or pay an account that the proof names.",
    fixture: fixture!("front-running"),
};

const MOVABLE_TERMS: Rule = Rule {
    id: "movable-terms",
    class: Class::FrontRunning,
    lane: Lane::Semantic,
    severity: Severity::Medium,
    summary: "The other party can change the price while the buyer's transaction is pending.",
    explanation: "Tokens are pulled from the caller at a stored price, which an account with no role can change at \
        once, and the caller names no limit. A reward that a role can take back at once is graded low.",
    story: "The seller sees the purchase, raises the price to the buyer's whole allowance, and gets in first.",
    remedy: "Take the greatest price as a parameter.",
    fixture: fixture!("front-running"),
};

const APPROVAL_RACE: Rule = Rule {
    id: "approval-race",
    class: Class::FrontRunning,
    lane: Lane::Static,
    severity: Severity::Low,
    summary: "An allowance is replaced without regard to what is left of it.",
    explanation: "ERC-20 itself defines `approve` this way, so it is graded low, and reported only where the token is your own \
        code.",
    story: "The owner lowers an allowance. The spender uses the old one first, and then the new one.",
    remedy: "Have users set the allowance to zero first, or change it by a difference.",
    fixture: fixture!("front-running"),
};

fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    for entry in cx.actions() {
        hits.extend(entry.calls().filter_map(|(step, call)| open_swap(cx, entry, step, call)));
        if entry.gate < Gate::Role {
            hits.extend(
                own_curve(cx, entry)
                    .or_else(|| copyable(cx, entry))
                    .or_else(|| open_move(cx, entry))
                    .or_else(|| approval(cx, entry)),
            );
            hits.extend(entry.payments.iter().filter_map(|payment| movable(cx, entry, payment)));
        }
    }
}

/// The least output that a call names, by the parameter's name in the exchange's interface.
fn least_output(cx: &ContractAnalysis<'_>, call: &Message<'_>) -> Option<TermId> {
    let is_least = |variable: salve_solidity::model::VariableId| {
        let name = cx.model[variable].name.to_lowercase();
        name.contains("min")
            && !name.contains("admin")
            && !name.contains("mint")
            && matches!(cx.model[variable].ty, Type::Uint(_))
    };
    let named =
        call.declaration?.parameters.iter().zip(&call.args).find_map(|(&parameter, &arg)| match &cx.terms[arg] {
            Term::Record(fields) => fields.iter().find(|field| is_least(field.0)).map(|field| field.1),
            _ => is_least(parameter).then_some(arg),
        });
    named.or_else(|| match call.name {
        name if name.starts_with("swapExactTokens") => call.args.get(1).copied(),
        name if name.starts_with("swapExactETH") => call.args.first().copied(),
        _ => None,
    })
}

/// Whether a check compares a value with something that the trade itself cannot move.
fn is_limited<'m>(
    cx: &ContractAnalysis<'m>,
    entry: &Entry<'m>,
    is_outcome: impl Fn(TermId) -> bool,
    is_limit: impl Fn(TermId) -> bool,
) -> bool {
    entry.requires().any(|(_, condition)| cx.compares(condition, &is_outcome, &is_limit))
}

fn open_swap<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>, step: &Step<'m>, call: &Message<'m>) -> Option<Hit> {
    let terms = &cx.terms;
    let least = least_output(cx, call).filter(|_| !call.is_static)?;
    let is_quoted =
        entry.calls().any(|(_, quote)| spot_price::is_quote(quote) && terms.is_made_from(least, quote.result));
    let is_after = |id| {
        terms
            .ingredients(id)
            .into_iter()
            .any(|it| it >= call.result && terms.made_of(it, Taint::RESULT | Taint::HOLDINGS))
    };
    let is_checked = is_limited(cx, entry, is_after, |limit| terms.constant(limit).is_none() && !is_after(limit));
    let why = match least {
        _ if is_checked => return None,
        Terms::ZERO | Terms::ONE => "accepts any output",
        _ if is_quoted => "takes its least output from the pool that it trades on",
        _ => return None,
    };
    Some(Hit::new(&NO_SLIPPAGE, cx, (entry, step), format!("this trade {why}, so a bot can move the price first")))
}

/// A constant-product trade: the amount that comes in is part of the denominator.
fn own_curve<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let terms = &cx.terms;
    let offered = Taint::INPUT | Taint::VALUE;
    let is_curve = |amount| {
        cx.ratios(amount).into_iter().any(|(_, below)| {
            matches!(terms[below], Term::Math(BinaryOp::Add, ..))
                && terms.made_of(below, offered)
                && terms.made_of(below, Taint::STORAGE | Taint::HOLDINGS)
        })
    };
    let payment =
        entry.payments.iter().find(|it| it.is_out() && terms.made_of(it.to, Taint::CHOSEN) && is_curve(it.amount))?;
    let is_bound = |limit| terms.made_of(limit, Taint::INPUT) && !terms.is_made_from(payment.amount, limit);
    let is_protected = is_limited(
        cx,
        entry,
        |side| terms.is_made_from(side, payment.amount) || terms.is_made_from(payment.amount, side),
        is_bound,
    );
    let message = format!("`{}` pays whatever the curve gives, so a bot can move the price first", entry.function.name);
    (!is_protected).then(|| Hit::new(&NO_SLIPPAGE, cx, (entry, &entry.steps[payment.step]), message))
}

fn copyable<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let terms = &cx.terms;
    let function = &entry.function.name;
    if let Some(signed) = signature_replay::signed(cx, entry) {
        let message = format!("`{function}` pays its caller, whom the signature does not name");
        return signed.pays_any_caller().then(|| Hit::new(&COPYABLE, cx, (entry, signed.step), message));
    }
    let is_secret = |id| {
        !matches!(terms[id], Term::Load { .. })
            && terms.made_of(id, Taint::HASH)
            && terms.made_of(id, Taint::INPUT)
            && !terms.made_of(id, Taint::CALLER)
    };
    let is_answer = |other| other != Terms::ZERO && !terms.made_of(other, Taint::CHOSEN);
    let is_voucher = |&place: &TermId| cx.variables(place).next().is_some() && terms.indexes(place).any(is_secret);
    let by_answer = entry.conditions().find(|&(_, it)| {
        cx.compares(it, is_secret, |other| is_answer(other) && !terms.depends_on(other, Taint::CALLER))
    });
    // A voucher is a record under the hash of its code, which has to exist.
    let by_voucher = || {
        entry.requires().find(|&(_, it)| {
            terms
                .places(it)
                .into_iter()
                .filter(is_voucher)
                .any(|place| cx.after(&[(place, Terms::ZERO)], false).truth(it) == Some(false))
        })
    };
    let (check, proof) = by_answer.or_else(by_voucher)?;
    let is_named = |to| terms.enclosing(to).any(|part| terms.mentions(proof, part));
    let paid = entry.payments.iter().find(|it| it.is_out() && terms.made_of(it.to, Taint::CHOSEN) && !is_named(it.to));
    let credited = || {
        entry.writes().find(|&it| {
            (it.value == Terms::SENDER && by_answer.is_some())
                || (cx.change(it).is_credit() && terms.indexed_by(it.place, Taint::SENDER))
        })
    };
    let prize = paid.map(|it| &entry.steps[it.step]).or_else(|| Some(credited()?.step))?;
    let others: Vec<_> =
        entry.needed_for(prize).into_iter().filter(|&it| it != proof && terms.depends_on(it, Taint::CALLER)).collect();
    let message =
        format!("the answer that `{function}` checks is not tied to its caller, so anyone can copy it and be paid");
    let hit = Hit::new(&COPYABLE, cx, (entry, check), message).related_step(
        cx,
        (entry, prize),
        "the caller is rewarded here",
    );
    (cx.gate_of(&others) == Gate::Open && !terms.depends_on(proof, Taint::CALLER)).then_some(hit)
}

/// A bet whose move is stored in the clear and settled against other players' moves.
fn open_move<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let terms = &cx.terms;
    let is_move =
        |value| matches!(terms[value], Term::Input(_)) && matches!(cx.type_of(value), Type::Uint(_) | Type::Enum(_));
    let write = entry.writes().find(|write| {
        matches!(&terms[write.value], Term::Record(fields) if fields.iter().any(|it| it.1 == Terms::SENDER) && fields.iter().any(|it| is_move(it.1)))
    })?;
    let decides_winner =
        entry.payments.iter().filter(|it| it.is_out() && terms.reads(it.to, write.place)).any(|payment| {
            entry
                .branches_to(&entry.steps[payment.step])
                .any(|it| terms.places(it).into_iter().filter(|&it| terms.may_overlap(it, write.place)).count() > 1)
        });
    let message = "this move is stored in the clear, so the next player can pick the one that beats it";
    decides_winner.then(|| Hit::new(&COPYABLE, cx, (entry, write.step), message).severity(Severity::Low))
}

fn movable<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>, payment: &Payment) -> Option<Hit> {
    let terms = &cx.terms;
    let is_charge = payment.from == Terms::SENDER;
    let is_reward = payment.is_out()
        && payment.to == Terms::SENDER
        && terms.place_of(payment.amount).is_some_and(|it| terms.is_single(it));
    let prices = terms
        .ingredients(payment.amount)
        .into_iter()
        .filter(|_| is_charge || is_reward)
        .filter_map(|part| Some((part, terms.place_of(part)?)));
    let (price, setter, write) =
        prices.filter(|it| !terms.indexed_by(it.1, Taint::CALLER)).find_map(|(price, place)| {
            let (setter, write) = cx.writes_to(place).find(|&(setter, write)| {
                let is_edit =
                    terms.key(write.place) == terms.key(place) && !terms.indexed_by(write.place, Taint::STORAGE);
                let is_other_party = if is_charge {
                    setter.gate == Gate::Holder && !cx.takes_payment(setter)
                } else {
                    setter.gate == Gate::Role && !setter.payments.is_empty()
                };
                is_edit
                    && is_other_party
                    && !setter.is(entry)
                    && cx.change(write) == Change::Set
                    && terms.made_of(write.value, Taint::INPUT | Taint::VALUE)
            })?;
            Some((price, setter, write))
        })?;
    if is_limited(
        cx,
        entry,
        |side| terms.is_made_from(side, price),
        |limit| terms.made_of(limit, Taint::INPUT | Taint::VALUE),
    ) {
        return None;
    }
    let message =
        format!("`{}` can change `{}` while this call is pending", setter.function.name, cx.name_of(write.place));
    let mut hit = Hit::new(&MOVABLE_TERMS, cx, (entry, &entry.steps[payment.step]), message).related_step(
        cx,
        (setter, write.step),
        "it is changed here",
    );
    if let Some(taken) = setter.payments.iter().find(|it| it.is_out()) {
        hit = hit.related_step(cx, (setter, &setter.steps[taken.step]), "the old amount is taken back here");
    }
    Some(hit.low_unless(is_charge))
}

fn approval<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let terms = &cx.terms;
    let write = entry.writes().find(|write| {
        entry.function.name == "approve"
            && terms.indexes(write.place).count() == 2
            && matches!(terms[write.value], Term::Input(_))
    })?;

    let hit = Hit::new(
        &APPROVAL_RACE,
        cx,
        (entry, write.step),
        "a spender can use the old allowance just before this replaces it",
    );
    let hit = hit.site(name_of(entry.function)).related_step(cx, (entry, write.step), "it is replaced here");
    (!cx.reads(entry, write.place)).then_some(hit)
}
