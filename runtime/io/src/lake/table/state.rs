//! The state records what a table was built from. It is stored beside the data, so no decision depends on the ledger.

use std::collections::{BTreeMap, BTreeSet};

use elt_plan::{Type, fingerprint};
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::data_file::DataFile;
use super::position::InputPosition;
use super::record::FileChanges;
use crate::base::Result;
use crate::storage::{File, Folder};

const FORMAT_VERSION: u32 = 1;

/// The folder of the kept files, relative to the table's folder.
pub const KEPT: &str = "_elt/kept";

/// The folder of the files of totals, relative to the table's folder.
pub const TOTALS: &str = "_elt/totals";

/// The files with the counts and sums of each of a rule's groupings, by the name that the compiler gives it. Their
/// paths are relative to the table's folder. A grouping with too many small groups has `None`.
pub type TotalsFiles = BTreeMap<String, Option<Vec<DataFile>>>;

/// Raise this in a release that computes other rows from the same rules and data. Its runs then rebuild every table.
const SEMANTICS: u32 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableState {
    format_version: u32,
    pub semantics: u32,
    /// A random id, so that no two commits have the same state.
    commit: String,
    /// The rule's fingerprint in the plan.
    pub fingerprint: String,
    /// A hash of the value of each param that the rule uses.
    pub params: BTreeMap<String, String>,
    /// A hash of each secret key that the rule uses to hash values.
    pub secrets: BTreeMap<String, String>,
    pub inputs: BTreeMap<String, InputPosition>,
    /// For each input that is a stream. Earlier releases did not store this.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub seen: BTreeMap<String, SeenManifests>,
    /// How many rows of input tables the rule has rejected so far. For the reject limit, these rows count as one batch,
    /// even if they were read in several runs.
    pub rejected: u64,
    pub kept: Vec<DataFile>,
    #[serde(rename = "past")]
    pub history: Option<HistoryState>,
    pub slices: Option<SliceState>,
    /// The load time of the newest batch that has reached this table, in microseconds.
    pub loaded_through: Option<i64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub totals: TotalsFiles,
    /// The input columns that no totals may hold, because of their labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    /// For a rule whose steps see other rows than those of its inputs: at most as many as the steps have tested. The
    /// reject limit is a share of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tested: Option<u64>,
    /// The run's time in microseconds, if that was given and is not the clock's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given_time: Option<i64>,
    /// Earlier releases did not store this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<Declared>,
    /// For a branch's table that keeps history: the state of production's table from which it was copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied_from: Option<String>,
    /// The record of the commit that wrote this state. Without one, the commit's own files hold its changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) changes: Option<FileChanges>,
}

/// What the plan said about the table's columns, for a comparison that does not have that plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Declared {
    pub key: Vec<String>,
    pub other_keys: Vec<Vec<String>>,
    /// The columns that have a label, or that the rule redacts.
    pub private: Vec<String>,
}

/// The manifests of one stream that a table has read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenManifests {
    /// A hash of the zone's location as the project writes it, so that moving the project does not change it.
    pub(super) location: String,
    pub(super) count: usize,
    /// A hash of the content of the batches' files. It is the same if the same files are landed again.
    pub(super) content: String,
    /// The load time of the last manifest, in microseconds.
    pub(super) loaded_at: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SliceState {
    /// The path of the file with the slice digests.
    #[serde(rename = "census")]
    pub digests: String,
    /// The slices that have not been updated to those digests yet, as inclusive ranges.
    #[serde(rename = "owed")]
    pub pending: Vec<(i64, i64)>,
    /// The end of the last slice, in microseconds.
    pub end: Option<i64>,
}

impl SliceState {
    pub fn pending(&self) -> BTreeSet<i64> {
        self.pending.iter().flat_map(|&(first, last)| first..=last).collect()
    }

    pub fn with_pending(self, slices: &BTreeSet<i64>) -> SliceState {
        let slices = Vec::from_iter(slices.iter().copied());
        let runs = slices.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run[run.len() - 1]));
        SliceState { pending: runs.collect(), ..self }
    }
}

/// The state of a table that keeps history: what an edit must not change, and the time that the history has reached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryState {
    /// A hash of the rule's key, and a hash of its redaction.
    pub key: String,
    pub redaction: String,
    /// The type of every column that the table has ever had.
    pub types: BTreeMap<String, Type>,
    /// The latest load time, in microseconds.
    pub time: i64,
    /// The date of the last snapshot, in days since 1970.
    pub period: Option<i32>,
}

impl TableState {
    pub fn new(fingerprint: String, inputs: BTreeMap<String, InputPosition>) -> TableState {
        let (params, secrets, rejected, kept, history, slices, loaded_through) = Default::default();
        TableState {
            format_version: FORMAT_VERSION,
            semantics: SEMANTICS,
            commit: String::new(),
            fingerprint,
            params,
            secrets,
            inputs,
            seen: BTreeMap::new(),
            rejected,
            kept,
            history,
            slices,
            loaded_through,
            totals: TotalsFiles::new(),
            withheld: Vec::new(),
            tested: None,
            given_time: None,
            declared: None,
            copied_from: None,
            changes: None,
        }
    }

    pub(super) fn totals_files(&self) -> impl Iterator<Item = &DataFile> {
        self.totals.values().flatten().flatten()
    }

    pub(super) async fn read(table: &Folder, hash: &str) -> Result<TableState> {
        let file = table.file(&state_path(hash))?;
        let mut json: Map<String, Value> = file.read_document(FORMAT_VERSION).await?.ok_or_else(|| file.missing())?;
        // The file's name is the hash of its content. Checking that also covers the first release's states, which have
        // no checksum.
        json.remove("checksum");
        if fingerprint(&json) != hash {
            return Err(file.damaged("it does not match the hash in its name"));
        }
        serde_json::from_value(json.into()).map_err(|_| file.damaged("it is not a table's state"))
    }

    /// Returns the state as it was written, its hash and its file.
    pub(super) async fn write(
        &self,
        table: &Folder,
        changes: Option<FileChanges>,
    ) -> Result<(TableState, String, File)> {
        let state = TableState { commit: uuid::Uuid::new_v4().to_string(), changes, ..self.clone() };
        let hash = fingerprint(&state);
        let file = table.file(&state_path(&hash))?;
        file.write_document(&state, PutMode::Create).await?;
        Ok((state, hash, file))
    }
}

pub(super) fn state_path(hash: &str) -> String {
    format!("_elt/{hash}.json")
}
