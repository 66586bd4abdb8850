//! Does what the compiler asks for while it traces one rule.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Schema, SchemaRef, UInt32Type};
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{ScalarUDF, TableSource};
use elt_compiler::internal::{
    Derived, Executable, Fate, Goal, Keys, Link, QueryEngine, RuleTrace, Scope, TraceEngine, executable, lower_rule,
};
use elt_io::base::{Error, Rows};
use elt_plan::{Keyed, Node, Rule, Step};
use futures::TryStreamExt;

use super::graph::{Direction, Ending};
use super::input::{TracedInput, findable_columns};
use super::tracer::Tracer;
use crate::exec::engine::{Planner, QueryTables};
use crate::exec::fold::{FoldSchemas, FoldTrace, Timeline};
use crate::exec::read::{Input, Scan, ScanTable};
use crate::exec::refresh::{Spool, among};
use crate::exec::row_checks::RowChecker;

/// One run of a rule, as far as a trace computes it again.
pub(crate) struct RuleTracer<'a> {
    pub(crate) tracer: &'a mut Tracer,
    pub(crate) node: &'a Node,
    pub(crate) rule: &'a Rule,
    pub(crate) inputs: &'a BTreeMap<String, TracedInput>,
    /// The load time of each batch, in the order in which the rule reads them.
    pub(crate) load_times: &'a [i64],
    /// The run's time.
    pub(crate) now: i64,
    /// The keys of its `hash` redactions.
    pub(crate) secrets: &'a BTreeMap<String, String>,
    /// The numbered rows that have been read, each after the name of its input.
    pub(crate) reads: Vec<(String, Spool)>,
    /// The steps whose rows are linked to more rows than they depend on.
    pub(crate) supersets: BTreeSet<usize>,
}

impl RuleTracer<'_> {
    /// Computes some columns of the rows that agree with one of `like` on those. Without `like`, it computes the rows
    /// that are made from the followed ones.
    pub(crate) fn derive(
        &mut self,
        slice: Option<i64>,
        columns: &[String],
        like: Option<&Spool>,
    ) -> elt_io::base::Result<Option<Derived<Spool>>> {
        let (workspace, tables) = (Arc::clone(&self.tracer.workspace), self.tables()?);
        let trace =
            RuleTrace { rule: self.rule, slice, pipeline: &workspace.pipeline, scope: self.scope(&tables), columns };
        let keys = like.map(|rows| Keys { rows: rows.clone(), columns: findable_columns(&rows.schema(), columns) });
        Ok(match keys {
            Some(keys) => trace.backward(keys, self)?,
            None => trace.forward(self)?,
        })
    }

    fn tables(&self) -> elt_io::base::Result<QueryTables> {
        let mut tables = QueryTables::default();
        for (name, input) in self.inputs {
            tables.add(name, input.table(self.tracer, None)?, input.node.hidden_columns());
        }
        Ok(tables)
    }

    fn scope<'t>(&self, tables: &'t QueryTables) -> Scope<'t> {
        Scope { now: Some(self.now), secrets: self.secrets.clone(), ..self.tracer.workspace.scope(tables) }
    }

    fn run(&self, query: &Executable, planner: Planner) -> elt_io::base::Result<Rows> {
        self.tracer.run(query, self.inputs.values().map(|own| own.input.size(0)).sum(), planner)
    }

    /// The positions of the extracts that delete the keys which they lack. One reject in an extract prevents that, so
    /// all its rows must go through the steps.
    fn whole_extracts(&self, keyed: &Keyed) -> elt_io::base::Result<Vec<i64>> {
        let source = self.rule.sources().first().and_then(|name| self.inputs.get(name));
        let source = source.filter(|_| keyed.delete_missing && keyed.by_batch);
        let Some((source, Input::Files(files))) = source.map(|source| (source, &*source.input)) else {
            return Ok(Vec::new());
        };
        let (mut tables, pipeline) = (self.tables()?, &self.tracer.workspace.pipeline);
        let scan = Scan::whole(Arc::clone(files)).at_positions(Arc::clone(&source.positions), 1);
        let table = Arc::new(ScanTable::new(&source.node, vec![scan.clone()]));
        tables.add(&source.node.name, table, source.node.hidden_columns());
        let steps = self.rule.steps.iter().take_while(|step| !matches!(step, Step::Keyed(_))).cloned().collect();
        let rule = Rule { steps, partition_by: Vec::new(), ..self.rule.clone() };
        let plan = lower_rule(&rule, &self.scope(&tables), None).map_err(Error::new)?;
        let checker = Arc::new(RowChecker::new(pipeline, self.node, None));
        let planner = Planner { checker: Some(Arc::clone(&checker)), ..Planner::default() };
        let rows = self.run(&executable(plan, pipeline, Goal::Store)?, planner)?;
        self.tracer.wait(rows.try_for_each(|_| async { Ok(()) }))?;
        let (results, mut whole) = (checker.results(), Vec::new());
        for (batch, &(rows, rejected)) in scan.summary().into_iter().flat_map(|summary| &summary.batches) {
            let position = source.positions.get(*batch).filter(|position| !results.rejects.contains_key(*position));
            whole.extend(position.copied().filter(|_| rejected == 0 && (rows > 0 || keyed.allow_empty)));
        }
        Ok(whole)
    }

    fn ending(&self, fate: Fate, step: usize) -> Ending {
        Ending { fate, rule: self.node.name.clone(), step: Some(step) }
    }
}

impl QueryEngine for RuleTracer<'_> {
    type Rows = Spool;

    fn collect(&mut self, query: &Executable) -> Result<Spool> {
        Ok(self.tracer.collect(self.run(query, Planner::default())?, query.plan().schema().as_arrow())?)
    }

    fn among(&mut self, keys: &Spool, columns: &[usize]) -> Result<ScalarUDF> {
        let (schema, memory) = (keys.schema().project(columns)?, self.tracer.workspace.engine.lookup_memory());
        Ok(self.tracer.wait(among(keys.read_columns(columns), &schema, memory))?)
    }

    fn narrow(
        &mut self,
        table: &str,
        keys: &Spool,
        columns: &[(usize, String)],
    ) -> Result<Option<Arc<dyn TableSource>>> {
        let Some(input) = self.inputs.get(table).filter(|_| !columns.is_empty()) else { return Ok(None) };
        Ok(Some(provider_as_source(input.table(self.tracer, Some((keys, columns)))?)))
    }
}

impl TraceEngine for RuleTracer<'_> {
    fn number(&mut self, query: &Executable) -> Result<Spool> {
        let rows = self.run(query, Planner::default())?;
        Ok(self.tracer.number(rows, query.plan().schema().as_arrow())?)
    }

    fn read(&mut self, name: &str, query: &Executable) -> Result<Spool> {
        let inputs = self.inputs;
        // A function such as `generate_series` is a scan too.
        let Some(input) = inputs.get(name) else { return self.number(query) };
        let rows = self.run(query, Planner::default())?;
        let rows = self.tracer.number(rows, &input.schema())?;
        match (&input.followed, self.tracer.graph.direction) {
            (Some(followed), _) => self.tracer.link_equal(&rows, followed, &input.identity())?,
            (None, Direction::Backward) => self.reads.push((name.to_owned(), rows.clone())),
            (None, Direction::Forward) => {}
        }
        Ok(rows)
    }

    fn link(&mut self, rows: &Spool, [upper, lower]: [usize; 2], link: Link) -> Result<()> {
        if link == Link::Context && self.tracer.graph.direction == Direction::Forward {
            return Ok(());
        }
        let mut batches = rows.read();
        while let Some(batch) = self.tracer.wait(batches.try_next())? {
            let mut pairs = Vec::new();
            for index in 0..batch.num_rows() {
                let sources = numbers_at(batch.column(lower), index);
                for row in numbers_at(batch.column(upper), index) {
                    pairs.extend(sources.iter().map(|source| (*row, *source)));
                }
            }
            self.tracer.graph.link(&pairs)?;
        }
        Ok(())
    }

    fn fold(&mut self, keyed: &Keyed, [input, result]: [SchemaRef; 2], rows: &Spool, step: usize) -> Result<Spool> {
        let workspace = Arc::clone(&self.tracer.workspace);
        let times = if keyed.by_batch { self.load_times.to_vec() } else { Vec::new() };
        let fold = Arc::new(FoldTrace {
            keyed: keyed.clone(),
            schemas: FoldSchemas::new(keyed, &input, result)?,
            timeline: Timeline { times, now: self.now, whole_extracts: self.whole_extracts(keyed)? },
            private: workspace.pipeline.private_columns(self.node),
        });
        let number = rows.schema().fields().last().cloned();
        let typed = Schema::new(Vec::from_iter(input.fields().iter().cloned().chain(number)));
        let rows = self.tracer.collect(rows.read(), &typed)?;
        let (sender, deleted) = mpsc::channel();
        let (schema, context) = (fold.schema(), workspace.engine.plain_session().task_ctx());
        // The receiver outlives the rows, so sending cannot fail.
        let folded = fold.run(rows.read(), context, move |row| sender.send(row).unwrap_or_default())?;
        let folded = self.tracer.number(folded, &schema)?;
        let ending = self.ending(Fate::Deleted, step);
        self.tracer.graph.end(&Vec::from_iter(deleted.try_iter()), ending);
        Ok(folded)
    }

    fn followed(&self, name: &str) -> Option<Keys<Spool>> {
        let input = self.inputs.get(name)?;
        let rows = input.followed.clone()?;
        Some(Keys { columns: findable_columns(&rows.schema(), &input.identity()), rows })
    }

    fn only_followed(&mut self, rows: &Spool) -> Result<Spool> {
        Ok(self.tracer.only(rows, |row| self.tracer.graph.is_reached(row))?)
    }

    fn lose(&mut self, rows: &Spool, fate: Fate, step: usize) -> Result<()> {
        let (rows, ending) = (self.tracer.numbers_of(rows)?, self.ending(fate, step));
        self.tracer.graph.end(&rows, ending);
        Ok(())
    }

    fn note_superset(&mut self, step: usize) {
        self.supersets.insert(step);
    }
}

/// One row's value in a column of numbers, or of lists of them.
fn numbers_at(column: &ArrayRef, row: usize) -> &[u32] {
    match column.as_list_opt::<i32>() {
        _ if column.is_null(row) => &[],
        Some(lists) => {
            let offsets = lists.value_offsets();
            &lists.values().as_primitive::<UInt32Type>().values()[offsets[row] as usize..offsets[row + 1] as usize]
        }
        None => &column.as_primitive::<UInt32Type>().values()[row..=row],
    }
}
