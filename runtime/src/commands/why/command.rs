//! The two questions that `elt why` answers.

use elt_compiler::Plan;
use elt_io::base::{Result, phase};
use elt_plan::{Node, nearest};

use super::context::Context;
use super::error::WhyError;
use super::privacy::Privacy;
use super::report::{Fates, Provenance};
use super::{backward, forward};
use crate::exec::engine::BatchSizing;
use crate::exec::environment::Environment;
use crate::exec::trace::{Direction, Tracer};
use crate::exec::workspace::Workspace;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WhyOptions {
    /// The most source rows to return. Without it, all are returned, but a tree has only the first 50.
    pub limit: Option<usize>,
    pub show_labelled: bool,
}

/// Traces the rows of a node that meet an SQL condition back to the source rows that made them. It writes nothing.
pub fn provenance(
    plan: &Plan,
    environment: &Environment,
    node: &str,
    condition: &str,
    options: &WhyOptions,
) -> Result<Provenance> {
    let node = find(plan, node)?;
    let answer = |context: &mut Context| backward::trace(context, node, condition, options.limit);
    ask(plan, environment, (node, Direction::Backward), options, &answer)
}

/// Says what became of each row of a stream or an external that meets an SQL condition, on its way to the table
/// `target`. It writes nothing.
pub fn fates(
    plan: &Plan,
    environment: &Environment,
    [node, target]: [&str; 2],
    condition: &str,
    options: &WhyOptions,
) -> Result<Fates> {
    let (node, target) = (find(plan, node)?, find(plan, target)?);
    if node.rule().is_some() {
        return Err(WhyError::NotASource { node: node.name.clone() }.into());
    }
    let answer = |context: &mut Context| forward::trace(context, [node, target], condition, options.limit);
    ask(plan, environment, (target, Direction::Forward), options, &answer)
}

fn find<'a>(plan: &'a Plan, name: &str) -> Result<&'a Node, WhyError> {
    if let Some(stopped) = plan.stopped().iter().find(|node| node.name == name) {
        return Err(WhyError::Stopped { node: stopped.name.clone(), cause: stopped.cause.clone() });
    }
    let nodes = || plan.pipeline().nodes.iter().filter(|node| node.publish().is_none());
    nodes().find(|node| node.name == name).ok_or_else(|| {
        let names = nodes().map(|node| node.name.as_str());
        WhyError::UnknownNode { name: name.to_owned(), similar: nearest(name, names).map(str::to_owned) }
    })
}

/// `last` is the node that is furthest downstream.
fn ask<T: Send>(
    plan: &Plan,
    environment: &Environment,
    (last, direction): (&Node, Direction),
    options: &WhyOptions,
    answer: &(dyn Fn(&mut Context) -> Result<T> + Sync),
) -> Result<T> {
    let workspace = Workspace::new(plan, environment)?;
    let privacy = Privacy::new(&workspace.pipeline, options.show_labelled);
    let attempt = |low_memory| answer(&mut Context::new(Tracer::new(&workspace, direction, low_memory), &privacy));
    workspace.block_on(phase("why", async {
        workspace.check_branch_exists().await?;
        let attempt = &attempt;
        let sized = |low_memory| BatchSizing::retrying(move || async move { attempt(low_memory) });
        let result = match sized(false).await {
            Err(error) if error.is_out_of_memory() => sized(true).await,
            result => result,
        };
        result.map_err(|error| privacy.error(last, error))
    }))
}
