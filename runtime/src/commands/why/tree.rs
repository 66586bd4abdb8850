//! Lays out what a backward trace has found, as a list of source rows and as a tree.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use elt_io::base::{Result, Value, counted};
use elt_plan::Node;

use super::context::Context;
use super::report::{LocatedRow, Provenance, SourceRow, TreeBranch, TreeRow};
use super::source_rows::{located_rows, shown_values};
use crate::exec::refresh::Spool;

const DEFAULT_TREE_ROWS: usize = 50;

/// The rows of each node that play a part. The first are those that match the condition.
#[derive(Default)]
pub(super) struct Found(Vec<NodeRows>);

struct NodeRows {
    node: Arc<Node>,
    rows: Spool,
    /// Their numbers, which are higher than those of the nodes before.
    numbers: Range<u32>,
}

/// A `TreeBranch` whose rows are only numbers.
struct Outline {
    node: String,
    rows: Vec<(u32, Vec<Outline>)>,
    omitted: usize,
}

impl Found {
    pub(super) fn add(&mut self, node: Arc<Node>, rows: Spool, numbers: &[u32]) {
        let first = numbers.first().copied().unwrap_or(0);
        if self.0.is_empty() || !numbers.is_empty() {
            self.0.push(NodeRows { node, rows, numbers: first..first + numbers.len() as u32 });
        }
    }

    pub(super) fn report(&self, context: &mut Context, limit: Option<usize>) -> Result<Provenance> {
        let mut sources: Vec<LocatedRow> = Vec::new();
        for NodeRows { node, rows, .. } in self.0.iter().filter(|own| own.node.rule().is_none()) {
            sources.extend(located_rows(&context.tracer, node, rows, context.privacy)?);
        }
        let renamed = context.privacy.hide_file_names(&mut sources);
        sources.sort_by(|left, right| left.source.cmp(&right.source));
        let (mut shown, mut room) = (BTreeSet::new(), limit.unwrap_or(DEFAULT_TREE_ROWS));
        let (node, rows) =
            self.0.first().map(|own| (own.node.name.clone(), own.numbers.clone().collect())).unwrap_or_default();
        let outline = self.outline(context, (node, rows), &mut room, &mut shown);
        let mut values = BTreeMap::<u32, Value>::new();
        for NodeRows { node, rows, .. } in &self.0 {
            values.extend(shown_values(&context.tracer, node, rows, &|row| shown.contains(&row), context.privacy)?);
        }
        values.values_mut().for_each(|row| rename_files(row, &renamed));
        let places = sources.iter().filter(|row| shown.contains(&row.number));
        let tree = filled(outline, &values, &places.map(|row| (row.number, &row.source)).collect());
        let total = sources.len();
        sources.truncate(limit.unwrap_or(total));
        let omitted = total - sources.len();
        if omitted > 0 {
            let rows = counted(total, "source row");
            context.certainty.note(format!("`--limit` has cut the answer to {} of {rows}", sources.len()));
        }
        let sources = sources.into_iter().map(|row| row.source).collect();
        Ok(Provenance { sources, total, omitted, certainty: context.certainty.clone(), tree })
    }

    fn node_of(&self, row: u32) -> Option<&str> {
        let index = self.0.partition_point(|own| own.numbers.end <= row);
        self.0.get(index).filter(|own| own.numbers.contains(&row)).map(|own| own.node.name.as_str())
    }

    /// `room` is the number of rows without inputs that the tree may still get.
    fn outline(
        &self,
        context: &Context,
        (node, numbers): (String, Vec<u32>),
        room: &mut usize,
        shown: &mut BTreeSet<u32>,
    ) -> Outline {
        let mut rows = Vec::new();
        for &row in &numbers {
            if *room == 0 {
                break;
            }
            shown.insert(row);
            let mut inputs = BTreeMap::<&str, Vec<u32>>::new();
            for input in context.tracer.graph.nearest(row, |row| self.node_of(row).is_some()) {
                inputs.entry(self.node_of(input).unwrap_or_default()).or_default().push(input);
            }
            *room -= usize::from(inputs.is_empty());
            // The few rows of one input must not be cut for the many of another.
            let mut inputs = Vec::from_iter(inputs.into_iter().map(|(node, rows)| (node.to_owned(), rows)));
            inputs.sort_by_key(|(_, rows)| rows.len());
            rows.push((row, inputs.into_iter().map(|input| self.outline(context, input, room, shown)).collect()));
        }
        Outline { node, omitted: numbers.len() - rows.len(), rows }
    }
}

/// A step may have copied `_file` into a column.
fn rename_files(row: &mut Value, renamed: &HashMap<String, String>) {
    let Value::Struct(columns) = row else { return };
    for (_, value) in columns {
        if let Value::Text(text) = value
            && let Some(name) = renamed.get(text.as_str())
        {
            text.clone_from(name);
        }
    }
}

fn filled(outline: Outline, values: &BTreeMap<u32, Value>, places: &BTreeMap<u32, &SourceRow>) -> TreeBranch {
    let row = |(row, inputs): (u32, Vec<Outline>)| TreeRow {
        values: values.get(&row).cloned().unwrap_or(Value::Null),
        source: places.get(&row).map(|place| SourceRow::clone(place)),
        inputs: inputs.into_iter().map(|input| filled(input, values, places)).collect(),
    };
    TreeBranch { node: outline.node, rows: outline.rows.into_iter().map(row).collect(), omitted: outline.omitted }
}
