//! Reads chosen rows and columns of a landed Parquet file, as they landed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use futures::StreamExt;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use crate::base::{Context, Result, Rows};
use crate::lake::raw::LandedFile;
use crate::lake::table::{ParquetReader, is_written_by_us};
use crate::storage::Folder;

const MAX_BATCH_ROWS: i64 = 8 << 10;
const MAX_BATCH_BYTES: i64 = 8 << 20;

pub struct RawFile {
    reader: ParquetReader,
    metadata: ArrowReaderMetadata,
    /// The start of an error's message.
    failed: String,
}

impl RawFile {
    /// A file with checksums is checked as it is read. Any other is first checked whole, against its hash.
    pub async fn open(folder: &Folder, landed: &LandedFile) -> Result<RawFile> {
        let opened = RawFile::open_unchecked(folder, landed).await?;
        if !is_written_by_us(opened.metadata.metadata().file_metadata()) {
            landed.verify(&folder.file(&landed.path)?).await?;
        }
        Ok(opened)
    }

    /// Reads only the footer.
    pub async fn open_unchecked(folder: &Folder, landed: &LandedFile) -> Result<RawFile> {
        let file = folder.file(&landed.path)?;
        let (mut reader, failed) = (ParquetReader::new(file.clone(), landed.size), format!("cannot read {file}"));
        let footer = reader.metadata().await?;
        let metadata = ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new()).context(&failed)?;
        Ok(RawFile { reader, metadata, failed })
    }

    pub fn rows(&self) -> usize {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as usize).sum()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.schema().fields().iter().map(|field| field.name())
    }

    /// Clears the bits of the row groups in which an integer column has none of the `sorted` values.
    pub fn narrow(&self, rows: &BooleanBuffer, column: usize, sorted: &[i64]) -> BooleanBuffer {
        let layout = self.metadata.parquet_schema();
        let leaf = (0..layout.num_columns()).find(|&leaf| layout.get_column_root_idx(leaf) == column);
        let is_integer = matches!(self.schema().field(column).data_type(), DataType::Int32 | DataType::Int64);
        let Some(leaf) = leaf.filter(|_| is_integer) else { return rows.clone() };
        let bounds = |group: &RowGroupMetaData| match group.column(leaf).statistics()? {
            Statistics::Int32(own) => Some(((*own.min_opt()?).into(), (*own.max_opt()?).into())),
            Statistics::Int64(own) => Some((*own.min_opt()?, *own.max_opt()?)),
            _ => None,
        };
        let mut narrowed = BooleanBufferBuilder::new(rows.len());
        for (group, range) in self.groups(rows) {
            match bounds(group).is_none_or(|bounds| has_any(sorted, bounds)) {
                true => narrowed.append_buffer(&rows.slice(range.start, range.len())),
                false => narrowed.append_n(range.len(), false),
            }
        }
        narrowed.finish()
    }

    /// Each row group, with its part of a mask of the file's rows.
    fn groups(&self, rows: &BooleanBuffer) -> impl Iterator<Item = (&RowGroupMetaData, Range<usize>)> {
        let (all, mut end) = (rows.len(), 0);
        self.metadata.metadata().row_groups().iter().map(move |group| {
            let start = end;
            end = all.min(start + group.num_rows() as usize);
            (group, start..end)
        })
    }

    /// The rows whose bits are set, with these columns in this order.
    pub fn read(self, columns: &[usize], rows: &BooleanBuffer) -> Result<Rows> {
        let (mut groups, mut filters, mut batch_rows) = (Vec::new(), Vec::new(), MAX_BATCH_ROWS);
        for (index, (group, range)) in self.groups(rows).enumerate() {
            let own = rows.slice(range.start, range.len());
            if own.count_set_bits() > 0 {
                batch_rows = batch_rows.min(MAX_BATCH_BYTES * group.num_rows() / group.total_byte_size().max(1));
                groups.push(index);
                filters.push(BooleanArray::from(own));
            }
        }
        let mut sorted = columns.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        let order = Vec::from_iter(columns.iter().map(|column| sorted.partition_point(|other| other < column)));
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), sorted);
        let failed = Arc::<str>::from(self.failed);
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(self.reader, self.metadata)
            .with_projection(mask)
            .with_row_groups(groups)
            .with_row_selection(RowSelection::from_filters(&filters))
            .with_batch_size(batch_rows.max(1) as usize)
            .build()
            .context(&failed)?;
        Ok(batches.map(move |rows| Ok(rows.context(&failed)?.project(&order)?)).boxed())
    }
}

/// Whether any of the `sorted` values is within these bounds.
pub fn has_any(sorted: &[i64], (least, greatest): (i64, i64)) -> bool {
    sorted.get(sorted.partition_point(|&value| value < least)).is_some_and(|&value| value <= greatest)
}
