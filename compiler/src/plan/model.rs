//! What a plan holds. These types are its JSON format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::format::Format;
use super::rule::Rule;
use super::test::Test;
use super::text::Text;
use crate::types::{Column, EXTERNAL_COLUMNS, STREAM_COLUMNS, Type};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pipeline {
    pub format_version: u32,
    pub project: Option<String>,
    pub ledger: Text,
    pub params: BTreeMap<String, Param>,
    pub envs: BTreeMap<String, BTreeMap<String, String>>,
    pub zones: BTreeMap<String, Zone>,
    pub sources: BTreeMap<String, Source>,
    /// Every node comes after its inputs.
    pub nodes: Vec<Node>,
    /// They are no part of what is deployed.
    #[serde(skip)]
    pub tests: Vec<Test>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Param {
    #[serde(rename = "type")]
    pub data_type: Type,
    pub default: Option<String>,
    /// The default, unless another value has been set.
    pub value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Zone {
    pub tier: Tier,
    pub location: Text,
    /// Labels, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Raw,
    Trusted,
    Curated,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    #[serde(flatten)]
    pub kind: SourceKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SourceKind {
    Files { location: Text },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// `source.stream` or `zone.table`.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    #[serde(flatten)]
    pub kind: NodeKind,
    pub columns: Vec<Column>,
    /// A table's is unique. One that is not stated may hold nulls, which count as equal.
    pub key: Vec<String>,
    #[serde(flatten)]
    pub schedule: Schedule,
}

/// Whether a run takes a node up, and how often it tries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub enabled: bool,
    pub manual: bool,
    pub tags: Vec<String>,
    pub retry: Retry,
}

/// What follows a fault that may pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// After the first attempt.
    pub times: u32,
    /// With none, the pause starts at a second and doubles, up to a minute.
    pub pause_ms: Option<u64>,
}

impl Retry {
    pub fn pause(self, earlier_retries: u32) -> std::time::Duration {
        std::time::Duration::from_millis(self.pause_ms.unwrap_or((1_000 << earlier_retries.min(6)).min(60_000)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum NodeKind {
    Stream(Stream),
    External(Dataset),
    L1(Rule),
    L2(Rule),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub zone: String,
    pub load: Load,
    #[serde(flatten)]
    pub dataset: Dataset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Load {
    Full,
    Files { changed: Changed },
}

/// What a changed file does to its earlier version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Changed {
    Replace,
    Add,
}

/// Where a stream's or an external's files are, and how they are read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dataset {
    pub path: Text,
    pub format: Format,
    pub extra_columns: ExtraColumns,
    pub rejects: Rejects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExtraColumns {
    Ignore,
    Fail,
}

/// How many rejects one batch may hold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Rejects {
    Count { limit: u64 },
    Share { percent: f64, sample: Option<u64> },
}

impl Rejects {
    pub fn is_exceeded(self, rejected: u64, rows: u64) -> bool {
        match self {
            Rejects::Count { limit } => rejected > limit,
            // In whole numbers, so that 7 in 100 is not over 7%.
            Rejects::Share { percent, .. } => {
                u128::from(rejected) * 100_000_000_000
                    > u128::from(rows).saturating_mul((percent * 1e9).round() as u128)
            }
        }
    }

    pub fn sample(self) -> Option<u64> {
        if let Rejects::Share { sample: Some(sample @ 1..), .. } = self { Some(sample) } else { None }
    }
}

impl std::fmt::Display for Rejects {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Rejects::Count { limit } => write!(formatter, "{limit}"),
            Rejects::Share { percent, .. } => write!(formatter, "{percent}%"),
        }
    }
}

impl Pipeline {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }
}

/// `node.column` as those two. A node's name has one dot, and a column's may have more.
pub(crate) fn split_column(path: &str) -> Option<(&str, &str)> {
    let (second, _) = path.match_indices('.').nth(1)?;
    Some((&path[..second], &path[second + 1..]))
}

impl Node {
    /// Its source or zone, and its own name there.
    pub fn name_parts(&self) -> (&str, &str) {
        self.name.split_once('.').unwrap_or(("", &self.name))
    }

    pub fn rule(&self) -> Option<&Rule> {
        match &self.kind {
            NodeKind::L1(rule) | NodeKind::L2(rule) => Some(rule),
            NodeKind::Stream(_) | NodeKind::External(_) => None,
        }
    }

    pub fn dataset(&self) -> Option<&Dataset> {
        match &self.kind {
            NodeKind::Stream(Stream { dataset, .. }) | NodeKind::External(dataset) => Some(dataset),
            NodeKind::L1(_) | NodeKind::L2(_) => None,
        }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The sets of columns that are sure to be unique. An empty one means that there is at most one row.
    pub fn proved_keys(&self) -> impl Iterator<Item = &[String]> {
        let own = Some(&self.key).filter(|key| !key.is_empty());
        self.rule().into_iter().flat_map(move |rule| own.into_iter().chain(&rule.other_keys)).map(Vec::as_slice)
    }

    pub fn is_unique_by(&self, columns: &[String]) -> bool {
        self.proved_keys().any(|key| key.iter().all(|part| columns.contains(part)))
    }

    pub fn inputs(&self) -> &[String] {
        self.rule().map_or(&[], |rule| &rule.inputs)
    }

    pub fn hidden_columns(&self) -> &'static [(&'static str, Type)] {
        match self.kind {
            NodeKind::Stream(_) => STREAM_COLUMNS,
            NodeKind::External(_) => EXTERNAL_COLUMNS,
            NodeKind::L1(_) | NodeKind::L2(_) => &[],
        }
    }

    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            NodeKind::Stream(_) => "stream",
            NodeKind::External(_) => "external",
            NodeKind::L1(_) => "l1",
            NodeKind::L2(_) => "l2",
        }
    }
}

/// Names of zones, sources and nodes become folder names, so they are kept plain.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let plain = |character: char| character.is_alphanumeric() || matches!(character, '_' | '-');
    (1..=128).contains(&name.len()) && !name.starts_with(['_', '-']) && name.chars().all(plain)
}

/// The hash of a value's JSON, in hex. Fields that are null, false or empty are left out, so that a
/// later release can add one without making every table stale.
pub fn fingerprint(value: &impl Serialize) -> String {
    fn prune(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(prune),
            Value::Object(fields) => {
                fields.values_mut().for_each(prune);
                fields.retain(|_, field| ![Value::Null, json!(false), json!([]), json!({})].contains(field));
                fields.sort_keys();
            }
            _ => {}
        }
    }
    let mut value = serde_json::to_value(value).unwrap_or_default();
    prune(&mut value);
    blake3::hash(value.to_string().as_bytes()).to_hex()[..32].to_owned()
}

/// One segment of a `path` setting, as a matcher. `*` stops at a folder's end.
pub fn path_glob(pattern: &str) -> Result<globset::GlobMatcher, String> {
    let glob = globset::GlobBuilder::new(pattern).literal_separator(true).backslash_escape(false).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| format!("is not a valid pattern: {}", error.kind()))
}

/// The folder names and the file name of a `path` setting.
pub fn path_segments(path: &str) -> Result<Vec<&str>, String> {
    let segments: Vec<&str> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    if path.starts_with('/') || segments.is_empty() || segments.contains(&"..") {
        return Err("must name files inside the source's `location`".to_owned());
    }
    if path.len() > 1024 || path.matches('{').count() > 16 {
        return Err("is longer than 1,024 bytes or has more than 16 `{`".to_owned());
    }
    segments.iter().try_for_each(|segment| path_glob(segment).map(drop))?;
    Ok(segments)
}

/// Refuses a `location` or `ledger` that is not on this machine's disk.
pub fn local_path(location: &str) -> Result<&str, String> {
    match location.split_once("://") {
        Some((scheme, _)) => Err(format!("is a `{scheme}://` URL, and this version supports only local paths")),
        None if location.is_empty() => Err("is empty".to_owned()),
        None => Ok(location),
    }
}
