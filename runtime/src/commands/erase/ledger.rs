//! The erasure's rows in the ledger, and what it takes out of the earlier ones.

use elt_io::base::Result;
use elt_io::lake::raw::masked_name;
use elt_plan::{Database, DatabaseKind, Node, is_postgres_url};

use super::context::EraseContext;
use super::report::ErasedNode;
use crate::run::ledger::Ledger;
use crate::run::{RunOptions, open_ledger};

impl EraseContext<'_> {
    fn with_ledger(&self, run_id: &str, work: impl FnOnce(&Ledger) -> Result<()> + Send) -> Result<()> {
        let options = RunOptions { git_commit: self.options.git_commit.clone(), ..RunOptions::default() };
        self.block_on(async { work(&open_ledger(self.workspace, &options, run_id)?) })
    }

    /// Records what a node has lost. Its errors are only in the report, since they may name a file.
    pub(super) fn record(&self, run_id: &str, node: &ErasedNode) -> Result<()> {
        let error =
            (!node.errors.is_empty()).then(|| "it may still hold erased rows; run `elt erase` again".to_owned());
        self.with_ledger(run_id, |ledger| ledger.record_erasure(&node.name, node.rows, error))
    }

    pub(super) fn clear_ledger(&self, run_id: &str) -> Result<()> {
        let (pipeline, own) = (&self.workspace.pipeline, || self.downstream.iter().copied().chain([self.stream]));
        // The error of an assertion or of `for_each` may quote the rows of another node.
        let has_read =
            |node: &&Node| own().any(|own| own.name == node.name || node.dependencies().contains(&&own.name));
        self.with_ledger(run_id, |ledger| {
            let mut nodes = pipeline.nodes.iter().filter(has_read);
            nodes.try_for_each(|node| ledger.forget_values(&node.name, &|text| masked_name(&self.erased, text)))
        })?;
        match is_postgres_url(&self.workspace.settings.text("`ledger`", &pipeline.ledger)?) {
            true => Ok(()),
            false => self.clear_sqlite("the ledger", &Database::new(DatabaseKind::Sqlite, pipeline.ledger.clone())),
        }
    }
}
