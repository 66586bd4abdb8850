//! Reads back a column chunk of the kind that our encoder writes. The values stay as they are stored, so a dictionary
//! is not expanded.

use std::sync::Arc;

use arrow::array::{StringArray, StringBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::column::PageRows;
use super::runs::read_runs;
use super::values::{Dictionary, PlainValue, Values};

/// The decompressed pages. `metadata` must describe a chunk that starts at the first of the `bytes`.
pub(super) fn pages(bytes: Bytes, metadata: &ColumnChunkMetaData) -> Result<Vec<Page>> {
    SerializedPageReader::new(Arc::new(bytes), metadata, metadata.num_values() as usize, None)?.collect()
}

/// Returns `None` for pages of another kind, such as those of a chunk that stops using its dictionary.
pub(super) fn values<'a, T: PlainValue<'a>>(
    pages: &'a [Page],
    is_nullable: bool,
) -> Option<(Vec<PageRows>, Values<T>)> {
    let rows = pages.iter().map(|page| page.num_values() as usize).sum();
    let (mut values, data_pages) = match pages {
        [Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, .. }, rest @ ..] => {
            let mut entries = Vec::new();
            T::get(buf, usize::from(u16::try_from(*num_values).ok()?), &mut entries)?;
            (Values::Indexed(Dictionary { entries, indices: Vec::with_capacity(rows) }), rest)
        }
        _ => (Values::Plain(Vec::with_capacity(rows)), pages),
    };
    let read = |page: &'a Page| {
        let Page::DataPage { buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. } = page else {
            return None;
        };
        let (count, mut body) = (*num_values as usize, &buf[..]);
        let nulls = if is_nullable { nulls(&mut body, count)? } else { None };
        let page = PageRows { count, nulls };
        match (&mut values, *encoding) {
            (Values::Plain(values), Encoding::PLAIN) => T::get(body, page.values(), values)?,
            (Values::Indexed(dictionary), Encoding::RLE_DICTIONARY) => {
                let (&width, packed) = body.split_first()?;
                read_runs(packed, width.into(), page.values(), &mut dictionary.indices)?;
            }
            _ => return None,
        }
        Some(page)
    };
    let pages = data_pages.iter().map(read).collect::<Option<_>>()?;
    let is_valid = match &values {
        Values::Plain(_) => true,
        Values::Indexed(Dictionary { entries, indices }) => {
            indices.iter().copied().max().is_none_or(|last| usize::from(last) < entries.len())
        }
    };
    is_valid.then_some((pages, values))
}

/// The texts in some rows of a chunk without a dictionary, which it reads one page at a time. `rows` must ascend. Returns
/// `None` for pages of another kind.
pub(in crate::lake::table) fn some_texts(
    pages: impl Iterator<Item = Result<Page>>,
    is_nullable: bool,
    mut rows: &[u32],
) -> Option<StringArray> {
    let (mut texts, mut first) = (StringBuilder::with_capacity(rows.len(), 0), 0);
    for page in pages {
        let page = [page.ok()?];
        let (layout, Values::Plain(all)) = values::<&[u8]>(&page, is_nullable)? else { return None };
        let layout = layout.first()?;
        let own = rows.split_off(..rows.partition_point(|&row| (row as usize) < first + layout.count))?;
        for index in layout.value_indices(&Vec::from_iter(own.iter().map(|&row| row as usize - first))) {
            texts.append_option(index.map(|index| str::from_utf8(all[index])).transpose().ok()?);
        }
        first += layout.count;
    }
    rows.is_empty().then(|| texts.finish())
}

/// Takes the definition levels off the start of a page.
fn nulls(body: &mut &[u8], count: usize) -> Option<Option<NullBuffer>> {
    let (length, rest) = body.split_first_chunk()?;
    let (packed, mut levels) = (rest.get(..u32::from_le_bytes(*length) as usize)?, Vec::new());
    *body = &rest[packed.len()..];
    read_runs(packed, 1, count, &mut levels)?;
    Some(levels.contains(&0).then(|| BooleanBuffer::collect_bool(count, |row| levels[row] != 0).into()))
}
