//! GitHub, Slack, Discord and incoming webhooks.
