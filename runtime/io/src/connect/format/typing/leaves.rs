//! Converts records that all have their values in the same places as one model record, without a `Tree` of each.

use std::collections::BTreeSet;

use arrow::array::ArrayRef;
use elt_plan::{TextReader, Type, ValueSpan};

use super::column::{TypedColumn, null_column, reject_nulls};
use super::nodes::reader_without_checks;
use super::select::{PathMatch, select_values};
use super::target::{ColumnTarget, TargetShape};
use super::typer::RowTyper;
use crate::connect::format::tree::{NodeId, ParsedKind, Tree};

/// The scalar that each column reads in a model record.
pub(in crate::connect::format) struct LeafBinding<'t> {
    typer: &'t RowTyper,
    /// The model's nodes that are read, in order. Each has the kind that its values must have, unless they are null.
    pub(in crate::connect::format) leaves: Vec<(NodeId, ParsedKind)>,
    /// For each column, its node and its reader. `None` if the model lacks the column.
    columns: Vec<Option<(NodeId, &'t TextReader)>>,
}

impl<'t> LeafBinding<'t> {
    /// Returns `None` if a column is not one scalar, or if its place might depend on a record's values.
    pub(in crate::connect::format) fn new(typer: &'t RowTyper, model: &Tree, record: NodeId) -> Option<Self> {
        let (mut leaves, mut columns) = (Vec::new(), Vec::new());
        let places = select_values(model, &[PathMatch::One(record)], &typer.columns);
        for (target, place) in typer.columns.iter().zip(places) {
            let (TargetShape::Scalar(readers), []) = (&target.shape, target.others.as_slice()) else { return None };
            columns.push(match place[..] {
                [PathMatch::Absent] if target.path.len() == 1 => None,
                [PathMatch::One(node)] => {
                    let kind = Some(model.kind(node)).filter(|kind| *kind != ParsedKind::Null);
                    let kind = kind.unwrap_or_else(|| likely_kind(target));
                    leaves.push((node, kind));
                    Some((node, reader_without_checks(target, readers, kind)?))
                }
                _ => return None,
            });
        }
        leaves.sort_by_key(|&(node, _)| node);
        leaves.dedup();
        let has_one_kind = leaves.is_sorted_by(|one, next| one.0 < next.0);
        (has_one_kind && model.kind(record) == ParsedKind::Object).then_some(LeafBinding { typer, leaves, columns })
    }

    /// `spans` has a list for each of the leaves, with a value for each of the `rows`. Also returns the rows that have a
    /// value which does not fit.
    pub(in crate::connect::format) fn convert(
        &self,
        text: &str,
        spans: &[&[ValueSpan]],
        rows: usize,
    ) -> (Vec<ArrayRef>, BTreeSet<usize>) {
        let (mut arrays, mut invalid_rows) = (Vec::new(), BTreeSet::new());
        for (target, column) in self.typer.columns.iter().zip(&self.columns) {
            let fitted = match column {
                Some((node, reader)) => {
                    let (array, invalid) =
                        reader.read_spans(text, spans[self.leaves.partition_point(|own| own.0 < *node)]);
                    TypedColumn { array, invalid }
                }
                None => null_column(target, rows),
            };
            let TypedColumn { array, invalid } = reject_nulls(target, fitted, None);
            invalid_rows.extend(invalid.into_iter().map(|(row, _)| row));
            arrays.push(array);
        }
        (arrays, invalid_rows)
    }
}

fn likely_kind(target: &ColumnTarget) -> ParsedKind {
    match &target.column.data_type {
        Type::Bool => ParsedKind::Bool,
        Type::String(_) | Type::Binary | Type::Time => ParsedKind::String,
        other if other.is_time() => ParsedKind::String,
        _ => ParsedKind::Number,
    }
}
