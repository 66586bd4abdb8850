//! The columns on which a landed file is compared with new records: those that both have.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use elt_compiler::internal::Column;
use futures::TryStreamExt;

use super::records::{EACH, REJECT};
use super::surplus::Comparison;
use super::{LandedFile, field_of};
use crate::error::Result;
use crate::format::fold;
use crate::store::Folder;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shared {
    /// Folded.
    pub(super) names: BTreeSet<String>,
    /// Whether the new records have a declared column that the file does not.
    is_narrower: bool,
    /// The places, in the new records, of declared columns in which nothing up to this file has a value.
    empty: Vec<usize>,
}

impl Shared {
    /// Whether a new record has something that its copy in the file lacks.
    pub(super) fn is_extended_by(&self, rows: &RecordBatch, row: usize) -> bool {
        self.is_narrower
            || self.empty.iter().any(|&place| rows.columns().get(place).is_some_and(|own| own.is_valid(row)))
    }
}

impl Comparison<'_> {
    /// In the order of a record's columns.
    pub(super) async fn names(&self, folder: &Folder, file: &LandedFile) -> Result<Vec<String>> {
        if !self.records.are_replies() {
            return self.records.names(folder, file).await;
        }
        Ok(self.declared.iter().map(|column| column.name.as_str()).chain([REJECT, EACH]).map(str::to_owned).collect())
    }

    /// For each landed file, given the `names` of the new records' columns.
    ///
    /// A reply has no list of columns, and a database's new column is null until it is filled. So a column also counts as
    /// absent from the files before its first value, if it may be newer than they are.
    pub(super) async fn shared_columns(&self, names: &[String]) -> Result<Vec<Shared>> {
        let (mut unfilled, mut all) = (Vec::from_iter(self.declared), Vec::new());
        for landed in &self.landed {
            let may_be_newer =
                |column: &Column| self.is_reload || landed.declared.is_some_and(|then| !then.contains(&column.name));
            if unfilled.iter().any(|column| may_be_newer(column)) {
                let mut batches = self.stop.rows(self.records.read(self.folder, landed.file).await?);
                while let Some(rows) = batches.try_next().await?.filter(|_| !unfilled.is_empty()) {
                    unfilled.retain(|column| !has_value(column, &rows));
                }
            }
            let own = self.names(self.folder, landed.file).await?;
            let place = |column: &Column| field_of(column, names.iter()).ok();
            let empty: Vec<usize> =
                unfilled.iter().filter(|column| may_be_newer(column)).filter_map(|column| place(column)).collect();
            let is_narrower =
                self.declared.iter().any(|column| place(column).is_some() && field_of(column, own.iter()).is_err());
            let own: BTreeSet<String> = own.iter().map(|name| fold(name)).collect();
            let filled = names.iter().enumerate().filter(|(place, _)| !empty.contains(place));
            let names = filled.map(|(_, name)| fold(name)).filter(|name| own.contains(name)).collect();
            all.push(Shared { names, is_narrower, empty });
        }
        Ok(all)
    }
}

fn has_value(column: &Column, rows: &RecordBatch) -> bool {
    let place = field_of(column, rows.schema_ref().fields().iter().map(|field| field.name()));
    place.is_ok_and(|place| rows.column(place).null_count() < rows.num_rows())
}
