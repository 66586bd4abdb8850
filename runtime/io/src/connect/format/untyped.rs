//! How a file is read when no columns are declared yet, for `elt infer`.

use arrow::datatypes::Fields;
use elt_plan::{FileOptions, PathStep};

use super::content::Content;
use super::error::ReadError;
use super::seekable::Seekable;
use super::tree::Tree;

/// There is a variant for each way in which a file can show its columns.
#[derive(Clone, Copy)]
pub enum UntypedReader {
    /// The file has a schema, as Parquet does. The function returns its fields.
    Schema(fn(Seekable) -> Result<Fields, ReadError>),
    /// Each record names its own fields, as in JSON.
    Records(RecordReader),
    /// The file has sheets of cells.
    Sheets(OpenSheet),
    /// The file has columns with neither names nor types. `rcfile::survey` looks at their bytes.
    Hive,
    /// The file does not show its columns at all.
    None,
}

/// Takes a file's name, its content and the format's options.
type ReadFile<T> = fn(&str, Content, &FileOptions) -> Result<T, ReadError>;

#[derive(Clone, Copy)]
pub struct RecordReader {
    /// Guesses the value of the option `records`. `None` for a format that needs no guess, such as JSON Lines.
    pub find_records: Option<ReadFile<RecordsGuess>>,
    pub parse: ReadFile<Trees>,
}

/// Opens the sheet that the options choose.
pub type OpenSheet = fn(Seekable, &FileOptions) -> Result<Sheet, ReadError>;

/// A file's records, parsed a block at a time.
pub(crate) type Trees = Box<dyn Iterator<Item = Result<Tree, ReadError>> + Send>;

/// Where a document most likely has its records.
pub struct RecordsGuess {
    pub records: Vec<PathStep>,
    /// Whether another document follows the first. If so, the file is JSON Lines.
    pub has_more_documents: bool,
}

pub struct Sheet {
    pub name: String,
    /// The names of the workbook's other sheets.
    pub others: Vec<String>,
    /// The names of the other sheets that are not hidden.
    pub(super) visible: Vec<String>,
    /// Blank rows are left out. The first tree has all the rows that may be the header.
    pub rows: Trees,
}
