//! `elt branch`, and the part of `elt explain` that concerns a branch.

use std::collections::BTreeMap;

use elt_compiler::Plan;
use elt_io::base::{Result, instant};
use elt_io::lake::branch;
use elt_io::lake::branch_name::BranchName;
use serde::Serialize;

use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;
use crate::strategy::{branch_nodes, with_upstream};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Branch {
    pub name: String,
    /// The number of tables that it has its own copies of.
    pub tables: u64,
    /// The size of all its files.
    pub bytes: u64,
    /// When a run last changed it, in UTC.
    pub updated_at: String,
}

/// All branches, by name. `environment.branch` is ignored.
pub fn list_branches(plan: &Plan, environment: &Environment) -> Result<Vec<Branch>> {
    let workspace = Workspace::new(plan, &environment.in_production())?;
    let branches = workspace.block_on(branch::list(&workspace.catalog))?;
    let describe = |(name, size): (BranchName, branch::BranchSize)| Branch {
        name: name.to_string(),
        tables: size.tables,
        bytes: size.bytes,
        updated_at: instant(size.updated_at.timestamp() * 1_000_000),
    };
    Ok(branches.into_iter().map(describe).collect())
}

/// Removes a branch with all its files. It changes nothing of production's, not even the tables that were adopted.
pub fn drop_branch(plan: &Plan, environment: &Environment, name: &str) -> Result<()> {
    let (name, workspace) = (BranchName::parse(name)?, Workspace::new(plan, &environment.in_production())?);
    workspace.block_on(branch::remove(&workspace.catalog, &name))
}

/// For each of these nodes that a branch would build, why it does not read production's.
pub fn branch_reasons(plan: &Plan, environment: &Environment, names: &[&str]) -> Result<BTreeMap<String, String>> {
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        let nodes = names.iter().map(|name| workspace.node(name)).collect::<Result<Vec<_>>>()?;
        let found = branch_nodes(&workspace, &with_upstream(&workspace, &nodes), &[]).await?;
        Ok(found.into_iter().map(|(name, node)| (name, node.reason.to_string())).collect())
    })
}
