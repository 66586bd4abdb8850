//! `elt discard`.

use elt_compiler::Plan;
use elt_io::base::{Cause, Error, ErrorKind, Result};
use elt_io::lake::raw::ManifestLog;
use elt_plan::NodeKind;

use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;

/// Withdraws a stream's batch, but keeps its files. Returns their names, or `None` if the batch was already withdrawn.
/// The next run updates the tables downstream.
pub fn discard(plan: &Plan, environment: &Environment, stream: &str, batch: u64) -> Result<Option<Vec<String>>> {
    plan.select(stream).map_err(Error::usage)?;
    let workspace = Workspace::new(plan, environment)?;
    let Some((node, NodeKind::Stream(settings))) = plan.pipeline().node(stream).map(|node| (node, &node.kind)) else {
        return Err(DiscardError::NotAStream { node: stream.to_owned() }.into());
    };
    workspace.block_on(async {
        workspace.catalog.check_may_change(node)?;
        let mut log = ManifestLog::read(&workspace.catalog, node, settings).await?;
        let Some(files) = log.batch(batch).map(|manifest| manifest.files.clone()) else {
            let stream = stream.to_owned();
            return Err(Error::from(match log.next_batch() - 1 {
                0 => DiscardError::NoBatches { stream },
                last => DiscardError::UnknownBatch { stream, batch, last },
            }));
        };
        let now = chrono::DateTime::from_timestamp_micros(workspace.now).unwrap_or_default();
        // A commit fails only if another manifest has landed first, so this loop ends.
        while !log.is_discarded(batch) {
            if log.commit(&log.draft_discard(batch, now)).await? {
                return Ok(Some(files.iter().map(|file| workspace.catalog.scrub_for(node, &file.name)).collect()));
            }
        }
        Ok(None)
    })
}

#[derive(Debug, thiserror::Error)]
enum DiscardError {
    #[error("`{node}` is not a stream, and only a stream has batches")]
    NotAStream { node: String },
    #[error("`{stream}` has landed no batch")]
    NoBatches { stream: String },
    #[error("`{stream}` has no batch {batch}; its batches are 1 to {last}")]
    UnknownBatch { stream: String, batch: u64, last: u64 },
}

impl Cause for DiscardError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Usage
    }
}
