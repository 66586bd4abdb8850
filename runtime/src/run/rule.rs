//! A rule's turn: decide, write files, check them, commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::physical_plan::execute_stream_partitioned;
use elt_compiler::internal::{Rule, Step, arrow_schema, fingerprint, lower_rule};

use super::decide::{Work, decide};
use super::job::Job;
use super::key::check_key;
use super::{Action, Counts, Forecast, State};
use crate::engine::{Mode, Tables, rows_filtered};
use crate::error::Result;
use crate::read::{Input, RejectStore, Scan};
use crate::table::{Change, DataFile, ParquetFiles, Table, TableState, write_all};

impl Job {
    /// Each lost race means that another run committed, so this ends.
    pub(super) async fn build(&mut self, rule: &Rule) -> Result<()> {
        let (run, node) = (Arc::clone(&self.run), Arc::clone(&self.node));
        let mut frugal = false;
        for attempt in 1.. {
            // The table comes first: inputs read after it cannot be older than those it was built from.
            let table = Table::open(&run.workspace, &node).await?;
            let stored = table.state().await?;
            let (inputs, changing) = self.open_inputs(rule).await?;
            let value = |name: &String| {
                (
                    name.clone(),
                    fingerprint(&run.workspace.pipeline.params.get(name).map(|param| (&param.data_type, &param.value))),
                )
            };
            let positions = inputs.iter().map(|(name, input)| (name.clone(), input.position())).collect();
            let wanted = TableState::new(rule.fingerprint.clone(), rule.params.iter().map(value).collect(), positions);
            let (work, reason) = match (decide(rule, stored.as_ref(), &wanted, &inputs, run.rebuild), changing) {
                ((Work::Nothing, _), Some(input)) => (Work::Rebuild, format!("`{input}` would change")),
                (decision, _) => decision,
            };
            let action = match work {
                Work::Nothing => {
                    self.report.rows = None;
                    self.conclude(State::Fresh, Action::Skip, reason);
                    break;
                }
                Work::Append(_) => Action::Append,
                Work::Rebuild => Action::Rebuild,
            };
            if self.is_dry() {
                self.forecast(Forecast::Table);
                self.conclude(State::Stale, action, reason);
                break;
            }

            self.conclude(State::Succeeded, action, reason);
            let instance = self.begin(attempt)?;
            self.entry.inputs = serde_json::to_string(&wanted.inputs).ok();
            self.entry.output = Some(table.folder.to_string());
            let added = match self.write(rule, &table, &inputs, work, instance, frugal).await {
                Err(error) if error.is_out_of_memory() && !frugal => {
                    frugal = true;
                    self.entry.error = Some("out of memory; trying again with joins that spill to disk".to_owned());
                    self.end("failed");
                    continue;
                }
                written => written?,
            };
            let inserted = added.iter().map(|file| file.rows).sum();
            let replaces = work == Work::Rebuild;
            let Some(version) = table.commit(Change { columns: &node.columns, replaces, added, state: wanted }).await?
            else {
                self.give_way();
                continue;
            };
            let deleted = table.current.as_ref().filter(|_| replaces).map_or(0, |old| old.rows());
            self.record(Counts { inserted, deleted, ..self.entry.counts.unwrap_or_default() });
            self.entry.table_version = Some(version);
            self.end("succeeded");
            break;
        }
        Ok(())
    }

    /// In a dry run, also gives an input table that would change. It is not opened, and may not exist.
    async fn open_inputs<'r>(&self, rule: &'r Rule) -> Result<(BTreeMap<String, Input>, Option<&'r str>)> {
        let workspace = &self.run.workspace;
        let (mut inputs, mut changing) = (BTreeMap::new(), None);
        for name in &rule.inputs {
            let input = match self.forecast_of(name) {
                None => Input::open(workspace, workspace.node(name)?).await?,
                Some(Forecast::Stream(log)) => Input::from_log(workspace, workspace.node(name)?, &log)?,
                Some(Forecast::Table) => {
                    changing = changing.or(Some(name.as_str()));
                    continue;
                }
            };
            inputs.insert(name.clone(), input);
        }
        Ok((inputs, changing))
    }

    fn record(&mut self, counts: Counts) {
        (self.entry.counts, self.report.rows) = (Some(counts), Some(counts));
    }

    /// Gives the new files once they have passed every check. Otherwise it leaves none.
    async fn write(
        &mut self,
        rule: &Rule,
        table: &Table,
        inputs: &BTreeMap<String, Input>,
        work: Work,
        instance: i64,
        frugal: bool,
    ) -> Result<Vec<DataFile>> {
        let (workspace, node) = (Arc::clone(&self.run.workspace), Arc::clone(&self.node));
        let first_batch = if let Work::Append(first) = work { first } else { 0 };
        let size = |input: &Input| input.size(first_batch);
        let mode = Mode { frugal, ..Mode::for_size(inputs.values().map(size).sum()) };
        let progress = self.announce(inputs.values().filter(|input| matches!(input, Input::Files(_))).map(size).sum());
        let row_wise = matches!(rule.steps.first(), Some(Step::From { .. }));

        let (mut tables, mut scans, mut counts) = (Tables::default(), Vec::new(), Counts::default());
        for (name, input) in inputs {
            match input {
                Input::Table(input) => {
                    counts.read += input.snapshot.rows();
                    tables.add(name, Arc::new(input.as_planned(workspace.node(name)?)?), &[]);
                }
                Input::Files(input) => {
                    let rejects = RejectStore::new(&workspace, &node, instance)?;
                    let scan = Scan::new(
                        Arc::clone(input),
                        first_batch,
                        if row_wise { mode.partitions } else { 1 },
                        Some(rejects),
                        progress.clone(),
                    );
                    tables.add(name, Arc::new(scan.clone()), input.node.hidden_columns());
                    scans.push(scan);
                    self.entry.batch = input.batches.iter().filter_map(|batch| batch.number).max().filter(|_| row_wise);
                }
            }
        }

        let logical = lower_rule(rule, &workspace.scope(&tables)).map_err(crate::Error::new)?;
        let session = workspace.engine.session(mode);
        let physical = session.create_physical_plan(&logical).await?;
        let schema = arrow_schema(&node.columns, &[]);
        let streams = execute_stream_partitioned(Arc::clone(&physical), session.task_ctx())?;
        let written = write_all(streams, &table.folder, &schema, &node.key).await;
        let checked = async {
            let added = written.as_ref().map_err(Clone::clone)?;
            for scan in &scans {
                scan.complete().await?;
            }
            let kept = table.current.iter().filter(|_| work != Work::Rebuild).flat_map(|current| &current.files);
            let files = ParquetFiles::new(schema, &table.folder, kept.chain(added))?;
            if added.is_empty() { Ok(()) } else { check_key(&workspace, &node.key, files).await }
        };
        let checked = checked.await;

        counts.filtered = rows_filtered(physical.as_ref());
        self.report.notes.clear();
        for account in scans.iter().filter_map(Scan::account) {
            counts.read += account.rows;
            counts.rejected += account.rejected;
            self.report.notes.extend(account.notes.iter().cloned());
        }
        // After a failure half-way through a file, its rows are not known.
        if scans.iter().all(|scan| scan.account().is_some()) {
            self.record(counts);
        }
        let added = written?;
        if checked.is_err() {
            table.discard(&added).await?;
        }
        checked.map(|()| added)
    }
}
