//! Takes erased rows out of a rule's stored rejects, and lets a run notice that this happened while it ran.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use elt_plan::Node;
use futures::TryStreamExt;
use object_store::PutMode;

use super::row::schema;
use super::store::files_in;
use crate::base::{QuerySession, Result, unique_name};
use crate::lake::catalog::Catalog;
use crate::lake::raw::{ErasedValues, masked_name};
use crate::lake::table::{DataFiles, ParquetWriter};
use crate::storage::File;

/// In the folder of a rule's rejects. Each erasure gives it new content.
const MARK_FILE: &str = "erased.json";

const REMOVED_REASON: &str = "the value does not fit, and was removed by `elt erase`";

/// The indices of the columns that may hold an erased value.
const FILE: usize = 2;
const REASON: usize = 5;
const RECORD: usize = 6;

/// Identifies the last erasure from a rule.
///
/// An erasure renews it once the rule's inputs are cleared, and then lists the rule's files. A run reads it before it
/// reads any row, and again when it has written its files. So either the erasure finds those files, or the run notices.
#[derive(PartialEq, Eq)]
pub struct ErasureMark(Option<Bytes>);

impl ErasureMark {
    pub async fn read(catalog: &Catalog, rule: &Node) -> Result<ErasureMark> {
        let file = match catalog.branch_holding(rule)? {
            Some(branch) => branch.erasure_mark()?,
            None => catalog.rejects_of(rule)?.file(MARK_FILE)?,
        };
        Ok(ErasureMark(file.read().await?))
    }

    pub async fn renew(catalog: &Catalog, rule: &Node) -> Result<()> {
        ErasureMark::renew_file(&catalog.rejects_of(rule)?.file(MARK_FILE)?).await
    }

    pub(crate) async fn renew_file(file: &File) -> Result<()> {
        let document = serde_json::json!({ "format_version": 1, "id": unique_name() });
        file.write_document(&document, PutMode::Overwrite).await.map(drop)
    }
}

/// What a stored reject is judged by.
pub struct RejectRow<'a> {
    pub instance: i64,
    /// The stream that could not read it, or the rule whose step rejected it.
    pub node: &'a str,
    pub line: Option<i64>,
    pub record: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RejectFate {
    Keep,
    /// It stays listed, without its values.
    Withhold,
    Remove,
}

type Judge<'a> = &'a (dyn Fn(&RejectRow<'_>) -> Result<RejectFate> + Sync);

/// The files of rejects that a rule had when they were listed.
pub struct RejectFiles(DataFiles);

impl RejectFiles {
    pub async fn list(catalog: &Catalog, rule: &Node) -> Result<RejectFiles> {
        files_in(catalog.rejects_of(rule)?).await.map(RejectFiles)
    }

    pub fn is_empty(&self) -> bool {
        self.0.files.is_empty()
    }

    /// Gives each reject its fate, and masks the `erased` values in the names of source files. A damaged file is
    /// removed.
    pub async fn filter(&self, judge: Judge<'_>, erased: &[ErasedValues], session: &QuerySession) -> Result<()> {
        for number in 0..self.0.files.len() {
            let path = self.0.files[number].path.clone();
            let file = self.0.folder.file(&path)?;
            let read: Result<Vec<RecordBatch>> = self.0.read(number, &schema(), session).try_collect().await;
            let before = match read {
                Ok(before) => before,
                Err(error) if error.is_damage() => Vec::new(),
                // Another run has just removed this file.
                Err(_) if !file.exists().await? => continue,
                Err(error) => return Err(error),
            };
            let mut after = Vec::new();
            for rows in &before {
                after.push(filtered(rows, judge, erased)?);
            }
            if after.iter().all(|rows| rows.num_rows() == 0) {
                file.remove().await?;
            } else if after != before {
                // The new file takes the old one's place at once, so a kill leaves no second copy.
                let mut writer = ParquetWriter::with_checksums(&self.0.folder, path, &schema())?;
                for rows in &after {
                    if rows.num_rows() > 0 {
                        writer.write(rows).await?;
                    }
                }
                writer.close().await?;
            }
        }
        Ok(())
    }
}

fn text(rows: &RecordBatch, column: usize, row: usize) -> Option<&str> {
    let texts = rows.column(column).as_string::<i32>();
    texts.is_valid(row).then(|| texts.value(row))
}

fn filtered(rows: &RecordBatch, judge: Judge<'_>, erased: &[ErasedValues]) -> Result<RecordBatch> {
    let (instances, lines) = (rows.column(0).as_primitive::<Int64Type>(), rows.column(3).as_primitive::<Int64Type>());
    let (mut stays, mut files, mut reasons, mut records) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in 0..rows.num_rows() {
        let (node, record) = (text(rows, 1, row).unwrap_or_default(), text(rows, RECORD, row));
        let line = lines.is_valid(row).then(|| lines.value(row));
        let fate = judge(&RejectRow { instance: instances.value(row), node, line, record })?;
        let (is_whole, reason) = (fate == RejectFate::Keep, text(rows, REASON, row).unwrap_or_default());
        stays.push(fate != RejectFate::Remove);
        files.push(text(rows, FILE, row).map(|name| masked_name(erased, name)));
        // A reason puts a value in single quotes.
        reasons.push(if is_whole || !reason.contains('\'') { reason } else { REMOVED_REASON });
        records.push(record.filter(|_| is_whole));
    }
    let mut columns: Vec<ArrayRef> = rows.columns().to_vec();
    columns[FILE] = Arc::new(StringArray::from(files));
    columns[REASON] = Arc::new(StringArray::from(reasons));
    columns[RECORD] = Arc::new(StringArray::from(records));
    Ok(filter_record_batch(&RecordBatch::try_new(rows.schema(), columns)?, &BooleanArray::from(stays))?)
}
