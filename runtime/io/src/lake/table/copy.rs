//! Gives a table the rows of a table in another folder, without computing them. A branch starts a history in this way,
//! and production adopts a branch's table.

use elt_plan::fingerprint;
use futures::{StreamExt, stream};

use super::commit::TableChange;
use super::data_file::DataFile;
use super::files::DataFiles;
use super::open::Table;
use super::position::InputPosition;
use super::properties::{ROWS_PROPERTY, property};
use super::state::{KEPT, TableState};
use crate::base::{Cancellation, Error, Result, unique_name};
use crate::storage::{Linking, OnDamage};

const CONCURRENT_COPIES: usize = 8;

/// `position_of_rows` reads at most this many entries of the log.
const MAX_VERSIONS_SEARCHED: usize = 1_000;

impl Table {
    /// Copies the files of `source`, checks the copies, and returns the change that replaces all of this table's rows
    /// with them. `state` must name the files that the state of `source` names.
    pub async fn copy_of(
        &self,
        source: &Table,
        mut state: TableState,
        linking: Linking,
        cancel: &Cancellation,
    ) -> Result<TableChange> {
        let current = source.current.as_ref().ok_or_else(|| Error::bug("a table to copy does not exist"))?;
        let (attempt, mut paths) = (unique_name(), Vec::new());
        let mut rename = |folder: &str, path: &mut String| {
            let old = std::mem::replace(path, renamed(path, &attempt));
            paths.push((format!("{folder}/{old}"), format!("{folder}/{path}")));
        };
        let mut files = Vec::from_iter(current.files.iter().map(|file| DataFile { logged_path: None, ..file.clone() }));
        files.iter_mut().for_each(|file| rename("", &mut file.path));
        state.kept.iter_mut().for_each(|file| rename(KEPT, &mut file.path));
        state.totals.values_mut().flatten().flatten().for_each(|file| rename("", &mut file.path));
        state.slices.iter_mut().for_each(|slices| rename("", &mut slices.digests));

        let change = TableChange {
            removed: self.live_files().to_vec(),
            added: self.files(files),
            newly_kept: self.kept(state.kept.clone())?,
            derived: self.files(state.totals_files().cloned().collect()),
            rows_id: Some(current.property(ROWS_PROPERTY).to_owned()),
            ..self.change(current.columns.clone(), current.metadata.partition_columns().to_vec(), state)?
        };
        let copy = |(from, to): (String, String)| async move {
            cancel.check()?;
            let [from, to] = [from.trim_start_matches('/'), to.trim_start_matches('/')];
            source.folder.file(from)?.copy_to(&self.folder.file(to)?, linking).await
        };
        // Every copy ends before any is discarded.
        let copied: Vec<Result<()>> = stream::iter(paths).map(copy).buffer_unordered(CONCURRENT_COPIES).collect().await;
        let checked = async {
            copied.into_iter().collect::<Result<()>>()?;
            for files in [&change.added, &change.newly_kept, &change.derived] {
                cancel.run(check(files)).await?;
            }
            Ok(())
        };
        match checked.await {
            Ok(()) => Ok(change),
            Err(error) => {
                change.discard().await;
                Err(error)
            }
        }
    }

    /// The newest version at which `elt.rows` had this value. A copy has the value of its source.
    pub async fn position_of_rows(&self, rows: &str) -> Result<Option<InputPosition>> {
        let Some(current) = &self.current else { return Ok(None) };
        let at =
            |version| InputPosition::Table { id: current.metadata.id().to_owned(), version, rows: rows.to_owned() };
        if current.property(ROWS_PROPERTY) == rows {
            return Ok(Some(at(current.version)));
        }
        for version in (0..current.version).rev().take(MAX_VERSIONS_SEARCHED) {
            let Some(entry) = self.log.entry(version).await.unless_damaged()?.flatten() else { break };
            if entry.metadata.is_some_and(|metadata| property(&metadata, ROWS_PROPERTY) == rows) {
                return Ok(Some(at(version)));
            }
        }
        Ok(None)
    }
}

/// A name that no other attempt uses. It keeps its start, which gives the order of the rows and names the slice.
fn renamed(path: &str, attempt: &str) -> String {
    let name_start = path.rfind('/').map_or(0, |slash| slash + 1);
    let stem_end = path[name_start..].find('.').map_or(path.len(), |dot| name_start + dot);
    let extension = if path.ends_with(".json") { "json" } else { "parquet" };
    format!("{}.{}.{extension}", &path[..stem_end], &fingerprint(&(path, attempt))[..12])
}

async fn check(files: &DataFiles) -> Result<()> {
    let mut checks = tokio::task::JoinSet::new();
    for file in &files.files {
        checks.spawn(super::parquet::ParquetReader::new(files.folder.file(&file.path)?, file.size).verify());
        if checks.len() >= CONCURRENT_COPIES {
            checks.join_next().await.transpose()?.transpose()?;
        }
    }
    while let Some(checked) = checks.join_next().await {
        checked??;
    }
    Ok(())
}
