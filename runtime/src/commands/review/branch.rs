//! Compares the tables of a branch with production's, as both are stored.

use elt_compiler::{Diff, Plan};
use elt_io::base::{Cause, ErrorKind, Result};
use elt_io::lake::table::{InputPosition, Table, TableState};
use elt_plan::{Node, NodeKind, Step};

use super::compare::{RowDiff, compare};
use super::privacy::HiddenColumns;
use super::replay::Replay;
use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;
use crate::run::{NodeReport, RunOptions, State, run};

#[derive(Debug, thiserror::Error)]
enum BranchDiffError {
    #[error("there is no branch to compare; name one with `--branch`")]
    NoBranch,
    /// The run's own error may quote a value that only the base labels.
    #[error("{node} fails on the branch; `elt run` on the branch shows why")]
    Fails { node: String },
}

impl Cause for BranchDiffError {
    fn kind(&self) -> ErrorKind {
        if let BranchDiffError::NoBranch = self { ErrorKind::Usage } else { ErrorKind::Failure }
    }
}

/// Brings the tables of `environment.branch` up to date, and compares each with production's. It lands nothing.
///
/// With a `base`, the samples also hide what only that plan labels or redacts. A changed rule that fails is added to
/// `diff` as a break.
pub fn compare_branch(
    base: Option<&Plan>,
    plan: &Plan,
    diff: &mut Diff,
    environment: &Environment,
) -> Result<Vec<Replay>> {
    let workspace = Workspace::new(plan, environment)?;
    workspace.catalog.branch().ok_or(BranchDiffError::NoBranch)?;
    workspace.block_on(workspace.check_branch_exists())?;
    let streams = plan.pipeline().nodes.iter().filter(|node| matches!(node.kind, NodeKind::Stream(_)));
    let options = RunOptions { excluded: streams.map(|node| node.name.clone()).collect(), ..RunOptions::default() };
    let reports = run(plan, environment, &options, |_| {})?.nodes;

    let unredacted = without_redaction(plan);
    let mut hidden = vec![HiddenColumns::of(unredacted.pipeline(), plan.pipeline())];
    if let Some(base) = base.map(Plan::pipeline) {
        hidden.extend([HiddenColumns::of(base, plan.pipeline()), HiddenColumns::of(plan.pipeline(), base)]);
    }
    // The run may have changed which tables the branch has.
    let workspace = Workspace::new(plan, environment)?;
    let sides = Sides { plan, environment, workspace: &workspace, hidden, has_base: base.is_some() };
    workspace.block_on(async {
        let mut replays = Vec::new();
        for report in &reports {
            let Ok(node) = workspace.node(&report.name) else { continue };
            let (failure, mut notes) = (failure(report), Vec::new());
            if failure.is_none() && !workspace.catalog.is_in_branch(node)? {
                continue;
            } else if report.state == State::Failed {
                diff.add_break(&node.name, "it fails on the rows in the lake");
            }
            let rows = match failure {
                Some(failure) => Err(failure.into()),
                None => sides.compare(node, &mut notes).await,
            };
            let error = rows.as_ref().err().map(|error| workspace.settings.scrub(&error.to_string()));
            replays.push(Replay { name: node.name.clone(), error, rows: rows.ok(), notes });
        }
        Ok(replays)
    })
}

fn failure(report: &NodeReport) -> Option<BranchDiffError> {
    let node = report.blocked_by.as_ref().unwrap_or(&report.name).clone();
    matches!(report.state, State::Failed | State::Blocked).then_some(BranchDiffError::Fails { node })
}

/// Production may not redact yet what the plan does, so those columns are hidden as if it did not.
fn without_redaction(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    for node in &mut plan.pipeline_mut().nodes {
        if let NodeKind::L1(rule) | NodeKind::L2(rule) = &mut node.kind {
            rule.steps.retain(|step| !matches!(step, Step::Redact(_)));
        }
    }
    plan
}

struct Sides<'a> {
    plan: &'a Plan,
    environment: &'a Environment,
    /// The branch's.
    workspace: &'a Workspace,
    hidden: Vec<HiddenColumns>,
    has_base: bool,
}

impl Sides<'_> {
    async fn compare(&self, node: &Node, notes: &mut Vec<String>) -> Result<RowDiff> {
        let catalog = &self.workspace.catalog;
        let table = Table::open_in(catalog.production_folder_of(node)?, node).await?;
        let (state, own) = (table.state().await?, Table::open(catalog, node).await?.state().await?);
        if let Some((state, own)) = state.as_ref().zip(own.as_ref()) {
            notes.extend(inputs_read_apart(state, own).map(|input| {
                format!("Production's table has not caught up with `{input}`, so some differences may come from that")
            }));
        }
        let declared = state.and_then(|state| state.declared);
        let hides_all = table.current.is_some() && declared.is_none() && !self.has_base;
        if hides_all {
            notes.push("Production's table does not record its labels yet; pass `--base` to see values".to_owned());
        }
        let declared = declared.unwrap_or_default();
        // Production's table is described by what it stores, since no plan need match it.
        let mut stored = self.plan.clone();
        stored.pipeline_mut().nodes = Vec::from_iter(table.current.as_ref().map(|current| {
            let mut old = Node { columns: current.columns.clone(), key: declared.key.clone(), ..node.clone() };
            if let NodeKind::L1(rule) | NodeKind::L2(rule) = &mut old.kind {
                rule.other_keys.clone_from(&declared.other_keys);
            }
            old
        }));
        let production = Workspace::new(&stored, &self.environment.in_production())?;
        let is_hidden = |column: &str| {
            hides_all
                || declared.private.iter().any(|name| name == column)
                || self.hidden.iter().any(|hidden| hidden.has(&node.name, column))
        };
        compare(&node.name, (&production.catalog, catalog), &self.workspace.engine, is_hidden, notes).await
    }
}

/// The inputs that both tables read from production, at different positions.
fn inputs_read_apart<'a>(one: &'a TableState, other: &'a TableState) -> impl Iterator<Item = &'a String> {
    let is_apart = move |(name, position): &(&String, &InputPosition)| match (position, other.inputs.get(*name)) {
        (InputPosition::Table { id, rows, .. }, Some(InputPosition::Table { id: same, rows: other, .. })) => {
            id == same && rows != other
        }
        (InputPosition::Stream { digest, .. }, Some(InputPosition::Stream { digest: other, .. })) => digest != other,
        _ => false,
    };
    one.inputs.iter().filter(is_apart).map(|(name, _)| name)
}
