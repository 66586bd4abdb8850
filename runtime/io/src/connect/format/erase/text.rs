//! Copies a text file without some records. Their line ends stay, so the other records keep their lines.

use std::io::{self, Write};

use elt_plan::{FileKind, FileOptions};

use super::eraser::RawContent;
use super::error::EraseError;
use super::search::FoundRecords;
use super::text_io::{TextInput, TextOutput};
use crate::base::{Context, Result};
use crate::connect::format::untyped::RecordReader;
use crate::lake::raw::{ErasedValues, masked_fields};

/// For a format in which a line belongs to one record. With `may_span_lines`, a record has all lines up to the next.
pub(super) fn without_lines(
    mut input: TextInput,
    output: &mut TextOutput<impl Write>,
    found: &FoundRecords,
    (may_span_lines, has_placeholders): (bool, bool),
) -> io::Result<()> {
    let (mut records, mut number) = (found.records.values().peekable(), 0);
    let end = |first: u64, next: u64| if may_span_lines { next } else { first + 1 };
    while let Some(line) = input.line()? {
        number += 1;
        while records.next_if(|record| end(record.first, record.next) <= number).is_some() {}
        match records.peek().filter(|record| record.first <= number) {
            Some(record) if has_placeholders && record.first == number => {
                output.write(&[b"erased", &line_ends(&line)[..]].concat())?
            }
            Some(_) => output.write(&line_ends(&line))?,
            None => output.write(&line)?,
        }
    }
    Ok(())
}

fn line_ends(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|byte| matches!(byte, b'\r' | b'\n')).collect()
}

/// A file of JSON, JSON Lines or XML, whose records may be anywhere in its lines.
pub(super) struct Document<'a> {
    pub(super) file: RawContent<'a>,
    pub(super) options: &'a FileOptions,
    pub(super) reader: RecordReader,
    pub(super) erased: &'a [ErasedValues],
    pub(super) has_placeholders: bool,
}

impl Document<'_> {
    pub(super) fn copy_without(
        &self,
        mut input: TextInput,
        output: &mut TextOutput<impl Write>,
        found: &FoundRecords,
    ) -> Result<()> {
        let (name, is_xml) = (self.file.name, self.options.kind == FileKind::Xml);
        let failed = format!("cannot write {name} again");
        // What surrounds the records may repeat the value, as the attribute of a parent does.
        let masked = |text: Vec<u8>| masked_fields(self.erased, &String::from_utf8_lossy(&text));
        let trees =
            (self.reader.parse)(name, (self.file.open)()?, self.options).map_err(|error| error.in_file(name))?;
        // The text since the last record that stays.
        let (mut pending, mut drops_comma, mut index) = (String::new(), false, 0);
        for tree in trees {
            let tree = tree.map_err(|error| error.in_file(name))?;
            for text in tree.records.iter().map(|record| tree.span(record.text)) {
                let before = input.skip_to(text).context(&failed)?;
                let before = masked(before.ok_or_else(|| EraseError::Unfaithful { file: name.to_owned() })?);
                let has_comma = std::mem::take(&mut drops_comma) && before.trim_start().starts_with(',');
                pending += &if has_comma { before.replacen(',', "", 1) } else { before };
                index += 1;
                if !found.records.contains_key(&(index - 1)) {
                    output.write((std::mem::take(&mut pending) + text).as_bytes()).context(&failed)?;
                    continue;
                }
                let end = pending.trim_end().len();
                match pending[..end].chars().next_back() {
                    _ if is_xml && self.has_placeholders => {
                        let tag = text.split(|own: char| own.is_whitespace() || matches!(own, '>' | '/')).next();
                        pending.extend([tag.unwrap_or_default(), "/>"]);
                    }
                    _ if is_xml => {}
                    last if self.has_placeholders || last == Some(':') => pending += "null",
                    Some(',') => pending.replace_range(end - 1..end, ""),
                    Some('[') => drops_comma = true,
                    _ => {}
                }
                pending += &String::from_utf8_lossy(&line_ends(text.as_bytes()));
            }
        }
        pending += &masked(input.rest().context(&failed)?);
        output.write(pending.as_bytes()).context(&failed)
    }
}
