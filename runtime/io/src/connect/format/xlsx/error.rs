//! Why a workbook cannot be read, or has no sheet that can be.

use elt_plan::excerpt;

use crate::base::Cause;

/// `calamine` holds all the sheets of an `.xls` file in memory, with the empty cells between their values. In an `.ods`
/// file, one short element may stand for any number of cells.
pub(super) const MAX_CELLS: usize = 20_000_000;

#[derive(Debug, thiserror::Error)]
pub(super) enum SheetError {
    /// `wanted` is the option `sheet`, if that is set.
    #[error(
        "there is no sheet {}; set `sheet` to one of {}",
        .wanted.as_deref().map_or_else(|| "that is not hidden".to_owned(), excerpt),
        Vec::from_iter(.available.iter().map(|name| excerpt(name))).join(", ")
    )]
    NotFound { wanted: Option<String>, available: Vec<String> },
    #[error("the sheet {} is empty", excerpt(.sheet))]
    Empty { sheet: String },
    #[error("no row of {} is a header with a declared name", excerpt(.sheet))]
    NoHeader { sheet: String },
}

impl Cause for SheetError {}

/// Each message completes "this cannot be read as a workbook (…)".
#[derive(Debug, thiserror::Error)]
pub(super) enum WorkbookError {
    #[error("it is not an .xlsx, .xlsb, .xls or .ods file; some programs give such names to CSV, HTML or XML")]
    UnknownKind,
    #[error("it is protected by a password")]
    Password,
    #[error("a row has more than 16,384 cells or 64 MiB")]
    RowTooLarge,
    #[error("it has more than 20 million cells, or a sheet has more than 1,048,576 rows or 16,384 columns")]
    TooManyCells,
    #[error("{cause}")]
    Library { cause: String },
}

pub(super) const NO_RESULT: &str = "its formula has no saved result; open the workbook in a spreadsheet, and save it";

pub(super) fn library(error: impl ToString) -> WorkbookError {
    WorkbookError::Library { cause: error.to_string() }
}
