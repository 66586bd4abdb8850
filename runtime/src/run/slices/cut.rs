//! A sliced input, ready to give any one of the slices that are due.
//!
//! A file that few of them can have rows in is read by each of those. All others are read once, into a spool.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{TableType, ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use elt_compiler::internal::{Calendar, Slicing, arrow_schema};
use futures::{StreamExt, TryStreamExt};

use super::spool::Spool;
use crate::engine::{Mode, Planner, Rows};
use crate::error::{Error, Result};
use crate::read::{Input, Progress, Scan};
use crate::table::{Bounds, DataFile, Files};
use crate::workspace::Workspace;

/// Spooling a file costs about as much as reading it this often.
const MOST_READINGS: usize = 3;

pub(super) struct Cut {
    calendar: Calendar,
    overlap: i64,
    column: String,
    schema: SchemaRef,
    /// With the slices that each may have rows for.
    direct: Option<(Files, Vec<RangeInclusive<i64>>)>,
    spool: Spool,
}

pub(in crate::run) struct CutRows {
    pub(in crate::run) table: Arc<dyn TableProvider>,
    pub(in crate::run) rows: u64,
    /// What has to be read for them.
    pub(in crate::run) bytes: u64,
}

impl Cut {
    pub(super) async fn new(
        workspace: &Workspace,
        name: &str,
        input: &Input,
        slicing: &Slicing,
        due: &BTreeSet<i64>,
    ) -> Result<Cut> {
        let (node, column, calendar) = (workspace.node(name)?, slicing.on[name].clone(), slicing.calendar());
        let schema = arrow_schema(&node.columns, node.hidden_columns());
        let (direct, scattered, bytes): (_, Arc<dyn TableProvider>, _) = match input {
            Input::Files(files) => {
                (None, Arc::new(Scan::new(Arc::clone(files), 0, 1, None, Progress::unseen())), input.size(0))
            }
            Input::Table(table) => {
                let field = schema.field_with_name(&column)?;
                let reach = |file: &DataFile| match Bounds::of(file, field) {
                    Some(Bounds(ends)) => {
                        calendar.slices_of(&ends, 0)[0]..=calendar.slices_of(&ends, slicing.overlap)[1]
                    }
                    None => i64::MIN..=i64::MAX,
                };
                let (few, many): (Vec<_>, Vec<_>) = table
                    .files(0)
                    .iter()
                    .cloned()
                    .partition(|file| due.range(reach(file)).nth(MOST_READINGS).is_none());
                let (reaches, bytes) = (few.iter().map(reach).collect(), many.iter().map(|file| file.size).sum());
                (Some((table.table.files(few), reaches)), Arc::new(table.as_planned(node, &many)?), bytes)
            }
        };
        let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let (index, overlap, due) = (schema.index_of(&column)?, slicing.overlap, Arc::new(due.clone()));
        let spool = Spool::fill(
            streams(workspace, scattered, &names, bytes).await?,
            Arc::clone(&schema),
            workspace.engine.memory,
            move |rows| {
                let readers = calendar.readers_of(rows.column(index), overlap).into_iter().enumerate();
                let slices = readers.flat_map(|(row, readers)| readers.map(move |slice| (slice, row)));
                slices.filter(|(slice, _)| due.contains(slice)).collect()
            },
        );
        Ok(Cut { calendar, overlap, column, direct, spool: spool.await?, schema })
    }

    pub(super) fn rows(&self, slice: i64, rows: u64) -> Result<CutRows> {
        let (spooled, mut bytes) = self.spool.part(slice)?;
        let scan = |table: Arc<dyn TableProvider>| LogicalPlanBuilder::scan("slice", provider_as_source(table), None);
        let mut plan = scan(spooled)?;
        if let Some((all, reaches)) = &self.direct {
            let files =
                all.files.iter().zip(reaches).filter(|(_, reach)| reach.contains(&slice)).map(|(file, _)| file.clone());
            let files = Files { folder: all.folder.clone(), files: files.collect() };
            let is_within = self.calendar.holds(
                slice,
                self.overlap,
                &self.column,
                self.schema.field_with_name(&self.column)?.data_type(),
            );
            let within = scan(Arc::new(files.table(&self.schema)?))?.filter(is_within)?;
            plan = match (files.files.is_empty(), bytes) {
                (true, _) => plan,
                (false, 0) => within,
                (false, _) => within.union(plan.build()?)?,
            };
            bytes += files.files.iter().map(|file| file.size).sum::<u64>();
        }
        Ok(CutRows {
            table: Arc::new(Opaque(ViewTable::new(plan.build()?, None), Arc::clone(&self.schema))),
            rows,
            bytes,
        })
    }
}

/// Some columns of a table, in as many streams as are worth having.
pub(super) async fn streams(
    workspace: &Workspace,
    table: Arc<dyn TableProvider>,
    columns: &[String],
    bytes: u64,
) -> Result<Vec<Rows>> {
    let plan = LogicalPlanBuilder::scan("input", provider_as_source(table), None)?
        .project(columns.iter().map(ident))?
        .build()?;
    let session = workspace.engine.session(Mode::for_size(bytes), Planner::default());
    let streams = execute_stream_partitioned(session.create_physical_plan(&plan).await?, session.task_ctx())?;
    Ok(streams.into_iter().map(|rows| workspace.stop.rows(rows.map_err(Error::from).boxed())).collect())
}

/// A view that stays one table in the rule's plan, as the input did when the rule was checked.
#[derive(Debug)]
struct Opaque(ViewTable, SchemaRef);

#[async_trait]
impl TableProvider for Opaque {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.1)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        self.0.scan(session, projection, &[], limit).await
    }
}
