//! The ways out for a table that is damaged, or whose rows another writer has changed.

use object_store::PutMode;

use super::foreign::Provenance;
use super::newest::NEWEST;
use super::state::state_path;
use super::{PAST_PROPERTY, STATE_PROPERTY, Table, TableState, not_ours};
use crate::error::{Error, Result};
use crate::store::OnDamage;

impl Table {
    /// Whether its rule holds a past, or did when the table was last written.
    pub(crate) fn holds_past(&self) -> bool {
        self.rule_holds_past || self.current.as_ref().is_some_and(|current| !current.property(PAST_PROPERTY).is_empty())
    }

    /// What to do about a damaged file that the table needs.
    pub(super) fn remedy(&self) -> String {
        match self.holds_past() {
            true => format!("restore it from a copy, {}", self.or_start_over()),
            false => format!("`elt run -s {} --rebuild` builds the table again", self.name),
        }
    }

    fn or_start_over(&self) -> String {
        format!(
            "since the table holds a past that cannot be made again, or start over with `elt run -s {} --rebuild --discard-history`",
            self.name
        )
    }

    /// Says so if another writer has changed the rows.
    pub(crate) fn foreign_change(&self) -> Option<String> {
        let Provenance::Changed { version } = self.current.as_ref()?.provenance else { return None };
        Some(format!("another writer changed the rows of `{}` in version {version}", self.name))
    }

    /// Whether another writer has replaced files, and the log no longer says if that changed rows.
    pub(crate) fn may_be_changed(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.provenance == Provenance::Unknown)
    }

    pub(super) fn foreign_change_remedy(&self) -> String {
        match self.holds_past() {
            true => format!("use that writer to restore the table as elt left it, {}", self.or_start_over()),
            false => format!("`elt run -s {}` builds the table again", self.name),
        }
    }

    /// Fails if another writer has changed the rows.
    pub(crate) fn check_rows_are_ours(&self) -> Result<()> {
        match self.foreign_change() {
            Some(cause) => Err(Error::new(format!("{cause}; {}", self.foreign_change_remedy()))),
            None => Ok(()),
        }
    }

    /// Writes again what can be derived without a rebuild: a damaged checkpoint, and a state that the log has a copy of.
    pub(crate) async fn repair_derived_files(&mut self) -> Result<()> {
        if !self.damaged_checkpoints.0.is_empty() {
            self.checkpoint().await?;
        }
        let Some(current) = &self.current else { return Ok(()) };
        let hash = current.property(STATE_PROPERTY);
        if let Ok(copy) = serde_json::from_str::<serde_json::Value>(current.property(PAST_PROPERTY))
            && TableState::read(&self.folder, hash).await.unless_damaged()?.is_none()
        {
            self.folder.file(&state_path(hash))?.write_document(&copy, PutMode::Overwrite).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_damaged_checkpoints(&mut self) -> Result<()> {
        for damaged in std::mem::take(&mut self.damaged_checkpoints).0 {
            self.log.hint_file()?.remove().await?;
            self.log.folder.file(damaged.path.rsplit('/').next().unwrap_or_default())?.remove().await?;
        }
        Ok(())
    }

    /// Removes the damaged entries that a checkpoint has taken the place of.
    pub(crate) async fn remove_damaged_entries(&self) -> Result<()> {
        let Some(checkpoint) = self.current.as_ref().and_then(|current| current.checkpoint) else { return Ok(()) };
        for version in self.log.versions().await? {
            if version <= checkpoint && self.log.entry(version).await.unless_damaged()?.is_none() {
                self.log.entry_file(version)?.remove().await?;
            }
        }
        Ok(())
    }

    /// Fails unless what is left of a log with this `damage` shows that the table is ours, and holds no past to keep.
    pub(crate) async fn check_replaceable(&self, damage: Error, discard_history: bool) -> Result<()> {
        if self.rule_holds_past && !discard_history {
            return Err(damage);
        }
        let (mut has_metadata, mut has_state, mut has_past) = (false, false, false);
        for version in self.log.versions().await? {
            let bytes = self.log.entry_file(version)?.read().await?.unwrap_or_default();
            let has = |key: &str| memchr::memmem::find(&bytes, format!("\"{key}\"").as_bytes()).is_some();
            // A line that is cut may have lost the property.
            has_metadata |= has("metaData") && bytes.trim_ascii_end().ends_with(b"}}");
            (has_state, has_past) = (has_state || has(STATE_PROPERTY), has_past || has(PAST_PROPERTY));
        }
        if !has_state && (has_metadata || self.folder.folder("_elt")?.files().await?.is_empty()) {
            return Err(not_ours(&self.folder, "was not written by elt"));
        } else if has_past && !discard_history {
            let log = &self.log.folder;
            return Err(Error::damaged(format!("{log} is damaged; restore it from a copy, {}", self.or_start_over())));
        }
        Ok(())
    }

    /// Makes room for a new table. The old data files stay until `elt maintain` removes them.
    pub(crate) async fn remove_log(&self) -> Result<()> {
        self.folder.file(NEWEST)?.remove().await?;
        // Newest first, so that an interruption leaves an earlier version, or the same damage.
        let mut names = self.log.names(0).await?;
        names.sort();
        while let Some(name) = names.pop() {
            self.log.folder.file(&name)?.remove().await?;
        }
        Ok(())
    }
}
