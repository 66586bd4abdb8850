//! Fixed-width text. Each line is a record, and each column has a range of its characters.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use elt_plan::{Column, FileOptions, Origin, Type};
use memchr::{memchr2, memrchr2};

use super::compression::ByteStream;
use super::content::Content;
use super::encoding::{as_text, count_lines, open_text};
use super::error::ReadError;
use super::interface::{Chunk, Format, OpenedFile, Piece, PieceOptions};
use super::limits::{BLOCK_BYTES, MAX_RECORD_BYTES};
use super::tree::{ParsedKind, ParsedRecord, TextSpan, Tree};
use super::typing::{PathMatch, RowTyper, ValueOrigin};
use crate::base::Cause;

/// Old programs end a text file with this character.
const END_OF_FILE: char = '\x1a';

/// The page break of a printed report, and the byte order mark of a file that was appended to another. At the start of
/// a line they take no position.
const UNCOUNTED: [char; 2] = ['\x0c', '\u{feff}'];

/// If a file's only line has this many characters after its last field, those are more records and not filler.
const MAX_FILLER: usize = 4_096;

#[derive(Debug, thiserror::Error)]
enum FixedError {
    #[error("this line is longer than 64 MiB; each record must be on a line of its own")]
    LineTooLong,
    #[error(
        "the file has {length} characters and no line end between them, and the columns end at {width}; put each \
        record on a line of its own"
    )]
    NoLineEnds { length: usize, width: usize },
}

impl Cause for FixedError {}

#[derive(Debug)]
pub(super) struct Fixed {
    options: FileOptions,
    layout: Arc<FixedLayout>,
}

#[derive(Debug)]
struct FixedLayout {
    typer: RowTyper,
    /// Each column's characters, counted from 0.
    fields: Vec<Range<usize>>,
    /// Where the last field ends.
    width: usize,
    skip: u64,
}

impl Fixed {
    pub(super) fn new(options: FileOptions, columns: &[Column]) -> Fixed {
        let characters = |column: &Column| match column.from {
            Some(Origin::Characters { first, last }) => first.saturating_sub(1)..last,
            _ => 0..0,
        };
        let fields: Vec<_> = columns.iter().map(characters).collect();
        let width = fields.iter().map(|field| field.end).max().unwrap_or(0);
        let typer = RowTyper::new(columns, ValueOrigin::Sheet, &options.notation);
        Fixed { layout: Arc::new(FixedLayout { typer, fields, width, skip: options.skip }), options }
    }
}

impl Format for Fixed {
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let input = open_text(name, content, self.options.compression, self.options.encoding.unwrap_or("utf-8"))?;
        let mut blocks = LineBlocks { input, rest: Vec::new(), line: 1 };
        let Some(first) = blocks.next_block()? else { return Ok(None) };
        if first.is_last && first.bytes.trim_ascii().is_empty() {
            return Ok(None);
        } else if first.is_last && self.options.skip == 0 {
            let (length, next) = first_line(&first.bytes);
            if first.bytes[next..].trim_ascii().is_empty() {
                self.layout.check_only_line(as_text(&first.bytes[..length], 1)?, next > length)?;
            }
        }
        let layout = Arc::clone(&self.layout);
        let blocks = [Ok(first)].into_iter().chain(std::iter::from_fn(move || blocks.next_block().transpose()));
        let pieces = blocks.map(move |block| {
            let (block, layout) = (block?, Arc::clone(&layout));
            Ok(Box::new(move |wanted: PieceOptions| layout.type_block(&block, wanted)) as Piece)
        });
        Ok(Some(OpenedFile { undeclared: None, absent: Vec::new(), note: None, pieces: Box::new(pieces) }))
    }
}

impl FixedLayout {
    /// A mainframe may write its records with nothing between them. All but the first would then be lost as filler.
    fn check_only_line(&self, text: &str, has_line_end: bool) -> Result<(), ReadError> {
        let text = text.trim_end_matches(END_OF_FILE);
        let (length, width) = (text.chars().count(), self.width);
        let filler = text.trim_end_matches(is_padding).chars().count().saturating_sub(width);
        if filler > MAX_FILLER || filler > 0 && !has_line_end && length.is_multiple_of(width) {
            return Err(ReadError::new(None, FixedError::NoLineEnds { length, width }));
        }
        Ok(())
    }

    fn type_block(&self, block: &LineBlock, mut wanted: PieceOptions) -> Result<Chunk, ReadError> {
        let (mut line, mut bytes) = (block.line, &block.bytes[..]);
        while line <= self.skip && !bytes.is_empty() {
            (line, bytes) = (line + 1, &bytes[first_line(bytes).1..]);
        }
        let (text, mut tree) = (as_text(bytes, line)?, Tree::default());
        tree.text = text.to_owned();
        let mut values: Vec<Vec<PathMatch>> = self.fields.iter().map(|_| Vec::new()).collect();
        let (mut start, mut offsets) = (0, Vec::new());
        while start < text.len() {
            let (length, next) = first_line(&bytes[start..]);
            let record = text[start..start + length].trim_end_matches(END_OF_FILE);
            let record_end = start + record.len();
            let record = record.trim_start_matches(UNCOUNTED);
            let record_start = record_end - record.len();
            if !record.chars().all(is_padding) {
                let characters = Characters::of(record, &mut offsets);
                let span = TextSpan::from(record_start..record_end);
                let node = tree.push(ParsedKind::Array, TextSpan::default(), span);
                tree.records.push(ParsedRecord { node, line, text: span });
                for ((field, target), values) in self.fields.iter().zip(&self.typer.columns).zip(&mut values) {
                    let (kind, value) = characters.value(field, &target.column, record_start, &mut tree);
                    values.push(PathMatch::One(tree.push(kind, TextSpan::default(), value)));
                }
                if let Some(found) = &mut wanted.undeclared
                    && !record[characters.offset(self.width)..].chars().all(is_padding)
                {
                    found.insert(format!("the characters after {}", self.width));
                }
            }
            (line, start) = (line + 1, start + next);
        }
        self.typer.type_values(&tree, &values, wanted.lines)
    }
}

/// Programs in C and COBOL may fill a field with zero bytes.
fn is_padding(character: char) -> bool {
    character.is_whitespace() || character == '\0'
}

/// The length of the first line, without and with its line end.
fn first_line(bytes: &[u8]) -> (usize, usize) {
    match memchr2(b'\n', b'\r', bytes) {
        Some(end) if bytes[end..].starts_with(b"\r\n") => (end, end + 2),
        Some(end) => (end, end + 1),
        None => (bytes.len(), bytes.len()),
    }
}

/// A line, and where its characters start.
struct Characters<'a> {
    text: &'a str,
    /// Empty if the line is ASCII.
    offsets: &'a [usize],
}

impl<'a> Characters<'a> {
    fn of(text: &'a str, offsets: &'a mut Vec<usize>) -> Characters<'a> {
        offsets.clear();
        if !text.is_ascii() {
            offsets.extend(text.char_indices().map(|(offset, _)| offset));
        }
        Characters { text, offsets }
    }

    fn count(&self) -> usize {
        if self.offsets.is_empty() { self.text.len() } else { self.offsets.len() }
    }

    fn offset(&self, character: usize) -> usize {
        match self.offsets {
            _ if character >= self.count() => self.text.len(),
            [] => character,
            offsets => offsets[character],
        }
    }

    /// A field without its padding. `start` is the offset of the line in the tree's text.
    fn value(&self, field: &Range<usize>, column: &Column, start: usize, tree: &mut Tree) -> (ParsedKind, TextSpan) {
        let (from, to) = (self.offset(field.start), self.offset(field.end));
        let unindented = self.text[from..to].trim_start_matches(is_padding);
        let value = unindented.trim_end_matches(is_padding);
        // Many programs drop the spaces at the end of a line, so text may be short. But the start of a number or a
        // time is another valid value.
        let may_be_short = matches!(column.data_type, Type::String(_) | Type::Binary | Type::Bool);
        if self.count() < field.end && !may_be_short && !value.is_empty() {
            let (length, first, last) = (self.count(), field.start + 1, field.end);
            let reason = format_args!("the line ends at character {length}, inside the field {first}..{last}");
            return (ParsedKind::Invalid, tree.add_formatted(reason));
        }
        let from = start + to - unindented.len();
        (ParsedKind::Text, TextSpan::from(from..from + value.len()))
    }
}

/// Whole lines of a file.
struct LineBlock {
    bytes: Vec<u8>,
    line: u64,
    is_last: bool,
}

struct LineBlocks {
    input: ByteStream,
    /// The start of a line whose end has not been read.
    rest: Vec<u8>,
    line: u64,
}

impl LineBlocks {
    fn next_block(&mut self) -> Result<Option<LineBlock>, ReadError> {
        let (mut bytes, line) = (std::mem::take(&mut self.rest), self.line);
        loop {
            let searched = bytes.len().saturating_sub(1);
            let read = (&mut self.input).take(BLOCK_BYTES as u64).read_to_end(&mut bytes);
            if read.map_err(|error| ReadError::from_library(line + count_lines(&bytes), error))? < BLOCK_BYTES {
                return Ok((!bytes.is_empty()).then_some(LineBlock { bytes, line, is_last: true }));
            }
            // A last CR may be the first half of a CRLF.
            let end = bytes.len() - usize::from(bytes.ends_with(b"\r"));
            if let Some(found) = memrchr2(b'\n', b'\r', &bytes[searched..end]) {
                self.rest = bytes.split_off(searched + found + 1);
                self.line += count_lines(&bytes);
                return Ok(Some(LineBlock { bytes, line, is_last: false }));
            } else if bytes.len() > MAX_RECORD_BYTES {
                return Err(ReadError::new(line, FixedError::LineTooLong));
            }
        }
    }
}
