//! Brings the published copies of the tables up to date.

use elt_io::base::{Cause, Result};
use elt_io::connect::sink::{self, earlier_files};
use elt_plan::{DatabaseKind, Node, Publish, SinkKind};

use super::context::EraseContext;
use crate::run::RunOptions;

#[derive(Debug, thiserror::Error)]
enum TargetError {
    #[error("it is disabled, and its target has an earlier version; enable it or empty the target, and run this again")]
    Disabled,
    #[error("an earlier version of it was published to {file}, which may hold erased rows; remove that file")]
    EarlierFile { file: String },
    #[error(
        "an earlier version of it was published to a file that the project no longer names, and that may hold erased \
        rows; remove that file, and then its receipt {receipt}"
    )]
    UnknownFile { receipt: String },
}

impl Cause for TargetError {}

impl EraseContext<'_> {
    /// Returns false if there is nothing to erase, since runs leave the publish out and its target is not ours.
    pub(super) fn publish(&self, node: &Node, publish: &Publish) -> Result<bool> {
        let (catalog, cancel) = (&self.workspace.catalog, &self.workspace.cancel);
        let is_left_out = node.schedule.manual || !node.schedule.enabled;
        let has_rows = || {
            self.block_on(async {
                Ok(cancel.run(sink::open(catalog, publish, cancel)?.read_record()).await?.last_sent().is_some())
            })
        };
        if is_left_out && !has_rows()? {
            return Ok(false);
        } else if !node.schedule.enabled {
            return Err(TargetError::Disabled.into());
        } else if !self.options.is_confirmed {
            return Ok(true);
        }
        // Not as a rebuild, which would take over a target that another lake owns.
        self.run(node, RunOptions::default())?;
        match catalog.pipeline.sinks.get(&publish.sink).map(|sink| &sink.kind) {
            Some(SinkKind::Database(database)) if database.kind == DatabaseKind::Sqlite => {
                self.clear_sqlite(&format!("the sink `{}`", publish.sink), database).map(|()| true)
            }
            _ => Ok(true),
        }
    }

    /// One error for each file that has an earlier version of the table, and that no publish writes any longer.
    pub(super) fn earlier_files(&self, table: &Node) -> Result<Vec<String>> {
        let files = self.block_on(earlier_files(&self.workspace.catalog, table))?;
        let error = |(file, receipt): (Option<String>, String)| match file {
            Some(file) => TargetError::EarlierFile { file },
            None => TargetError::UnknownFile { receipt },
        };
        files.into_iter().map(|file| self.describe(table, error(file).into())).collect()
    }
}
