//! The nodes that a run's options select, and the options that make no sense for them.

use elt_compiler::Plan;
use elt_compiler::internal::StoppedNode;
use elt_io::base::{Cause, Error, ErrorKind, Result};
use elt_plan::{Node, NodeKind};

use super::extract;
use super::options::RunOptions;
use crate::strategy;

#[derive(Debug, thiserror::Error)]
enum SelectionError {
    #[error("the param `{name}` has no value; pass `--param {name}=VALUE` or set ELT_PARAM_{}", name.to_uppercase())]
    ParamWithoutValue { name: String },
    #[error("`{node}` is not a stream, so there is nothing to reload; `run --rebuild` builds a table again")]
    ReloadOfTable { node: String },
}

impl Cause for SelectionError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Usage
    }
}

pub(super) struct SelectedNodes<'a> {
    /// Each after its inputs.
    pub(super) nodes: Vec<&'a Node>,
    /// Whether selectors chose them, so that manual nodes run too.
    pub(super) by_name: bool,
    /// The selected nodes that a compile error stops.
    pub(super) stopped: Vec<&'a StoppedNode>,
}

/// A test, a replay or a branch must not reach a sink, so it passes false for `may_publish`.
pub(super) fn select<'a>(plan: &'a Plan, options: &RunOptions, may_publish: bool) -> Result<SelectedNodes<'a>> {
    let (selected, pipeline) = (plan.select_all(&options.selectors).map_err(Error::usage)?, plan.pipeline());
    if let Some((name, _)) = pipeline.params.iter().find(|(_, param)| param.value.is_none()) {
        return Err(SelectionError::ParamWithoutValue { name: name.clone() }.into());
    }
    let chosen = plan.select_except(&options.selectors, &options.excluded, may_publish && !options.no_publish);
    let chosen = chosen.map_err(Error::usage)?;
    let stopped = Vec::from_iter(plan.stopped().iter().filter(|node| chosen.contains(node.name.as_str())));
    let is_selected = |node: &&Node| chosen.contains(node.name.as_str());
    let can_run = |node: &&Node| node.is_stored() || node.publish().is_some();
    let nodes: Vec<&Node> = pipeline.nodes.iter().filter(can_run).filter(is_selected).collect();
    if nodes.is_empty() && !stopped.is_empty() {
        // The report gives the compile errors, which say more than any complaint about the options would.
    } else if options.reload {
        let is_stream = |name: &str| pipeline.node(name).is_some_and(|node| matches!(node.kind, NodeKind::Stream(_)));
        if let Some(name) = selected.iter().find(|name| !is_stream(name)) {
            return Err(SelectionError::ReloadOfTable { node: (*name).to_owned() }.into());
        }
        extract::check_range(options, &nodes)?;
    } else {
        strategy::check_range(&options.for_strategies(), &nodes)?;
    }
    Ok(SelectedNodes { nodes, by_name: !selected.is_empty(), stopped })
}
