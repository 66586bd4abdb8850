//! Does what the compiler asks for during a refresh. It blocks, so it must have a thread of its own.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{ScalarUDF, TableSource};
use elt_compiler::internal::{Change, Executable, QueryEngine, QueryRows, RefreshEngine, Replaces, StoredTotals};
use elt_io::base::{Error, Rows};
use elt_io::lake::table::{DataFile, DataFiles, TotalsFiles};
use elt_plan::{Node, WHOLE};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::key_set::among;
use super::spool::Spool;
use crate::exec::engine::{Planner, QueryMode};
use crate::exec::read::Portion;
use crate::exec::row_checks::RowChecker;
use crate::exec::task::execute_all;
use crate::exec::totals::totals_file;
use crate::exec::workspace::Workspace;

/// A file of totals is written again with each refresh, unless it has more rows than this, and more than all the
/// smaller ones together. So no row is written often.
const MAX_SMALL_TOTALS_ROWS: u64 = 32 << 10;

/// Why a refresh was not finished. The rule then reads all of its input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Abandoned {
    TooManyRows,
    ReadsFilesAgain {
        input: String,
    },
    RejectsInOldBatch,
    /// A run over the whole input either fails too, and then has the better message, or is right to succeed.
    Failed,
    Damaged,
    StoredRowsDiffer,
}

impl fmt::Display for Abandoned {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Abandoned::TooManyRows => write!(out, "the change affects so many rows that a refresh would cost more"),
            Abandoned::ReadsFilesAgain { input } => write!(out, "a refresh too would read all of `{input}`"),
            Abandoned::RejectsInOldBatch => write!(out, "the rejects of an earlier batch must be counted again"),
            Abandoned::Failed => write!(out, "a refresh failed on the changed rows"),
            Abandoned::Damaged => write!(out, "a refresh found a damaged file"),
            Abandoned::StoredRowsDiffer => write!(out, "the table lacks a row that a refresh would remove"),
        }
    }
}

pub(crate) struct ChangedInput {
    pub(crate) change: Change<Arc<dyn TableSource>>,
    /// The current files of a table, and its columns. `None` for a stream or an external.
    pub(crate) files: Option<(DataFiles, SchemaRef)>,
    /// The current rows of a stream that is read as a table.
    pub(crate) stream: Option<Portion>,
    /// Whether reading it whole costs about as much as a rebuild.
    pub(crate) is_large: bool,
}

/// All that a refresh finds, apart from the table's new rows.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RefreshOutcome {
    pub(crate) abandoned: Option<Abandoned>,
    /// The rows that were read in order to find the unchanged ones.
    pub(crate) reread: u64,
    /// How many of the removed rows had been rejected.
    pub(crate) rejected_earlier: u64,
    /// For each step that has tested rows, the number of added rows less the number of removed ones.
    pub(crate) tested: Vec<i64>,
    pub(crate) totals: TotalsFiles,
    pub(crate) new_totals: Vec<DataFile>,
    /// The numbers of the stored rows to remove, by their file's number.
    pub(crate) leaving: BTreeMap<usize, Vec<u32>>,
    /// How many of those have the key of a new row.
    pub(crate) updated: u64,
}

pub(crate) struct Refresher {
    pub(crate) workspace: Arc<Workspace>,
    pub(crate) node: Node,
    pub(crate) mode: QueryMode,
    /// Its checker gets the added rows.
    pub(crate) planner: Planner,
    pub(crate) inputs: BTreeMap<String, ChangedInput>,
    pub(crate) stored_totals: TotalsFiles,
    /// The refresh is abandoned if it has to read more unchanged rows than this.
    pub(crate) max_reread: Option<u64>,
    pub(crate) outcome: RefreshOutcome,
}

impl Refresher {
    fn wait<T>(&self, work: impl Future<Output = elt_io::base::Result<T>>) -> Result<T> {
        Ok(tokio::runtime::Handle::current().block_on(self.workspace.cancel.run(work))?)
    }

    fn abandon(&mut self, cause: Abandoned) -> DataFusionError {
        Error::new(self.outcome.abandoned.insert(cause)).into()
    }

    async fn rows(&self, query: &Executable, planner: Planner) -> elt_io::base::Result<Rows> {
        Ok(stream::select_all(execute_all(self.workspace.engine.plan(query, self.mode, planner).await?)?).boxed())
    }

    /// Runs a query, and converts its rows to the types of `schema`.
    pub(crate) fn collect_as(&self, query: &Executable, schema: &Schema) -> Result<Spool> {
        self.wait(async {
            Spool::collect(self.rows(query, self.planner.clone()).await?, schema, &self.workspace.engine).await
        })
    }

    /// Raw has values as they landed, so only an integer column that is read under its own name can skip rows.
    async fn narrow_stream(
        &self,
        stream: &str,
        rows: &Portion,
        keys: &Spool,
        columns: &[(usize, String)],
    ) -> elt_io::base::Result<Option<Arc<dyn TableSource>>> {
        const MAX_KEYS: u64 = 1 << 20;
        let node = self.workspace.node(stream)?;
        let is_plain = |(index, name): &&(usize, String)| {
            node.column(name).is_some_and(|column| column.data_type.is_integer() && column.from.is_none())
                && keys.schema().field(*index).data_type().is_signed_integer()
                && !keys.has_null(*index)
        };
        let Some((index, name)) = columns.iter().find(is_plain).filter(|_| keys.count() <= MAX_KEYS) else {
            return Ok(None);
        };
        let (mut batches, mut values) = (keys.read_columns(&[*index]), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            values.extend(cast(batch.column(0), &DataType::Int64)?.as_primitive::<Int64Type>().values());
        }
        values.sort_unstable();
        let narrowed = rows.narrowed(&self.workspace.catalog.folder_of(node)?, name, &values).await?;
        Ok(Some(provider_as_source(narrowed.open_again(&self.workspace, node, Arc::default())?)))
    }

    fn own_files(&self, files: Vec<DataFile>) -> Result<DataFiles> {
        Ok(DataFiles { folder: self.workspace.catalog.folder_of(&self.node)?, files })
    }
}

impl QueryEngine for Refresher {
    type Rows = Spool;

    fn collect(&mut self, query: &Executable) -> Result<Spool> {
        self.collect_as(query, query.plan().schema().as_arrow())
    }

    fn among(&mut self, keys: &Spool, columns: &[usize]) -> Result<ScalarUDF> {
        let schema = keys.schema().project(columns)?;
        self.wait(among(keys.read_columns(columns), &schema, self.workspace.engine.lookup_memory()))
    }

    fn narrow(
        &mut self,
        table: &str,
        keys: &Spool,
        columns: &[(usize, String)],
    ) -> Result<Option<Arc<dyn TableSource>>> {
        let (files, schema) = match self.inputs.get(table) {
            Some(ChangedInput { files: Some(files), .. }) => files,
            Some(ChangedInput { stream: Some(rows), .. }) => {
                return self.wait(self.narrow_stream(table, rows, keys, columns));
            }
            Some(ChangedInput { is_large: true, .. }) if self.max_reread.is_some() => {
                return Err(self.abandon(Abandoned::ReadsFilesAgain { input: table.to_owned() }));
            }
            _ => return Ok(None),
        };
        let fields = columns.iter().map(|(_, name)| schema.field_with_name(name).cloned());
        let (fields, indices) =
            (fields.collect::<Result<Vec<_>, _>>()?, Vec::from_iter(columns.iter().map(|own| own.0)));
        if fields.is_empty() {
            return Ok(None);
        }
        let found = self.wait(files.that_may_have(&Schema::new(fields), &|| keys.read_columns(&indices)))?;
        Ok(Some(provider_as_source(Arc::new(found.table(schema)?))))
    }
}

impl RefreshEngine for Refresher {
    fn changes(&mut self, input: &str) -> Result<Change<Arc<dyn TableSource>>> {
        Ok(self.inputs.get(input).map(|input| input.change.clone()).unwrap_or_default())
    }

    fn reread(&mut self, query: &Executable) -> Result<Spool> {
        let allowed = self.max_reread.map_or(u64::MAX, |max| max.saturating_sub(self.outcome.reread));
        let spool = self.wait(async {
            // Reading stops at the first record batch that is past the limit.
            let is_within = move |read: &mut u64, rows: elt_io::base::Result<RecordBatch>| {
                let was_within = *read <= allowed;
                *read += rows.as_ref().map_or(0, |rows| rows.num_rows() as u64);
                std::future::ready(was_within.then_some(rows))
            };
            let rows = self.rows(query, self.planner.clone()).await?.scan(0, is_within);
            Spool::collect(rows.boxed(), query.plan().schema().as_arrow(), &self.workspace.engine).await
        })?;
        self.outcome.reread += spool.count();
        if spool.count() > allowed { Err(self.abandon(Abandoned::TooManyRows)) } else { Ok(spool) }
    }

    fn check(&mut self, queries: Change<Executable>) -> Result<Change<Spool>> {
        let (mut tested, mut passing) = (0, Change::default());
        if let Some((query, checker)) = queries.added.zip(self.planner.checker.clone()) {
            passing.added = Some(self.collect(&query)?);
            tested += checker.results().seen_by_last().cast_signed();
        }
        if let Some(query) = queries.removed {
            let checker = Arc::new(RowChecker::new(&self.workspace.pipeline, &self.node, None));
            let planner = Planner { checker: Some(Arc::clone(&checker)), ..self.planner.clone() };
            let schema = query.plan().schema().as_arrow();
            let collect =
                async { Spool::collect(self.rows(&query, planner).await?, schema, &self.workspace.engine).await };
            passing.removed = Some(self.wait(collect)?);
            let results = checker.results();
            tested -= results.seen_by_last().cast_signed();
            self.outcome.rejected_earlier += results.rejects.get(&WHOLE).map_or(0, |own| own.rows.len() as u64);
        }
        self.outcome.tested.push(tested);
        Ok(passing)
    }

    fn unmatched(&mut self, rows: [Spool; 2]) -> Result<[Spool; 2]> {
        self.wait(Spool::unmatched(rows, &self.workspace.engine))
    }

    fn totals(&mut self, name: &str, empty: &Executable) -> Result<StoredTotals> {
        let Some(stored) = self.stored_totals.get(name).cloned() else { return Ok(StoredTotals::Missing) };
        self.outcome.totals.insert(name.to_owned(), stored.clone());
        let Some(stored) = stored else { return Ok(StoredTotals::NotWorthStoring) };
        let fields = empty.plan().schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let [large, small] = split_totals(stored).map(|files| self.own_files(files));
        let source = |files: &DataFiles| {
            (!files.files.is_empty())
                .then(|| files.table(&schema).map(|own| provider_as_source(Arc::new(own))))
                .transpose()
        };
        let (large, small) = (large?, small?);
        let totals = StoredTotals::Stored { large: source(&large)?, small: source(&small)? };
        let input =
            ChangedInput { change: Change::default(), files: Some((large, schema)), stream: None, is_large: false };
        self.inputs.insert(name.to_owned(), input);
        Ok(totals)
    }

    fn store_totals(&mut self, name: &str, rows: &Spool, replaces: Replaces) -> Result<()> {
        let stored = self.stored_totals.get(name).filter(|_| replaces == Replaces::SmallFiles);
        let [mut files, _] = split_totals(stored.cloned().flatten().unwrap_or_default());
        if rows.count() > 0 {
            let file = self.wait(async {
                let mut writer = totals_file(&self.workspace.catalog.folder_of(&self.node)?, &rows.schema())?;
                let mut batches = rows.read();
                while let Some(batch) = batches.try_next().await? {
                    writer.write(&batch).await?;
                }
                writer.close().await
            })?;
            self.outcome.new_totals.push(file.clone());
            files.push(file);
        }
        self.outcome.totals.insert(name.to_owned(), Some(files));
        Ok(())
    }
}

/// The files that stay, and those that are written again.
fn split_totals(mut files: Vec<DataFile>) -> [Vec<DataFile>; 2] {
    files.sort_by_key(|file| std::cmp::Reverse(file.rows));
    let is_large = |&index: &usize| {
        files[index].rows > files[index + 1..].iter().map(|file| file.rows).sum::<u64>().max(MAX_SMALL_TOTALS_ROWS)
    };
    let small = files.split_off((0..files.len()).rfind(is_large).map_or(0, |last| last + 1));
    [files, small]
}
