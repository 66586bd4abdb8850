//! What a replay must not show, since its report is read by people who may not read the lake.

use std::collections::HashSet;

use elt_compiler::internal::{Node, Pipeline};

use super::without_rejects;
use crate::run::{Action, NodeReport};

/// Words by which an error is known, and what can be said of it without a value.
const KINDS: [(&str, &str); 7] = [
    (" does not fit ", "a value does not fit its type"),
    (" overflow", "a number overflows"),
    ("header", "a file does not have the declared columns"),
    ("`extra_columns = fail`", "a file has a field that is not declared"),
    ("one batch has several rows", "one batch has a key twice"),
    ("a row has null there", "a column has a null that it may not have"),
    ("`allow empty`", "its input is empty"),
];
const OTHER_KIND: &str = "it cannot read or compute a row";

/// The columns of one side of a change, each as `node.column`, whose values are not shown.
pub(super) struct Hidden(HashSet<String>);

impl Hidden {
    /// Those that it labels, and all that come from one that only the `other` side labels or redacts.
    pub(super) fn of(side: &Pipeline, other: &Pipeline) -> Hidden {
        let (mut labelled, mut exposed) = (HashSet::new(), HashSet::new());
        for node in &side.nodes {
            let twin = other.node(&node.name);
            for column in &node.columns {
                let name = &column.name;
                let is_labelled = |node: &Node| node.column(name).is_some_and(|own| !own.labels.is_empty());
                let redacts = |node: &Node| {
                    node.rule().is_some_and(|rule| rule.redactions().any(|(redacted, _)| redacted == name))
                };
                let origins = node.rule().into_iter().flat_map(|rule| [&rule.lineage.direct, &rule.lineage.indirect]);
                let mut origins = origins.filter_map(|origins| origins.get(name)).flatten();
                let path = format!("{}.{name}", node.name);
                if is_labelled(node) {
                    labelled.insert(path.clone());
                }
                if twin.is_some_and(|twin| is_labelled(twin) && !is_labelled(node) || redacts(twin) && !redacts(node))
                    || origins.any(|origin| exposed.contains(origin))
                {
                    exposed.insert(path);
                }
            }
        }
        Hidden(&labelled | &exposed)
    }

    pub(super) fn has(&self, node: &str, column: &str) -> bool {
        self.0.contains(&format!("{node}.{column}"))
    }

    /// Why a rule failed, in one line and without a value that may be hidden.
    pub(super) fn failure(&self, side: &Pipeline, report: &NodeReport) -> String {
        let line = without_rejects(report.reason.lines().next().unwrap_or_default());
        // Examples of rows follow such a line, which itself quotes none.
        if let Some(heading) = line.strip_suffix(':').filter(|heading| !heading.contains('\'')) {
            return heading.trim_end_matches(", for example for").to_owned();
        }
        let Some(node) = side.node(&report.name) else { return line };
        let inputs = || node.inputs().iter().filter_map(|input| side.node(input));
        let has_input_column = |name: &str| inputs().any(|input| input.column(name).is_some());
        let is_private = node.rule().is_some_and(|rule| !rule.withheld.is_empty())
            || inputs().chain([node]).any(|node| node.columns.iter().any(|column| self.has(&node.name, &column.name)));
        // With no action, it failed before it read a row.
        if report.action == Action::Skip || !is_private {
            return line;
        }
        let kind = match line.split_once("the header has no field `").and_then(|(_, rest)| rest.split_once('`')) {
            Some((name, _)) if has_input_column(name) => format!("a file's header has no field `{name}`"),
            _ => KINDS.iter().find(|(mark, _)| line.contains(mark)).map_or(OTHER_KIND, |(_, kind)| kind).to_owned(),
        };
        format!("{kind}; the error may quote a labelled value, so only `elt run` shows it")
    }
}
