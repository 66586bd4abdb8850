//! Chooses the century of two-digit years from the time at which a file was loaded.

use std::sync::Arc;

use elt_plan::{Century, Column, FileKind, FileOptions, FormatOptions};

use super::content::Content;
use super::error::ReadError;
use super::interface::{FieldDifference, Format, OpenedFile};

/// Creates the reader for options whose century is set.
type CreateFormat = fn(FormatOptions, &[Column]) -> Arc<dyn Format>;

/// Wraps a format whose options or columns have a date or time pattern. It creates the real reader again for each file,
/// with the century of that file's batch.
#[derive(Debug)]
pub(super) struct ByLoadTime {
    options: FormatOptions,
    columns: Vec<Column>,
    create: CreateFormat,
}

impl ByLoadTime {
    /// Returns `None` if there is no such pattern. One reader then serves all files.
    pub(super) fn new(options: &FormatOptions, columns: &[Column], create: CreateFormat) -> Option<ByLoadTime> {
        let options = match options {
            FormatOptions::Parquet => FormatOptions::File(FileOptions::new(FileKind::Parquet)),
            other => other.clone(),
        };
        let notation = match &options {
            FormatOptions::Csv(options) => &options.notation,
            FormatOptions::File(options) => &options.notation,
            FormatOptions::Parquet | FormatOptions::Zip { .. } | FormatOptions::Delta | FormatOptions::Rows => {
                return None;
            }
        };
        let is_needed = notation.date_format.is_some() || notation.timestamp_format.is_some() || has_pattern(columns);
        is_needed.then(|| ByLoadTime { options, columns: columns.to_vec(), create })
    }
}

fn has_pattern(columns: &[Column]) -> bool {
    columns.iter().any(|column| column.format.is_some() || has_pattern(&column.fields))
}

impl Format for ByLoadTime {
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let century = content.loaded_at.map_or_else(Century::default, Century::of_batch);
        let mut options = self.options.clone();
        match &mut options {
            FormatOptions::Csv(options) => options.notation.century = century,
            FormatOptions::File(options) => options.notation.century = century,
            FormatOptions::Parquet | FormatOptions::Zip { .. } | FormatOptions::Delta | FormatOptions::Rows => {}
        }
        (self.create)(options, &self.columns).open(name, content)
    }

    fn compare_fields(&self, name: &str, content: Content) -> Result<Option<FieldDifference>, ReadError> {
        (self.create)(self.options.clone(), &self.columns).compare_fields(name, content)
    }
}
