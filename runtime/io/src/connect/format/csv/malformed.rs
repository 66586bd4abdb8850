//! Takes a column's field from a record that is a reject, such as one with too many fields.

use elt_plan::{Column, CsvOptions};

use super::blocks::BlockSplitter;
use super::layout::{CsvLayout, LayoutSearch};
use super::records::CsvRecords;
use crate::connect::format::content::Content;
use crate::connect::format::encoding::open_text;
use crate::connect::format::error::ReadError;
use crate::connect::format::limits::{BLOCK_BYTES, MAX_HEADER_LINES};

pub(in crate::connect::format) struct FieldFinder(CsvLayout);

impl FieldFinder {
    pub(in crate::connect::format) fn open(
        name: &str,
        content: Content,
        options: &CsvOptions,
        columns: &[Column],
    ) -> Result<FieldFinder, ReadError> {
        let mut blocks =
            BlockSplitter::new(open_text(name, content, options.compression, options.encoding)?, BLOCK_BYTES);
        blocks.skip_lines(options.skip)?;
        let line = blocks.line;
        LayoutSearch { text: blocks.peek_lines(MAX_HEADER_LINES * 10)?, line, options, columns }
            .layout()
            .map(FieldFinder)
    }

    /// The field in the place of the column at this index, counted from the left.
    pub(in crate::connect::format) fn field(&self, column: usize, record: &str) -> Option<String> {
        let mut records = CsvRecords::new(record, &self.0.syntax);
        let record = records.next()?;
        records.texts(&record).nth(*self.0.bindings.get(column)?.first()?).map(str::to_owned)
    }
}
