//! The keys of `redact … with hash`. Each process reads them from its own environment.

use std::collections::BTreeMap;

use elt_io::base::{Cause, Result, Settings};
use elt_plan::{Node, Redaction, Text, fingerprint};

#[derive(Debug, thiserror::Error)]
enum HashKeyError {
    #[error("needs a key that is not empty")]
    Empty,
    #[error("an executor has another hash key in {variable} than the run has; start both with the same value")]
    DiffersOnExecutor { variable: String },
}

impl Cause for HashKeyError {}

pub(crate) struct HashKeys {
    rule: String,
    /// By the name of the variable.
    pub(crate) values: BTreeMap<String, String>,
}

impl HashKeys {
    pub(crate) fn read(settings: &Settings, node: &Node) -> Result<HashKeys> {
        let filled = |key: &str| match key {
            "" => Err(HashKeyError::Empty),
            key => Ok(key.to_owned()),
        };
        let mut values = BTreeMap::new();
        for (_, with) in node.rule().into_iter().flat_map(|rule| rule.redactions()) {
            if let Redaction::Hash { secret } = with {
                values.insert(
                    secret.clone(),
                    settings.parse("`hash`", &Text::Secret { secret: secret.clone() }, filled)?,
                );
            }
        }
        Ok(HashKeys { rule: node.name.clone(), values })
    }

    /// Hashes of the keys. They show whether a key has changed, and are safe to store.
    pub(super) fn fingerprints(&self) -> BTreeMap<String, String> {
        self.values.iter().map(|(name, key)| (name.clone(), fingerprint(&(&self.rule, key)))).collect()
    }

    /// Returns the keys, if they are the same as the run's.
    pub(super) fn matching(self, fingerprints: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
        match self.fingerprints().into_iter().find(|(name, own)| fingerprints.get(name) != Some(own)) {
            Some((variable, _)) => Err(HashKeyError::DiffersOnExecutor { variable }.into()),
            None => Ok(self.values),
        }
    }
}
