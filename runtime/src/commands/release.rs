//! `elt release`.

use elt_compiler::Plan;
use elt_io::base::Result;
use elt_io::connect::landing;

use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;

/// Makes a source keep no log for the tables that no stream reads with `load changes`. If no such stream is left, or
/// with `all`, it drops the source's slot and publication. Returns a sentence for each thing that it has done.
pub fn release(plan: &Plan, environment: &Environment, source: &str, all: bool) -> Result<Vec<String>> {
    let workspace = Workspace::new(plan, environment)?;
    workspace.catalog.check_is_production("`release`")?;
    let done = workspace.block_on(async { landing::release(&workspace.catalog, source, all, &workspace.cancel) })?;
    Ok(done.iter().map(|line| workspace.settings.scrub(line)).collect())
}
