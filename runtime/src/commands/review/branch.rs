//! Compares the tables of a branch with production's, as both are stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use elt_compiler::{Diff, Plan};
use elt_io::base::{Cause, ErrorKind, Result};
use elt_io::lake::catalog::zone_of;
use elt_io::lake::table::{Declared, InputPosition, Table, TableState};
use elt_io::storage::OnDamage;
use elt_plan::{Node, NodeKind};

use super::compare::{RowDiff, compare};
use super::privacy::HiddenColumns;
use super::replay::Replay;
use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;
use crate::run::{NodeReport, RunOptions, State, run};
use crate::strategy::{branch_nodes, with_upstream};

#[derive(Debug, thiserror::Error)]
enum BranchDiffError {
    #[error("there is no branch to compare; name one with `--branch`")]
    NoBranch,
    /// The run's own error may quote a value that only production labels.
    #[error("{node} fails on the branch; `elt run` on the branch shows why")]
    Fails { node: String },
}

impl Cause for BranchDiffError {
    fn kind(&self) -> ErrorKind {
        if let BranchDiffError::NoBranch = self { ErrorKind::Usage } else { ErrorKind::Failure }
    }
}

/// Compares each table of `environment.branch` with production's. It first builds those that the branch has not yet built
/// from this plan, and changes no other. It lands nothing.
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
    let selectors = workspace.block_on(unbuilt(&workspace))?;
    let reports = match selectors.is_empty() {
        true => Vec::new(),
        false => {
            let options = RunOptions { selectors, keeps_copies: true, ..RunOptions::default() };
            run(plan, environment, &options, |_| {})?.nodes
        }
    };
    // The run may have changed which tables the branch has.
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        let sides = Sides::new(base, plan, environment, &workspace).await?;
        let mut replays = Vec::new();
        for node in plan.pipeline().nodes.iter().filter(|node| node.rule().is_some()) {
            let report = reports.iter().find(|report| report.name == node.name);
            let (failure, mut notes) = (report.and_then(failure), Vec::new());
            if failure.is_none() && !workspace.catalog.is_in_branch(node)? {
                continue;
            } else if report.is_some_and(|report| report.state == State::Failed) {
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

/// The tables that the branch needs, and has not built from their present definitions.
async fn unbuilt(workspace: &Workspace) -> Result<Vec<String>> {
    let (catalog, mut names) = (&workspace.catalog, Vec::new());
    let branch = catalog.branch().ok_or(BranchDiffError::NoBranch)?;
    workspace.check_branch_exists().await?;
    let all = Vec::from_iter(workspace.pipeline.nodes.iter().filter(|node| node.is_stored()));
    for (name, wanted) in branch_nodes(workspace, &all, &[]).await? {
        let node = workspace.node(&name)?;
        let Some(rule) = node.rule().filter(|_| !node.schedule.manual) else { continue };
        let folder = catalog.branch_folder(branch, zone_of(node))?;
        let state = async { Table::open_in(folder.data(&name)?, node).await?.state().await };
        let is_built = folder.marker(&name).await?.is_some_and(|marker| marker.definition == Some(wanted.definition))
            && state.await.unless_damaged()?.flatten().is_some_and(|state| state.fingerprint == rule.fingerprint);
        names.extend((!is_built).then(|| node.name.clone()));
    }
    Ok(names)
}

fn failure(report: &NodeReport) -> Option<BranchDiffError> {
    let node = report.blocked_by.as_ref().unwrap_or(&report.name).clone();
    matches!(report.state, State::Failed | State::Blocked).then_some(BranchDiffError::Fails { node })
}

struct Sides<'a> {
    plan: &'a Plan,
    environment: &'a Environment,
    /// The branch's.
    workspace: &'a Workspace,
    hidden: Vec<HiddenColumns>,
    /// Whether a table of production's is from a release that did not record its labels, and no base tells them.
    hides_all: bool,
}

impl<'a> Sides<'a> {
    async fn new(
        base: Option<&Plan>,
        plan: &'a Plan,
        environment: &'a Environment,
        workspace: &'a Workspace,
    ) -> Result<Sides<'a>> {
        let (catalog, pipeline) = (&workspace.catalog, plan.pipeline());
        let compared = Vec::from_iter(pipeline.nodes.iter().filter(|node| catalog.is_in_branch(node).unwrap_or(false)));
        // The readers of an upstream stream tell which of its columns production labels.
        let upstream = with_upstream(workspace, &compared);
        let is_related = |node: &&Node| {
            upstream
                .iter()
                .any(|own| own.name == node.name || own.rule().is_none() && node.inputs().contains(&own.name))
        };
        let (mut private, mut hides_all) = (BTreeMap::<String, Vec<String>>::new(), false);
        for node in pipeline.nodes.iter().filter(|node| node.rule().is_some()).filter(is_related) {
            for folder in [catalog.production_folder_of(node)?, catalog.folder_of(node)?] {
                let state = async { Table::open_in(folder, node).await?.state().await }.await.unless_damaged()?;
                match state.flatten().map(|state| state.declared) {
                    Some(Some(declared)) => private.entry(node.name.clone()).or_default().extend(declared.private),
                    Some(None) => hides_all = base.is_none(),
                    None => {}
                }
            }
        }
        let mut hidden = vec![HiddenColumns::with_private(pipeline, &private)];
        if let Some(base) = base.map(Plan::pipeline) {
            hidden.extend([HiddenColumns::of(base, pipeline), HiddenColumns::of(pipeline, base)]);
        }
        Ok(Sides { plan, environment, workspace, hidden, hides_all })
    }

    async fn compare(&self, node: &Node, notes: &mut Vec<String>) -> Result<RowDiff> {
        let catalog = &self.workspace.catalog;
        let old = Table::open_in(catalog.production_folder_of(node)?, node).await?;
        let new = Table::open(catalog, node).await?;
        let (old_state, new_state) = (old.state().await?, new.state().await?);
        if let Some((old, new)) = old_state.as_ref().zip(new_state.as_ref()) {
            notes.extend(inputs_read_apart(old, new).map(|input| {
                format!("The two tables have read `{input}` up to different points; run both for an exact comparison")
            }));
        }
        if self.hides_all {
            notes.push("Production's tables do not record their labels yet; pass `--base` to see values".to_owned());
        }
        let production = self.as_stored(node, &old, old_state, &self.environment.in_production())?;
        let branch = self.as_stored(node, &new, new_state, self.environment)?;
        branch.catalog.set_in_branch(node, true);
        let is_hidden =
            |column: &str| self.hides_all || self.hidden.iter().any(|hidden| hidden.has(&node.name, column));
        let sides = (&*production.catalog, if new.current.is_some() { &*branch.catalog } else { &**catalog });
        compare(&node.name, sides, &self.workspace.engine, is_hidden, notes).await
    }

    /// A workspace whose plan has only this table, with its stored columns and keys. The project need not match those.
    fn as_stored(
        &self,
        node: &Node,
        table: &Table,
        state: Option<TableState>,
        environment: &Environment,
    ) -> Result<Arc<Workspace>> {
        let Declared { key, other_keys, .. } = state.and_then(|state| state.declared).unwrap_or_default();
        let mut plan = self.plan.clone();
        plan.pipeline_mut().nodes = Vec::from_iter(table.current.as_ref().map(|current| {
            let mut stored = Node { columns: current.columns.clone(), key, ..node.clone() };
            if let NodeKind::L1(rule) | NodeKind::L2(rule) = &mut stored.kind {
                rule.other_keys = other_keys;
            }
            stored
        }));
        Workspace::new(&plan, environment)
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
