//! Workbooks: `.xlsx`, `.xlsb`, `.xls` and `.ods`. One sheet is read, and its header is found as in a CSV file.

mod cells;
mod error;
mod merges;
mod ods;
mod ods_cell;
mod parts;
mod reader;
mod rows;
mod stored;
mod values;
mod workbook;

pub(super) use cells::open_sheet;
pub use merges::{Merged, headings};
pub(super) use reader::Xlsx;
pub(super) use stored::store_without;
