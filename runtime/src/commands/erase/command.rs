//! Runs the stages of an erasure, and collects what each could not reach.

use std::collections::HashMap;

use elt_compiler::Plan;
use elt_io::base::{Cause, Error, Result};
use elt_io::lake::branch;
use elt_plan::{Node, NodeKind, Pipeline};

use super::context::EraseContext;
use super::flow::{Flow, flows};
use super::pasts::PendingRows;
use super::related::related_streams;
use super::report::{EraseAction, EraseReport, ErasedNode};
use super::request::{EraseOptions, Request};
use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;

#[derive(Debug, thiserror::Error)]
enum EraseError {
    #[error("some nodes do not compile, so it is not known what is built from the stream; fix what `elt check` shows")]
    PartialPlan,
    #[error("it is built from `{input}`, which may still hold erased rows")]
    Input { input: String },
}

impl Cause for EraseError {}

/// Removes the rows that have one of the values from a stream and from all that is built from it, for good. What it
/// could not reach is in the report. Calling it again finishes what an earlier call has left.
pub fn erase(plan: &Plan, environment: &Environment, options: &EraseOptions) -> Result<EraseReport> {
    plan.select(&options.stream).map_err(Error::usage)?;
    if plan.is_partial() {
        return Err(EraseError::PartialPlan.into());
    }
    let (pipeline, mut enabled) = (plan.pipeline(), plan.clone());
    enabled.pipeline_mut().nodes.iter_mut().for_each(|node| node.schedule.enabled |= node.rule().is_some());
    let (request, workspace) = (Request::check(pipeline, options)?, &Workspace::new(plan, environment)?);
    workspace.catalog.check_is_production("`elt erase`")?;
    let (stream, downstream) = (request.node, downstream(pipeline, request.node));
    let mut context =
        EraseContext { plan: &enabled, environment, options, workspace, stream, downstream, erased: Vec::new() };
    let log = workspace.block_on(context.record_values(&request))?;
    context.erased = log.erased().to_vec();
    let flows = context.block_on(async { Ok(flows(workspace, stream, &context.downstream)) })?;
    let (raw, pending) = match context.block_on(context.erase_from_raw(log, &flows)) {
        Err(error) => return Err(Error::new(context.describe(stream, error)?)),
        Ok(erased) => erased,
    };

    // The count is recorded at once, since a second call would find no row.
    let run_id = uuid::Uuid::now_v7().to_string();
    let recorded = if options.is_confirmed { context.record(&run_id, &raw) } else { Ok(()) };
    // Branches are cleared first, so that no table can be adopted with the rows. They are cleared again at the end, since
    // one may run on production's tables in between.
    let mut branches = context.remove_from_branches()?;
    let mut nodes = vec![raw];
    for &node in &context.downstream {
        let report = context.erase_from(node, (&flows, &pending), &nodes[1..])?;
        nodes.extend(report);
    }
    for report in &mut nodes[1..] {
        let node = workspace.node(&report.name)?;
        if node.rule().is_some() {
            match context.earlier_files(node) {
                Ok(errors) => report.errors.extend(errors),
                Err(error) => report.errors.push(context.describe(node, error)?),
            }
        }
    }
    let mut ledger = ErasedNode::new("the ledger", EraseAction::Clear);
    if options.is_confirmed {
        let record_all = || nodes[1..].iter().try_for_each(|node| context.record(&run_id, node));
        let outcome = context.clear_ledger(&run_id).and(recorded).and_then(|()| record_all());
        ledger.errors.extend(outcome.err().map(|error| context.describe(stream, error)).transpose()?);
    }
    for later in context.remove_from_branches()? {
        branches.retain(|earlier| (&earlier.name, &earlier.branch) != (&later.name, &later.branch));
        branches.push(later);
    }
    nodes.extend(branches.into_iter().chain([ledger]));
    let related = related_streams(pipeline, (stream, &options.column), &context.downstream);
    Ok(EraseReport { dry_run: !options.is_confirmed, nodes, related })
}

/// A stream with `for_each` has rows of its own, so it is not followed.
fn downstream<'a>(pipeline: &'a Pipeline, stream: &Node) -> Vec<&'a Node> {
    let mut found = Vec::<&Node>::new();
    for node in pipeline.nodes.iter().filter(|node| node.dataset().is_none()) {
        if node.inputs().iter().any(|input| *input == stream.name || found.iter().any(|own| own.name == *input)) {
            found.push(node);
        }
    }
    found
}

impl EraseContext<'_> {
    /// `earlier` has the reports of the nodes before this one. Returns `None` if nothing is stored for it.
    fn erase_from(
        &self,
        node: &Node,
        (flows, pending): (&HashMap<String, Flow>, &[PendingRows]),
        earlier: &[ErasedNode],
    ) -> Result<Option<ErasedNode>> {
        let pending = Vec::from_iter(pending.iter().filter(|own| own.table == node.name));
        let mut report = ErasedNode::new(&node.name, EraseAction::Rebuild);
        let outcome = match &node.kind {
            NodeKind::L1(rule) | NodeKind::L2(rule) => {
                self.erase_from_table((node, rule), (flows, &pending), &mut report)
            }
            NodeKind::Publish(publish) if earlier.iter().any(|own| own.name == publish.rule) => {
                report.action = EraseAction::Publish;
                self.publish(node, publish)
            }
            _ => Ok(false),
        };
        let failed_input = earlier.iter().find(|own| !own.errors.is_empty() && node.inputs().contains(&own.name));
        let outcome = match (outcome, failed_input) {
            (Ok(true), Some(input)) => Err(EraseError::Input { input: input.name.clone() }.into()),
            (outcome, _) => outcome,
        };
        let forget = async {
            for file in pending.iter().filter_map(|own| own.file.as_ref()).filter(|_| self.options.is_confirmed) {
                file.remove().await?;
            }
            Ok(())
        };
        match outcome.and_then(|is_stored| self.block_on(forget).map(|()| is_stored)) {
            Ok(is_stored) => return Ok(is_stored.then_some(report)),
            Err(error) => report.errors.push(self.describe(node, error)?),
        }
        Ok(Some(report))
    }

    /// A branch's tables can be built again from production, so they are removed whole.
    fn remove_from_branches(&self) -> Result<Vec<ErasedNode>> {
        let (catalog, nodes) = (&self.workspace.catalog, [&[self.stream], &self.downstream[..]].concat());
        let copies = match self.block_on(branch::copies(catalog, &nodes)) {
            Ok(copies) => copies,
            Err(error) => {
                let errors = vec![self.describe(self.stream, error)?];
                return Ok(vec![ErasedNode { errors, ..ErasedNode::new("the branches", EraseAction::Remove) }]);
            }
        };
        let remove = |copy: &branch::BranchCopy| {
            let failure = self.options.is_confirmed.then(|| self.block_on(copy.remove(catalog)).err()).flatten();
            let errors = Vec::from_iter(failure.map(|error| self.describe(self.stream, error)).transpose()?);
            Ok(ErasedNode {
                branch: Some(copy.branch.to_string()),
                errors,
                ..ErasedNode::new(&copy.node, EraseAction::Remove)
            })
        };
        copies.iter().map(remove).collect()
    }
}
