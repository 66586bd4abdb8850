//! What the caller asks of a run.

use crate::strategy::UpdateOptions;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// As `Plan::select` takes them. With none, every node that is not manual is selected.
    pub selectors: Vec<String>,
    /// Selectors of nodes to leave out. Their readers still run, on what is stored.
    pub excluded: Vec<String>,
    /// Leave out every publish.
    pub no_publish: bool,
    /// Say what would be done, and write nothing.
    pub dry_run: bool,
    /// Rebuild the selected tables, and publish them whole, even if they are up to date.
    pub rebuild: bool,
    /// Allow a `history` or `snapshot` table to lose its history, where an edit or `rebuild` requires that.
    pub discard_history: bool,
    /// Allow such a table to lose the stored values of these columns, which its rule no longer has.
    pub discard_columns: Vec<String>,
    /// Allow such a table to lose what it recorded at later times than this run's.
    pub discard_future: bool,
    /// Redo the slices from this date or time on. Without an offset, it is on the clock of each rule's `timezone`.
    /// With `reload`, this and `to` are values of a watermark column.
    pub from: Option<String>,
    /// Redo the slices before this date or time.
    pub to: Option<String>,
    /// Read the sources of the selected streams again, and land what raw lacks.
    pub reload: bool,
    /// With `reload`, land the content of discarded batches again too.
    pub reload_discarded: bool,
    /// The URL of a scheduler, whose executors then do the rules' work. A dry run does not contact it.
    pub cluster: Option<String>,
    /// Take over the tables of this branch that were built from the wanted definitions, in place of building them.
    pub adopt: Option<String>,
    /// Recorded in the ledger.
    pub git_commit: Option<String>,
    /// Makes a dry run contact no source and no sink, and assume that they are unchanged.
    pub(crate) lake_only: bool,
    /// Makes a run on a branch leave the copies that its plan does not need.
    pub(crate) keeps_copies: bool,
}

impl RunOptions {
    pub(super) fn for_strategies(&self) -> UpdateOptions {
        UpdateOptions {
            dry_run: self.dry_run,
            lake_only: self.lake_only,
            rebuild: self.rebuild,
            discard_history: self.discard_history,
            discard_columns: self.discard_columns.clone(),
            discard_future: self.discard_future,
            from: self.from.clone(),
            to: self.to.clone(),
        }
    }
}
