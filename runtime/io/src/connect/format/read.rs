//! Simple ways to read one file, for callers that do not need its pieces.

use std::sync::Arc;

use super::content::Content;
use super::interface::{Chunk, FieldDifference, Format, PieceOptions};
use crate::base::Result;
use crate::storage::File;

/// Reads all the records of a file that is in memory, such as an API's reply. It blocks.
pub(crate) fn read_whole(format: &dyn Format, name: &str, bytes: bytes::Bytes) -> Result<Vec<Chunk>> {
    let opened = format.open(name, Content::in_memory(bytes)).map_err(|error| error.in_file(name))?;
    let pieces = opened.into_iter().flat_map(|opened| opened.pieces);
    pieces.map(|piece| piece?(PieceOptions::default())).collect::<Result<_, _>>().map_err(|error| error.in_file(name))
}

/// Compares a stored file's fields with the declared columns. Returns `None` if the file is empty or cannot be read.
///
/// The result is only used for a note, so a failure is not an error here. The rule that reads the file reports it.
pub(crate) async fn compare_fields(format: &Arc<dyn Format>, name: &str, file: &File) -> Option<FieldDifference> {
    let (format, name) = (Arc::clone(format), name.to_owned());
    let compared: Result<_> = async {
        let content = Content::stored(file).await?;
        Ok(tokio::task::spawn_blocking(move || format.compare_fields(&name, content)).await?)
    }
    .await;
    // The errors' texts are not logged, since they may name the file or its fields.
    match compared {
        Ok(Ok(difference)) => return difference,
        Ok(Err(error)) => tracing::debug!(line = error.line(), "cannot parse a file to compare its fields"),
        Err(error) => tracing::debug!(kind = ?error.kind(), "cannot read a file to compare its fields"),
    }
    None
}
