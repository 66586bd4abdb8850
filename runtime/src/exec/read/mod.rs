//! Reads the current rows of a node, for a rule or a query.

mod batch;
mod current;
mod discard;
mod earlier;
mod error;
mod external;
mod file_input;
mod hidden;
mod input;
mod narrowed;
mod portion;
mod records;
mod removals;
mod repeats;
mod scan;
mod scan_table;
mod summary;
mod table_input;

pub(crate) use batch::InputBatch;
pub(crate) use discard::offer_discard;
pub(crate) use file_input::FileInput;
pub(crate) use input::Input;
pub(crate) use portion::Portion;
pub(crate) use records::{Records, SharedFindings};
pub(crate) use scan::Scan;
pub(crate) use scan_table::ScanTable;
pub(crate) use summary::ScanSummary;
pub(crate) use table_input::TableInput;
