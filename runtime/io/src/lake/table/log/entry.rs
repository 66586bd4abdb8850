//! One entry of a Delta log: its actions as JSON lines, and the checks that it is complete.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use deltalake_core::DeltaResult;
use deltalake_core::kernel::transaction::CommitData;
use deltalake_core::kernel::{Action, Add, Metadata, Protocol, Remove};
use deltalake_core::protocol::DeltaOperation;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use crate::base::{Result, clock};
use crate::lake::table::data_file::DataFile;
use crate::lake::table::properties::{ROWS_PROPERTY, STATE_PROPERTY, property};
use crate::storage::{File, checksum_text};

/// A key in `commitInfo`, which is the first line of our entries. Its value is the checksum of the other lines.
const CHECKSUM: &str = "eltChecksum";

/// A key in `commitInfo`. It marks an entry that replaces damaged files, or rows that another writer had changed.
const REPAIRS: &str = "eltRepairs";

/// What `elt erase` leaves of an entry that is older than its checkpoint.
pub(super) const EMPTIED_ENTRY: &str = r#"{"commitInfo":{"eltErased":true}}"#;

/// The actions of a commit or of a checkpoint.
#[derive(Default)]
pub(crate) struct LogEntry {
    pub(crate) protocol: Option<Protocol>,
    pub(crate) metadata: Option<Metadata>,
    pub(crate) added: Vec<FileAction>,
    pub(crate) removed: Vec<FileAction>,
    info: Value,
}

/// An `add` or a `remove` action. The library's types decode the path, and so lose the way in which it was encoded.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileAction {
    /// URI-encoded. Readers match a `remove` to its `add` by this exact text.
    pub(crate) path: String,
    pub(crate) size: Option<u64>,
    pub(crate) partition_values: Option<BTreeMap<String, Option<String>>>,
    stats: Option<String>,
    data_change: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ActionLine {
    protocol: Option<Protocol>,
    meta_data: Option<Metadata>,
    add: Option<FileAction>,
    remove: Option<FileAction>,
    commit_info: Option<Value>,
}

impl FileAction {
    pub(crate) fn changes_rows(&self) -> bool {
        self.data_change != Some(false)
    }

    pub(crate) fn decoded_path(&self) -> String {
        percent_decode_str(&self.path).decode_utf8_lossy().into_owned()
    }

    /// Also returns whether the file's number of rows is known, since statistics are optional.
    pub(crate) fn into_file(self) -> (DataFile, bool) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct RowCount {
            num_records: u64,
        }
        let count = self.stats.as_deref().and_then(|text| serde_json::from_str::<RowCount>(text).ok());
        let path = self.decoded_path();
        let is_plain = self.path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=/".contains(&byte));
        let values = self.partition_values.into_iter().flatten();
        let file = DataFile {
            path,
            size: self.size.unwrap_or_default(),
            rows: count.as_ref().map_or(0, |count| count.num_records),
            statistics: self.stats,
            // In the Delta protocol, an empty partition value means null.
            partition: values.map(|(name, value)| (name, value.filter(|value| !value.is_empty()))).collect(),
            logged_path: (!is_plain).then_some(self.path),
        };
        (file, count.is_some())
    }
}

impl LogEntry {
    /// Returns `None` if the file does not exist, or has been emptied.
    pub(crate) async fn read(file: &File) -> Result<Option<LogEntry>> {
        let Some(bytes) = file.read().await?.filter(|bytes| bytes != EMPTIED_ENTRY) else { return Ok(None) };
        let text = bytes.trim_ascii();
        if text.is_empty() {
            return Err(file.damaged("it is empty"));
        }
        let entry = LogEntry::parse(text).ok_or_else(|| file.damaged("it is cut short, or is not Delta's JSON"))?;
        let actions = memchr::memchr(b'\n', text).map_or(&[][..], |end| &text[end + 1..]);
        match entry.info[CHECKSUM].as_str() {
            Some(stated) if stated != checksum_text(actions) => Err(file.mismatched()),
            None if entry.is_truncated_without_checksum(&bytes) => Err(file.damaged("it is cut short")),
            _ => Ok(Some(entry)),
        }
    }

    pub(super) fn parse(lines: &[u8]) -> Option<LogEntry> {
        let mut entry = LogEntry::default();
        for line in serde_json::Deserializer::from_slice(lines).into_iter::<ActionLine>() {
            let ActionLine { protocol, meta_data, add, remove, commit_info } = line.ok()?;
            (entry.protocol, entry.metadata) = (protocol.or(entry.protocol), meta_data.or(entry.metadata));
            entry.added.extend(add);
            entry.removed.extend(remove);
            entry.info = commit_info.unwrap_or(entry.info);
        }
        Some(entry)
    }

    /// Whether the first release of elt wrote this entry. It wrote no checksum and, unlike other writers, no metrics.
    pub(crate) fn is_first_release(&self) -> bool {
        !self.is_ours()
            && self.info["engineInfo"] == "delta-rs:1.1.5"
            && self.info["operationMetrics"].is_null()
            && (self.info["operation"] == "WRITE" || self.info["operation"] == "OPTIMIZE")
    }

    /// In milliseconds since 1970.
    pub(crate) fn timestamp(&self) -> Option<u64> {
        self.info["timestamp"].as_u64()
    }

    /// The first release ended an entry without a newline, so a final newline means that lines are missing.
    fn is_truncated_without_checksum(&self, bytes: &[u8]) -> bool {
        // Only a table's first commit, which has the protocol, sets `elt.rows` without a file.
        let needs_files = self.protocol.is_none()
            && self.metadata.as_ref().is_none_or(|own| property(own, ROWS_PROPERTY) == property(own, STATE_PROPERTY));
        self.is_first_release()
            && (bytes.ends_with(b"\n") || needs_files && self.added.is_empty() && self.removed.is_empty())
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.info[CHECKSUM].is_string()
    }

    pub(crate) fn repairs(&self) -> bool {
        self.info[REPAIRS] == true
    }

    pub(crate) fn changes_rows(&self) -> bool {
        self.added.iter().chain(&self.removed).any(FileAction::changes_rows)
    }
}

/// An entry that is about to be written.
pub(crate) struct NewEntry<'a> {
    pub(crate) operation: DeltaOperation,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) metadata: Metadata,
    pub(crate) removed: &'a [DataFile],
    pub(crate) added: &'a [DataFile],
    /// False if the added files have the same rows as the removed ones.
    pub(crate) changes_rows: bool,
    pub(crate) repairs: bool,
}

impl NewEntry<'_> {
    pub(crate) fn encode(&self) -> DeltaResult<Bytes> {
        let (now, data_change) = (clock() / 1000, self.changes_rows);
        let mut lines = Vec::new();
        if let Some(protocol) = &self.protocol {
            lines.push(serde_json::to_string(&Action::Protocol(protocol.clone()))?);
        }
        lines.push(serde_json::to_string(&Action::Metadata(self.metadata.clone()))?);
        for file in self.removed {
            let mut action = serde_json::to_value(Action::Remove(Remove {
                path: file.path.clone(),
                size: Some(file.size.cast_signed()),
                deletion_timestamp: Some(now),
                data_change,
                extended_file_metadata: Some(true),
                partition_values: Some(file.partition.clone().into_iter().collect()),
                ..Remove::default()
            }))?;
            if let Some(path) = &file.logged_path {
                action["remove"]["path"] = path.as_str().into();
            }
            lines.push(action.to_string());
        }
        for file in self.added {
            lines.push(serde_json::to_string(&Action::Add(Add {
                path: file.path.clone(),
                size: file.size.cast_signed(),
                modification_time: now,
                data_change,
                stats: file.statistics.clone(),
                partition_values: file.partition.clone().into_iter().collect(),
                ..Add::default()
            }))?);
        }
        let actions = lines.join("\n");
        let mut info = HashMap::from([(CHECKSUM.to_owned(), Value::from(checksum_text(actions.as_bytes())))]);
        info.extend(self.repairs.then(|| (REPAIRS.to_owned(), Value::from(true))));
        let info = CommitData::new(Vec::new(), self.operation.clone(), info, Vec::new()).get_bytes()?;
        Ok([&info[..], b"\n", actions.as_bytes()].concat().into())
    }
}
