//! The folder of a rule's rejects, and the operations on the files that it already has.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::Int64Type;
use elt_plan::{Node, fingerprint};
use futures::TryStreamExt;

use super::row::{WITHHELD_REASON, schema};
use crate::base::{Cancellation, QuerySession, Result};
use crate::lake::catalog::Catalog;
use crate::lake::table::{DataFile, DataFiles, ParquetWriter};
use crate::storage::{DamagedFiles, Folder};

/// Where one attempt at a rule keeps its rejects.
#[derive(Clone)]
pub struct RejectStore {
    pub(super) catalog: Arc<Catalog>,
    pub(super) folder: Folder,
    pub(super) instance: i64,
    pub(super) rule: String,
    withheld: Arc<[String]>,
    /// A hash of the positions from which the attempt read its inputs. It is empty if the attempt read them from the
    /// start.
    pub(super) read_from: String,
    /// A retried task uses the same name, so that it replaces the file of its first try.
    pub(super) file_name: String,
}

impl RejectStore {
    pub fn withholds(&self, column: &String) -> bool {
        self.withheld.contains(column)
    }

    pub fn new(catalog: &Arc<Catalog>, rule: &Node, instance: i64, name: &str) -> Result<RejectStore> {
        let withheld: Arc<[String]> = rule.rule().map(|rule| rule.withheld.as_slice().into()).unwrap_or_default();
        let folder = catalog.rejects_of(rule)?.folder(&fingerprint(&withheld)[..8])?;
        Ok(RejectStore {
            catalog: Arc::clone(catalog),
            folder,
            instance,
            rule: rule.name.clone(),
            withheld,
            read_from: String::new(),
            file_name: format!("{name}.parquet"),
        })
    }

    /// Removes the file, for work that is done again in another way.
    pub async fn discard(&self) {
        if let Ok(file) = self.folder.file(&self.file_name) {
            file.discard().await;
        }
    }

    /// False for a test or a replay.
    pub fn is_in_lake(&self) -> bool {
        self.catalog.scratch.is_none()
    }

    /// For an attempt that reads only a part of its inputs. Attempts with the same `start` read the same rows.
    pub fn reading_from(self, start: &str) -> RejectStore {
        RejectStore { read_from: start.to_owned(), ..self }
    }

    /// Reads a rule's stored rejects, and adds the damaged files to `found`.
    pub async fn verify(catalog: &Catalog, rule: &Node, found: &mut DamagedFiles, cancel: &Cancellation) -> Result<()> {
        let remedy = format!("remove it; `elt run -s {} --rebuild` finds the rejects again", rule.name);
        files_in(catalog.rejects_of(rule)?).await?.verify(found, &remedy, cancel).await
    }

    /// Adds the rejects that a branch has stored in `source`. They keep their names, so a retry leaves no second copy.
    ///
    /// The newest attempt's get the id `instance`, and the others' keep their distance from it. The ids decide which
    /// attempt's rejects are shown, and production may have had attempts of its own since the branch's.
    pub async fn copy_from(
        source: &Folder,
        (catalog, rule): (&Arc<Catalog>, &Node),
        instance: i64,
        session: &QuerySession,
    ) -> Result<()> {
        let (files, target) = (files_in(source.clone()).await?, catalog.rejects_of(rule)?);
        let (mut ids, mut newest) = (files.clone().read_all(&Arc::new(schema().project(&[0])?), session), 0);
        while let Some(rows) = ids.try_next().await? {
            newest = newest.max(arrow::compute::max(rows.column(0).as_primitive::<Int64Type>()).unwrap_or(0));
        }
        let renumbered = |rows: &RecordBatch| {
            let mut columns = rows.columns().to_vec();
            let shift = |id: i64| id.saturating_sub(newest).saturating_add(instance);
            columns[0] = Arc::new(rows.column(0).as_primitive::<Int64Type>().unary::<_, Int64Type>(shift));
            Ok(RecordBatch::try_new(schema(), columns)?)
        };
        for number in 0..files.files.len() {
            copy_edited(&files, number, &target, &renumbered, session).await?;
        }
        RejectStore::withhold_earlier(catalog, rule, session).await
    }

    /// Removes the values from rejects that were stored while the rule withheld other columns than it does now. This
    /// protects a column that has been labelled since.
    pub async fn withhold_earlier(catalog: &Arc<Catalog>, rule: &Node, session: &QuerySession) -> Result<()> {
        let store = RejectStore::new(catalog, rule, 0, "")?;
        if store.withheld.is_empty() {
            return Ok(());
        }
        for folder in
            catalog.rejects_of(rule)?.folders().await?.into_iter().filter(|folder| folder.path != store.folder.path)
        {
            let files = files_in(folder).await?;
            for (number, listed) in files.files.iter().enumerate() {
                let file = files.folder.file(&listed.path)?;
                match copy_edited(&files, number, &store.folder, &without_values, session).await {
                    // Another run has just moved this file.
                    Err(_) if !file.exists().await? => {}
                    Err(error) => return Err(error),
                    Ok(()) => file.remove().await?,
                }
            }
        }
        Ok(())
    }
}

pub(super) async fn files_in(folder: Folder) -> Result<DataFiles> {
    let listed = folder.tree(None).await?.into_iter().filter(|(path, _)| path.ends_with(".parquet"));
    let files = listed.map(|(path, meta)| DataFile { path, size: meta.size, ..DataFile::default() }).collect();
    Ok(DataFiles { folder, files })
}

/// The copy keeps the file's name, so that a retry does not leave a second copy.
async fn copy_edited(
    files: &DataFiles,
    number: usize,
    target: &Folder,
    edit: &(dyn Fn(&RecordBatch) -> Result<RecordBatch> + Sync),
    session: &QuerySession,
) -> Result<()> {
    let mut writer = ParquetWriter::with_checksums(target, files.files[number].path.clone(), &schema())?;
    let mut batches = files.read(number, &schema(), session);
    while let Some(rows) = batches.try_next().await? {
        writer.write(&edit(&rows)?).await?;
    }
    writer.close().await.map(drop)
}

fn without_values(rows: &RecordBatch) -> Result<RecordBatch> {
    let [kept @ .., reasons, records, rule, read_from] = rows.columns() else { return Ok(rows.clone()) };
    let reason = |reason: Option<&'_ str>| {
        reason.map(|reason| if quotes_value(reason) { WITHHELD_REASON } else { reason }.to_owned())
    };
    let reasons: ArrayRef = Arc::new(StringArray::from_iter(reasons.as_string::<i32>().iter().map(reason)));
    Ok(RecordBatch::try_new(
        schema(),
        [
            kept,
            &[reasons, new_null_array(records.data_type(), rows.num_rows()), Arc::clone(rule), Arc::clone(read_from)],
        ]
        .concat(),
    )?)
}

/// A stored reason is only text, and earlier releases may have written it. All of them put a value in single quotes.
fn quotes_value(reason: &str) -> bool {
    reason.contains('\'')
}
