//! What all stages of one erasure share.

use std::sync::Arc;

use elt_compiler::Plan;
use elt_io::base::{Cause, Error, Result, block_on};
use elt_io::connect::database::{ConnectionMode, Connector};
use elt_io::lake::raw::{ErasedValues, masked_name};
use elt_plan::{Database, Node};

use super::request::EraseOptions;
use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;
use crate::run::{RunOptions, State, run};

#[derive(Debug, thiserror::Error)]
#[error("another program is reading it; close that, and run this command again")]
struct StillRead;

impl Cause for StillRead {}

pub(super) struct EraseContext<'a> {
    /// All its rules are enabled, since a disabled table holds the rows too.
    pub(super) plan: &'a Plan,
    pub(super) environment: &'a Environment,
    pub(super) options: &'a EraseOptions,
    pub(super) workspace: &'a Arc<Workspace>,
    pub(super) stream: &'a Node,
    /// The rules and publishes that are built from the stream, each after its inputs.
    pub(super) downstream: Vec<&'a Node>,
    /// The values of this erasure and of all earlier ones.
    pub(super) erased: Vec<ErasedValues>,
}

impl EraseContext<'_> {
    /// Runs one node, and fails if that does.
    pub(super) fn run(&self, node: &Node, mut options: RunOptions) -> Result<()> {
        (options.selectors, options.git_commit) = (vec![node.name.clone()], self.options.git_commit.clone());
        let report = run(self.plan, self.environment, &options, |_| {})?;
        self.workspace.cancel.check()?;
        match report.nodes.iter().find(|own| !matches!(own.state, State::Succeeded | State::Fresh)) {
            Some(failed) => Err(Error::new(&failed.reason)),
            None => Ok(()),
        }
    }

    /// Whether a run has built the table, or has begun to.
    pub(super) async fn has_files(&self, table: &Node) -> Result<bool> {
        Ok(!self.workspace.catalog.folder_of(table)?.tree(None).await?.is_empty())
    }

    /// Writes an SQLite file again, since its free pages and its write-ahead log keep the bytes of deleted rows.
    pub(super) fn clear_sqlite(&self, name: &str, database: &Database) -> Result<()> {
        let connector = Connector::new(&self.workspace.settings, name, database, &self.workspace.cancel)?;
        let clear = async {
            let mut connection = connector.connect(ConnectionMode::Writing)?;
            connection.execute("vacuum")?;
            match connection.value::<u8>("pragma wal_checkpoint(truncate)")? {
                Some(0) => Ok(()),
                _ => Err(StillRead.into()),
            }
        };
        self.block_on(clear)
            .map_err(|error| error.map(|cause| format!("cannot clear the free space of {name}: {cause}")))
    }

    /// An error as the report shows it. An interruption ends the command instead.
    pub(super) fn describe(&self, node: &Node, error: Error) -> Result<String> {
        if error.is_interruption() {
            return Err(error);
        }
        let text = self.workspace.catalog.scrub_for(node, &error.withholding_values().to_string());
        Ok(masked_name(&self.erased, &text))
    }

    /// Runs work whose error goes into the report, and so must not show values as that of a command does.
    pub(super) fn block_on<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        block_on(&self.workspace.cancel, work)
    }
}
