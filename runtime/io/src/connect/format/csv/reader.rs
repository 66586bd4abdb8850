//! Opens a CSV file, and converts each block of its records to Arrow arrays.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use elt_plan::{Column, CsvOptions, TextReader, arrow_schema};

use super::blocks::{BlockSplitter, CsvBlock};
use super::layout::{CsvLayout, LayoutSearch};
use super::split::{BadRecord, SplitBlock};
use crate::base::counted;
use crate::connect::format::content::Content;
use crate::connect::format::encoding::{count_lines, open_text};
use crate::connect::format::error::ReadError;
use crate::connect::format::header::absent_from_header;
use crate::connect::format::interface::{Chunk, Format, OpenedFile, Piece, PieceOptions};
use crate::connect::format::limits::{BLOCK_BYTES, MAX_HEADER_LINES};
use crate::connect::format::reject::{Reject, RejectReason};

#[derive(Debug)]
pub(in crate::connect::format) struct Csv {
    options: CsvOptions,
    typer: Arc<CsvTyper>,
    block_size: usize,
}

#[derive(Debug)]
struct CsvTyper {
    columns: Vec<Column>,
    readers: Vec<TextReader>,
    schema: SchemaRef,
}

impl Csv {
    pub(in crate::connect::format) fn new(options: CsvOptions, columns: &[Column]) -> Csv {
        let readers =
            columns.iter().map(|column| TextReader::new(column, &options.notation).refusing_shortened()).collect();
        let typer = CsvTyper { columns: columns.to_vec(), readers, schema: arrow_schema(columns, &[]) };
        Csv { options, typer: Arc::new(typer), block_size: BLOCK_BYTES }
    }

    #[cfg(test)]
    pub(super) fn with_block_size(self, block_size: usize) -> Csv {
        Csv { block_size, ..self }
    }
}

impl Format for Csv {
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let options = &self.options;
        let mut blocks =
            BlockSplitter::new(open_text(name, content, options.compression, options.encoding)?, self.block_size);
        blocks.skip_lines(options.skip)?;
        // A quoted name in the header may contain line breaks, so read well beyond the last line on which it may start.
        let lines = MAX_HEADER_LINES * 10;
        while blocks.peek_lines(lines)?.trim_start().is_empty() {
            if blocks.peek_lines(1)?.is_empty() {
                return Ok(None);
            }
            blocks.skip_lines(lines)?;
        }
        let line = blocks.line;
        let mut layout =
            LayoutSearch { text: blocks.peek_lines(lines)?, line, options, columns: &self.typer.columns }.layout()?;
        blocks.skip_bytes(layout.start);

        let note = (layout.skipped_lines > 0)
            .then(|| format!("skipped {} above the header", counted(layout.skipped_lines, "line")));
        let undeclared = Some(std::mem::take(&mut layout.undeclared));
        let absent = absent_from_header(&self.typer.columns, &layout.bindings, options.header);
        let (layout, typer) = (Arc::new(layout), Arc::clone(&self.typer));
        let pieces = std::iter::from_fn(move || {
            let (layout, typer) = (Arc::clone(&layout), Arc::clone(&typer));
            let block = blocks.next(&layout.syntax).transpose()?;
            Some(block.map(|block| {
                Box::new(move |wanted: PieceOptions| typer.type_block(&block, &layout, wanted.lines)) as Piece
            }))
        });
        Ok(Some(OpenedFile { undeclared, absent, note, pieces: Box::new(pieces) }))
    }
}

impl CsvTyper {
    fn type_block(&self, block: &CsvBlock, layout: &CsvLayout, with_lines: bool) -> Result<Chunk, ReadError> {
        let text = block.text()?;
        let SplitBlock { mut fields, rows, mut bad, empty_rows } = SplitBlock::of(text, block.line, layout)?;
        let malformed: Vec<usize> = bad.keys().copied().collect();
        let mut arrays = Vec::new();
        for ((column, reader), binding) in self.columns.iter().zip(&self.readers).zip(&layout.bindings) {
            let (array, invalid) = match *binding.as_slice() {
                [] => (new_null_array(&column.data_type.to_arrow(), rows.len()), Vec::new()),
                [field] => fields.read(reader, field, rows.len()),
                [first, ..] => reader.read((0..rows.len()).map(|row| {
                    let mut texts = binding.iter().map(|field| fields.text(row, *field));
                    texts.find(|text| !reader.is_missing(text)).or(Some(fields.text(row, first)))
                })),
            };
            arrays.push(array);
            for (row, message) in invalid {
                bad.entry(rows[row].start).or_insert_with(|| BadRecord {
                    bytes: rows[row].clone(),
                    reason: RejectReason::Value { column: column.name.clone(), message },
                });
            }
        }

        let arrow_error = |error| ReadError::from_library(block.line, error);
        if bad.len() > malformed.len() {
            let good = BooleanArray::from_iter(rows.iter().map(|row| Some(!bad.contains_key(&row.start))));
            arrays = arrays
                .iter()
                .map(|array| arrow::compute::filter(array, &good))
                .collect::<Result<_, _>>()
                .map_err(arrow_error)?;
        }
        let line_counter = || {
            let (mut line, mut counted_to) = (block.line, 0);
            move |offset: usize| {
                line += count_lines(&text.as_bytes()[std::mem::replace(&mut counted_to, offset)..offset]);
                line
            }
        };
        let good_rows =
            rows.iter().map(|row| row.start).take_while(|_| with_lines).filter(|start| !bad.contains_key(start));
        let lines = good_rows.map(line_counter()).map(u64::cast_signed).collect();
        let mut line_at = line_counter();
        let rejects = bad.into_values().map(|BadRecord { bytes, reason }| {
            let line = line_at(bytes.start);
            let position = rows.partition_point(|row| row.start < bytes.start)
                + malformed.partition_point(|&start| start < bytes.start);
            Reject { position, line, reason, record: text[bytes].to_owned() }
        });
        Ok(Chunk {
            rejects: rejects.collect(),
            empty_rows,
            ..Chunk::of_rows(RecordBatch::try_new(Arc::clone(&self.schema), arrays).map_err(arrow_error)?, lines)
        })
    }
}
