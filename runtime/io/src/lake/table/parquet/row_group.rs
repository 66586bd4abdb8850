//! Encodes one row group. Each column goes to our encoder if that supports its type, and otherwise to the library's.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::SchemaDescriptor;

use super::column::{self, EncodedColumn};

pub(super) const PAGE_ROWS: usize = 16 << 10;

pub(super) type EncodedRowGroup = Result<Vec<EncodedChunk>>;

pub(super) enum EncodedChunk {
    /// From our encoder, or copied from another file.
    Bytes(Bytes, ColumnCloseResult),
    Library(ArrowColumnChunk),
}

/// One column of a row group.
pub(in crate::lake::table) enum ColumnRows {
    /// Each array becomes one page.
    Pages(Vec<ArrayRef>),
    Encoded(Box<EncodedColumn>),
}

/// Describes the same chunk at the start of a file.
pub(super) fn moved_to_start(column: &ColumnChunkMetaData) -> Result<ColumnChunkMetaData> {
    let start = column.byte_range().0.cast_signed();
    let moved = column.clone().into_builder().set_data_page_offset(column.data_page_offset() - start);
    moved.set_dictionary_page_offset(column.dictionary_page_offset().map(|_| 0)).build()
}

/// Each record batch becomes one page.
pub(super) fn columns_of(mut pages: Vec<RecordBatch>, schema: &SchemaRef) -> Result<Vec<ColumnRows>> {
    let rows: usize = pages.iter().map(RecordBatch::num_rows).sum();
    // Tiny pages compress badly, so join them first.
    if pages.len() > 1 && rows / pages.len() < PAGE_ROWS / 16 {
        let all = concat_batches(pages[0].schema_ref(), &pages)?;
        pages = (0..rows).step_by(PAGE_ROWS).map(|start| all.slice(start, PAGE_ROWS.min(rows - start))).collect();
    }
    let column = |index| ColumnRows::Pages(pages.iter().map(|page| Arc::clone(page.column(index))).collect());
    Ok((0..schema.fields().len()).map(column).collect())
}

/// `encoders` has the library's encoder for each leaf column.
pub(super) fn encode(
    columns: Vec<ColumnRows>,
    schema: &SchemaRef,
    layout: &SchemaDescriptor,
    encoders: Vec<ArrowColumnWriter>,
) -> EncodedRowGroup {
    let (mut encoders, mut chunks) = ((0..).zip(encoders).peekable(), Vec::new());
    for (index, (field, column)) in schema.fields().iter().zip(columns).enumerate() {
        let mut leaves: Vec<_> =
            std::iter::from_fn(|| encoders.next_if(|(leaf, _)| layout.get_column_root_idx(*leaf) == index)).collect();
        let pages = match column {
            ColumnRows::Pages(pages) => pages,
            ColumnRows::Encoded(encoded) => {
                chunks.push(EncodedChunk::Bytes(encoded.0, encoded.1));
                continue;
            }
        };
        let is_plain =
            |page: &ArrayRef| page.data_type() == field.data_type() && (field.is_nullable() || page.null_count() == 0);
        if let [(leaf, _)] = &leaves[..]
            && column::supports(field.data_type())
            && pages.iter().all(is_plain)
        {
            let (bytes, summary) = column::encode(&pages, layout.column(*leaf))?;
            chunks.push(EncodedChunk::Bytes(bytes, summary));
            continue;
        }
        for page in &pages {
            compute_leaves(field, page)?
                .iter()
                .zip(&mut leaves)
                .try_for_each(|(values, (_, encoder))| encoder.write(values))?;
        }
        for (_, encoder) in leaves {
            chunks.push(EncodedChunk::Library(encoder.close()?));
        }
    }
    Ok(chunks)
}
