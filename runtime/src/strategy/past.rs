//! Removes erased rows from a table that keeps history, which no rebuild could do. It records no new version.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch, take};
use arrow::datatypes::{FieldRef, SchemaRef};
use arrow::row::{OwnedRow, RowConverter, Rows as EncodedRows, SortField};
use elt_io::base::{Cause, Result};
use elt_io::lake::table::{DataFiles, FILE_BYTES, FileLayout, Rewrite, Rewritten, Table, TableChange, file_bytes};
use elt_plan::{Column, IS_CURRENT, Keyed, Node, Rule, Type, VALID_FROM, VALID_TO, arrow_schema};
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::fold::KEPT_COLUMNS;
use crate::exec::rewrite::rewrite_without;
use crate::exec::runner::{Executors, TaskRunner};
use crate::exec::workspace::Workspace;

#[derive(Debug, thiserror::Error)]
#[error("it has not been built since it was edited; run `elt run -s {table}`, and then this command again")]
struct NotRebuilt {
    table: String,
}

impl Cause for NotRebuilt {}

/// Returns a bit for each row, set if it is to go. The rows have at least the rule's columns before its keyed step.
pub(crate) type RowTest<'a> = &'a (dyn Fn(&RecordBatch) -> Result<BooleanBuffer> + Sync);

/// Row numbers by file number.
type RowNumbers = BTreeMap<usize, Vec<u32>>;

#[derive(Clone, Copy)]
pub(crate) struct PastErasure<'a> {
    pub(crate) workspace: &'a Arc<Workspace>,
    pub(crate) node: &'a Node,
    pub(crate) rule: &'a Rule,
    pub(crate) is_erased: RowTest<'a>,
}

impl PastErasure<'_> {
    /// Returns the number of rows that it has removed, or in a dry run would remove.
    pub(crate) async fn run(&self, is_dry: bool) -> Result<u64> {
        loop {
            self.workspace.cancel.check()?;
            let mut table = Table::open(&self.workspace.catalog, self.node).await?;
            table.check_state().await?;
            let state = table.state().await?.filter(|state| state.fingerprint == self.rule.fingerprint);
            let mut state = state.ok_or_else(|| NotRebuilt { table: self.node.name.clone() })?;
            let (files, schema) = (table.files(table.live_files().to_vec()), arrow_schema(&self.node.columns, &[]));
            let (numbers, erased) = self.find(&files, &schema, self.is_erased).await?;
            if is_dry {
                return Ok(erased.num_rows() as u64);
            }
            // Totals hold the keys of groups. The next run computes them again.
            state.totals.clear();
            let mut change = table.change(self.node.columns.clone(), self.rule.partition_by.clone(), state)?;
            if let Err(error) = self.write(&table, (numbers, &erased), &mut change).await {
                change.discard().await;
                return Err(error);
            }
            // Even with no row to remove, this commit stops a run that has read the erased rows from committing.
            if table.commit(&change).await?.is_some() {
                return Ok(erased.num_rows() as u64);
            }
            change.discard().await;
        }
    }

    async fn write(&self, table: &Table, found: (RowNumbers, &RecordBatch), change: &mut TableChange) -> Result<()> {
        let (PastErasure { workspace, node, rule, .. }, (mut numbers, erased)) = (*self, found);
        let runner = TaskRunner { workspace, node, executors: &Executors::default() };
        let (files, for_iceberg) = (table.files(table.live_files().to_vec()), workspace.catalog.has_iceberg(node));
        if let Some(keyed) = rule.keyed().filter(|_| rule.snapshot().is_none() && erased.num_rows() > 0) {
            // The other versions of the same keys are written again too, since their times may change.
            let converter = converter(erased, &keyed.by)?;
            let keys: HashSet<OwnedRow> =
                encode(&converter, erased, &keyed.by)?.iter().map(|row| row.owned()).collect();
            let has_key = |rows: &RecordBatch| -> Result<BooleanBuffer> {
                Ok(encode(&converter, rows, &keyed.by)?.iter().map(|row| keys.contains(&row.owned())).collect())
            };
            let versions;
            (numbers, versions) = self.find(&files, erased.schema_ref(), &has_key).await?;
            let staying = remaining_versions(keyed, &versions, &(self.is_erased)(&versions)?)?;
            let layout = FileLayout { for_iceberg, ..FileLayout::of(node) };
            change.added.files = layout.write(vec![stream::iter([Ok(staying)]).boxed()], &table.folder).await?;
        }
        let template = Rewrite {
            columns: node.columns.clone(),
            key: node.key.clone(),
            partition_by: rule.partition_by.clone(),
            file_bytes: file_bytes(node),
            for_iceberg,
            ..Rewrite::default()
        };
        let mut written = Rewritten::default();
        let outcome = rewrite_without(runner, &template, &files.files, &numbers, &mut written).await;
        change.added.files.append(&mut written.files);
        change.removed = numbers.keys().map(|&number| files.files[number].clone()).collect();
        outcome?;

        let (kept, columns) = (table.kept(change.state.kept.clone())?, self.kept_columns());
        let (numbers, _) = self.find(&kept, &arrow_schema(&columns, &[]), self.is_erased).await?;
        let template = Rewrite { kept: true, columns, file_bytes: FILE_BYTES, ..Rewrite::default() };
        let outcome = rewrite_without(runner, &template, &kept.files, &numbers, &mut written).await;
        change.newly_kept.files = written.files;
        let staying = (0..).zip(&kept.files).filter(|(number, _)| !numbers.contains_key(number));
        change.state.kept = staying.map(|(_, file)| file).chain(&change.newly_kept.files).cloned().collect();
        outcome
    }

    fn kept_columns(&self) -> Vec<Column> {
        let own = self.node.columns.iter().filter(|own| ![VALID_FROM, VALID_TO, IS_CURRENT].contains(&&*own.name));
        let own = own.map(|column| Column::new(&column.name, column.data_type.clone(), true));
        let more =
            KEPT_COLUMNS.iter().filter_map(|(name, stored)| Some(Column::new(*name, Type::from_arrow(stored)?, true)));
        own.chain(more).collect()
    }

    /// The rows that pass the test, and their numbers.
    async fn find(
        &self,
        files: &DataFiles,
        schema: &SchemaRef,
        test: RowTest<'_>,
    ) -> Result<(RowNumbers, RecordBatch)> {
        let (session, mut numbers, mut found) = (self.workspace.engine.plain_session(), RowNumbers::new(), Vec::new());
        for number in 0..files.files.len() {
            let (mut batches, mut first) = (self.workspace.cancel.stream(files.read(number, schema, &session)), 0);
            while let Some(rows) = batches.try_next().await? {
                let passes = test(&rows)?;
                if passes.count_set_bits() > 0 {
                    numbers.entry(number).or_default().extend(passes.set_indices().map(|row| (first + row) as u32));
                    found.push(filter_record_batch(&rows, &passes.into())?);
                }
                first += rows.num_rows();
            }
        }
        Ok((numbers, concat_batches(schema, &found)?))
    }
}

fn columns(rows: &RecordBatch, names: &[String]) -> Result<Vec<ArrayRef>> {
    names.iter().map(|name| Ok(Arc::clone(rows.column(rows.schema_ref().index_of(name)?)))).collect()
}

fn converter(rows: &RecordBatch, names: &[String]) -> Result<RowConverter> {
    Ok(RowConverter::new(columns(rows, names)?.iter().map(|own| SortField::new(own.data_type().clone())).collect())?)
}

fn encode(converter: &RowConverter, rows: &RecordBatch, names: &[String]) -> Result<EncodedRows> {
    Ok(converter.convert_columns(&columns(rows, names)?)?)
}

/// A version, as the indices of the stored rows that give its start, its values and its end.
#[derive(Clone, Copy)]
struct Version {
    start: usize,
    values: usize,
    end: usize,
}

/// The versions that the keys would have without the erased ones. The version before an erased one lasts through it,
/// unless a key that the input lacks counts as deleted.
fn remaining_versions(keyed: &Keyed, versions: &RecordBatch, is_erased: &BooleanBuffer) -> Result<RecordBatch> {
    let encoded = |names: &[String]| encode(&converter(versions, names)?, versions, names);
    let (keys, starts, ends) =
        (encoded(&keyed.by)?, encoded(&[VALID_FROM.to_owned()])?, encoded(&[VALID_TO.to_owned()])?);
    let tracked = encoded(&[&keyed.by[..], &keyed.track].concat())?;
    let mut order = Vec::from_iter(0..versions.num_rows());
    order.sort_by_key(|&row| (keys.row(row), starts.row(row)));
    let mut staying = Vec::<Version>::new();
    for row in order {
        let touches =
            |last: &&mut Version| keys.row(last.end) == keys.row(row) && ends.row(last.end) == starts.row(row);
        match (staying.last_mut().filter(touches), is_erased.value(row)) {
            (Some(last), true) if !keyed.delete_missing => last.end = row,
            (_, true) => {}
            (Some(last), false) if last.end != last.values && tracked.row(last.values) == tracked.row(row) => {
                (last.values, last.end) = (row, row);
            }
            (_, false) => staying.push(Version { start: row, values: row, end: row }),
        }
    }
    let column = |(field, column): (&FieldRef, &ArrayRef)| {
        let row = |version: &Version| match field.name().as_str() {
            VALID_FROM => version.start as u32,
            VALID_TO | IS_CURRENT => version.end as u32,
            _ => version.values as u32,
        };
        take(column, &UInt32Array::from_iter_values(staying.iter().map(row)), None)
    };
    let all = versions.schema_ref().fields().iter().zip(versions.columns()).map(column);
    Ok(RecordBatch::try_new(versions.schema(), all.collect::<Result<_, _>>()?)?)
}
