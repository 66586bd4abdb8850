//! Compares the names of fields, and shows them in messages.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;

use arrow::datatypes::Fields;
use elt_plan::{excerpt, nearest};

/// In a shorter name, a doubled letter more likely makes a different word than a misspelling.
const MIN_MISSPELLED_LENGTH: usize = 6;

/// How a message shows a key: as it is, or through `hide_unless_identifier`.
pub(super) type ShowKey = fn(&str) -> &str;

/// Replaces a key that may be a labelled value.
pub(super) const WITHHELD: &str = "***";

/// A key may be data, as in an object keyed by email address. So only a plain identifier is safe to show.
pub(super) fn hide_unless_identifier(key: &str) -> &str {
    let name = key.trim_start_matches(['@', '$']);
    let is_identifier = name.starts_with(|first: char| !first.is_numeric())
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    if is_identifier { key } else { WITHHELD }
}

/// Joins keys into a quoted list for a message.
pub(super) fn list_keys(keys: &[impl AsRef<str>], show: ShowKey) -> String {
    excerpt(&Vec::from_iter(keys.iter().map(|key| show(key.as_ref()))).join(", "))
}

/// The form in which names are compared: trimmed, and in lower case.
pub fn fold_case(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Whether two names are equal, ignoring case and surrounding white space.
pub(super) fn is_same_name(left: &str, right: &str) -> bool {
    match left.is_ascii() && right.is_ascii() {
        true => left.trim().eq_ignore_ascii_case(right.trim()),
        false => fold_case(left) == fold_case(right),
    }
}

/// The names of a header or a schema. They are indexed, since a file may have thousands and each column looks for its
/// own.
pub(super) struct FieldNames {
    names: Vec<String>,
    by_folded_name: HashMap<String, Vec<usize>>,
}

impl FieldNames {
    pub(super) fn new<'n>(names: impl IntoIterator<Item = &'n String>) -> FieldNames {
        let (names, mut by_folded_name) = (Vec::from_iter(names.into_iter().cloned()), HashMap::<_, Vec<_>>::new());
        for (index, name) in names.iter().enumerate() {
            by_folded_name.entry(fold_case(name)).or_default().push(index);
        }
        FieldNames { names, by_folded_name }
    }

    pub(super) fn of_schema(fields: &Fields) -> FieldNames {
        FieldNames::new(fields.iter().map(|field| field.name()))
    }

    /// The indexes of the names for which `is_same_name` is true.
    pub(super) fn matching(&self, name: &str) -> &[usize] {
        self.by_folded_name.get(&fold_case(name)).map_or(&[], Vec::as_slice)
    }
}

impl Deref for FieldNames {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.names
    }
}

/// Finds a field whose name is a misspelling of `name`, or else one that is a longer or shorter form of it.
pub(super) fn similar_name<'f>(name: &str, fields: &'f [String]) -> Option<&'f str> {
    let fields = || fields.iter().map(|field| field.trim());
    let overlaps = |field: &&str| {
        let (field, name) = (fold_case(field), fold_case(name));
        field.len().min(name.len()) > 2
            && field.len().abs_diff(name.len()) < 12
            && (field.contains(&name) || name.contains(&field))
    };
    nearest(name, fields()).or_else(|| fields().filter(|field| !field.contains([',', ';', '\t', '|'])).find(overlaps))
}

/// A key as a step of a JSON path, in quotes if it needs them.
pub(super) fn json_step(key: &str) -> Cow<'_, str> {
    if key.contains(['.', '[', '"']) { format!("\"{}\"", key.replace('"', "\"\"")).into() } else { key.into() }
}

pub(super) fn is_respelling(name: &str, other: &str) -> bool {
    letters(name) == letters(other)
}

/// Reduces a name so that `user_name` equals `userName`, and `referrer` equals `referer`. Other small differences are
/// kept, because they often make a different word: `county` and `country`, `_type` and `type`, or `iid` and `id`.
fn letters(name: &str) -> Vec<char> {
    let name = fold_case(name);
    let is_kept = |&(index, letter): &(usize, char)| index == 0 || !matches!(letter, '_' | '-' | ' ');
    let mut letters: Vec<char> = name.char_indices().filter(is_kept).map(|(_, letter)| letter).collect();
    if letters.len() >= MIN_MISSPELLED_LENGTH {
        letters.dedup_by(|next, last| next == last && next.is_alphabetic());
    }
    letters
}
