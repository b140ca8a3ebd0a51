//! The `[services]` section of `salve.toml`: the contracts and apps that alerts can be about.

use std::collections::BTreeMap;

use alloy_primitives::Address;
use salve_connect::{inbound::Urgency, pulls::Repository};
use secrecy::SecretString;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub repository: Repository,
    pub branch: Option<String>,
    /// The project's folder in the repository.
    #[serde(default)]
    pub folder: String,
    /// What senders call it: a Sentry or Vercel project, a Supabase table, an agent.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// An alert less urgent than this is only recorded.
    #[serde(default = "usual_urgency")]
    pub min_urgency: Urgency,
    /// Open a pull request with no one's approval.
    #[serde(default)]
    pub auto_pr: bool,

    /// The file of a contract, relative to `folder`. With it, the service is a contract.
    pub source: Option<String>,
    pub contract: Option<String>,
    /// Its proxy, once it is deployed.
    pub address: Option<Address>,

    /// Installs an app's dependencies in a fresh clone, before any patch exists. It has the network, and no secrets.
    pub install: Option<String>,
    pub check: Option<String>,
    pub replay: Option<String>,
    pub objective: Option<String>,
    /// The URLs of its vendors' OpenAPI documents or ABIs.
    #[serde(default)]
    pub specs: Vec<String>,
    /// The variable that holds the URL of its PostgreSQL database, to look for slow queries.
    pub database_variable: Option<String>,
    #[serde(skip)]
    pub(super) database_url: Option<SecretString>,
}

fn usual_urgency() -> Urgency {
    Urgency::Medium
}

#[derive(Clone, Debug, Default)]
pub struct Services(BTreeMap<String, Service>);

impl Services {
    pub fn new(mut services: BTreeMap<String, Service>, env: salve_connect::Env<'_>) -> Result<Self, String> {
        for (name, service) in &mut services {
            let wrong = |what: &str| format!("[services.{name}]: {what}");
            if service.address.is_some() && service.source.is_none() {
                return Err(wrong("a contract needs `source`, the path of its Solidity file"));
            }
            let leaves = |path: &String| path.starts_with('/') || path.split('/').any(|part| part == "..");
            if service.source.iter().chain([&service.folder]).any(leaves) {
                return Err(wrong("`folder` and `source` are paths inside the repository"));
            }
            service.folder = service.folder.trim_start_matches("./").trim_matches('/').to_owned();
            if let Some(variable) = &service.database_variable {
                service.database_url =
                    Some(env(variable).ok_or_else(|| wrong(&format!("{variable} is not set")))?.into());
            }
        }
        Ok(Self(services))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Service)> {
        self.0.iter()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Service> {
        self.0.get(name)
    }

    /// Those that any of these names or addresses means.
    pub(super) fn meant_by(&self, subjects: &[String]) -> Vec<(&String, &Service)> {
        let is_meant = |(name, service): &(&String, &Service)| {
            let address = service.address.map(|address| address.to_string());
            let mut names = service.aliases.iter().chain([*name]).chain(&address);
            names.any(|name| subjects.iter().any(|subject| subject.eq_ignore_ascii_case(name)))
        };
        self.iter().filter(is_meant).collect()
    }
}
