//! Checks a whole lake for damage. It writes nothing.

use elt_compiler::Plan;
use elt_compiler::internal::{Node, NodeKind};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::raw::Log;
use crate::read::RejectStore;
use crate::store::{DamagedFile, DamagedFiles};
use crate::table::{StreamReader, Table, TableState};
use crate::workspace::{Environment, Workspace};

/// What was found for one table or stream.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    pub name: String,
    pub damaged: Vec<Damage>,
    /// Why the check could not be finished.
    pub error: Option<String>,
}

/// A stored file that is missing, or is not as it was written.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// For rows that another writer has changed, the table's folder.
    pub file: String,
    pub problem: String,
    pub remedy: String,
}

/// Reads all that is stored for the streams and tables that the selectors mean, or for all.
pub fn verify(plan: &Plan, environment: &Environment, selectors: &[String]) -> Result<Vec<Verification>> {
    let selected = plan.select_all(selectors).map_err(Error::usage)?;
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        let mut reports = Vec::new();
        let stored = workspace.pipeline.nodes.iter().filter(|node| node.is_stored());
        for node in stored.filter(|node| selected.is_empty() || selected.contains(&*node.name)).collect::<Vec<_>>() {
            let mut found = DamagedFiles::default();
            let outcome = verify_node(&workspace, node, &mut found).await;
            workspace.stop.check()?;
            let describe = |DamagedFile { path, error, remedy }| Damage {
                file: workspace.scrub(&path),
                problem: workspace.scrub(&error.to_string()),
                remedy,
            };
            reports.push(Verification {
                name: node.name.clone(),
                damaged: found.0.into_iter().map(describe).collect(),
                error: outcome.err().map(|error| workspace.scrub(&error.to_string())),
            });
        }
        Ok(reports)
    })
}

async fn verify_node(workspace: &Workspace, node: &Node, found: &mut DamagedFiles) -> Result<()> {
    if let NodeKind::Stream(stream) = &node.kind {
        return Log::verify(workspace, node, stream, found).await;
    }
    let mut table = Table::unread(workspace, node)?;
    table.verify(found, &workspace.stop).await?;
    if let Some(state) = table.state().await? {
        verify_streams_read(workspace, node, &state, found).await?;
    }
    RejectStore::verify(workspace, node, found).await?;
    let (zone, table) = node.name_parts();
    let receipts = workspace.zone(zone)?.folder(&format!("_elt/published/{table}"))?;
    for meta in receipts.files().await? {
        let remedy = "the next `elt run` publishes the table again";
        receipts.file(&receipts.path_to(&meta))?.verify_document(found, remedy).await?;
    }
    Ok(())
}

/// Notes each stream that has lost manifests which the table of `reader` has read.
async fn verify_streams_read(
    workspace: &Workspace,
    reader: &Node,
    state: &TableState,
    found: &mut DamagedFiles,
) -> Result<()> {
    for name in reader.inputs() {
        let stream = workspace.node(name)?;
        // A log that cannot be read is in its stream's own report.
        if let NodeKind::Stream(settings) = &stream.kind
            && let Ok(log) = Log::read(workspace, stream, settings).await
        {
            found.0.extend(StreamReader { workspace, reader, stream }.loss(state, &log).await?);
        }
    }
    Ok(())
}
