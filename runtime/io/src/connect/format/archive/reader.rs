//! Reads the chosen entries of an archive one after another, as if they were one file.

use std::iter::once;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use elt_plan::{Column, arrow_schema};

use super::entries::{Archive, ArchiveEntry};
use crate::connect::format::content::Content;
use crate::connect::format::error::ReadError;
use crate::connect::format::interface::{Chunk, FieldDifference, Format, OpenedFile, Piece, PieceOptions};

/// The report of new fields covers this many entries. `extra_columns = fail` checks them all.
const MAX_COMPARED_ENTRIES: usize = 100;

type Pieces = Box<dyn Iterator<Item = Result<Piece, ReadError>> + Send>;

#[derive(Clone, Debug)]
pub(in crate::connect::format) struct Zipped {
    member: String,
    /// The format of the entries.
    format: Arc<dyn Format>,
    schema: SchemaRef,
}

impl Zipped {
    pub(in crate::connect::format) fn new(member: String, format: Arc<dyn Format>, columns: &[Column]) -> Zipped {
        Zipped { member, format, schema: arrow_schema(columns, &[]) }
    }

    /// An entry's first piece has no rows. It reports what `OpenedFile` reports for a file that is not in an archive.
    fn pieces(&self, archive: &mut Archive, entry: &ArchiveEntry) -> Result<Pieces, ReadError> {
        let (undeclared, note, pieces): (_, _, Pieces) = match self.format.open(&entry.name, archive.content(entry)?)? {
            Some(OpenedFile { undeclared, note, pieces, .. }) => (undeclared, note, pieces),
            None => (None, Some("the file is empty".to_owned()), Box::new(std::iter::empty())),
        };
        let rows = RecordBatch::new_empty(Arc::clone(&self.schema));
        let first: Piece = Box::new(move |wanted| {
            if let Some(found) = wanted.undeclared {
                found.extend(undeclared.into_iter().flatten());
            }
            Ok(Chunk { note, ..Chunk::of_rows(rows, Vec::new()) })
        });
        Ok(Box::new(once(Ok(first)).chain(pieces)))
    }
}

impl Format for Zipped {
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let Some(mut archive) = Archive::open(name, content)? else { return Ok(None) };
        let entries = archive.matching(&self.member)?;
        if entries.iter().all(|entry| entry.size == 0) {
            return Ok(None);
        }
        let zipped = self.clone();
        let pieces = entries.into_iter().flat_map(move |entry| {
            let pieces = zipped.pieces(&mut archive, &entry).unwrap_or_else(|error| Box::new(once(Err(error))));
            let name: Arc<str> = entry.name.into();
            pieces.map(move |piece| in_entry(piece, Arc::clone(&name)))
        });
        Ok(Some(OpenedFile { undeclared: None, absent: Vec::new(), note: None, pieces: Box::new(pieces) }))
    }

    fn compare_fields(&self, name: &str, content: Content) -> Result<Option<FieldDifference>, ReadError> {
        let Some(mut archive) = Archive::open(name, content)? else { return Ok(None) };
        let mut all: Option<FieldDifference> = None;
        for entry in archive.matching(&self.member)?.iter().take(MAX_COMPARED_ENTRIES) {
            if let Some(found) = self.format.compare_fields(&entry.name, archive.content(entry)?)? {
                let all = all.get_or_insert_default();
                all.undeclared.extend(found.undeclared);
                all.absent.extend(found.absent);
            }
        }
        Ok(all)
    }
}

/// Adds the entry's name to a piece's chunk, and to its errors.
fn in_entry(piece: Result<Piece, ReadError>, name: Arc<str>) -> Result<Piece, ReadError> {
    let piece = piece.map_err(|error| error.in_entry(&name))?;
    Ok(Box::new(move |wanted: PieceOptions| match piece(wanted) {
        Ok(chunk) => Ok(Chunk { entry: Some(name), ..chunk }),
        Err(error) => Err(error.in_entry(&name)),
    }))
}
