//! Reads the stored rows that a keyed step must compare with the new ones.

use std::ops::Range;
use std::sync::Arc;

use elt_io::base::{Error, QuerySession, Result, Rows, cores};
use elt_io::lake::table::DataFiles;
use futures::{StreamExt, TryStreamExt, stream};
use tracing::Instrument;

use super::key_filter::KeyFilter;
use super::tags::FoldSchemas;

/// The table's files, or its kept files.
pub(super) struct StoredFiles {
    pub(super) schemas: Arc<FoldSchemas>,
    pub(super) origin: i64,
    pub(super) files: DataFiles,
    /// Which of `files` to read.
    pub(super) numbers: Vec<usize>,
    pub(super) session: QuerySession,
}

impl StoredFiles {
    /// Returns tagged rows. With a filter, those are only the rows whose keys may be new.
    pub(super) fn read(self, filter: Option<Arc<KeyFilter>>) -> Rows {
        let own = Arc::new(self);
        match filter {
            None => stream::iter(own.numbers.clone()).flat_map(move |number| own.rows(number, None)).boxed(),
            Some(filter) => stream::once(own.matching_rows(filter)).try_flatten().boxed(),
        }
    }

    fn rows(&self, number: usize, ranges: Option<Vec<Range<usize>>>) -> Rows {
        Arc::clone(&self.schemas).stored_rows(self.origin, number, &self.files, ranges, &self.session)
    }

    async fn matching_rows(self: Arc<Self>, filter: Arc<KeyFilter>) -> Result<Rows> {
        let files = self.numbers.iter().map(|&number| self.files.files[number].clone()).collect();
        let found = filter.row_groups(&DataFiles { folder: self.files.folder.clone(), files }).await?;
        let mut groups = Vec::new();
        for (index, ranges) in found.ranges {
            groups.extend(ranges.into_iter().map(|rows| (self.numbers[index], rows)));
        }
        let search = move |(number, rows)| {
            let task = tokio::spawn(Arc::clone(&self).search(number, rows, Arc::clone(&filter)).in_current_span());
            async { task.await.map_err(Error::from)? }
        };
        Ok(stream::iter(groups).map(search).buffered(cores().min(8) + 1).try_flatten().boxed())
    }

    /// Reads the keys of one row group, and then the rows whose keys may be new.
    async fn search(self: Arc<Self>, number: usize, group: Range<usize>, filter: Arc<KeyFilter>) -> Result<Rows> {
        let mut first = group.start;
        let mut keys = self.files.read_ranges(number, &self.schemas.key_schema()?, vec![group], &self.session);
        let mut ranges = Vec::new();
        while let Some(keys) = keys.try_next().await? {
            let found = filter.may_be_new(keys.columns())?;
            ranges.extend(found.set_slices().map(|(start, end)| first + start..first + end));
            first += keys.num_rows();
        }
        if ranges.is_empty() {
            return Ok(stream::empty().boxed());
        }
        // Usually one record batch has all the matches, so reading it here lets the row groups be read in parallel.
        let mut rows = self.rows(number, Some(ranges));
        Ok(stream::iter(rows.next().await).chain(rows).boxed())
    }
}
