//! Checks a whole lake for damage. It writes nothing.

use elt_compiler::Plan;
use elt_io::base::{Cancellation, Error, Result, node_span, phase};
use elt_io::lake::catalog::Catalog;
use elt_io::lake::raw::ManifestLog;
use elt_io::lake::rejects::RejectStore;
use elt_io::lake::table::{StreamInput, Table, TableState};
use elt_io::storage::{DamagedFile, DamagedFiles};
use elt_plan::{Node, NodeKind};
use serde::Serialize;
use tracing::Instrument;

use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;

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

/// Reads all stored data of the selected streams and tables, or of all of them if there is no selector.
pub fn verify(plan: &Plan, environment: &Environment, selectors: &[String]) -> Result<Vec<Verification>> {
    let selected = plan.select_all(selectors).map_err(Error::usage)?;
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        workspace.check_branch_exists().await?;
        let mut reports = Vec::new();
        let stored = workspace.pipeline.nodes.iter().filter(|node| node.is_stored());
        for node in stored.filter(|node| selected.is_empty() || selected.contains(&*node.name)).collect::<Vec<_>>() {
            let mut found = DamagedFiles::default();
            let outcome = phase("verify", verify_node(&workspace.catalog, node, &mut found, &workspace.cancel))
                .instrument(node_span(&node.name))
                .await;
            workspace.cancel.check()?;
            let describe = |DamagedFile { path, error, remedy }| Damage {
                file: workspace.settings.scrub(&path),
                problem: workspace.settings.scrub(&error.to_string()),
                remedy,
            };
            reports.push(Verification {
                name: node.name.clone(),
                damaged: found.0.into_iter().map(describe).collect(),
                error: outcome.err().map(|error| workspace.settings.scrub(&error.to_string())),
            });
        }
        Ok(reports)
    })
}

async fn verify_node(catalog: &Catalog, node: &Node, found: &mut DamagedFiles, cancel: &Cancellation) -> Result<()> {
    if let NodeKind::Stream(stream) = &node.kind {
        return ManifestLog::verify(catalog, node, stream, found, cancel).await;
    }
    let mut table = Table::unread(catalog, node)?;
    table.verify(found, cancel).await?;
    if let Some(state) = table.state().await? {
        verify_streams_read(catalog, node, &state, found).await?;
    }
    RejectStore::verify(catalog, node, found, cancel).await?;
    let receipts = catalog.receipts_of(node)?;
    for meta in receipts.files().await? {
        let remedy = "the next `elt run` publishes the table again";
        receipts.file(&receipts.path_to(&meta))?.verify_document(found, remedy).await?;
    }
    Ok(())
}

/// Adds to `found` each input stream that has lost manifests which the table of `reader` has read.
async fn verify_streams_read(
    catalog: &Catalog,
    reader: &Node,
    state: &TableState,
    found: &mut DamagedFiles,
) -> Result<()> {
    for name in reader.inputs() {
        let stream = catalog.node(name)?;
        // A log that cannot be read is reported for its own stream.
        if let NodeKind::Stream(settings) = &stream.kind
            && let Ok(log) = ManifestLog::read(catalog, stream, settings).await
        {
            found.0.extend(StreamInput { catalog, reader, stream }.loss(state, &log).await?);
        }
    }
    Ok(())
}
