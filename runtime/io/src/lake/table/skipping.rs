//! Finds the files and row groups of a table that may have certain values, from their statistics.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::{SortOptions, concat, sort};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;

use super::bounds::Bounds;
use super::data_file::DataFile;
use super::files::DataFiles;
use super::parquet::{ParquetReader, REMEDY, is_written_by_us};
use super::scan::ParquetFiles;
use crate::base::{QuerySession, Result, Rows};
use crate::storage::OnDamage;

/// A smaller file is read whole, without first fetching its footer.
const MIN_DIVIDED_ROWS: u64 = 32 << 10;
const MAX_CONCURRENT_READS: usize = 16;

/// Some row groups of some files.
#[derive(Clone)]
pub struct RowRanges {
    pub files: DataFiles,
    /// For each of `files`, its number among all the files that were searched, and the ranges of its rows.
    pub ranges: Vec<(usize, Vec<Range<usize>>)>,
}

impl RowRanges {
    pub fn count(&self) -> u64 {
        self.ranges.iter().flat_map(|(_, ranges)| ranges).map(|range| range.len() as u64).sum()
    }

    fn selection(&self, index: usize) -> RowSelection {
        RowSelection::from_consecutive_ranges(
            self.ranges[index].1.iter().cloned(),
            self.files.files[index].rows as usize,
        )
    }

    pub fn table(&self, schema: &SchemaRef) -> Result<ParquetFiles> {
        let mut table = self.files.table(schema)?;
        for (index, file) in table.files.iter_mut().flat_map(|(_, files)| files).enumerate() {
            *file = file.clone().with_extension(ParquetRowSelection::new(self.selection(index)));
        }
        table.rows = self.count();
        Ok(table)
    }

    /// The rows, one file after another.
    pub(super) fn read(&self, schema: &SchemaRef, session: &QuerySession) -> Rows {
        let (own, schema, session) = (self.clone(), SchemaRef::clone(schema), session.clone());
        let read = move |index| own.files.read_some(index, &schema, Some(own.selection(index)), &session);
        stream::iter(0..self.ranges.len()).flat_map(read).boxed()
    }
}

impl DataFiles {
    /// The row groups in which each of some columns may have one of the wanted values. `values` reads those values,
    /// and `columns` has the name and the type in the table of each of their columns.
    pub async fn that_may_have(&self, columns: &Schema, values: &(dyn Fn() -> Rows + Sync)) -> Result<RowRanges> {
        let of_file = |file| columns.fields().iter().map(|field| file_bounds(file, field)).collect();
        let is_candidate = may_have(self.files.iter().map(of_file).collect(), values()).await?;
        let numbers = Vec::from_iter((0..self.files.len()).filter(|&number| is_candidate[number]));
        let footers = Vec::from_iter(numbers.iter().map(|&number| self.row_groups(number, columns)));
        let groups: Vec<_> = stream::iter(footers).buffered(MAX_CONCURRENT_READS).try_collect().await?;
        let (places, bounds): (Vec<_>, Vec<_>) = groups.into_iter().flatten().unzip();
        let is_candidate = may_have(bounds, values()).await?;
        let places = Vec::from_iter(places.into_iter().zip(is_candidate).filter_map(|(place, is)| is.then_some(place)));
        let of_file = |places: &[RowGroupPlace]| (places[0].0, places.iter().map(|(_, rows)| rows.clone()).collect());
        let ranges: Vec<(usize, _)> = places.chunk_by(|one, next| one.0 == next.0).map(of_file).collect();
        let files = ranges.iter().map(|(number, _)| self.files[*number].clone()).collect();
        let found = RowRanges { files: DataFiles { folder: self.folder.clone(), files }, ranges };
        let of = self.files.iter().map(|file| file.rows).sum::<u64>();
        tracing::debug!(rows = found.count(), of, "found the row groups that may have the keys");
        Ok(found)
    }

    /// Every row group, as `that_may_have` divides the files.
    pub async fn all_row_groups(&self) -> Result<RowRanges> {
        let (mut ranges, no_columns) = (Vec::new(), Schema::empty());
        for number in 0..self.files.len() {
            let groups = self.row_groups(number, &no_columns).await?;
            ranges.push((number, groups.into_iter().map(|((_, rows), _)| rows).collect()));
        }
        Ok(RowRanges { files: self.clone(), ranges })
    }

    async fn row_groups(&self, number: usize, columns: &Schema) -> Result<Vec<(RowGroupPlace, ColumnBounds)>> {
        let file = &self.files[number];
        let whole = vec![((number, 0..file.rows as usize), Vec::new())];
        if file.rows < MIN_DIVIDED_ROWS {
            return Ok(whole);
        }
        let footer = ParquetReader::new(self.folder.file(&file.path)?, file.size).metadata().await.advise(REMEDY)?;
        // Another program may store a column as another type, with statistics in another order.
        if !is_written_by_us(footer.file_metadata()) {
            return Ok(whole);
        }
        let statistics = Vec::from_iter(columns.fields().iter().map(|field| statistics(&footer, field)));
        let mut end = 0;
        let groups = footer.row_groups().iter().enumerate().map(|(index, group)| {
            let rows = end..end + group.num_rows() as usize;
            end = rows.end;
            let bounds = |column: &Option<[ArrayRef; 2]>| {
                let [least, greatest] = column.as_ref()?.each_ref().map(|values| values.slice(index, 1));
                concat(&[&least, &greatest]).ok().filter(|both| both.null_count() == 0).map(Bounds)
            };
            ((number, rows), statistics.iter().map(bounds).collect())
        });
        Ok(groups.collect())
    }
}

/// The number of a file, and the rows of a row group in it.
type RowGroupPlace = (usize, Range<usize>);

/// For each column, its bounds in one file or row group, if they are known.
type ColumnBounds = Vec<Option<Bounds>>;

fn file_bounds(file: &DataFile, field: &Field) -> Option<Bounds> {
    let Some(value) = file.partition.get(field.name()) else { return Bounds::of(file, field) };
    ScalarValue::try_from_string(value.clone()?, field.data_type())
        .and_then(|own| own.to_array_of_size(2))
        .ok()
        .map(Bounds)
}

/// A column's minimum and maximum in each row group.
fn statistics(footer: &ParquetMetaData, field: &Field) -> Option<[ArrayRef; 2]> {
    let schema = Schema::new(vec![field.clone()]);
    let layout = footer.file_metadata().schema_descr();
    let leaf = layout.columns().iter().position(|leaf| leaf.path().parts() == [field.name().clone()])?;
    let column = StatisticsConverter::from_column_index(leaf, schema.field(0), layout).ok()?;
    Some([column.row_group_mins(footer.row_groups()).ok()?, column.row_group_maxes(footer.row_groups()).ok()?])
}

/// For each file or row group, whether all of its columns may have one of the values. Bounds say nothing about nulls.
async fn may_have(mut unmatched: Vec<ColumnBounds>, mut values: Rows) -> Result<Vec<bool>> {
    let mut has_values = false;
    while let Some(rows) = values.try_next().await? {
        has_values |= rows.num_rows() > 0;
        for (column, values) in rows.columns().iter().enumerate() {
            let mut pending =
                unmatched.iter_mut().filter_map(|own| own.get_mut(column).filter(|own| own.is_some())).peekable();
            if pending.peek().is_none() {
                continue;
            }
            let sorted = (values.null_count() == 0).then(|| sort(values, None)).transpose()?;
            for bounds in pending {
                bounds.take_if(|bounds| sorted.as_ref().is_none_or(|sorted| may_hold_any(bounds, sorted)));
            }
        }
        if has_values && unmatched.iter().flatten().all(Option::is_none) {
            break;
        }
    }
    Ok(unmatched.iter().map(|bounds| has_values && bounds.iter().all(Option::is_none)).collect())
}

fn may_hold_any(bounds: &Bounds, sorted: &ArrayRef) -> bool {
    let compare = make_comparator(sorted, &bounds.0, SortOptions::default());
    let (Ok(compare), true) = (compare, sorted.data_type() == bounds.0.data_type()) else { return true };
    let mut range = 0..sorted.len();
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        range = match (compare(middle, 0).is_lt(), compare(middle, 1).is_gt()) {
            (true, _) => middle + 1..range.end,
            (_, true) => range.start..middle,
            _ => return true,
        };
    }
    false
}
