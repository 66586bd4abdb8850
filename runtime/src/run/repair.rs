//! Opens a rule's table for its turn, and finds out whether it must be rebuilt because it is damaged or was changed.

use super::job::Job;
use crate::error::{Error, Result};
use crate::store::{DamagedFiles, OnDamage};
use crate::table::{Table, TableState};

pub(super) struct OpenTable {
    pub(super) table: Table,
    /// The state to carry on from. A table that needs repair has none.
    pub(super) stored: Option<TableState>,
    /// Why it must be rebuilt, whatever its inputs are.
    pub(super) repair: Option<String>,
}

impl Job {
    /// `damage` is the error of an attempt that has just met a damaged file. It stands, unless this table has one.
    pub(super) async fn open_table(&mut self, damage: Option<Error>) -> Result<OpenTable> {
        let (workspace, options) = (&self.run.workspace, &self.run.options);
        let mut table = match Table::open_even_if_changed(workspace, &self.node).await {
            // Only a rebuild that was asked for replaces a log, since the table's versions go with it.
            Err(error) if error.is_damage() && options.rebuild => {
                let mut table = Table::unread(workspace, &self.node)?;
                table.replace_log_at_commit(error, options.discard_history).await?;
                return Ok(OpenTable { table, stored: None, repair: Some("its log was damaged".to_owned()) });
            }
            opened => opened?,
        };
        if !self.is_dry() {
            let repaired = table.repair_derived_files().await;
            self.report.notes.extend(repaired.err().map(|error| error.to_string()));
            if options.rebuild {
                table.remove_damaged_entries().await?;
            }
        }
        let stored = table.state().await?;
        let keeps_past = table.holds_past() && !options.discard_history;
        // A rebuild is the way to accept files that another writer may only have compacted.
        if keeps_past && !(options.rebuild && table.may_be_changed()) {
            table.check_rows_are_ours()?;
        }
        if keeps_past && stored.is_none() {
            table.check_state().await?;
        }
        let mut damaged = DamagedFiles::default();
        // A rebuild carries a past over without reading all of it, and must not seem to have repaired it.
        if damage.is_some() || options.rebuild && (keeps_past || !self.is_dry()) {
            table.verify_data(stored.as_ref(), &mut damaged, &workspace.stop).await?;
        }
        table.has_damaged_files = !damaged.0.is_empty();
        if let Some(error) = damage.filter(|_| !table.has_damaged_files) {
            return Err(error);
        }
        let repair = match damaged.0.into_iter().next() {
            Some(file) if keeps_past => return Err(file.error).advise(file.remedy),
            Some(file) => Some(workspace.scrub(&file.error.to_string())),
            None if keeps_past => None,
            None if table.may_be_changed() => Some("another writer replaced its files".to_owned()),
            None if table.current.is_some() && stored.is_none() && !table.holds_past() => {
                Some("its state is lost".to_owned())
            }
            None => table.foreign_change(),
        };
        Ok(OpenTable { table, stored: stored.filter(|_| repair.is_none()), repair })
    }
}
