//! Converts records to a chunk: every column is converted, and each record with an invalid value becomes a reject.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use arrow::datatypes::SchemaRef;
use elt_plan::{Column, ValueNotation, arrow_schema};

use super::column::{TypedColumn, reject_nulls};
use super::new_names::suggest_new_names;
use super::nodes::{fit_nodes, record_error};
use super::select::{PathMatch, select_values};
use super::target::{ColumnTarget, ValueOrigin};
use super::undeclared::DeclaredPaths;
use crate::connect::format::error::ReadError;
use crate::connect::format::interface::{Chunk, PieceOptions};
use crate::connect::format::reject::{Reject, RejectReason};
use crate::connect::format::tree::{NodeId, Tree};

/// The declared columns of a stream, prepared once and shared by all the pieces of its files.
#[derive(Debug)]
pub(in crate::connect::format) struct RowTyper {
    pub(in crate::connect::format) columns: Vec<ColumnTarget>,
    schema: SchemaRef,
    pub(super) declared: DeclaredPaths,
}

/// The reason for each rejected record, by its index.
pub(in crate::connect::format) type RejectedRows = BTreeMap<usize, RejectReason>;

impl RowTyper {
    pub(in crate::connect::format) fn new(
        columns: &[Column],
        origin: ValueOrigin,
        notation: &ValueNotation,
    ) -> RowTyper {
        let targets: Vec<ColumnTarget> =
            columns.iter().map(|column| ColumnTarget::new(column, origin, notation)).collect();
        let mut declared = DeclaredPaths::default();
        targets.iter().for_each(|target| declared.add_by_every_name(target));
        RowTyper { columns: targets, schema: arrow_schema(columns, &[]), declared }
    }

    /// Converts the records of a tree. Each column finds its value by its path.
    pub(in crate::connect::format) fn type_records(
        &self,
        tree: &Tree,
        wanted: PieceOptions,
    ) -> Result<Chunk, ReadError> {
        if let Some(found) = wanted.undeclared {
            tree.records.iter().for_each(|record| self.search_undeclared(tree, record.node, found));
        }
        let records: Vec<PathMatch> = tree.records.iter().map(|record| PathMatch::One(record.node)).collect();
        let values = select_values(tree, &records, &self.columns);
        let mut chunk = self.type_values(tree, &values, wanted.lines)?;
        suggest_new_names(&self.columns, tree, &values, &mut chunk.rejects);
        Ok(chunk)
    }

    /// Adds the paths of a record's fields that no column reads to `found`.
    pub(in crate::connect::format) fn search_undeclared(
        &self,
        tree: &Tree,
        record: NodeId,
        found: &mut BTreeSet<String>,
    ) {
        self.declared.search_tree(tree, record, "", found);
    }

    /// Joins the declared columns, all of whose values fit.
    pub(in crate::connect::format) fn rows(&self, columns: Vec<ArrayRef>) -> Result<RecordBatch, ReadError> {
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    /// Converts the records of a tree, for a caller that has already found each column's values.
    pub(in crate::connect::format) fn type_values(
        &self,
        tree: &Tree,
        values: &[Vec<PathMatch>],
        with_lines: bool,
    ) -> Result<Chunk, ReadError> {
        let rejected = tree.records.iter().enumerate().filter_map(|(row, record)| {
            Some((row, RejectReason::Record(record_error(tree, record.node, &self.columns)?)))
        });
        let columns = self.columns.iter().zip(values).map(|(target, values)| fit_nodes(target, tree, values));
        let (line, text) = (|row: usize| tree.records[row].line, |row: usize| tree.span(tree.records[row].text).into());
        self.assemble(columns.collect::<Result<_, _>>()?, rejected.collect(), with_lines, line, text)
    }

    /// Joins converted columns into a chunk. A reject names the first column that failed. `line` and `text` return the
    /// line and the text of the record with a given index.
    pub(in crate::connect::format) fn assemble(
        &self,
        columns: Vec<TypedColumn>,
        mut rejected: RejectedRows,
        with_lines: bool,
        line: impl Fn(usize) -> u64,
        text: impl Fn(usize) -> String,
    ) -> Result<Chunk, ReadError> {
        let mut arrays = Vec::new();
        for (target, fitted) in self.columns.iter().zip(columns) {
            let TypedColumn { array, invalid } = reject_nulls(target, fitted, None);
            for (row, message) in invalid {
                rejected
                    .entry(row)
                    .or_insert_with(|| RejectReason::Value { column: target.column.name.clone(), message });
            }
            arrays.push(array);
        }
        let count = arrays.first().map_or(0, |array| array.len());
        if !rejected.is_empty() {
            let good = BooleanArray::from(BooleanBuffer::collect_bool(count, |row| !rejected.contains_key(&row)));
            arrays = arrays.iter().map(|array| filter(array, &good)).collect::<Result<_, _>>()?;
        }
        let good_rows = (0..count).take_while(|_| with_lines).filter(|row| !rejected.contains_key(row));
        let lines = good_rows.map(|row| line(row).cast_signed()).collect();
        let reject = |(position, reason)| Reject { position, line: line(position), reason, record: text(position) };
        let rows = self.rows(arrays)?;
        Ok(Chunk { rejects: rejected.into_iter().map(reject).collect(), ..Chunk::of_rows(rows, lines) })
    }
}
