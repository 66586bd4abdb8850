//! The values that have been erased from a stream. Only their salted hashes are known.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use elt_plan::{Column, Type};
use serde::{Deserialize, Serialize};

use crate::base::Result;

/// A shorter text or number may well be in a line by chance. A date has eight digits.
const MIN_DISTINCTIVE_TEXT: usize = 6;
const MIN_DISTINCTIVE_NUMBER: usize = 9;

/// A value is found within a text only if it has at most so many parts between separators, and so many bytes.
const MAX_PARTS: usize = 12;
const MAX_SEARCHED_BYTES: usize = 320;

const HASH_DIGITS: usize = 32;

/// The erased values of one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErasedValues {
    /// As it was declared, so that its field is still checked after the column is renamed or dropped.
    pub column: Column,
    pub(super) salt: String,
    pub(super) hashes: BTreeSet<String>,
}

impl ErasedValues {
    pub fn hash(&self, text: &str) -> String {
        let hash = blake3::Hasher::new().update(self.salt.as_bytes()).update(text.as_bytes()).finalize();
        hash.to_hex()[..HASH_DIGITS].to_owned()
    }

    /// `text` is as `canonical_texts` returns it.
    pub fn contains(&self, text: &str) -> bool {
        self.hashes.contains(&self.hash(text))
    }

    /// A bit for each value, set if it has been erased.
    pub fn matches(&self, array: &ArrayRef) -> Result<BooleanBuffer> {
        let texts = canonical_texts(array)?;
        Ok(texts.iter().map(|text| text.as_ref().is_some_and(|text| self.contains(text))).collect())
    }

    /// Whether a value is so long that a text which has it anywhere must be about it.
    pub fn is_distinctive(&self, value: &str) -> bool {
        match &self.column.data_type {
            Type::String(_) => value.len() >= MIN_DISTINCTIVE_TEXT,
            other => other.is_integer() && value.len() >= MIN_DISTINCTIVE_NUMBER,
        }
    }

    /// Where a record's text has a value as a whole field, in the syntax of any format.
    pub fn among_fields(&self, text: &str) -> Vec<Range<usize>> {
        self.occurrences(text, is_field_separator)
    }

    fn occurrences(&self, text: &str, is_separator: fn(char) -> bool) -> Vec<Range<usize>> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (end, separator) in text.match_indices(is_separator).chain([(text.len(), "")]) {
            let part = &text[start..end];
            if !part.trim().is_empty() {
                parts.push(end - part.trim_start().len()..start + part.trim_end().len());
            }
            start = end + separator.len();
        }
        let runs = (0..parts.len()).flat_map(|first| {
            let start = parts[first].start;
            parts[first..].iter().take(MAX_PARTS).map(move |last| start..last.end)
        });
        runs.filter(|run| run.len() <= MAX_SEARCHED_BYTES && self.contains(&text[run.clone()])).collect()
    }

    fn masked(&self, text: &str, is_separator: fn(char) -> bool) -> String {
        let (mut masked, mut done) = (String::new(), 0);
        for found in self.occurrences(text, is_separator) {
            if found.start >= done && self.is_distinctive(&text[found.clone()]) {
                masked.extend([&text[done..found.start], "erased-", &self.hash(&text[found.clone()])[..8]]);
                done = found.end;
            }
        }
        masked + &text[done..]
    }
}

pub fn is_field_separator(character: char) -> bool {
    character.is_control() || ",;|\"'<>:=[]{}".contains(character)
}

/// Replaces each distinctive value in a file's name or a message. Names that differed still do.
pub fn masked_name(erased: &[ErasedValues], name: &str) -> String {
    erased.iter().fold(name.to_owned(), |name, values| values.masked(&name, |character| !character.is_alphanumeric()))
}

/// Replaces each distinctive value that is a whole field of a text.
pub fn masked_fields(erased: &[ErasedValues], text: &str) -> String {
    erased.iter().fold(text.to_owned(), |text, values| values.masked(&text, is_field_separator))
}

/// The texts that are hashed. A number has the same text in a column of any width or scale.
pub fn canonical_texts(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    let is_decimal = matches!(array.data_type(), DataType::Decimal128(_, 1..));
    let text = |row: usize| {
        let text = array.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose()?;
        Ok(text.map(|text| if is_decimal { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }))
    };
    (0..array.len()).map(text).collect()
}
