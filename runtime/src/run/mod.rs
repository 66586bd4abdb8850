//! Brings the selected nodes up to date, each as soon as its inputs are.

mod attempt;
mod bad_batch;
mod calculation;
mod decide;
mod extract;
#[cfg(test)]
mod faults;
mod findings;
mod hash_keys;
mod ingest;
mod inputs;
mod job;
mod key;
mod load_times;
mod past;
mod publish;
mod reading;
mod repair;
mod report;
mod rule;
mod slices;
mod snapshot;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use elt_compiler::Plan;
use elt_compiler::internal::{Node, NodeKind, fingerprint};
use job::Job;
pub use report::{Action, Counts, Event, NodeReport, Report, Site, State};
use tokio::task::JoinSet;
#[cfg(feature = "cluster")]
pub(crate) use {calculation::Calculation, key::KeyCheck, slices::Spooling, slices::Survey, snapshot::CopySearch};

use crate::engine::cores;
use crate::error::{Error, Result};
use crate::ledger::{Ledger, RunIdentity};
use crate::lineage::Emitter;
use crate::raw::Log;
use crate::workspace::{Environment, Workspace};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// As `Plan::select` takes them. With none, every node that is not manual is selected.
    pub selectors: Vec<String>,
    /// Say what would be done, and write nothing.
    pub dry_run: bool,
    /// Rebuild the selected tables, and publish them whole, even if they are up to date.
    pub rebuild: bool,
    /// Let a table that holds a past of its own lose it, where an edit or `rebuild` needs that.
    pub discard_history: bool,
    /// Let a table that holds a past lose the past values of these columns, which its rule no longer has.
    pub discard_columns: Vec<String>,
    /// Let a table that holds a past lose what it recorded at later times than this run's.
    pub discard_future: bool,
    /// Redo the slices from this date or time on. Without an offset, it is on the clock of each rule's `timezone`.
    /// With `reload`, this and `to` are values of a watermark column.
    pub from: Option<String>,
    /// Redo the slices before this date or time.
    pub to: Option<String>,
    /// Read the sources of the selected streams again, and land what raw lacks.
    pub reload: bool,
    /// With `reload`, land the content of discarded batches again too.
    pub reload_discarded: bool,
    /// The URL of a scheduler, whose executors then do the rules' work. A dry run does not ask it.
    pub cluster: Option<String>,
    /// For the ledger.
    pub git_commit: Option<String>,
    /// For a dry run that asks no source and no sink, and takes them to be unchanged.
    pub(crate) lake_only: bool,
}

/// What the nodes of one run share.
struct Run {
    workspace: Arc<Workspace>,
    ledger: Option<Ledger>,
    lineage: Option<Emitter>,
    options: RunOptions,
    /// Whether the run's time was given, and is not the clock's.
    has_given_time: bool,
    /// Its key is random, and is never stored.
    hasher: std::hash::RandomState,
    observe: Box<dyn Fn(Event) + Send + Sync>,
    forecasts: Mutex<HashMap<String, Forecast>>,
}

/// In a dry run, how a node would change. In a real one, a stream's log as its turn left it.
#[derive(Clone)]
enum Forecast {
    Stream(Arc<Log>),
    Table { only_grows: bool },
}

/// Runs a plan. A node's failure is in the report; an `Err` means that the run could not start.
/// It blocks until the run has ended. Async code may call it, best on a thread that is meant to block.
pub fn run(
    plan: &Plan,
    environment: &Environment,
    options: &RunOptions,
    observe: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Report> {
    let selected = plan.select_all(&options.selectors).map_err(Error::usage)?;
    let pipeline = plan.pipeline();
    if let Some((name, _)) = pipeline.params.iter().find(|(_, param)| param.value.is_none()) {
        let variable = name.to_uppercase();
        return Err(Error::usage(format!(
            "the param `{name}` has no value; pass `--param {name}=VALUE` or set ELT_PARAM_{variable}"
        )));
    }
    let is_selected = |node: &&Node| selected.is_empty() || selected.contains(node.name.as_str());
    // A test or a replay must not reach a sink.
    let can_run = |node: &&Node| node.is_stored() || node.publish().is_some() && environment.scratch.is_none();
    let nodes: Vec<&Node> = pipeline.nodes.iter().filter(can_run).filter(is_selected).collect();

    let is_no_stream = |name: &&&str| !pipeline.node(name).is_some_and(|node| matches!(node.kind, NodeKind::Stream(_)));
    if let Some(name) = selected.iter().filter(|_| options.reload).find(is_no_stream) {
        return Err(Error::usage(format!(
            "`{name}` is not a stream, so there is nothing to reload; `run --rebuild` builds a table anew"
        )));
    }
    match options.reload {
        true => extract::check_range(options, &nodes)?,
        false => slices::check_range(options, &nodes)?,
    }

    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        workspace.check_homes()?;
        join_cluster(&workspace, environment, options).await?;
        let run_id = uuid::Uuid::now_v7().to_string();
        let identity = RunIdentity {
            run_id: run_id.clone(),
            user_name: ["USER", "USERNAME", "LOGNAME"]
                .iter()
                .find_map(|name| environment.variables.get(*name).cloned()),
            git_commit: options.git_commit.clone(),
            plan_hash: fingerprint(pipeline),
            reload: options.reload,
        };
        let keeps_ledger = !options.dry_run && workspace.scratch.is_none();
        let ledger = keeps_ledger.then(|| Ledger::open(&workspace, identity)).transpose()?;
        let lineage = keeps_ledger.then(|| Emitter::start(&workspace, environment, &run_id)).flatten();
        let abandoned = ledger.as_ref().map_or(Ok(Vec::new()), Ledger::mark_abandoned)?;
        if let Some(lineage) = &lineage {
            abandoned.iter().for_each(|attempt| lineage.abort(attempt));
        }
        let run = Arc::new(Run {
            workspace: Arc::clone(&workspace),
            ledger,
            lineage,
            options: options.clone(),
            has_given_time: environment.now.is_some(),
            hasher: Default::default(),
            observe: Box::new(observe),
            forecasts: Mutex::default(),
        });
        let nodes = schedule(Arc::clone(&run), &nodes, !selected.is_empty()).await;
        if let Some(ledger) = &run.ledger {
            // The ledger is only history, so its failure here fails no node.
            let fresh = nodes.iter().filter(|node| node.state == State::Fresh);
            let _ = ledger.note_up_to_date(fresh.map(|node| node.name.as_str()));
        }
        let warning = if let Some(lineage) = &run.lineage { lineage.finish().await } else { None };
        Ok(Report { run_id, nodes, warnings: Vec::from_iter(warning) })
    })
}

#[cfg(feature = "cluster")]
async fn join_cluster(workspace: &Workspace, environment: &Environment, options: &RunOptions) -> Result<()> {
    let address = options.cluster.as_deref().map(crate::cluster::Address::parse).transpose()?;
    if let Some(address) = address.filter(|_| !options.dry_run) {
        let cluster = workspace.stop.watch(crate::cluster::Cluster::join(address, environment)).await?;
        workspace.cluster.get_or_init(|| cluster);
    }
    Ok(())
}

#[cfg(not(feature = "cluster"))]
async fn join_cluster(_: &Workspace, _: &Environment, options: &RunOptions) -> Result<()> {
    let lacking = "this elt was built without the feature `cluster`; install one with the default features";
    options.cluster.as_ref().map_or(Ok(()), |_| Err(Error::usage(lacking)))
}

async fn schedule(run: Arc<Run>, nodes: &[&Node], by_name: bool) -> Vec<NodeReport> {
    let indices: HashMap<&str, usize> =
        nodes.iter().enumerate().map(|(index, node)| (node.name.as_str(), index)).collect();
    let inputs = |index: usize| nodes[index].inputs().iter().filter_map(|input| indices.get(input.as_str()).copied());
    let mut readers = vec![Vec::new(); nodes.len()];
    (0..nodes.len()).for_each(|reader| inputs(reader).for_each(|input| readers[input].push(reader)));
    let mut waiting_for: Vec<usize> = (0..nodes.len()).map(|index| inputs(index).count()).collect();
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&index| waiting_for[index] == 0).collect();

    let mut reports: Vec<Option<NodeReport>> = vec![None; nodes.len()];
    let (mut running, mut task_nodes) = (JoinSet::new(), HashMap::new());
    loop {
        // Each node uses all cores when it can, so more at once would only take more memory.
        while running.len() < cores().clamp(4, 16)
            && let Some(index) = ready.pop_first()
        {
            let node = nodes[index];
            let held_back = match run.workspace.stop.check() {
                Ok(()) => held_back(node, by_name, inputs(index).filter_map(|input| reports[input].as_ref())),
                Err(error) => Some(NodeReport::new(&node.name, State::Blocked, error.to_string())),
            };
            let (run, node) = (Arc::clone(&run), Arc::new(node.clone()));
            let task = running.spawn(async move {
                match held_back {
                    Some(report) => report,
                    None => Job::new(run, node).perform().await,
                }
            });
            task_nodes.insert(task.id(), index);
        }
        let (index, mut report) = match running.join_next_with_id().await {
            None => return reports.into_iter().flatten().collect(),
            Some(Ok((task, report))) => (task_nodes[&task], report),
            Some(Err(error)) => {
                let index = task_nodes[&error.id()];
                (index, NodeReport::new(&nodes[index].name, State::Failed, Error::from(error).to_string()))
            }
        };
        let site = if run.workspace.can_send(nodes[index]) { Site::Cluster } else { Site::Driver };
        report.runs_on = run.options.cluster.as_ref().map(|_| site);
        #[cfg(feature = "cluster")]
        report
            .notes
            .extend(run.workspace.cluster.get().into_iter().flat_map(|cluster| cluster.take_notes(&report.name)));
        (run.observe)(Event::Finished(&report));
        reports[index] = Some(report);
        for &reader in &readers[index] {
            waiting_for[reader] -= 1;
            ready.extend((waiting_for[reader] == 0).then_some(reader));
        }
    }
}

/// The report of a node that is not to run.
fn held_back<'a>(node: &Node, by_name: bool, mut inputs: impl Iterator<Item = &'a NodeReport>) -> Option<NodeReport> {
    let (state, reason) = if !node.schedule.enabled {
        (State::Skipped, "it has `enabled = false`".to_owned())
    } else if node.schedule.manual && !by_name {
        (State::Skipped, "it is manual, and was not selected".to_owned())
    } else {
        match inputs.find(|input| matches!(input.state, State::Failed | State::Blocked))? {
            NodeReport { state: State::Failed, name, .. } => (State::Blocked, format!("`{name}` failed")),
            blocked => (State::Blocked, blocked.reason.clone()),
        }
    };
    Some(NodeReport::new(&node.name, state, reason))
}
