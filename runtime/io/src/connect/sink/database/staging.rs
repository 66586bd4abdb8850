//! Uploads the rows of a change to the temporary staging table, or straight to a new target.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int16Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;

use super::columns::ColumnMapping;
use super::round_trip::check_staged_values;
use super::session::TargetSession;
use super::sql_server::{Warehouse, check_bulk_load};
use super::statements::{self, RowAction, STAGING};
use super::values::{cells_to_send, column_to_copy};
use crate::base::Result;
use crate::connect::database::{Cell, CopyTarget, Dialect};
use crate::connect::sink::change::{Clearing, TargetChange};
use crate::connect::sink::interface::SentRows;
use crate::lake::table::Operation;

/// What is in the staging table.
pub(super) struct StagedRows {
    pub(super) clears: Clearing,
    pub(super) actions: BTreeSet<RowAction>,
    pub(super) counts: SentRows,
}

impl StagedRows {
    fn new(clears: Clearing) -> StagedRows {
        StagedRows { clears, actions: BTreeSet::new(), counts: SentRows::default() }
    }

    /// Counts a batch's rows, and returns the action of each.
    fn add(&mut self, mappings: &[ColumnMapping], batch: &RecordBatch, operations: Vec<Operation>) -> Vec<RowAction> {
        let keys = mappings.iter().zip(batch.columns()).filter(|(mapping, _)| mapping.is_key);
        let keys_with_nulls = Vec::from_iter(keys.filter_map(|(_, column)| column.nulls()));
        let action = |(row, operation)| {
            let action = RowAction { operation, has_null_key: keys_with_nulls.iter().any(|nulls| nulls.is_null(row)) };
            self.actions.insert(action);
            self.counts.read += 1;
            self.counts.inserted += u64::from(operation == Operation::Insert);
            self.counts.updated += u64::from(operation == Operation::Update);
            action
        };
        operations.into_iter().enumerate().map(action).collect()
    }
}

pub(super) fn stage(
    session: &mut TargetSession,
    mappings: &[ColumnMapping],
    change: TargetChange,
) -> Result<StagedRows> {
    let types: Vec<String> =
        mappings.iter().map(|mapping| mapping.sql_type.clone()).chain([RowAction::TYPE.to_owned()]).collect();
    let table = statements::staging_to_fill(&session.sql, mappings);
    let staged = if session.connection.has_copy() {
        copy_change(session, mappings, change, &CopyTarget { table: &table, types: &types, is_new: false })?
    } else {
        read_change(session, mappings, change, |session, batch, rows| match session.sql.dialect {
            Dialect::DuckDb => session.connection.append(STAGING, with_actions(batch, rows)?),
            _ if session.sql.warehouse == Some(Warehouse::Synapse) => {
                check_bulk_load(mappings, rows).and_then(|()| session.connection.insert(&table, &types, rows))
            }
            _ => session.connection.insert(&table, &types, rows),
        })?
    };
    if mappings.iter().any(|mapping| mapping.existing.is_some()) {
        check_staged_values(session, mappings)?;
    }
    Ok(staged)
}

/// Sends all of the table's rows to a target that this transaction has created. Its columns have our own types, so
/// every value reads back unchanged.
pub(super) fn fill_new_target(
    session: &mut TargetSession,
    mappings: &[ColumnMapping],
    change: TargetChange,
) -> Result<SentRows> {
    let types: Vec<String> = mappings.iter().map(|mapping| mapping.sql_type.clone()).collect();
    let table = session.sql.target.clone();
    let sent = if session.connection.has_copy() {
        copy_change(session, mappings, change, &CopyTarget { table: &table, types: &types, is_new: true })?
    } else {
        read_change(session, mappings, change, |session, _, rows| {
            rows.iter_mut().for_each(|row| row.truncate(mappings.len()));
            session.connection.insert(&table, &types, rows)
        })?
    };
    Ok(sent.counts)
}

/// As `read_change`, for a connection that takes whole columns. Only the staging table gets the actions.
fn copy_change(
    session: &mut TargetSession,
    mappings: &[ColumnMapping],
    TargetChange { clears, mut rows }: TargetChange,
    target: &CopyTarget,
) -> Result<StagedRows> {
    let (mut staged, cancel) = (StagedRows::new(clears), session.cancel);
    let mut batches = std::iter::from_fn(|| cancel.block_on(rows.try_next()).transpose()).map(|next| {
        let (batch, operations) = next?;
        let actions = staged.add(mappings, &batch, operations).into_iter().map(|action| action.number() as i16);
        let actions = (!target.is_new).then(|| Ok(Arc::new(Int16Array::from_iter_values(actions)) as ArrayRef));
        let columns = mappings.iter().zip(batch.columns()).map(|(mapping, column)| column_to_copy(mapping, column));
        columns.chain(actions).collect()
    });
    session.connection.copy(target, &mut batches)?;
    Ok(staged)
}

/// The batch with one more column, from the last cell of each row.
fn with_actions(batch: &RecordBatch, rows: &[Vec<Cell>]) -> Result<RecordBatch> {
    let action =
        |row: &Vec<Cell>| if let Some(&Cell::Integer(number)) = row.last() { i16::try_from(number).ok() } else { None };
    let (mut fields, mut columns) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
    fields.push(Field::new(RowAction::COLUMN, DataType::Int16, true).into());
    columns.push(Arc::new(Int16Array::from_iter(rows.iter().map(action))));
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

/// Checks the change's values, and passes each batch to `send` together with its rows for the staging table.
pub(super) fn read_change(
    session: &mut TargetSession,
    mappings: &[ColumnMapping],
    TargetChange { clears, mut rows }: TargetChange,
    mut send: impl FnMut(&mut TargetSession, &RecordBatch, &mut [Vec<Cell>]) -> Result<()>,
) -> Result<StagedRows> {
    let mut staged = StagedRows::new(clears);
    while let Some((batch, operations)) = session.cancel.block_on(rows.try_next())? {
        let mut cell_rows: Vec<Vec<Cell>> = vec![Vec::with_capacity(mappings.len() + 1); batch.num_rows()];
        for (mapping, column) in mappings.iter().zip(batch.columns()) {
            cell_rows
                .iter_mut()
                .zip(cells_to_send(mapping, session.sql.dialect, column)?)
                .for_each(|(row, cell)| row.push(cell));
        }
        for (row, action) in cell_rows.iter_mut().zip(staged.add(mappings, &batch, operations)) {
            row.push(Cell::Integer(action.number()));
        }
        send(session, &batch, &mut cell_rows)?;
    }
    Ok(staged)
}
