//! Which values a replay must hide, since people without access to the lake read its report.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use elt_plan::{Node, Pipeline, split_column};

/// The columns of one side of a change, each as `node.column`, whose values are not shown.
pub(super) struct HiddenColumns(HashSet<String>);

impl HiddenColumns {
    /// The columns that `side` labels, and all that derive from a column that only the `other` side labels or redacts.
    pub(super) fn of(side: &Pipeline, other: &Pipeline) -> HiddenColumns {
        let (mut labelled, mut exposed) = (HashSet::new(), HashSet::new());
        for node in &side.nodes {
            let counterpart = other.node(&node.name);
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
                if counterpart.is_some_and(|counterpart| {
                    is_labelled(counterpart) && !is_labelled(node) || redacts(counterpart) && !redacts(node)
                }) || origins.any(|origin| exposed.contains(origin))
                {
                    exposed.insert(path);
                }
            }
        }
        HiddenColumns(&labelled | &exposed)
    }

    /// For a comparison with stored tables, whose plan is not known. `private` has the columns that each of them labels
    /// or redacts. It hides those, the columns of streams that they come from, and all that `side` derives from either.
    pub(super) fn with_private(side: &Pipeline, private: &BTreeMap<String, Vec<String>>) -> HiddenColumns {
        let (mut hidden, mut exposed) = (HashSet::new(), HashSet::new());
        let origins = |node: &Node, name: &String| {
            let origins = node.rule().into_iter().flat_map(|rule| [&rule.lineage.direct, &rule.lineage.indirect]);
            Vec::from_iter(origins.filter_map(|origins| origins.get(name)).flatten().cloned())
        };
        let is_in_stream = |path: &String| {
            split_column(path).and_then(|(node, _)| side.node(node)).is_some_and(|node| node.rule().is_none())
        };
        for node in &side.nodes {
            for name in private.get(&node.name).into_iter().flatten() {
                let path = format!("{}.{name}", node.name);
                // The plan's own labels already follow what it derives from a column that it labels too.
                if node.column(name).is_none_or(|column| column.labels.is_empty()) {
                    exposed.extend(origins(node, name).into_iter().filter(is_in_stream).chain([path.clone()]));
                }
                hidden.insert(path);
            }
        }
        for node in &side.nodes {
            for column in &node.columns {
                let path = format!("{}.{}", node.name, column.name);
                if origins(node, &column.name).iter().any(|origin| exposed.contains(origin)) {
                    exposed.insert(path);
                } else if !column.labels.is_empty() {
                    hidden.insert(path);
                }
            }
        }
        HiddenColumns(&hidden | &exposed)
    }

    pub(super) fn has(&self, node: &str, column: &str) -> bool {
        self.0.contains(&format!("{node}.{column}"))
    }

    /// The rules that read or write a hidden column.
    pub(super) fn rules(&self, side: &Pipeline) -> BTreeSet<String> {
        let has_hidden = |node: &Node| node.columns.iter().any(|column| self.has(&node.name, &column.name));
        let handles = |node: &&Node| {
            node.dependencies().into_iter().filter_map(|input| side.node(input)).chain([*node]).any(has_hidden)
        };
        side.nodes.iter().filter(handles).map(|node| node.name.clone()).collect()
    }
}
