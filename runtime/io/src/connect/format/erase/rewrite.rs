//! Writes a file again without its erased records, and checks that the others read as before.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use arrow::row::{RowConverter, SortField};
use elt_plan::{Compression, FileKind, FileOptions, FormatOptions};

use super::eraser::{RawContent, RecordEraser, read_chunks, records};
use super::error::EraseError;
use super::search::{FoundRecords, search_with};
use super::table;
use super::text::{Document, without_lines};
use super::text_io::{TextInput, is_text, stated_compression};
use crate::base::{Context, Error, Result};
use crate::connect::format::compression::compression_of;
use crate::connect::format::content::Content;
use crate::connect::format::error::ReadError;
use crate::connect::format::interface::Format;
use crate::connect::format::registry::{FormatEntry, format};
use crate::connect::format::table::OpenTableFile;
use crate::connect::format::untyped::UntypedReader;
use crate::connect::format::{avro, ipc, orc, parquet, rcfile, xlsx};

/// When an empty record stays in the place of an erased one. The manifest must then tell readers to skip it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placeholders {
    /// For a reply that has not landed, whose records have no numbers yet.
    Never,
    /// Only in a format that has no lines, where a record's number is its line.
    ForLines,
    /// For a file whose records other manifests refer to by their numbers.
    Always,
}

pub struct RewriteOutcome {
    /// The indices of the empty records.
    pub placeholders: BTreeSet<u64>,
    /// The extension of the new file's format, if that is not the old one's.
    pub extension: Option<&'static str>,
}

impl RecordEraser {
    /// As `rewrite`, for a file that is not an archive.
    pub(super) fn rewrite_file(
        &self,
        file: RawContent,
        (found, wanted): (&FoundRecords, Placeholders),
        path: &Path,
        reopen: &dyn Fn() -> Result<Content>,
    ) -> Result<RewriteOutcome> {
        let failed = format!("cannot write {} again", file.name);
        let reader = self.kind().map(|kind| FormatEntry::of_kind(kind).without_columns);
        let is_emptied = found.count() == found.total;
        let has_placeholders = match reader {
            _ if is_text(&self.options) => wanted == Placeholders::Always && !is_emptied && found.format.is_some(),
            Some(UntypedReader::Sheets(_)) => false,
            _ => wanted != Placeholders::Never,
        };
        let mut plain = BufWriter::new(tempfile::tempfile().context(&failed)?);
        let extension = self.write_without(file, found, has_placeholders, &mut plain)?;
        let compression = stated_compression(&self.options).unwrap_or_else(|| compression_of(file.name));
        let store = |mut plain: File| plain.rewind().and_then(|()| compress(plain, compression, File::create(path)?));
        plain.into_inner().map_err(io::Error::from).and_then(store).context(&failed)?;

        let placeholders = BTreeSet::from_iter(found.records.keys().copied().filter(|_| has_placeholders));
        let Some(format) = &found.format else { return Ok(RewriteOutcome { placeholders, extension }) };
        let (new, with_lines) = (RawContent { open: reopen, ..file }, wanted != Placeholders::Never);
        let before = digest(&**format, file, &|index| found.records.contains_key(&index), with_lines)??;
        match digest(&**format, new, &|index| placeholders.contains(&index), with_lines)? {
            Ok(after) if after == before && (wanted != Placeholders::Always || has_placeholders || is_emptied) => {}
            // A document without any record may look as if `records` were wrong.
            Err(_) if is_emptied && !has_placeholders => {
                File::create(path).and_then(|empty| compress(io::empty(), compression, empty)).context(&failed)?
            }
            _ => return Err(EraseError::Unfaithful { file: file.name.to_owned() }.into()),
        }
        Ok(RewriteOutcome { placeholders, extension })
    }

    fn write_without(
        &self,
        file: RawContent,
        found: &FoundRecords,
        has_placeholders: bool,
        output: &mut BufWriter<File>,
    ) -> Result<Option<&'static str>> {
        let (name, in_file) = (file.name, |error: ReadError| error.in_file(file.name));
        let unsupported = || Error::from(EraseError::Unsupported { file: name.to_owned() });
        let own = match &self.options {
            FormatOptions::File(options) => Some((options, FormatEntry::of_kind(options.kind).without_columns)),
            _ => None,
        };
        if is_text(&self.options) {
            let (input, failed) = (TextInput::open(file, &self.options)?, format!("cannot write {name} again"));
            let output = &mut input.output(output).context(&failed)?;
            match own.filter(|_| found.format.is_some()) {
                Some((options, UntypedReader::Records(reader))) => {
                    let document = Document { file, options, reader, erased: &self.erased, has_placeholders };
                    document.copy_without(input, output, found)?;
                }
                _ => without_lines(input, output, found, (own.is_none(), has_placeholders)).context(&failed)?,
            }
            return Ok(None);
        }
        let (options, reader) = own.ok_or_else(unsupported)?;
        let seekable = || (file.open)()?.into_seekable(name, options.compression).map_err(in_file);
        match reader {
            UntypedReader::Sheets(open_sheet) => {
                let erased_lines = |sheet: &str| self.erased_lines(file, options, sheet);
                xlsx::store_without(open_sheet, seekable()?, options, (&erased_lines, &self.erased), output)
                    .map_err(in_file)?;
                Ok(Some("jsonl"))
            }
            UntypedReader::Hive => {
                let is_erased = |row: u64| found.records.contains_key(&row);
                rcfile::copy_without(name, (file.open)()?, options.compression, (&is_erased, has_placeholders), output)
                    .map_err(in_file)?;
                Ok(None)
            }
            _ => {
                let open: OpenTableFile = match options.kind {
                    FileKind::Parquet => parquet::open,
                    FileKind::Orc => orc::open,
                    FileKind::Avro => avro::open,
                    FileKind::Arrow => ipc::open,
                    _ => return Err(unsupported()),
                };
                let opened = parquet::open_or_rewritten(seekable()?, open).map_err(in_file)?;
                table::without_rows(opened, output, found, has_placeholders).map_err(in_file)?;
                Ok((options.kind != FileKind::Parquet).then_some("parquet"))
            }
        }
    }

    /// The lines of a sheet's erased records. A sheet that lacks the declared columns has none.
    fn erased_lines(&self, file: RawContent, options: &FileOptions, sheet: &str) -> BTreeSet<u64> {
        let options = FormatOptions::File(FileOptions { sheet: Some(sheet.to_owned()), ..options.clone() });
        let own = RecordEraser { options: options.clone(), ..self.clone() };
        let fits = search_with(format(options, &self.columns), file, &[], &|_| false, &mut |_, _| Ok(()));
        // If a failure hides records of the stream's own sheet, the check of the new file finds them.
        let found = matches!(fits, Ok(Ok(_))).then(|| own.search_file(file, &mut |_, _| Ok(())).ok()).flatten();
        found.iter().flat_map(|found| found.records.values()).map(|record| record.first).collect()
    }
}

pub(super) fn compress(mut plain: impl io::Read, compression: Compression, mut output: File) -> io::Result<()> {
    match compression {
        Compression::None => io::copy(&mut plain, &mut output).and_then(|_| output.flush()),
        Compression::Gzip => {
            io::copy(&mut flate2::read::GzEncoder::new(plain, flate2::Compression::default()), &mut output).map(drop)
        }
        Compression::Zstd => zstd::stream::copy_encode(plain, output, 0),
        Compression::Bzip2 => {
            io::copy(&mut bzip2::read::BzEncoder::new(plain, bzip2::Compression::default()), &mut output).map(drop)
        }
    }
}

/// A hash of the rows and rejects that a file gives, without those that `is_skipped`.
fn digest(
    format: &dyn Format,
    file: RawContent,
    is_skipped: &dyn Fn(u64) -> bool,
    with_lines: bool,
) -> Result<Result<blake3::Hash>> {
    let (mut hasher, mut indices) = (blake3::Hasher::new(), 0..);
    let read = read_chunks(format, file, &mut |chunk| {
        let fields = chunk.rows.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(chunk.rows.columns())?;
        for (record, _) in records(chunk).zip(&mut indices).filter(|(_, index)| !is_skipped(*index)) {
            let (line, content) = match record {
                Ok(row) => (chunk.lines[row].cast_unsigned(), rows.row(row).data()),
                Err(reject) => (reject.line, reject.column().unwrap_or_default().as_bytes()),
            };
            hasher.update(&[u8::from(record.is_ok())]).update(&if with_lines { line } else { 0 }.to_le_bytes());
            hasher.update(&content.len().to_le_bytes()).update(content);
        }
        Ok(())
    })?;
    Ok(read.map(|()| hasher.finalize()))
}
