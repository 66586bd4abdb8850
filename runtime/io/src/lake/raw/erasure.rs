//! What `elt erase` and `retain` record in a manifest of their own.

use std::collections::BTreeSet;

use elt_plan::Column;
use serde::{Deserialize, Serialize};

use super::erased_values::ErasedValues;
use super::file::LandedFile;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Erasure {
    /// From this manifest on, no record with one of these values lands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<ErasedValues>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<RewrittenFile>,
    /// The batches whose files `retain` removes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expired: Vec<u64>,
}

/// A file that takes the place of one in an earlier batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RewrittenFile {
    pub batch: u64,
    /// Its index among the batch's files.
    pub index: usize,
    pub file: LandedFile,
}

/// Adds one manifest's values to those of the earlier ones.
pub fn add_erased(all: &mut Vec<ErasedValues>, new: &ErasedValues) {
    match all.iter_mut().find(|own| (&own.column, &own.salt) == (&new.column, &new.salt)) {
        Some(own) => own.hashes.extend(new.hashes.iter().cloned()),
        None => all.push(new.clone()),
    }
}

/// The hashes of those `texts` that `earlier` lacks. `None` if it has them all.
pub fn new_values(earlier: &[ErasedValues], column: Column, texts: &[String]) -> Option<ErasedValues> {
    let salt = earlier.first().map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), |first| first.salt.clone());
    let mut values = ErasedValues { column, salt, hashes: BTreeSet::new() };
    let is_new = |text: &&String| !earlier.iter().any(|own| own.column == values.column && own.contains(text));
    values.hashes = texts.iter().filter(is_new).map(|text| values.hash(text)).collect();
    (!values.hashes.is_empty()).then_some(values)
}
