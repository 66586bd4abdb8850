//! Reads the rows of a `test`, which are stored as an Arrow stream and already have their types.

use arrow::ipc::reader::StreamReader;

use super::content::Content;
use super::error::ReadError;
use super::interface::{Chunk, Format, OpenedFile, Piece, PieceOptions};

#[derive(Debug)]
pub(super) struct TestRows;

impl Format for TestRows {
    fn open(&self, _: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let pieces = StreamReader::try_new(content.into_stream(), None)?.map(|rows| {
            let rows = rows?;
            let lines = (1..).take(rows.num_rows()).collect();
            Ok(Box::new(|_: PieceOptions| Ok(Chunk::of_rows(rows, lines))) as Piece)
        });
        Ok(Some(OpenedFile { undeclared: Some(Vec::new()), absent: Vec::new(), note: None, pieces: Box::new(pieces) }))
    }
}
