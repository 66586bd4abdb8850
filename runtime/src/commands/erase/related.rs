//! Finds the other streams that may have rows about the same people.

use std::collections::{BTreeMap, BTreeSet};

use elt_plan::{EACH, Node, NodeKind, Pipeline, split_column};

use super::report::RelatedStream;

/// Those are the streams with a column of the same name, those that are requested for each of the stream's values, and
/// those whose columns join or choose the rows of a rule that is built from the stream.
pub(super) fn related_streams(
    pipeline: &Pipeline,
    (stream, column): (&Node, &str),
    downstream: &[&Node],
) -> Vec<RelatedStream> {
    let rules = downstream.iter().filter_map(|node| node.rule()).filter(|rule| rule.inputs.len() > 1);
    let used = rules.flat_map(|rule| rule.lineage.rows.iter().chain(rule.lineage.indirect.values().flatten()));
    let (mut pending, mut seen) = (Vec::from_iter(used), BTreeSet::new());
    let mut found = BTreeMap::<&str, BTreeSet<&str>>::new();
    while let Some(path) = pending.pop() {
        let Some((node, name)) = split_column(path).filter(|_| seen.insert(path)) else { continue };
        match pipeline.node(node).map(|node| &node.kind) {
            Some(NodeKind::Stream(_)) => drop(found.entry(node).or_default().insert(name)),
            Some(NodeKind::L1(rule) | NodeKind::L2(rule)) => {
                pending.extend(rule.lineage.direct.get(name).into_iter().flatten())
            }
            _ => {}
        }
    }
    for other in pipeline.nodes.iter().filter(|node| matches!(node.kind, NodeKind::Stream(_))) {
        let each = other.inputs().contains(&stream.name).then_some(EACH);
        for name in other.column(column).map(|own| own.name.as_str()).into_iter().chain(each) {
            found.entry(&other.name).or_default().insert(name);
        }
    }
    found.remove(stream.name.as_str());
    let related = |(name, columns): (&str, BTreeSet<&str>)| RelatedStream {
        name: name.to_owned(),
        columns: columns.into_iter().map(str::to_owned).collect(),
    };
    found.into_iter().map(related).collect()
}
