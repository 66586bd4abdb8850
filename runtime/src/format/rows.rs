//! A test's rows, which are typed already, as an Arrow stream.

use std::io::Read;

use arrow::ipc::reader::StreamReader;

use super::{Chunk, Format, Opened, Piece, ReadError};

#[derive(Debug)]
pub(super) struct Rows;

impl Format for Rows {
    fn open(&self, _: &str, bytes: Box<dyn Read + Send>) -> Result<Option<Opened>, ReadError> {
        let pieces = StreamReader::try_new(bytes, None).map_err(|error| ReadError::new(None, error))?.map(|rows| {
            let rows = rows.map_err(|error| ReadError::new(None, error))?;
            let lines = (1..).take(rows.num_rows()).collect();
            Ok(Box::new(|_| Ok(Chunk { rows, lines, rejects: Vec::new(), empty_rows: 0 })) as Piece)
        });
        Ok(Some(Opened { undeclared: Vec::new(), note: None, pieces: Box::new(pieces) }))
    }
}
