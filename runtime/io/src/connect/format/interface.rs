//! The trait that every format implements, and the types that it returns.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::content::Content;
use super::error::ReadError;
use super::reject::Reject;
use super::renamed::AbsentField;

/// Reads the files of one stream or external as rows of its declared columns.
///
/// Reading has two stages, and both block. One thread calls `open` and iterates over the file's pieces. Then each
/// piece is called on any core, and returns a `Chunk`. So `open` should only split the file, and leave the rest of the
/// work to the pieces.
///
/// Do not convert values in a format. Parse the records into a `Tree` and pass that to `RowTyper`, so that values fit
/// and are rejected by the same rules everywhere. A format that has a schema and is read as Arrow batches does not
/// implement this trait: it gives `TableFormat` a function that opens a file, as `orc/` does.
///
/// # Example
///
/// In this format each line of a file is a record, which a project reads with `line: string from '.'`. To stay short,
/// the example makes one piece of the whole file. A real format makes a piece of every `BLOCK_BYTES` or so.
///
/// ```ignore
/// #[derive(Debug)]
/// pub(super) struct Lines {
///     typer: Arc<RowTyper>,
/// }
///
/// impl Lines {
///     pub(super) fn new(options: FileOptions, columns: &[Column]) -> Lines {
///         Lines { typer: Arc::new(RowTyper::new(columns, ValueOrigin::Json, &options.spelling)) }
///     }
/// }
///
/// impl Format for Lines {
///     fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
///         let input = open_text(name, content, None, "utf-8")?;
///         let text = std::io::read_to_string(input).map_err(|error| ReadError::from_library(None, error))?;
///         if text.is_empty() {
///             return Ok(None);
///         }
///         let typer = Arc::clone(&self.typer);
///         let piece: Piece = Box::new(move |wanted| {
///             let mut tree = Tree::default();
///             for (line, value) in (1..).zip(text.lines()) {
///                 let text = tree.add_text(&[value]);
///                 let node = tree.push(ParsedKind::Text, TextSpan::default(), text);
///                 tree.records.push(ParsedRecord { node, line, text });
///             }
///             typer.type_records(&tree, wanted)
///         });
///         let pieces = Box::new(std::iter::once(Ok(piece)));
///         Ok(Some(OpenedFile { undeclared: None, absent: Vec::new(), note: None, pieces }))
///     }
/// }
/// ```
///
/// Then add its row to the table in `registry.rs`.
pub trait Format: Send + Sync + std::fmt::Debug {
    /// Reads just enough of a file to know its fields. Returns `None` for an empty file.
    ///
    /// The extension of `name` decides the compression, unless the format's options state one.
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError>;

    /// Compares a file's fields with the declared columns. Returns `None` for an empty file.
    ///
    /// The default suits a format with a header or a schema. JSON and XML look at the first records instead.
    fn compare_fields(&self, name: &str, content: Content) -> Result<Option<FieldDifference>, ReadError> {
        let Some(OpenedFile { undeclared, absent, .. }) = self.open(name, content)? else { return Ok(None) };
        Ok(Some(FieldDifference { undeclared: undeclared.unwrap_or_default(), absent }))
    }
}

/// A file whose header or schema has been read.
pub struct OpenedFile {
    /// The file's fields that no column reads. It is `None` if each record has its own fields, as in JSON. The pieces
    /// then collect them in `PieceOptions::undeclared`.
    pub undeclared: Option<Vec<String>>,
    /// The declared fields that the header or schema lacks.
    pub absent: Vec<AbsentField>,
    /// A note for the user, such as "skipped 2 lines above the header".
    pub note: Option<String>,
    /// The pieces of the file, in order.
    pub pieces: Box<dyn Iterator<Item = Result<Piece, ReadError>> + Send>,
}

/// A part of a file that holds whole records. Calling it converts them to rows, and may be done on any thread.
pub type Piece = Box<dyn FnOnce(PieceOptions) -> Result<Chunk, ReadError> + Send>;

/// What a piece should report in addition to its rows.
#[derive(Default)]
pub struct PieceOptions<'a> {
    /// Whether to fill `Chunk::lines`.
    pub lines: bool,
    /// Receives the paths of the records' fields that no column reads.
    pub undeclared: Option<&'a mut BTreeSet<String>>,
}

/// The rows and rejects of one piece.
pub struct Chunk {
    pub rows: RecordBatch,
    /// The line on which each row starts, if `PieceOptions::lines` was set.
    pub lines: Vec<i64>,
    /// In the order of the file.
    pub rejects: Vec<Reject>,
    /// How many rows had only delimiters, such as `,,,`. They are skipped, and are not rejects.
    pub empty_rows: u64,
    /// If the file is an archive, the entry that the rows are from. Lines count from the start of that entry.
    pub entry: Option<Arc<str>>,
    /// A note for the user about that entry.
    pub note: Option<String>,
}

impl Chunk {
    pub(super) fn of_rows(rows: RecordBatch, lines: Vec<i64>) -> Chunk {
        Chunk { rows, lines, rejects: Vec::new(), empty_rows: 0, entry: None, note: None }
    }

    /// Where its rows are from, given the name of the file that was opened. An entry is named as in `may.zip/a.csv`.
    pub fn file_name<'a>(&self, file: &'a str) -> Cow<'a, str> {
        self.entry.as_ref().map_or(file.into(), |entry| format!("{file}/{entry}").into())
    }
}

/// How a file's fields differ from the declared ones.
#[derive(Default)]
pub struct FieldDifference {
    pub undeclared: Vec<String>,
    pub absent: Vec<AbsentField>,
}
