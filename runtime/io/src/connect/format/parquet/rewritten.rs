//! Recognises the Parquet file that `elt erase` has stored in place of a file of another format.

use super::reader::open;
use crate::connect::format::error::ReadError;
use crate::connect::format::seekable::Seekable;
use crate::connect::format::table::{OpenTableFile, TableFile};

const MAGIC: &[u8] = b"PAR1";

/// It follows Parquet's first four bytes, where no reader looks.
pub(in crate::connect::format) const REWRITTEN_MARK: &[u8] = b"elt erased";

/// Opens a file with `own`, unless it has been stored again as Parquet.
pub(in crate::connect::format) fn open_or_rewritten(
    file: Seekable,
    own: OpenTableFile,
) -> Result<TableFile, ReadError> {
    let start = [MAGIC, REWRITTEN_MARK].concat();
    if file.range(0, start.len() as u64).is_ok_and(|found| found == start) { open(file) } else { own(file) }
}
