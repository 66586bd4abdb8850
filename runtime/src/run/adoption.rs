//! `run --adopt`: commits a branch's table as production's. The ordinary update then catches up with newer input.

use std::sync::Arc;

use elt_io::base::{Result, phase};
use elt_io::lake::catalog::zone_of;
use elt_io::lake::rejects::RejectStore;
use elt_io::lake::table::{Table, TableChange};
use elt_io::storage::Linking;

use super::assertions;
use super::branch::AdoptedBranch;
use super::job::Job;
use super::report::State;
use crate::strategy::{Action, Adoptable, Counts, Forecast, NotAdopted, Recorder, Update, find_adoptable};

/// What has become of the branch's copy of one table.
#[derive(Default)]
pub(super) enum Adoption {
    #[default]
    Undecided,
    Done,
    Refused(NotAdopted),
}

impl Adoption {
    /// Returns the change that adopts the table, with its files in place and checked. A dry run returns none, and only
    /// records that it would adopt.
    pub(super) async fn prepare(
        &mut self,
        branch: &AdoptedBranch,
        job: &mut Job,
        update: Update<'_>,
        table: &Table,
    ) -> Result<Option<(TableChange, Counts)>> {
        match self.try_prepare(branch, job, update, table).await {
            // The branch only saves work, so what is wrong with it must not fail production.
            Err(error) if !error.is_transient() && !error.is_interruption() => {
                (job.assertion_results, job.violations) = Default::default();
                *self = Adoption::Refused(NotAdopted::Failed(error.withholding_values()));
                Ok(None)
            }
            prepared => prepared,
        }
    }

    async fn try_prepare(
        &mut self,
        branch: &AdoptedBranch,
        job: &mut Job,
        update: Update<'_>,
        table: &Table,
    ) -> Result<Option<(TableChange, Counts)>> {
        let (workspace, node) = (update.runner.workspace, Arc::clone(&job.node));
        let folder = workspace.catalog.branch_folder(&branch.name, zone_of(&node))?;
        let found = find_adoptable(update, table, &folder, |input| branch.forecast().contains(input)).await?;
        let Adoptable { table: source, state } = match found {
            None => return Ok(None),
            Some(Ok(adoptable)) => adoptable,
            Some(Err(refusal)) => {
                *self = Adoption::Refused(refusal);
                return Ok(None);
            }
        };
        if job.is_dry() {
            branch.forecast().insert(node.name.clone());
            job.forecast(Forecast::Table { only_grows: false, rows: source.rows() });
            *self = Adoption::Done;
            return Ok(None);
        }
        job.begin_writing(&table.folder, &state)?;
        job.announce(0);
        let change = phase("adopt", table.copy_of(&source, state, Linking::Allowed, &workspace.cancel)).await?;
        let checked = async {
            assertions::check_before_commit(job, &change.added).await?;
            let (instance, session) = (job.begin()?, workspace.engine.plain_session());
            RejectStore::copy_from(&folder.rejects(&node.name)?, (&workspace.catalog, &node), instance, &session).await
        };
        if let Err(error) = checked.await {
            change.discard().await;
            return Err(error);
        }
        Ok(Some((change, Counts { inserted: source.rows(), deleted: table.rows(), ..Counts::default() })))
    }

    /// Adds the outcome to the report of the update that followed.
    pub(super) fn report(self, branch: &AdoptedBranch, job: &mut Job) {
        let name = &branch.name;
        match self {
            Adoption::Undecided => {}
            Adoption::Refused(refusal) => job.report.notes.push(format!("it is not adopted from `{name}`: {refusal}")),
            Adoption::Done => {
                let mut reason = format!("the branch `{name}` has built it");
                if job.report.state == State::Succeeded {
                    reason += &format!(", and it caught up after that: {}", job.report.reason);
                }
                job.plan(Action::Adopt, reason);
            }
        }
    }
}
