//! Builds the tables that a change affects, as they were and as they would be, from the same raw zone.

use std::collections::BTreeSet;
use std::sync::Arc;

use elt_compiler::internal::Node;
use elt_compiler::{Diff, Plan};
use serde::Serialize;

use super::compare::{RowDiff, compare};
use crate::error::{Context, Error, Result};
use crate::run::{Report, RunOptions, State, run};
use crate::store::{Folder, local_store};
use crate::workspace::{Environment, Scratch, Workspace};

/// What a change does to one table's rows.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Replay {
    pub name: String,
    /// Why there is nothing to compare.
    pub error: Option<String>,
    pub rows: Option<RowDiff>,
}

/// Replays the rules that `diff` rebuilds into a temporary folder. It lands nothing, and writes nothing to the lake.
pub fn replay(base: &Plan, plan: &Plan, diff: &Diff, environment: &Environment) -> Result<Vec<Replay>> {
    let rebuilt = diff.nodes.iter().filter(|node| node.rebuilds).filter_map(|node| plan.pipeline().node(&node.name));
    let tables: Vec<&Node> = rebuilt.filter(|node| node.rule().is_some()).collect();
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let now =
        chrono::DateTime::from_timestamp_micros(Workspace::new(plan, environment)?.now).map(|now| now.to_rfc3339());
    let environment = Environment { now, ..environment.clone() };
    let before = Side::build(base, &tables, &environment, Folder::new(local_store(), &folder.path().join("base"))?)?;
    let after = Side::build(plan, &tables, &environment, Folder::new(local_store(), &folder.path().join("head"))?)?;
    after.workspace.block_on(async {
        let mut replays = Vec::new();
        for Node { name, .. } in tables {
            let rows = match (after.failure(name), before.failure(name)) {
                (Some(reason), _) => Err(Error::new(format!("it would fail: {reason}"))),
                (_, Some(reason)) => Err(Error::new(format!("it fails at the base: {reason}"))),
                _ => compare(name, &before.workspace, &after.workspace).await,
            };
            let error = rows.as_ref().err().map(|error| after.workspace.scrub(&error.to_string()));
            replays.push(Replay { name: name.clone(), error, rows: rows.ok() });
        }
        Ok(replays)
    })
}

struct Side {
    workspace: Arc<Workspace>,
    report: Option<Report>,
}

impl Side {
    fn build(plan: &Plan, tables: &[&Node], environment: &Environment, folder: Folder) -> Result<Side> {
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
        let mut environment =
            Environment { scratch: Some(Scratch { folder, tables: wanted.clone() }), ..environment.clone() };
        if wanted.is_empty() {
            return Ok(Side { workspace: Workspace::new(&plan, &environment)?, report: None });
        }
        // An input that is up to date in the lake is read there.
        let forecast = run(&plan, &environment, &options, |_| {})?;
        wanted.extend(
            forecast
                .nodes
                .into_iter()
                .filter(|node| !matches!(node.state, State::Fresh | State::Skipped))
                .map(|node| node.name),
        );
        (options.selectors, options.dry_run) = (wanted.iter().cloned().collect(), false);
        environment.scratch.iter_mut().for_each(|scratch| scratch.tables = wanted.clone());
        let report = run(&plan, &environment, &options, |_| {})?;
        Ok(Side { workspace: Workspace::new(&plan, &environment)?, report: Some(report) })
    }

    fn failure(&self, name: &str) -> Option<String> {
        let nodes = &self.report.as_ref()?.nodes;
        let node =
            nodes.iter().find(|node| node.name == name && matches!(node.state, State::Failed | State::Blocked))?;
        // The lines after the first are examples of rows, which may hold labelled values.
        let summary = |reason: &str| {
            reason.lines().next().unwrap_or_default().trim_end_matches(':').replace(" (see `elt.rejects`)", "")
        };
        let cause = nodes
            .iter()
            .find(|other| other.state == State::Failed && node.reason == format!("`{}` failed", other.name));
        Some(
            cause.map_or_else(|| summary(&node.reason), |cause| format!("{}: {}", node.reason, summary(&cause.reason))),
        )
    }
}
