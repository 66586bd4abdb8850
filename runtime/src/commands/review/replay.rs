//! Builds the tables that a change affects twice from the same raw zone: before the change and after it.

use std::collections::BTreeSet;
use std::sync::Arc;

use elt_compiler::{Diff, Plan};
use elt_io::base::{Cause, Context, Error, Result, TemporaryFolder};
use elt_io::lake::catalog::Scratch;
use elt_io::storage::{Folder, Store};
use elt_plan::{Node, NodeKind, Pipeline, Rule};
use serde::Serialize;

use super::compare::{RowDiff, compare};
use super::privacy::HiddenColumns;
use crate::exec::environment::Environment;
use crate::exec::read::Input;
use crate::exec::workspace::Workspace;
use crate::run::{NodeReport, RunOptions, State, run};
use crate::strategy::Action;

/// What a change does to one table's rows.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Replay {
    pub name: String,
    /// Why there is nothing to compare.
    pub error: Option<String>,
    pub rows: Option<RowDiff>,
    /// What the comparison leaves out, in Markdown.
    pub notes: Vec<String>,
}

/// Replays the rules that `diff` makes stale into a temporary folder. It lands nothing, and writes nothing to the lake.
/// A rule that fails on the lake's rows, and did not at the base, is added to `diff` as a break.
pub fn replay(base: &Plan, plan: &Plan, diff: &mut Diff, environment: &Environment) -> Result<Vec<Replay>> {
    let stale = diff.nodes.iter().filter(|node| node.stale);
    let tables: Vec<&Node> = stale.filter_map(|node| plan.pipeline().node(&node.name)).collect();
    let folder = TemporaryFolder::new().context("cannot make a temporary folder")?;
    let now =
        chrono::DateTime::from_timestamp_micros(Workspace::new(plan, environment)?.now).map(|now| now.to_rfc3339());
    let environment = Environment { now, ..environment.clone() };
    let side = |plan: &Plan, other: &Plan, name: &str| {
        let _span = tracing::info_span!("replay", side = %name).entered();
        let hidden = HiddenColumns::of(plan.pipeline(), other.pipeline());
        ReplaySide::build(plan, &tables, &environment, Folder::new(Store::disk(), &folder.path().join(name))?, hidden)
    };
    let after = side(plan, base, "head")?;
    let before = side(base, plan, "base").map_err(|error| error.map(|cause| format!("at the base, {cause}")))?;
    let upstream_of = |table: &&Node| plan.select(&format!("+{}", table.name)).map_err(Error::usage);
    let upstreams: Vec<BTreeSet<&str>> = tables.iter().map(upstream_of).collect::<Result<_>>()?;
    let read: BTreeSet<&str> = upstreams.iter().flatten().copied().collect();
    after.workspace.block_on(async {
        let (mut replays, unlanded) = (Vec::new(), after.unlanded(&read).await);
        for (Node { name, .. }, upstream) in tables.iter().zip(&upstreams) {
            let empty: Vec<&str> = upstream.intersection(&unlanded).copied().collect();
            let mut notes: Vec<String> = empty
                .iter()
                .map(|stream| {
                    format!("`{stream}` has landed nothing; to replay its rows, first run `elt run -s {stream}`")
                })
                .collect();
            let without_history = upstream.iter().filter(|table| after.starts_over(table));
            notes.extend(
                without_history.map(|table| format!("`{table}` is replayed without its history, as on a first run")),
            );
            let rows = match (after.failure(name), before.failure(name)) {
                (Some(reason), at_base) => {
                    let failed_on_rows = after.report(name).is_some_and(|report| report.action != Action::Skip);
                    if failed_on_rows && at_base.is_none() && empty.is_empty() {
                        diff.add_break(name, "it fails on the rows in the lake");
                    }
                    Err(Error::from(reason))
                }
                (_, Some(reason)) => Err(Error::from(reason).map(|cause| format!("at the base, {cause}"))),
                _ => {
                    let is_hidden = |column: &str| before.hidden.has(name, column) || after.hidden.has(name, column);
                    let catalogs = (&*before.workspace.catalog, &*after.workspace.catalog);
                    compare(name, catalogs, &after.workspace.engine, is_hidden, &mut notes).await
                }
            };
            let error = rows
                .as_ref()
                .err()
                .map(|error| before.workspace.settings.scrub(&after.workspace.settings.scrub(&error.to_string())));
            replays.push(Replay { name: name.clone(), error, rows: rows.ok(), notes });
        }
        Ok(replays)
    })
}

/// `node` is the table itself, or the node upstream of it that failed.
#[derive(Debug, thiserror::Error)]
#[error("{node} fails: {summary}")]
struct BuildFailed {
    node: String,
    summary: String,
}

impl Cause for BuildFailed {}

/// The base or the head of a change, with its affected tables built.
struct ReplaySide {
    workspace: Arc<Workspace>,
    /// The reports of the tables that were built in the temporary folder.
    reports: Vec<NodeReport>,
    hidden: HiddenColumns,
}

impl ReplaySide {
    fn build(
        plan: &Plan,
        tables: &[&Node],
        environment: &Environment,
        folder: Folder,
        hidden: HiddenColumns,
    ) -> Result<ReplaySide> {
        let mut plan = plan.clone();
        let mut wanted = BTreeSet::new();
        for node in plan.pipeline_mut().nodes.iter_mut().filter(|node| node.rule().is_some()) {
            node.schedule.enabled |=
                tables.iter().any(|table| table.name == node.name) && wanted.insert(node.name.clone());
        }
        let upstream =
            plan.select_all(&Vec::from_iter(wanted.iter().map(|name| format!("+{name}")))).map_err(Error::usage)?;
        let rules = plan.pipeline().nodes.iter().filter(|node| node.rule().is_some() && upstream.contains(&*node.name));
        let mut options = RunOptions {
            selectors: rules.map(|node| node.name.clone()).collect(),
            dry_run: true,
            ..RunOptions::default()
        };
        // A run needs a value for every param, and the user cannot give one for a param that only the base has. So
        // unused ones are dropped.
        let Pipeline { nodes, params, .. } = plan.pipeline_mut();
        let needed = || nodes.iter().filter(|node| options.selectors.contains(&node.name)).filter_map(Node::rule);
        params.retain(|name, param| param.value.is_some() || needed().any(|rule| rule.uses_param(name)));
        let mut environment = Environment {
            scratch: Some(Scratch { folder, tables: wanted.clone(), private: hidden.rules(plan.pipeline()) }),
            ..environment.clone()
        };
        if wanted.is_empty() {
            return Ok(ReplaySide { workspace: Workspace::new(&plan, &environment)?, reports: Vec::new(), hidden });
        }
        // An input is read from the lake if it is up to date there, or if it keeps history that a replay would lack.
        let is_usable = |node: &NodeReport| match node.state {
            State::Stale if node.action == Action::Check => true,
            State::Stale => node.action != Action::Rebuild && keeps_history(plan.pipeline(), &node.name),
            state => matches!(state, State::Fresh | State::Skipped),
        };
        let forecast = run(&plan, &environment, &options, |_| {})?;
        wanted.extend(forecast.nodes.into_iter().filter(|node| !is_usable(node)).map(|node| node.name));
        (options.selectors, options.dry_run) = (wanted.iter().cloned().collect(), false);
        environment.scratch.iter_mut().for_each(|scratch| scratch.tables = wanted.clone());
        let reports = run(&plan, &environment, &options, |_| {})?.nodes;
        Ok(ReplaySide { workspace: Workspace::new(&plan, &environment)?, reports, hidden })
    }

    fn report(&self, name: &str) -> Option<&NodeReport> {
        self.reports.iter().find(|report| report.name == name)
    }

    fn starts_over(&self, name: &str) -> bool {
        self.report(name).is_some() && keeps_history(&self.workspace.pipeline, name)
    }

    /// The streams that have no batch.
    async fn unlanded(&self, among: &BTreeSet<&str>) -> BTreeSet<&str> {
        let mut unlanded = BTreeSet::new();
        for node in &self.workspace.pipeline.nodes {
            if let NodeKind::Stream(_) = node.kind
                && among.contains(&*node.name)
                && let Ok(Input::Files(input)) = Input::open(&self.workspace, node, false).await
                && input.batches.is_empty()
            {
                unlanded.insert(node.name.as_str());
            }
        }
        unlanded
    }

    fn failure(&self, name: &str) -> Option<BuildFailed> {
        let own = self.report(name).filter(|report| matches!(report.state, State::Failed | State::Blocked))?;
        let cause = own.blocked_by.as_ref().and_then(|failed| self.report(failed)).unwrap_or(own);
        Some(BuildFailed {
            node: cause.name.clone(),
            summary: cause.error_summary.as_ref().unwrap_or(&cause.reason).clone(),
        })
    }
}

fn keeps_history(pipeline: &Pipeline, name: &str) -> bool {
    pipeline.node(name).and_then(Node::rule).is_some_and(Rule::keeps_history)
}
