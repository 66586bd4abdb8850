//! Runs a comparison.

use elt_compiler::Plan;
use elt_compiler::internal::query_inputs;
use elt_io::base::{Error, Result, Value, rows_of};
use futures::TryStreamExt;

use super::columns::{counting_query, match_columns};
use super::pairing::Pairing;
use super::report::{CompareOptions, Comparison};
use crate::exec::environment::Environment;
use crate::exec::read::Input;
use crate::exec::workspace::Workspace;
use crate::strategy::{SelectInputs, quoted_table};

/// Compares the rows of two nodes, in any order. The grouping and the sort that do it spill to disk.
pub fn compare(
    plan: &Plan,
    environment: &Environment,
    names: [&str; 2],
    options: &CompareOptions,
) -> Result<Comparison> {
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        workspace.check_branch_exists().await?;
        let readable = workspace.pipeline.nodes.iter().filter(|node| node.publish().is_none());
        let readable: Vec<&str> = readable.map(|node| node.name.as_str()).collect();
        let inputs =
            query_inputs(&format!("select 1 from {}, {}", quoted_table(names[0]), quoted_table(names[1])), &readable);
        let inputs = inputs.map_err(Error::usage)?;
        let nodes = [workspace.node(names[0])?, workspace.node(names[1])?];
        let (shared, comparison) = match_columns(&workspace.pipeline, nodes, options)?;
        let sql = counting_query(nodes, &shared);

        let mut tables = SelectInputs::default();
        for name in inputs {
            let node = workspace.node(&name)?;
            tables.add(node, &Input::open(&workspace, node, false).await?)?;
        }
        let mut batches = tables.rows(&workspace, &tables.plan(&workspace, &sql)?, false).await?;
        let mut pairing = Pairing::new(&shared, options, comparison);
        while let Some(rows) = batches.try_next().await? {
            for mut row in rows_of(&rows)? {
                let (surplus, common) = (count(row.pop())?, count(row.pop())?);
                pairing.add(row, common.unsigned_abs(), surplus);
            }
        }
        let rejected = tables.scans.iter().filter_map(|(_, scan)| Some(scan.summary()?.rejected)).sum();
        Ok(Comparison { rejected, ..pairing.finish() })
    })
}

fn count(value: Option<Value>) -> Result<i64> {
    value.and_then(|count| count.to_json().parse().ok()).ok_or_else(|| Error::bug("a compared row has no count"))
}
