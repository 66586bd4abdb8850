//! Copies an RCFile without the cells of some rows. The copy is not compressed.

use std::io::Write;

use elt_plan::Compression;

use super::container::{COLUMN_COUNT_KEY, Container, MAGIC};
use crate::connect::format::content::Content;
use crate::connect::format::error::ReadError;

/// With placeholders, an erased row stays with empty cells, so that the others keep their numbers.
pub(in crate::connect::format) fn copy_without(
    name: &str,
    content: Content,
    compression: Option<Compression>,
    (is_erased, has_placeholders): (&dyn Fn(u64) -> bool, bool),
    output: &mut impl Write,
) -> Result<(), ReadError> {
    let Some(mut container) = Container::open(name, content, compression)? else { return Ok(()) };
    let mut write =
        |parts: &[&[u8]]| output.write_all(&parts.concat()).map_err(|error| ReadError::from_library(None, error));
    let count = container.columns.to_string();
    let metadata = [&int(1)[..], &prefixed(COLUMN_COUNT_KEY.as_bytes()), &prefixed(count.as_bytes())].concat();
    // Sync markers between row groups are optional, so the one in the header is never used.
    write(&[MAGIC, &[0], &metadata, &[0; 16]])?;
    let mut first = 0;
    while let Some(group) = container.next(|_| true)? {
        let rows = first..first + group.rows as u64;
        first = rows.end;
        let staying = rows.clone().filter(|row| has_placeholders || !is_erased(*row)).count();
        let (mut key, mut values) = (vint(staying), Vec::new());
        for column in group.columns.iter().flatten() {
            let (mut lengths, start) = (Vec::new(), values.len());
            for (cell, row) in column.cells().zip(rows.clone()) {
                if !is_erased(row) {
                    lengths.extend(vint(cell.len()));
                    values.extend_from_slice(cell);
                } else if has_placeholders {
                    lengths.extend(vint(0));
                }
            }
            let size = vint(values.len() - start);
            key.extend([&size[..], &size, &prefixed(&lengths)].concat());
        }
        if staying > 0 {
            write(&[&int(key.len() + values.len()), &int(key.len()), &int(key.len()), &key, &values])?;
        }
    }
    Ok(())
}

/// A row group that could be read is far below 2 GiB.
fn int(number: usize) -> [u8; 4] {
    (number as u32).to_be_bytes()
}

/// The inverse of `writable::length`.
fn vint(number: usize) -> Vec<u8> {
    if number <= 127 {
        return vec![number as u8];
    }
    let bytes = Vec::from_iter(number.to_be_bytes().into_iter().skip_while(|byte| *byte == 0));
    [&[(-112 - bytes.len() as i8).cast_unsigned()], &bytes[..]].concat()
}

fn prefixed(bytes: &[u8]) -> Vec<u8> {
    [&vint(bytes.len())[..], bytes].concat()
}
