//! Erases from a zip archive, by treating each of the stream's entries as a file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;

use tokio::runtime::Handle;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::eraser::{RawContent, RecordEraser};
use super::rewrite::{Placeholders, RewriteOutcome, compress};
use super::search::FoundRecords;
use crate::base::{Context, Result, TemporaryFolder};
use crate::connect::format::compression::compression_of;
use crate::connect::format::content::Content;
use crate::lake::raw::masked_fields;
use crate::storage::Folder;

/// An entry that the stream does not read is searched only up to this size, in parts of at most this length.
const MAX_OTHER_ENTRY_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: u64 = 1 << 20;

impl RecordEraser {
    /// Writes the new file at `path`. `reopen` must return that file's content.
    pub fn rewrite(
        &self,
        file: RawContent,
        found: (&FoundRecords, Placeholders),
        path: &Path,
        reopen: &dyn Fn() -> Result<Content>,
    ) -> Result<RewriteOutcome> {
        match self.member {
            Some(_) => Ok(RewriteOutcome { placeholders: self.rewrite_archive(file, found, path)?, extension: None }),
            None => self.rewrite_file(file, found, path, reopen),
        }
    }

    /// Returns the indices of the empty records, counted through all the stream's entries.
    fn rewrite_archive(
        &self,
        file: RawContent,
        (found, wanted): (&FoundRecords, Placeholders),
        path: &Path,
    ) -> Result<BTreeSet<u64>> {
        let failed = format!("cannot write {} again", file.name);
        let temporary = TemporaryFolder::new().context("cannot make a temporary folder")?;
        let (folder, mut placeholders, mut first) = (Folder::temporary(&temporary)?, BTreeSet::new(), 0);
        self.each_entry(file, &mut |index, entry| {
            let Some(own) = found.entries.get(&index) else { return Ok(()) };
            if own.count() > 0 {
                let (name, loaded_at) = (index.to_string(), (entry.open)()?.loaded_at);
                let new = folder.file(&name)?;
                let reopen = || Ok(Handle::current().block_on(Content::stored(&new))?.loaded_at(loaded_at));
                let outcome = self.rewrite_file(entry, (own, wanted), &temporary.path().join(name), &reopen)?;
                placeholders.extend(outcome.placeholders.iter().map(|record| first + record));
            }
            first += own.total;
            Ok(())
        })?;

        let old = (file.open)()?.into_random_access(file.name, None).map_err(|error| error.in_file(file.name))?;
        let mut old = ZipArchive::new(old).context(&failed)?;
        let mut new = ZipWriter::new(tempfile::tempfile().context(&failed)?);
        for index in 0..old.len() {
            let changed = match found.entries.get(&index) {
                Some(own) if own.count() == 0 => Ok(None),
                Some(_) => File::open(temporary.path().join(index.to_string())).map(Some),
                // An entry that cannot be unpacked stays as it is.
                None => Ok(old.by_index(index).ok().and_then(|other| self.masked_text(other).ok().flatten())),
            };
            let stored = old.by_index_raw(index).context(&failed)?;
            let Some(mut changed) = changed.context(&failed)? else {
                new.raw_copy_file(stored).context(&failed)?;
                continue;
            };
            let options = SimpleFileOptions::default().large_file(true);
            new.start_file(stored.name().context(&failed)?, options).context(&failed)?;
            io::copy(&mut changed, &mut new).context(&failed)?;
        }
        let mut new = new.finish().context(&failed)?;
        new.rewind().and_then(|()| compress(new, compression_of(file.name), File::create(path)?)).context(&failed)?;
        Ok(placeholders)
    }

    /// A copy of an entry that the stream does not read, without distinctive values. `None` if it has none.
    fn masked_text(&self, entry: impl Read) -> io::Result<Option<File>> {
        let (mut input, mut line) = (BufReader::new(entry.take(MAX_OTHER_ENTRY_BYTES)), Vec::new());
        let (mut output, mut has_changed) = (io::BufWriter::new(tempfile::tempfile()?), false);
        while (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            let masked = str::from_utf8(&line).map(|text| masked_fields(&self.erased, text));
            let masked = masked.as_ref().map_or(&line[..], String::as_bytes);
            has_changed |= masked != line;
            output.write_all(masked)?;
            line.clear();
        }
        let mut output = output.into_inner()?;
        output.rewind()?;
        Ok((has_changed && input.get_ref().limit() > 0).then_some(output))
    }
}
