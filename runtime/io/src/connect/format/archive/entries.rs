//! Lists an archive's entries, chooses those that match a pattern, and checks the limits before anything is unpacked.

use std::io::{BufReader, Read};

use zip::ZipArchive;

use super::error::ArchiveError;
use super::unpack::unpack;
use crate::connect::format::compression::is_archive;
use crate::connect::format::content::Content;
use crate::connect::format::error::ReadError;
use crate::connect::format::seekable::Seekable;
use crate::connect::wildcards::PathPattern;

const MAX_ENTRIES: usize = 50_000;
const MAX_UNPACKED_BYTES: u64 = 64 << 30;

/// Real data rarely shrinks by more than a hundred times, but a small archive may unpack to this much in any case.
const MAX_RATIO: u64 = 250;
const ALWAYS_ALLOWED_BYTES: u64 = 512 << 20;

/// A zip archive whose directory has been read.
pub struct Archive {
    file: Seekable,
    zip: ZipArchive<Seekable>,
    /// Without folders and links, in the order of their names.
    entries: Vec<ArchiveEntry>,
    loaded_at: Option<i64>,
}

#[derive(Clone)]
pub struct ArchiveEntry {
    /// Its path in the archive, with `/` after each folder.
    pub name: String,
    /// When unpacked.
    pub size: u64,
    pub(in crate::connect::format) index: usize,
}

impl Archive {
    /// Returns `None` for an empty file, and for an archive without entries.
    pub fn open(name: &str, content: Content) -> Result<Option<Archive>, ReadError> {
        let loaded_at = content.loaded_at;
        let file = content.into_random_access(name, None)?;
        if file.size() == 0 {
            return Ok(None);
        }
        let zip = ZipArchive::new(file.clone()).map_err(ArchiveError::from)?;
        let entries = list(&zip)?;
        Ok((!entries.is_empty()).then_some(Archive { file, zip, entries, loaded_at }))
    }

    /// The entries that the pattern `member` matches. It is an error if there is none.
    pub fn matching(&self, member: &str) -> Result<Vec<ArchiveEntry>, ReadError> {
        let pattern = PathPattern::new(member).map_err(|error| ReadError::from_library(None, error))?;
        let chosen = Vec::from_iter(self.entries.iter().filter(|entry| pattern.matches(&entry.name)).cloned());
        if chosen.is_empty() {
            let names = self.entries.iter().map(|entry| entry.name.clone()).collect();
            return Err(ArchiveError::NoMatch { member: member.to_owned(), names }.into());
        }
        // The stated sizes can be trusted, since reading an entry fails as soon as it exceeds its own.
        let size: u128 = chosen.iter().map(|entry| u128::from(entry.size)).sum();
        let limit = self.file.size().saturating_mul(MAX_RATIO).clamp(ALWAYS_ALLOWED_BYTES, MAX_UNPACKED_BYTES);
        if size > limit.into() { Err(ArchiveError::TooLarge { size, limit }.into()) } else { Ok(chosen) }
    }

    /// The unpacked bytes of an entry.
    pub fn content(&mut self, entry: &ArchiveEntry) -> Result<Content, ReadError> {
        let stored = self.zip.by_index_raw(entry.index).map_err(ArchiveError::from)?;
        if stored.encrypted() {
            return Err(ArchiveError::Encrypted.into());
        } else if is_archive(&entry.name) {
            return Err(ArchiveError::Nested.into());
        }
        // The library's own reader borrows the archive, and a format needs a stream that it can keep.
        let packed = self.file.at(stored.data_start().unwrap_or_default()).take(stored.compressed_size());
        let stream =
            unpack(BufReader::with_capacity(1 << 16, packed), stored.compression(), entry.size, stored.crc32())?;
        Ok(Content::streamed(stream, entry.size).loaded_at(self.loaded_at))
    }
}

fn list(zip: &ZipArchive<Seekable>) -> Result<Vec<ArchiveEntry>, ArchiveError> {
    if zip.len() > MAX_ENTRIES {
        return Err(ArchiveError::TooManyEntries { found: zip.len(), limit: MAX_ENTRIES });
    }
    let mut entries = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_data(index)?;
        if entry.is_file() {
            // Some programs on Windows write backslashes.
            let name = entry.name()?;
            let parts = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "."));
            entries.push(ArchiveEntry { name: Vec::from_iter(parts).join("/"), size: entry.size(), index });
        }
    }
    entries.sort_by(|left, right| left.name.cmp(&right.name));
    // The library keeps only the last entry of each name.
    if zip.has_duplicate_names() || entries.windows(2).any(|pair| pair[0].name == pair[1].name) {
        return Err(ArchiveError::DuplicateNames);
    }
    Ok(entries)
}
