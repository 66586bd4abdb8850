//! The file from which a declaration is inferred.

use std::time::Instant;

use elt_io::base::{Result, elapsed_ms};
use elt_io::connect::format::{Archive, ArchiveEntry, Content, ReadError};
use elt_io::storage::File;
use tokio::runtime::Runtime;

use super::error::InferFileError;

pub(super) struct SampleFile<'a> {
    /// The path as the user wrote it.
    pub(super) name: &'a str,
    pub(super) file: &'a File,
    /// If the sample is in an archive, the archive's path and the entry. `name` then has both.
    pub(super) entry: Option<(&'a str, &'a ArchiveEntry)>,
    pub(super) runtime: &'a Runtime,
}

impl SampleFile<'_> {
    pub(super) fn content(&self) -> Result<Content> {
        let content = self.runtime.block_on(Content::stored(self.file))?;
        let Some((path, entry)) = self.entry else { return Ok(content) };
        let archive = Archive::open(path, content).map_err(|error| error.in_file(path))?;
        let mut archive = archive.ok_or_else(|| InferFileError::NoRecords { path: path.to_owned() })?;
        archive.content(entry).map_err(|error| error.in_file(self.name))
    }

    /// Opens the file again, and passes its name and content to `read`.
    pub(super) fn read<T>(&self, read: impl FnOnce(&str, Content) -> Result<T, ReadError>) -> Result<T> {
        let (start, content) = (Instant::now(), self.content()?);
        let bytes = content.size();
        let result = read(self.name, content);
        tracing::debug!(bytes, elapsed_ms = elapsed_ms(start), "read the sample file");
        result.map_err(|error| error.in_file(self.name))
    }
}
