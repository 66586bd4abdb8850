//! Runs a rule: asks the strategies for a decision, has the chosen one produce a change, and commits that.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use elt_io::base::{Result, clock, phase};
use elt_io::lake::rejects::{ErasureMark, RejectStore};
use elt_io::lake::table::{Compaction, Table, TableChange, remove_unwanted_iceberg};
use elt_plan::Rule;

use super::adoption::Adoption;
use super::early_start::{self, StartedTooEarly};
use super::job::{InputsErased, Job};
use super::ledger::AttemptStatus;
use super::repair::{OpenTable, open_table};
use super::report::State;
use super::{assertions, parts};
use crate::exec::rewrite::compact;
use crate::exec::runner::TaskRunner;
use crate::strategy::{
    Action, Attempt, Counts, Decision, Forecast, HashKeys, Inputs, Situation, Strategy, Update, decide, produce_change,
    wanted_state,
};

pub(super) async fn run(job: &mut Job, rule: &Rule) -> Result<()> {
    if job.is_dry() {
        let table = update_table(job, rule).await?;
        return assertions::check_stored(job, &table).await;
    }
    let catalog = &job.run.workspace.catalog;
    let is_removed =
        catalog.has_dropped_iceberg(&job.node).await && !remove_unwanted_iceberg(catalog, &job.node).await?.is_empty();
    let updated = update_table(job, rule).await;
    if is_removed {
        job.report.notes.push("its Iceberg metadata was removed, since its zone has no `iceberg = true`".to_owned());
    }
    // Each commit has tried this already. If that failed, Iceberg's readers see old rows, so the node must not succeed.
    let mut table = updated?;
    table.update_iceberg().await?;
    assertions::check_stored(job, &table).await
}

async fn update_table(job: &mut Job, rule: &Rule) -> Result<Table> {
    let (run, mut adoption) = (Arc::clone(&job.run), Adoption::default());
    let table = adopt_or_update(job, rule, &mut adoption).await?;
    if let Some(branch) = &run.adopted {
        adoption.report(branch, job);
    }
    Ok(table)
}

async fn adopt_or_update(job: &mut Job, rule: &Rule, adoption: &mut Adoption) -> Result<Table> {
    let (run, node) = (Arc::clone(&job.run), Arc::clone(&job.node));
    let (workspace, options) = (&run.workspace, &run.options.for_strategies());
    let runner = TaskRunner { workspace, node: &node, executors: &run.executors };
    let hash_keys = match HashKeys::read(&workspace.settings, &node) {
        Err(_) if options.lake_only => None,
        keys => Some(keys?),
    };
    if !job.is_dry() {
        RejectStore::withhold_earlier(&workspace.catalog, &node, &workspace.engine.plain_session()).await?;
    }
    let (mut low_memory, mut parts_done) = (false, BTreeSet::new());
    let (mut damage, mut is_repairing) = (None, false);
    // This repeats once after damage, once after running out of memory, once after an adoption, and whenever
    // another run has committed first.
    loop {
        workspace.cancel.check()?;
        job.assertion_results = None;
        // The table is opened first, so that the inputs cannot be older than those that it was built from.
        let OpenTable { mut table, stored, repair } = phase("open the table", open_table(job, damage.take())).await?;
        let stored = stored.as_ref();
        let inputs = Inputs::open(workspace, (&node, rule), stored, options, Some(&run.forecasts));
        let inputs = &phase("open the inputs", inputs).await?;
        let mut wanted =
            wanted_state((&node, rule), &workspace.settings, workspace.now, inputs, hash_keys.as_ref(), stored);
        wanted.given_time = run.has_given_time.then_some(workspace.now);
        let wanted = &wanted;
        let columns = table.current.as_ref().map(|current| current.columns.as_slice());
        let present = if run.has_given_time { workspace.now } else { clock() };
        let publishes_in_order = workspace.pipeline.publishes_in_order(&node);
        let Decision { strategy, reason } =
            decide(&Situation { rule, publishes_in_order, columns, stored, wanted, inputs, options, present })?;
        let reason = repair.unwrap_or_else(|| reason.to_string());
        let Some(strategy) = strategy else {
            if job.early.is_some() {
                return Err(StartedTooEarly.into());
            }
            job.report.missing_slices.clear();
            if job.report.slices == 0 {
                job.conclude(State::Fresh, Action::Skip, reason);
            }
            return Ok(table);
        };
        let (update, rows) = (Update { runner, rule, options, inputs, stored, wanted }, table.rows());
        let mark = ErasureMark::read(&workspace.catalog, &node).await?;
        if let (Some(branch), Adoption::Undecided) = (&run.adopted, &*adoption) {
            if let Some((change, counts)) = adoption.prepare(branch, job, update, &table).await? {
                if job.undo_if_erased(&mark).await? {
                    change.discard().await;
                    job.end_overtaken();
                } else if commit(job, runner, &mut table, change, counts).await? {
                    *adoption = Adoption::Done;
                    assertions::check_stored(job, &table).await?;
                    job.reset_attempts();
                }
                continue;
            } else if let Adoption::Done = adoption {
                // Only a dry run is done without a commit.
                return Ok(table);
            }
        }
        job.plan(strategy.action(), reason);

        let parts_ended = match strategy.divide(update, &mut table, &parts_done, job).await? {
            Some(parts) => {
                if job.undo_if_erased(&mark).await? {
                    return Err(InputsErased.into());
                }
                Some(parts::run(job, (update, &mark), rows, parts, &mut parts_done).await?)
            }
            None => None,
        };
        match parts_ended {
            Some(true) => return Ok(table),
            Some(false) => continue,
            None => {}
        }
        if job.is_dry() {
            job.forecast(Forecast::Table { only_grows: strategy.action() == Action::Append, rows });
            return Ok(table);
        }
        let produced = produce(job, &*strategy, update, &table, low_memory).await;
        let change = produced.as_ref().ok().map(|(change, _)| change);
        early_start::confirm(job, rule, change, (stored, inputs)).await?;
        if job.undo_if_erased(&mark).await? {
            if let Ok((change, _)) = &produced {
                change.discard().await;
            }
            job.end_overtaken();
            continue;
        }
        let produced = match produced {
            Err(error) if error.is_damage() && !std::mem::replace(&mut is_repairing, true) => {
                damage = Some(error);
                continue;
            }
            produced => produced,
        };
        let Some((change, counts)) = job.retry_in_low_memory(produced, &mut low_memory)? else { continue };
        if commit(job, runner, &mut table, change, counts).await? {
            return Ok(table);
        }
    }
}

async fn produce(
    job: &mut Job,
    strategy: &dyn Strategy,
    update: Update<'_>,
    table: &Table,
    low_memory: bool,
) -> Result<(TableChange, Counts)> {
    job.begin_writing(&table.folder, update.wanted)?;
    let (change, counts) = produce_change(strategy, Attempt::new(update, table, low_memory, job)?).await?;
    if !update.rule.assertions.is_empty() {
        let removed: HashSet<&str> = change.removed.iter().map(|file| file.path.as_str()).collect();
        let staying = table.live_files().iter().filter(|file| !removed.contains(file.path.as_str()));
        let files = table.files(staying.chain(&change.added.files).cloned().collect());
        if let Err(error) = assertions::check_before_commit(job, &files).await {
            change.discard().await;
            return Err(error);
        }
    }
    Ok((change, counts))
}

/// Returns false if another run has committed first.
async fn commit(
    job: &mut Job,
    runner: TaskRunner<'_>,
    table: &mut Table,
    change: TableChange,
    counts: Counts,
) -> Result<bool> {
    let Some(version) = phase("commit", table.commit(&change)).await? else {
        change.discard().await;
        job.end_overtaken();
        (job.report.rows, job.report.notes) = Default::default();
        return Ok(false);
    };
    job.record(counts);
    job.entry.table_version = Some(version);
    job.end(AttemptStatus::Succeeded);
    // The commit stands, so a failed compaction does not fail the node.
    let compacted = compact(runner, table, Compaction::Light).await;
    job.report.notes.extend(compacted.err().map(|error| format!("its small files were not joined: {error}")));
    Ok(true)
}
