//! The dependencies that hold among the rows of an input.

use datafusion_expr::TableScan;
use elt_plan::{IS_CURRENT, KeyedKind, VALID_FROM, VALID_TO, split_column};

use super::dependencies::Dependency;
use super::relation::{RowFacts, ValueRole, named};
use super::walker::GrainWalker;
use crate::analysis::facts::InputFacts;
use crate::analysis::inspect::table_name;

pub(super) fn walk_scan(walker: &mut GrainWalker, scan: &TableScan) -> RowFacts {
    let (name, schema, inputs) = (table_name(scan), &scan.projected_schema, walker.inputs);
    let Some((node, facts)) = inputs.input(&name) else { return walker.new_relation(schema, Vec::new(), false) };
    let sure = node.proved_keys().map(|key| (key, true));
    let keys: Vec<_> = sure.chain(facts.likely_keys.iter().map(|key| (key.as_slice(), false))).collect();
    let mut relation = walker.new_relation(schema, vec![name], !keys.is_empty());
    for (key, is_sure) in &keys {
        relation.depend(named(&relation, schema, key), vec![relation.row], *is_sure);
    }

    // A table that is built from a `history` usually keeps `valid_from`, `valid_to` and `is_current`, with their
    // meaning.
    let is = |column: &str, wanted: &str| {
        column == wanted || facts.has_history_names && was_named(inputs, &node.name, column, wanted)
    };
    let history = node.rule().and_then(|rule| rule.keyed()).filter(|keyed| keyed.kind == KeyedKind::History);
    let without_time = |(key, _): &(&[String], bool)| {
        let by: Vec<String> = key.iter().filter(|part| !is(part, VALID_FROM)).cloned().collect();
        (by.len() < key.len()).then_some(by)
    };
    let Some(by) = history.map(|keyed| keyed.by.clone()).or_else(|| keys.iter().find_map(without_time)) else {
        return relation;
    };
    let from = named(&relation, schema, &by);
    for (field, column) in schema.fields().iter().zip(&mut relation.columns) {
        // A copy of an earlier history's column proves nothing about the versions in this one.
        let is_sure = history.is_some() && [IS_CURRENT, VALID_TO].contains(&field.name().as_str());
        let current = || Dependency { from: from.clone(), to: vec![relation.row], is_sure };
        if field.name() == IS_CURRENT || field.name() != VALID_TO && is(field.name(), IS_CURRENT) {
            column.role = ValueRole::WhenTrue(current());
        } else if is(field.name(), VALID_TO) {
            column.role = ValueRole::WhenNull(current());
        }
    }
    relation
}

/// Whether a column is called `wanted`, or is a copy of a column with that name.
fn was_named(inputs: &dyn InputFacts, node: &str, column: &str, wanted: &str) -> bool {
    /// Each step back is a search, and in a long chain of wide tables every rule would repeat it.
    const MAX_COPY_DEPTH: usize = 8;
    let earlier = |&(node, column): &(&str, &str)| split_column(inputs.flow(node, column)?.copy_of.as_deref()?);
    std::iter::successors(Some((node, column)), earlier).take(MAX_COPY_DEPTH).any(|(_, name)| name == wanted)
}
