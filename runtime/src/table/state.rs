//! What a table was built from. It lies beside the data, so the ledger is never needed to decide anything.

use std::collections::BTreeMap;

use elt_compiler::internal::{Type, fingerprint};
use object_store::PutMode;
use serde::{Deserialize, Serialize};

use super::DataFile;
use crate::error::Result;
use crate::store::{File, Folder};

const FORMAT_VERSION: u32 = 1;

/// Raised by a release in which the same text and bytes give other rows, so that its runs rebuild and do not append.
const SEMANTICS: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableState {
    format_version: u32,
    pub(crate) semantics: u32,
    /// Makes each commit's state unlike any other's.
    commit: String,
    /// The rule's, from the plan.
    pub(crate) fingerprint: String,
    /// A hash of the value of each param that the rule uses.
    pub(crate) params: BTreeMap<String, String>,
    /// A hash of each key that the rule hashes with.
    pub(crate) secrets: BTreeMap<String, String>,
    pub(crate) inputs: BTreeMap<String, Position>,
    /// The rule's rejects so far among the rows of tables, which count as one batch however they are read.
    pub(crate) rejected: u64,
    pub(crate) kept: Vec<DataFile>,
    pub(crate) past: Option<Past>,
}

/// For a table that holds a past which raw cannot give back: what must not change, and how far it has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Past {
    /// Hashes of what tells rows apart, and of how they are redacted.
    pub(crate) key: String,
    pub(crate) redaction: String,
    /// Of every column that it ever had.
    pub(crate) types: BTreeMap<String, Type>,
    /// The latest load time, in microseconds.
    pub(crate) time: i64,
    /// The date of the last snapshot, in days.
    pub(crate) period: Option<i32>,
}

impl Position {
    /// Its batches or files.
    pub(crate) fn count(&self) -> usize {
        match self {
            Position::Stream { batches: count, .. } | Position::Table { files: count, .. } => *count,
            Position::External { .. } => 1,
        }
    }
}

/// How far a table has read one input. `settings` is a hash of how the input's files are read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Position {
    /// The number of batches that count, and a hash of them in their order.
    Stream { batches: usize, digest: String, settings: String },
    /// A hash of the files' names, sizes and versions.
    External { digest: String, settings: String },
    /// `digest` is a hash of the names of its files.
    Table { id: String, version: u64, state: String, files: usize, digest: String },
}

impl TableState {
    pub(crate) fn new(fingerprint: String, inputs: BTreeMap<String, Position>) -> TableState {
        let (params, secrets, rejected, kept, past) = Default::default();
        let commit = uuid::Uuid::new_v4().to_string();
        TableState {
            format_version: FORMAT_VERSION,
            semantics: SEMANTICS,
            commit,
            fingerprint,
            params,
            secrets,
            inputs,
            rejected,
            kept,
            past,
        }
    }

    /// `None` if the file is gone, which only costs a rebuild.
    pub(super) async fn read(table: &Folder, hash: &str) -> Result<Option<TableState>> {
        file(table, hash)?.read_document(FORMAT_VERSION).await
    }

    pub(super) async fn write(&self, table: &Folder) -> Result<(String, File)> {
        let hash = fingerprint(self);
        let file = file(table, &hash)?;
        file.write_document(self, PutMode::Create).await?;
        Ok((hash, file))
    }
}

fn file(table: &Folder, hash: &str) -> Result<File> {
    table.file(&format!("_elt/{hash}.json"))
}
