//! Opens a file of JSON or JSON Lines, and splits it into blocks.

use std::sync::Arc;

use elt_plan::{Column, FileKind, FileOptions};

use super::block::JsonBlock;
use super::document::DocumentWalker;
use super::window::TextWindow;
use crate::connect::format::content::Content;
use crate::connect::format::encoding::open_text;
use crate::connect::format::error::ReadError;
use crate::connect::format::interface::{FieldDifference, Format, OpenedFile, Piece, PieceOptions};
use crate::connect::format::typing::{RowTyper, ValueOrigin, compare_first_records};
use crate::connect::format::untyped::{RecordsGuess, Trees};

#[derive(Debug)]
pub(in crate::connect::format) struct Json {
    options: Arc<FileOptions>,
    typer: Arc<RowTyper>,
}

type JsonBlocks = Box<dyn Iterator<Item = Result<JsonBlock, ReadError>> + Send>;

impl Json {
    pub(in crate::connect::format) fn new(options: FileOptions, columns: &[Column]) -> Json {
        Json {
            typer: Arc::new(RowTyper::new(columns, ValueOrigin::Json, &options.notation)),
            options: Arc::new(options),
        }
    }
}

impl Format for Json {
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let Some(blocks) = blocks(name, content, &self.options)? else { return Ok(None) };
        let (options, typer) = (Arc::clone(&self.options), Arc::clone(&self.typer));
        let pieces = blocks.enumerate().map(move |(index, block)| {
            let (block, options, typer) = (block?, Arc::clone(&options), Arc::clone(&typer));
            Ok(Box::new(move |wanted: PieceOptions| block.into_chunk(index == 0, &options.records, &typer, wanted))
                as Piece)
        });
        Ok(Some(OpenedFile { undeclared: None, absent: Vec::new(), note: None, pieces: Box::new(pieces) }))
    }

    fn compare_fields(&self, name: &str, content: Content) -> Result<Option<FieldDifference>, ReadError> {
        let Some(blocks) = blocks(name, content, &self.options)? else { return Ok(None) };
        compare_first_records(&self.typer, blocks.map(|block| block?.into_tree(&self.options.records))).map(Some)
    }
}

/// Guesses where a document has its records.
pub(in crate::connect::format) fn find_records(
    name: &str,
    content: Content,
    options: &FileOptions,
) -> Result<RecordsGuess, ReadError> {
    DocumentWalker::outline(input(name, content, options)?)
}

/// Parses a file's records without converting them to rows.
pub(in crate::connect::format) fn parse_records(
    name: &str,
    content: Content,
    options: &FileOptions,
) -> Result<Trees, ReadError> {
    let (blocks, path) = (blocks(name, content, options)?, options.records.clone());
    Ok(Box::new(blocks.into_iter().flatten().map(move |block| block?.into_tree(&path))))
}

fn input(name: &str, content: Content, options: &FileOptions) -> Result<TextWindow, ReadError> {
    let text = open_text(name, content, options.compression, options.encoding.unwrap_or_default())?;
    Ok(TextWindow::new(text, options.kind == FileKind::Jsonl))
}

/// Returns `None` for a file that has only white space.
fn blocks(name: &str, content: Content, options: &FileOptions) -> Result<Option<JsonBlocks>, ReadError> {
    let mut input = input(name, content, options)?;
    if input.peek()?.is_none() {
        return Ok(None);
    } else if options.kind == FileKind::Jsonl {
        return Ok(Some(Box::new(std::iter::from_fn(move || whole_lines(&mut input).transpose()))));
    }
    let mut document = DocumentWalker::new(input, &options.records)?;
    Ok(Some(Box::new(std::iter::from_fn(move || document.next_block().transpose()))))
}

fn whole_lines(input: &mut TextWindow) -> Result<Option<JsonBlock>, ReadError> {
    let length = loop {
        // Keep a last line without a line end in the same block as the others, so that the checks on the first block
        // see it.
        if input.has_ended {
            break input.rest().len();
        } else if let Some(end) = memchr::memrchr2(b'\n', b'\r', input.rest()) {
            break end + 1;
        } else if !input.read_more()? {
            break input.rest().len();
        }
    };
    let line = input.position().line;
    Ok((length > 0).then(|| JsonBlock::Lines(input.take(length), line)))
}
