//! What a plan holds. These types are its JSON format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checks::{Assertion, FreshnessLimit};
use crate::connection::{ForEach, Publish, Selection, Sink, SinkKind, Source, StorageLocation};
use crate::format::Format;
use crate::hidden::{EXTERNAL_COLUMNS, STREAM_COLUMNS, columns_with_each};
use crate::param::Param;
use crate::rejects::Rejects;
use crate::rule::Rule;
use crate::template::Text;
use crate::test::Test;
use crate::types::{Column, Type};

/// The version of the plan's JSON that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pipeline {
    pub format_version: u32,
    pub project: Option<String>,
    pub ledger: Text,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage_url: Option<Text>,
    /// The interpreter of the Python steps, if it is not the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<Text>,
    /// Where branches are stored. By default each zone holds its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branches: Option<StorageLocation>,
    pub params: BTreeMap<String, Param>,
    pub envs: BTreeMap<String, BTreeMap<String, String>>,
    pub zones: BTreeMap<String, Zone>,
    pub sources: BTreeMap<String, Source>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sinks: BTreeMap<String, Sink>,
    /// Every node comes after its dependencies.
    pub nodes: Vec<Node>,
    /// Tests are not deployed, so they are not in the JSON.
    #[serde(skip)]
    pub tests: Vec<Test>,
    /// The names of the nodes that compile errors stop, which `nodes` lacks. They come back once the errors are fixed.
    #[serde(skip)]
    pub stopped: Vec<String>,
    /// If there are compile errors: the name in each `secret(…)` of the project, also of the parts that the plan lacks.
    #[serde(skip)]
    pub written_secrets: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Zone {
    pub tier: Tier,
    #[serde(flatten)]
    pub place: StorageLocation,
    /// Labels, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
    /// Whether its tables have Iceberg metadata beside their Delta logs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub iceberg: bool,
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
pub struct Node {
    /// `source.stream`, `zone.table` or `zone.table->sink`.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    #[serde(flatten)]
    pub kind: NodeKind,
    pub columns: Vec<Column>,
    /// For a table, these columns are unique. A key that was inferred may have nulls, which count as equal.
    pub key: Vec<String>,
    #[serde(flatten)]
    pub schedule: Schedule,
}

/// Whether a run includes a node, and how often it retries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub enabled: bool,
    pub manual: bool,
    pub tags: Vec<String>,
    pub retry: Retry,
}

/// How a transient error, such as a timeout, is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// The number of retries after the first attempt.
    pub times: u32,
    /// If `None`, the pause starts at a second and doubles, up to a minute.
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
    Publish(Publish),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub zone: String,
    pub load: Load,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_each: Option<ForEach>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub freshness: Vec<FreshnessLimit>,
    /// For how many microseconds after its landing a batch stays that no rebuild reads. Without it, all batches stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retain: Option<i64>,
    #[serde(flatten)]
    pub dataset: Dataset,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Load {
    Full,
    Files { changed: Changed },
    Watermark(Watermark),
    Changes,
    State,
}

/// Lengths are in microseconds, or for an integer column in its own unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    pub column: String,
    pub start: Option<Text>,
    pub window: Option<i64>,
    pub lookback: i64,
    /// Whether each run also looks for the keys that the source no longer has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes: bool,
}

impl Load {
    /// The words after `load`, without the options. They cannot change once batches exist.
    pub fn name(&self) -> String {
        match self {
            Load::Full => "full".to_owned(),
            Load::Files { .. } => "files".to_owned(),
            Load::Watermark(watermark) => format!("watermark {}", watermark.column),
            Load::Changes => "changes".to_owned(),
            Load::State => "state".to_owned(),
        }
    }

    /// Whether a batch also says which earlier rows it replaces or deletes, so that readers see the source's current rows.
    pub fn has_current_rows(&self) -> bool {
        matches!(self, Load::Changes | Load::Watermark(Watermark { deletes: true, .. }))
    }
}

/// What a changed file does to its earlier version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Changed {
    Replace,
    Add,
}

/// What a stream or an external takes from its source, and how that is read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dataset {
    #[serde(flatten)]
    pub selection: Selection,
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

impl Pipeline {
    /// Whether the order of a table's rows shows. A table has none, but a file that is published from it does.
    pub fn publishes_in_order(&self, node: &Node) -> bool {
        let is_file = |publish: &Publish| {
            self.sinks.get(&publish.sink).is_some_and(|sink| matches!(sink.kind, SinkKind::Files(_)))
        };
        let mut publishes = self.nodes.iter().filter_map(Node::publish).filter(|publish| publish.rule == node.name);
        // The sink of a stopped publish is not known for sure, so it counts as one of files.
        let is_own = |name: &String| name.split_once("->").is_some_and(|(rule, _)| rule == node.name);
        node.rule().is_some_and(|rule| rule.is_ordered) && (publishes.any(is_file) || self.stopped.iter().any(is_own))
    }

    /// Whether another node may read this one. A stopped node may read any.
    pub fn may_be_read(&self, node: &Node) -> bool {
        !self.stopped.is_empty() || self.nodes.iter().any(|other| other.inputs().contains(&node.name))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }
}

/// Splits `zone.table.column` into the node and the column. A column's name may contain more dots.
pub fn split_column(path: &str) -> Option<(&str, &str)> {
    let (second, _) = path.match_indices('.').nth(1)?;
    Some((&path[..second], &path[second + 1..]))
}

impl Node {
    /// Whether a reader can find out which of its rows have changed. A full extract or an external only replaces them.
    pub fn has_known_changes(&self) -> bool {
        match &self.kind {
            NodeKind::Stream(stream) => stream.load != Load::Full,
            NodeKind::External(_) | NodeKind::Publish(_) => false,
            NodeKind::L1(_) | NodeKind::L2(_) => true,
        }
    }

    /// Whether it is a stream that rules read as they read a table. See `Load::has_current_rows`.
    pub fn has_current_rows(&self) -> bool {
        matches!(&self.kind, NodeKind::Stream(stream) if stream.load.has_current_rows())
    }

    /// Its source or zone, and its own name there.
    pub fn name_parts(&self) -> (&str, &str) {
        self.name.split_once('.').unwrap_or(("", &self.name))
    }

    pub fn rule(&self) -> Option<&Rule> {
        match &self.kind {
            NodeKind::L1(rule) | NodeKind::L2(rule) => Some(rule),
            NodeKind::Stream(_) | NodeKind::External(_) | NodeKind::Publish(_) => None,
        }
    }

    pub fn dataset(&self) -> Option<&Dataset> {
        match &self.kind {
            NodeKind::Stream(Stream { dataset, .. }) | NodeKind::External(dataset) => Some(dataset),
            NodeKind::L1(_) | NodeKind::L2(_) | NodeKind::Publish(_) => None,
        }
    }

    pub fn publish(&self) -> Option<&Publish> {
        if let NodeKind::Publish(publish) = &self.kind { Some(publish) } else { None }
    }

    pub fn for_each(&self) -> Option<&ForEach> {
        if let NodeKind::Stream(stream) = &self.kind { stream.for_each.as_ref() } else { None }
    }

    /// Whether it is a database's table that is read in place, and so may have changed at any time.
    pub fn is_live(&self) -> bool {
        matches!(&self.kind, NodeKind::External(dataset) if !matches!(dataset.selection, Selection::Files { .. }))
    }

    /// Whether it has a folder in a zone.
    pub fn is_stored(&self) -> bool {
        matches!(self.kind, NodeKind::Stream(_) | NodeKind::L1(_) | NodeKind::L2(_))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The sets of columns that are proved to be unique. An empty one means that there is at most one row.
    pub fn proved_keys(&self) -> impl Iterator<Item = &[String]> {
        let own = Some(&self.key).filter(|key| !key.is_empty() && (self.rule().is_some() || self.has_current_rows()));
        own.into_iter().chain(self.rule().into_iter().flat_map(|rule| &rule.other_keys)).map(Vec::as_slice)
    }

    pub fn is_unique_by(&self, columns: &[String]) -> bool {
        self.proved_keys().any(|key| key.iter().all(|part| columns.contains(part)))
    }

    pub fn inputs(&self) -> &[String] {
        match &self.kind {
            NodeKind::L1(rule) | NodeKind::L2(rule) => &rule.inputs,
            NodeKind::Publish(publish) => std::slice::from_ref(&publish.rule),
            NodeKind::Stream(_) | NodeKind::External(_) => {
                self.for_each().map_or(&[], |each| std::slice::from_ref(&each.node))
            }
        }
    }

    pub fn assertions(&self) -> &[Assertion] {
        self.rule().map_or(&[], |rule| &rule.assertions)
    }

    /// The nodes that must run before it: its inputs, and then those that only its assertions read.
    pub fn dependencies(&self) -> Vec<&String> {
        let mut all = Vec::from_iter(self.inputs());
        for name in self.assertions().iter().flat_map(|assertion| &assertion.inputs) {
            if !all.contains(&name) {
                all.push(name);
            }
        }
        all
    }

    pub fn hidden_columns(&self) -> &'static [(&'static str, Type)] {
        match self.kind {
            NodeKind::Stream(_) => self.for_each().map_or(STREAM_COLUMNS, |each| columns_with_each(&each.data_type)),
            NodeKind::External(_) => EXTERNAL_COLUMNS,
            NodeKind::L1(_) | NodeKind::L2(_) | NodeKind::Publish(_) => &[],
        }
    }

    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            NodeKind::Stream(_) => "stream",
            NodeKind::External(_) => "external",
            NodeKind::L1(_) => "l1",
            NodeKind::L2(_) => "l2",
            NodeKind::Publish(_) => "publish",
        }
    }
}
