//! A notice in each chat service's format, within its limits, and with no way for its text to mention anyone.

use serde_json::{Value, json};

use super::{Notice, NoticeKind};
use crate::clicks::{Decision, button_id};

/// The services count UTF-16 units at worst.
fn cut(text: &str, limit: usize) -> String {
    if text.encode_utf16().count() <= limit {
        return text.to_owned();
    }
    let mut used = 0;
    let kept = text.chars().take_while(|c| {
        used += c.len_utf16();
        used < limit
    });
    kept.chain(['…']).collect()
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(super) fn slack(notice: &Notice) -> Value {
    // Plain text is never scanned for mentions or links.
    let plain = |text: &str, limit: usize| json!({"type": "plain_text", "text": cut(text, limit), "emoji": false});
    let mut blocks = vec![json!({"type": "header", "text": plain(&notice.title, 150)})];
    if !notice.text.is_empty() {
        blocks.push(json!({"type": "section", "text": plain(&notice.text, 3000)}));
    }
    if let Some(link) = &notice.link {
        let link = json!({"type": "mrkdwn", "text": format!("<{}|Open>", escape(link)), "verbatim": true});
        blocks.push(json!({"type": "section", "text": link}));
    }
    if let Some(pull_request) = &notice.decide {
        let button = |decision: Decision, label: &str, style: &str| {
            let id = button_id(decision, pull_request);
            json!({"type": "button", "action_id": id, "text": plain(label, 75), "style": style})
        };
        let buttons =
            [button(Decision::Approve, "Open pull request", "primary"), button(Decision::Reject, "Reject", "danger")];
        blocks.push(json!({"type": "actions", "elements": buttons}));
    }
    json!({"text": escape(&cut(&notice.title, 150)), "blocks": blocks, "unfurl_links": false})
}

pub(super) fn discord(notice: &Notice) -> Value {
    let literal = |text: &str| -> String {
        let escaped = |c: char| "\\*_~`|<>[]#@".contains(c).then_some('\\').into_iter().chain([c]);
        text.chars().flat_map(escaped).collect()
    };
    let colour = match notice.kind {
        NoticeKind::Anomaly | NoticeKind::RolledBack | NoticeKind::Frozen | NoticeKind::Failed => 0xd9_2d_20,
        NoticeKind::Incident | NoticeKind::ApprovalNeeded | NoticeKind::PullRequestProposed => 0xdc_68_03,
        NoticeKind::PatchReady | NoticeKind::Upgraded | NoticeKind::PullRequestOpened => 0x07_94_55,
    };
    let mut embed = json!({
        "title": cut(&literal(&notice.title), 256),
        "description": cut(&literal(&notice.text), 4096),
        "color": colour,
    });
    if let Some(link) = &notice.link {
        embed["url"] = json!(link);
    }
    let mut message = json!({"embeds": [embed], "allowed_mentions": {"parse": []}});
    if let Some(pull_request) = &notice.decide {
        let button = |decision: Decision, label: &str, style: u8| json!({"type": 2, "custom_id": button_id(decision, pull_request), "label": label, "style": style});
        let buttons = [button(Decision::Approve, "Open pull request", 3), button(Decision::Reject, "Reject", 4)];
        message["components"] = json!([{"type": 1, "components": buttons}]);
    }
    message
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), cases: 32, ..Default::default() })]

        #[test]
        fn text_stays_within_limits_and_mentions_nobody(text in "(<!channel>|<@U1>|@everyone|😀|[a&\n]){1,3000}") {
            let notice = Notice {
                id: "1".into(), kind: NoticeKind::Anomaly, title: text.clone(), text, link: None, decide: None,
            };
            let length = |value: &Value| value.as_str().unwrap().encode_utf16().count();

            let slack = slack(&notice);
            prop_assert!(!slack["text"].as_str().unwrap().contains('<'));
            for (block, limit) in slack["blocks"].as_array().unwrap().iter().zip([150, 3000]) {
                prop_assert_eq!(&block["text"]["type"], "plain_text");
                prop_assert!(length(&block["text"]["text"]) <= limit);
            }
            let discord = discord(&notice);
            prop_assert_eq!(&discord["allowed_mentions"], &json!({"parse": []}));
            prop_assert!(length(&discord["embeds"][0]["title"]) <= 256);
            prop_assert!(length(&discord["embeds"][0]["description"]) <= 4096);
        }
    }
}
