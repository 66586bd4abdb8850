//! Runs queries for a trace, and numbers their rows. It blocks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::catalog::TableProvider;
use elt_compiler::internal::{Executable, ROW_NUMBER, RowSearch};
use elt_io::base::{Error, Result, Rows};
use elt_plan::Node;
use futures::{StreamExt, TryStreamExt, stream};

use super::graph::{Direction, RowGraph};
use crate::exec::engine::{Planner, QueryMode, QueryTables};
use crate::exec::refresh::Spool;
use crate::exec::task::execute_all;
use crate::exec::workspace::Workspace;

pub(crate) struct Tracer {
    pub(crate) workspace: Arc<Workspace>,
    pub(crate) graph: RowGraph,
    /// Whether to use joins that spill to disk.
    low_memory: bool,
}

/// The numbers of numbered rows.
pub(crate) fn numbers(rows: &RecordBatch) -> &[u32] {
    rows.column(rows.num_columns() - 1).as_primitive::<UInt32Type>().values()
}

impl Tracer {
    pub(crate) fn new(workspace: &Arc<Workspace>, direction: Direction, low_memory: bool) -> Tracer {
        let graph = RowGraph::new(direction, workspace.engine.reserve("links between rows"));
        Tracer { workspace: Arc::clone(workspace), graph, low_memory }
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.workspace.cancel.block_on(work)
    }

    /// `bytes` is the size of what the query may read.
    pub(super) fn run(&self, query: &Executable, bytes: u64, planner: Planner) -> Result<Rows> {
        let mode = QueryMode { low_memory: self.low_memory, ..QueryMode::for_size(bytes) };
        self.wait(async {
            Ok(stream::select_all(execute_all(self.workspace.engine.plan(query, mode, planner).await?)?).boxed())
        })
    }

    pub(crate) fn plan_search(&self, node: &Node, table: Arc<dyn TableProvider>, condition: &str) -> Result<RowSearch> {
        let mut tables = QueryTables::default();
        tables.add(&node.name, table, node.hidden_columns());
        RowSearch::plan(&node.name, condition, self.workspace.scope(&tables), &self.workspace.pipeline)
            .map_err(|error| Error::usage(format!("in `--where`: {error}")))
    }

    /// The rows of a node that meet a condition, numbered.
    pub(crate) fn search(
        &mut self,
        node: &Node,
        (table, bytes): (Arc<dyn TableProvider>, u64),
        condition: &str,
    ) -> Result<Spool> {
        let schema = table.schema();
        let rows = self.run(&self.plan_search(node, table, condition)?.query, bytes, Planner::default())?;
        self.number(rows, &schema)
    }

    pub(crate) fn collect(&self, rows: Rows, schema: &Schema) -> Result<Spool> {
        self.wait(Spool::collect(rows, schema, &self.workspace.engine))
    }

    /// The rows of all the parts, which must have the same columns.
    pub(crate) fn concat(&self, parts: &[Spool]) -> Result<Spool> {
        let schema = parts.first().ok_or_else(|| Error::bug("there are no rows to put together"))?.schema();
        self.collect(stream::iter(Vec::from_iter(parts.iter().map(Spool::read))).flatten().boxed(), &schema)
    }

    /// Adds `ROW_NUMBER` to rows, which get the names and the types in `schema`.
    pub(super) fn number(&mut self, rows: Rows, schema: &Schema) -> Result<Spool> {
        let mut next = self.graph.next_number();
        let numbered = move |rows: Result<RecordBatch>| -> Result<RecordBatch> {
            let (rows, first) = (rows?, next);
            // The graph refuses so many rows below.
            next = next.wrapping_add(rows.num_rows() as u32);
            let numbers = (0..rows.num_rows() as u32).map(|row| first.wrapping_add(row));
            let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(numbers));
            Ok(RecordBatch::try_from_iter(rows.columns().iter().cloned().chain([numbers]).map(|column| ("", column)))?)
        };
        let number = Arc::new(Field::new(ROW_NUMBER, DataType::UInt32, false));
        let schema = Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain([number])));
        let rows = self.collect(rows.map(numbered).boxed(), &schema)?;
        self.graph.add_rows(rows.count() as usize)?;
        Ok(rows)
    }

    pub(crate) fn for_each(&self, rows: &Spool, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let mut batches = rows.read();
        while let Some(batch) = self.wait(batches.try_next())? {
            visit(batch)?;
        }
        Ok(())
    }

    pub(crate) fn numbers_of(&self, rows: &Spool) -> Result<Vec<u32>> {
        let mut all = Vec::new();
        self.for_each(rows, |batch| {
            all.extend(numbers(&batch));
            Ok(())
        })?;
        Ok(all)
    }

    /// The numbered rows whose numbers are `wanted`.
    pub(crate) fn only(&self, rows: &Spool, wanted: impl Fn(u32) -> bool) -> Result<Spool> {
        let is_wanted = Vec::from_iter(self.numbers_of(rows)?.into_iter().map(wanted));
        if is_wanted.iter().all(|is_wanted| *is_wanted) {
            return Ok(rows.clone());
        }
        self.collect(elt_io::lake::matching::only(rows.read(), is_wanted.into()), &rows.schema())
    }

    /// The rows that meet a test, which takes them one record batch at a time.
    pub(crate) fn filter(
        &self,
        rows: &Spool,
        test: impl Fn(&RecordBatch) -> Result<BooleanArray> + Send + 'static,
    ) -> Result<Spool> {
        self.collect(filtered(rows.read(), test), &rows.schema())
    }
}

pub(super) fn filtered(
    rows: Rows,
    mut test: impl FnMut(&RecordBatch) -> Result<BooleanArray> + Send + 'static,
) -> Rows {
    rows.map(move |rows| rows.and_then(|rows| Ok(filter_record_batch(&rows, &test(&rows)?)?))).boxed()
}
