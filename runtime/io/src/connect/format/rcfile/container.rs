//! The layout of an RCFile: a header, and then row groups with a sync marker between some of them.

use std::io::{self, BufRead, BufReader, Read};

use elt_plan::Compression;

use super::codec::Codec;
use super::error::{Damage, RcError};
use super::row_group::{ColumnCells, RowGroup};
use super::writable::{length, prefixed, vint_size, whole};
use crate::connect::format::compression::{ByteStream, decompress};
use crate::connect::format::content::Content;

pub(super) const MAGIC: &[u8] = b"RCF\x01";

/// Before Hive 0.9 an RCFile had the header of a SequenceFile, with these two classes.
const OLD_MAGIC: &[u8] = b"SEQ\x06";
const OLD_CLASSES: [&str; 2] =
    ["org.apache.hadoop.hive.ql.io.RCFile$KeyBuffer", "org.apache.hadoop.hive.ql.io.RCFile$ValueBuffer"];

pub(super) const COLUMN_COUNT_KEY: &str = "hive.io.rcfile.column.number";

/// It stands in place of a row group's length, before a sync marker.
const SYNC_ESCAPE: i32 = -1;

/// Hive's row groups have about 4 MiB by default. The limit applies to the columns that are read.
const MAX_ROW_GROUP_BYTES: usize = 512 << 20;
const MAX_HEADER_TEXT_BYTES: usize = 1 << 20;
const MAX_COLUMNS: usize = 100_000;

/// Whether a file starts as an RCFile or a SequenceFile does. Hive gives its files no extension.
pub fn has_header(name: &str, content: Content) -> bool {
    let mut magic = [0; 4];
    let read = decompress(name, content.into_stream(), None).and_then(|mut bytes| bytes.read_exact(&mut magic));
    read.is_ok() && [MAGIC, OLD_MAGIC].contains(&&magic[..])
}

/// A file whose header has been read.
pub(super) struct Container {
    input: Input,
    codec: Codec,
    sync: [u8; 16],
    pub(super) columns: usize,
}

impl Container {
    /// Returns `None` for a file with no bytes.
    pub(super) fn open(
        name: &str,
        content: Content,
        compression: Option<Compression>,
    ) -> Result<Option<Container>, RcError> {
        let mut input = Input(BufReader::new(decompress(name, content.into_stream(), compression)?));
        if input.is_at_end()? {
            return Ok(None);
        }
        let mut magic = Vec::new();
        input.0.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        let is_old = magic == OLD_MAGIC;
        if !is_old && magic != MAGIC {
            return Err(RcError::NoHeader);
        } else if is_old && [input.text()?, input.text()?] != OLD_CLASSES {
            return Err(RcError::SequenceFile);
        }
        let is_compressed = input.array()? != [0];
        // A SequenceFile may compress several records together, and an RCFile never does.
        if is_old && input.array()? != [0] {
            return Err(Damage::Header.into());
        }
        let codec = if is_compressed { Codec::named(&input.text()?)? } else { Codec::None };
        let mut columns = None;
        for _ in 0..input.int()? {
            let (key, value) = (input.text()?, input.text()?);
            if key == COLUMN_COUNT_KEY {
                columns = value.parse().ok().filter(|&count| count <= MAX_COLUMNS);
            }
        }
        Ok(Some(Container { columns: columns.ok_or(Damage::Header)?, sync: input.array()?, codec, input }))
    }

    /// Reads the next row group, but only those of its columns whose index `is_wanted`.
    pub(super) fn next(&mut self, is_wanted: impl Fn(usize) -> bool) -> Result<Option<RowGroup>, RcError> {
        let Some((key, stored_size)) = self.next_key()? else { return Ok(None) };
        let (rows, entries) = whole(&key, |key| parse_key(key, self.columns)).ok_or(Damage::Lengths)?;
        if entries.iter().map(|entry| entry.stored_size).sum::<usize>() != stored_size {
            return Err(Damage::Lengths.into());
        }
        let wanted = entries.iter().enumerate().filter(|(index, _)| is_wanted(*index));
        check_size(wanted.map(|(_, entry)| entry.size.max(entry.stored_size)).sum())?;
        let mut columns = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            if is_wanted(index) {
                let bytes = self.codec.decompress(self.input.bytes(entry.stored_size)?, entry.size)?;
                columns.push(Some(ColumnCells::new(bytes, entry.lengths, rows)?));
            } else {
                self.input.copy(entry.stored_size, &mut io::sink())?;
                columns.push(None);
            }
        }
        Ok(Some(RowGroup { rows, columns }))
    }

    /// Returns the key, which describes a row group, and the number of bytes that the group's columns take in the file.
    fn next_key(&mut self) -> Result<Option<(Vec<u8>, usize)>, RcError> {
        if self.input.is_at_end()? {
            return Ok(None);
        }
        let mut total = self.input.int()?;
        if total == SYNC_ESCAPE {
            if self.input.array()? != self.sync {
                return Err(Damage::SyncMarker.into());
            }
            total = self.input.int()?;
        }
        let size = |number: i32| usize::try_from(number).map_err(|_| Damage::Lengths);
        let (key_size, stored_key_size) = (size(self.input.int()?)?, size(self.input.int()?)?);
        // The total counts the key before compression, and the columns after it.
        let columns_size = size(total)?.checked_sub(key_size).ok_or(Damage::Lengths)?;
        check_size(key_size.max(stored_key_size))?;
        Ok(Some((self.codec.decompress(self.input.bytes(stored_key_size)?, key_size)?, columns_size)))
    }
}

fn check_size(size: usize) -> Result<(), RcError> {
    if size > MAX_ROW_GROUP_BYTES { Err(RcError::RowGroupTooLarge { limit: MAX_ROW_GROUP_BYTES }) } else { Ok(()) }
}

/// What a row group's key says about one column.
struct KeyEntry<'k> {
    stored_size: usize,
    size: usize,
    /// The lengths of its cells, still encoded.
    lengths: &'k [u8],
}

/// Returns the number of rows, and an entry for each column.
fn parse_key<'k>(key: &mut &'k [u8], columns: usize) -> Option<(usize, Vec<KeyEntry<'k>>)> {
    let rows = length(key)?;
    let entry = |_| Some(KeyEntry { stored_size: length(key)?, size: length(key)?, lengths: prefixed(key)? });
    Some((rows, (0..columns).map(entry).collect::<Option<_>>()?))
}

struct Input(BufReader<ByteStream>);

impl Input {
    fn is_at_end(&mut self) -> Result<bool, RcError> {
        Ok(self.0.fill_buf()?.is_empty())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], RcError> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn int(&mut self) -> Result<i32, RcError> {
        self.array().map(i32::from_be_bytes)
    }

    fn copy(&mut self, count: usize, to: &mut impl io::Write) -> Result<(), RcError> {
        let copied = io::copy(&mut self.0.by_ref().take(count as u64), to)?;
        if copied == count as u64 { Ok(()) } else { Err(RcError::Truncated) }
    }

    /// The buffer grows as bytes arrive, so a damaged length reserves no memory.
    fn bytes(&mut self, count: usize) -> Result<Vec<u8>, RcError> {
        let mut bytes = Vec::new();
        self.copy(count, &mut bytes).map(|()| bytes)
    }

    fn text(&mut self) -> Result<String, RcError> {
        let first = *self.0.fill_buf()?.first().ok_or(RcError::Truncated)?;
        let size = whole(&self.bytes(vint_size(first))?, length).filter(|&size| size <= MAX_HEADER_TEXT_BYTES);
        Ok(String::from_utf8_lossy(&self.bytes(size.ok_or(Damage::Header)?)?).into_owned())
    }
}
