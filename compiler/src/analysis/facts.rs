//! What the analysis of a rule needs to know about the nodes that it reads.

use std::fmt;
use std::sync::Arc;

use elt_plan::{Column, IS_CURRENT, Node, VALID_FROM, VALID_TO};

use super::flow::Flow;

/// What the analysis knows about a node, in addition to what the plan stores.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct NodeFacts {
    /// One for each column.
    pub(crate) flows: Vec<Arc<Flow>>,
    /// Keys that are declared but not proved, such as a stream's. They are used only to decide which side of a join
    /// repeats.
    pub(crate) likely_keys: Vec<Vec<String>>,
    /// Whether this node or one upstream has a column with a name that `history` gives.
    pub(crate) has_history_names: bool,
    pub(crate) for_warnings: WarningFacts,
}

pub(crate) fn has_history_names(columns: &[Column]) -> bool {
    columns.iter().any(|column| [VALID_FROM, VALID_TO, IS_CURRENT].contains(&column.name.as_str()))
}

/// What only the warnings use. It proves nothing, and has no effect on the plan.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct WarningFacts {
    pub(crate) repeats: Vec<RepeatedColumns>,
    /// Timestamps that were truncated, or cast from a date.
    pub(crate) truncated: Vec<String>,
    /// Columns that are never null, although their type allows it.
    pub(crate) present: Vec<String>,
    /// Whether this rule or one upstream has a `lookup` or an `expect … references`.
    pub(crate) has_references: bool,
}

/// Columns that describe one thing, such as an order, and stand in several rows, such as its lines.
#[derive(Clone, PartialEq)]
pub(crate) struct RepeatedColumns {
    /// The columns that are the same in all those rows.
    pub(crate) shared: Vec<String>,
    /// Those of them that it is wrong to add up.
    pub(crate) measures: Vec<String>,
    /// Those of them that identify the thing.
    pub(crate) ids: Vec<String>,
    /// Those of them that are part of a key of the thing. Unlike `ids`, these may come from the other side of a join.
    pub(crate) keys: Vec<String>,
    pub(crate) cause: RepeatCause,
    /// Whether a column might tell the rows apart without a key that says so.
    pub(crate) may_be_separated: bool,
}

/// Why a value is repeated. It is displayed as the end of a sentence.
#[derive(Clone, PartialEq)]
pub(crate) struct RepeatCause {
    /// What follows "once for every".
    pub(crate) each: String,
    pub(crate) is_join: bool,
    /// The input that has the repeated values, if an earlier rule made them.
    pub(crate) stored_in: Option<String>,
}

impl RepeatCause {
    pub(crate) fn new(each: String) -> Self {
        RepeatCause { each, is_join: false, stored_in: None }
    }

    pub(crate) fn of_join(tables: &[String]) -> Self {
        let others = if tables.is_empty() { "the other side".to_owned() } else { format!("`{}`", tables.join("`, `")) };
        RepeatCause { is_join: true, ..RepeatCause::new(format!("matching row of {others}")) }
    }
}

impl fmt::Display for RepeatCause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.stored_in {
            Some(table) => write!(formatter, "several times, since `{table}` stores it once for every {}", self.each),
            None => write!(formatter, "once for every {}", self.each),
        }
    }
}

impl NodeFacts {
    /// For a stream or an external.
    pub(crate) fn declared_by(node: &Node) -> NodeFacts {
        let flow = |column: &Column| {
            let mut flow = Flow::default();
            flow.declare(&column.labels);
            Arc::new(flow)
        };
        let likely_keys = Some(node.key.clone()).filter(|key| !key.is_empty()).into_iter().collect();
        NodeFacts {
            flows: node.columns.iter().map(flow).collect(),
            likely_keys,
            has_history_names: has_history_names(&node.columns),
            for_warnings: WarningFacts::default(),
        }
    }
}

pub(crate) trait InputFacts {
    /// The flows among these facts have only their labels.
    fn input(&self, name: &str) -> Option<(&Node, &NodeFacts)>;

    /// Where a column of a node comes from.
    fn flow(&self, node: &str, column: &str) -> Option<&Flow>;
}
