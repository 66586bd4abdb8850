//! Brings the selected nodes up to date: the scheduler, attempts and retries, the ledger and lineage events.
//! This layer does not know what any one strategy does.

mod adoption;
mod assertion_results;
mod assertions;
mod branch;
mod branch_copy;
mod capture;
mod captures;
mod connector;
mod early_start;
mod extract;
mod freshness;
mod ingest;
mod job;
pub(crate) mod ledger;
mod lineage;
mod node;
mod options;
mod parts;
mod publish;
mod repair;
mod report;
mod rule;
mod scheduler;
mod selection;
mod shared;

use std::sync::Arc;
use std::time::Instant;

use branch::{AdoptedBranch, BranchRun};
use captures::Captures;
use elt_compiler::Plan;
use elt_io::base::{Result, elapsed_ms};
use elt_io::connect::landing::retired_slots;
use elt_plan::{Node, fingerprint};
use ledger::{Ledger, RunIdentity};
use lineage::Emitter;
pub use options::RunOptions;
pub use report::{Event, NodeReport, Report, Site, State};
use shared::Run;

use crate::exec::environment::Environment;
use crate::exec::runner::Executors;
use crate::exec::workspace::Workspace;
use crate::strategy::Forecasts;

/// Runs a plan. A node's failure is in the report; an `Err` means that the run could not start.
/// It blocks until the run has ended. Async code may call it, best on a thread that is meant to block.
pub fn run(
    plan: &Plan,
    environment: &Environment,
    options: &RunOptions,
    observe: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Report> {
    let is_production = environment.scratch.is_none() && environment.branch.is_none();
    let selected = selection::select(plan, options, is_production)?;
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        let (run_id, start) = (uuid::Uuid::now_v7().to_string(), Instant::now());
        tracing::info!(run_id, nodes = selected.nodes.len(), dry_run = options.dry_run, "run started");
        workspace.catalog.check_folders_are_separate()?;
        let adopted = match options.adopt.as_deref().filter(|_| !options.rebuild) {
            Some(name) => Some(AdoptedBranch::open(&workspace.catalog, name).await?),
            None => None,
        };
        let branch = BranchRun::start(&workspace, &selected.nodes, selected.by_name, options).await?;
        let will_run = |node: &&Node| {
            node.schedule.enabled
                && (selected.by_name || !node.schedule.manual)
                && branch.as_ref().is_none_or(|branch| branch.has(node))
        };
        let captures = Captures::of(selected.nodes.iter().copied().filter(will_run));
        let executors = match &options.cluster {
            Some(url) => Executors::join(url, &workspace, options.dry_run).await?,
            None => Executors::default(),
        };
        let is_recorded = !options.dry_run && environment.scratch.is_none();
        let ledger = is_recorded.then(|| open_ledger(&workspace, options, &run_id)).transpose()?;
        let lineage = (is_recorded && is_production)
            .then(|| Emitter::start(&workspace.catalog, workspace.now, &run_id))
            .flatten();
        let abandoned = ledger.as_ref().map_or(Ok(Vec::new()), Ledger::mark_abandoned)?;
        if let Some(lineage) = &lineage {
            abandoned.iter().for_each(|attempt| lineage.abort(attempt));
        }
        let run = Arc::new(Run {
            workspace: Arc::clone(&workspace),
            executors,
            ledger,
            lineage,
            options: options.clone(),
            has_given_time: environment.now.is_some(),
            hasher: Default::default(),
            observe: Box::new(observe),
            forecasts: Forecasts::default(),
            captures,
            branch,
            adopted,
        });
        // A run of some nodes may have no access to the raw zones.
        let has_all = selected.nodes.iter().filter(|node| node.is_stored()).count()
            == plan.pipeline().nodes.iter().filter(|node| node.is_stored()).count();
        // A stream that does not compile still needs its slot.
        let looks_for_slots = has_all && !plan.is_partial() && !options.lake_only && is_production;
        let retired = async { Ok(if looks_for_slots { retired_slots(&workspace.catalog).await } else { Vec::new() }) };
        let (nodes, retired) =
            tokio::join!(scheduler::schedule(Arc::clone(&run), selected), workspace.cancel.run(retired));
        let fresh = nodes.iter().filter(|node| node.state == State::Fresh).map(|node| node.name.as_str());
        // No table depends on the ledger, so this failure fails no node.
        if let Some(Err(error)) = run.ledger.as_ref().map(|ledger| ledger.note_up_to_date(fresh)) {
            let error = workspace.settings.scrub(&error.to_string());
            tracing::info!(error, "the ledger did not record which nodes are up to date");
        }
        let warning = if let Some(lineage) = &run.lineage { lineage.finish().await } else { None };
        tracing::info!(elapsed_ms = elapsed_ms(start), "run ended");
        Ok(Report {
            run_id,
            nodes,
            warnings: retired.into_iter().flatten().chain(run.captures.warnings()).chain(warning).collect(),
        })
    })
}

pub(crate) fn open_ledger(workspace: &Workspace, options: &RunOptions, run_id: &str) -> Result<Ledger> {
    let variables = &workspace.settings.variables;
    let identity = RunIdentity {
        run_id: run_id.to_owned(),
        user_name: ["USER", "USERNAME", "LOGNAME"].iter().find_map(|name| variables.get(*name).cloned()),
        git_commit: options.git_commit.clone(),
        plan_hash: fingerprint(&*workspace.pipeline),
        reload: options.reload,
    };
    Ledger::open(&workspace.catalog, identity)
}
