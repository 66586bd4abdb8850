//! Finds the nodes that a branch must have copies of: those whose definition differs from production's, and the tables
//! downstream of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use elt_io::base::Result;
use elt_io::lake::catalog::Catalog;
use elt_io::lake::raw::has_manifest;
use elt_io::lake::table::{InputPosition, Table, TableState};
use elt_io::storage::OnDamage;
use elt_plan::{Node, NodeKind, Rule, fingerprint};
use futures::{StreamExt, TryStreamExt, stream};

use super::wanted::param_hashes;
use crate::exec::read::FileInput;
use crate::exec::workspace::Workspace;

const CONCURRENT_READS: usize = 16;

pub(crate) struct BranchNode {
    pub(crate) reason: BranchReason,
    /// As in `NodeMarker`.
    pub(crate) definition: String,
}

/// Why a node is not read from production.
pub(crate) enum BranchReason {
    Missing,
    Definition,
    Param(String),
    InputSettings(String),
    Input(String),
}

impl fmt::Display for BranchReason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            BranchReason::Missing => write!(out, "production does not have it"),
            BranchReason::Definition => write!(out, "its definition differs from production's"),
            BranchReason::Param(name) => write!(out, "the param `{name}` differs from production's"),
            BranchReason::InputSettings(name) => write!(out, "it reads `{name}` differently than production does"),
            BranchReason::Input(name) => write!(out, "its input `{name}` is in the branch"),
        }
    }
}

/// These nodes and all that they depend on, each after its inputs. Only streams and rules are returned.
pub(crate) fn with_upstream<'a>(workspace: &'a Workspace, nodes: &[&Node]) -> Vec<&'a Node> {
    let mut names: BTreeSet<String> = nodes.iter().map(|node| node.name.clone()).collect();
    for node in workspace.pipeline.nodes.iter().rev() {
        if names.contains(&node.name) {
            names.extend(node.dependencies().into_iter().cloned());
        }
    }
    workspace.pipeline.nodes.iter().filter(|node| node.is_stored() && names.contains(&node.name)).collect()
}

/// `nodes` are as `with_upstream` returns them. `by_name` are those that selectors chose. It only reads.
pub(crate) async fn branch_nodes(
    workspace: &Workspace,
    nodes: &[&Node],
    by_name: &[&Node],
) -> Result<BTreeMap<String, BranchNode>> {
    let catalog = &workspace.catalog;
    let reads =
        Vec::from_iter(nodes.iter().filter(|node| node.rule().is_some()).map(|node| stored_state(catalog, node)));
    let states: Vec<_> = workspace.cancel.run(stream::iter(reads).buffered(CONCURRENT_READS).try_collect()).await?;
    let states: HashMap<String, TableState> = states.into_iter().flatten().collect();
    // A stream whose source has always been empty has no manifest, and is production's all the same.
    let read: BTreeSet<&String> = states.values().flat_map(|state| state.inputs.keys()).collect();
    let mut found = BTreeMap::new();
    for node in nodes {
        let is_chosen = || by_name.iter().any(|chosen| chosen.name == node.name);
        let will_run = node.schedule.enabled && (!node.schedule.manual || is_chosen());
        let own = match node.rule() {
            // Its readers then get production's stale table, as they would in production.
            Some(_) if !will_run && states.contains_key(&node.name) && !catalog.is_in_branch(node)? => None,
            Some(rule) => compare(workspace, rule, states.get(&node.name), &found),
            None if read.contains(&node.name) => None,
            None if has_manifest(&catalog.production_folder_of(node)?).await? => None,
            None => Some(BranchNode { reason: BranchReason::Missing, definition: String::new() }),
        };
        found.extend(own.map(|own| (node.name.clone(), own)));
    }
    Ok(found)
}

/// A damaged table counts as missing.
async fn stored_state(catalog: &Catalog, node: &Node) -> Result<Option<(String, TableState)>> {
    let state = async { Table::open_in(catalog.production_folder_of(node)?, node).await?.state().await };
    let explain = |cause: &str| format!("cannot compare `{}` with production: {cause}", node.name);
    let state = state.await.unless_damaged().map_err(|error| error.map(explain))?;
    Ok(state.flatten().map(|state| (node.name.clone(), state)))
}

/// Hash keys are not compared, so that a developer needs only the secrets of the rules that the branch builds.
fn compare(
    workspace: &Workspace,
    rule: &Rule,
    stored: Option<&TableState>,
    upstream: &BTreeMap<String, BranchNode>,
) -> Option<BranchNode> {
    let params = param_hashes(rule, &workspace.settings);
    let settings: BTreeMap<&String, String> =
        rule.inputs.iter().filter_map(|name| Some((name, reading_hash(workspace, name)?))).collect();
    let changed_input = || rule.inputs.iter().find(|name| upstream.contains_key(*name)).cloned();
    let reason = match stored {
        None => BranchReason::Missing,
        Some(stored) if stored.fingerprint != rule.fingerprint => BranchReason::Definition,
        Some(stored) => {
            let param = params.iter().find(|(name, hash)| stored.params.get(*name) != Some(hash));
            let is_same = |name: &str, hash| stored.inputs.get(name).and_then(InputPosition::settings) == Some(hash);
            let read = settings.iter().find(|(name, hash)| !is_same(name, hash.as_str()));
            (param.map(|(name, _)| BranchReason::Param(name.clone())))
                .or(read.map(|(name, _)| BranchReason::InputSettings(String::clone(name))))
                .or_else(|| changed_input().map(BranchReason::Input))?
        }
    };
    let inputs = Vec::from_iter(rule.inputs.iter().map(|name| upstream.get(name).map(|input| &input.definition)));
    Some(BranchNode { reason, definition: fingerprint(&(&rule.fingerprint, params, settings, inputs)) })
}

/// A hash of how a stream or an external is read. `None` for a table.
fn reading_hash(workspace: &Workspace, name: &str) -> Option<String> {
    let node = workspace.node(name).ok()?;
    let (NodeKind::Stream(_) | NodeKind::External(_)) = node.kind else { return None };
    // If its settings are wrong, the hash matches nothing, and the run of its reader reports why.
    let position = FileInput::assumed_position(&workspace.settings, node, None).ok();
    Some(position.as_ref().and_then(InputPosition::settings).unwrap_or_default().to_owned())
}
