//! Finds each column's field in a header or a schema.

use elt_plan::{Column, Origin, excerpt};

use super::error::{ReadError, ReadErrorKind};
use super::names::{FieldNames, similar_name};
use super::renamed::{AbsentField, advice_on_rename, likely_new_name};
use crate::base::Cause;

#[derive(Debug, thiserror::Error)]
#[error("{holder} has more than one field `{name}`; choose by position, as in `from {position}`")]
struct DuplicateField {
    holder: String,
    name: String,
    /// The position of the first such field, counted from 1.
    position: usize,
}

impl Cause for DuplicateField {}

#[derive(Debug, thiserror::Error)]
#[error("{}", if *.may_be_values { self.without_fields() } else { self.with_fields() })]
struct MissingField {
    holder: String,
    column: Column,
    /// The fields that the file has instead.
    fields: Vec<String>,
    /// The field to which the column's own was most likely renamed.
    new_name: Option<String>,
    /// Whether the header may be a row of data. Then only `with_values` shows `fields` and `new_name`.
    may_be_values: bool,
}

impl MissingField {
    fn with_fields(&self) -> String {
        let MissingField { holder, column, fields, new_name, .. } = self;
        let (names, new_name) = (Vec::from_iter(column.field_names()), new_name.as_deref());
        let found = match new_name.filter(|&new| names.iter().any(|name| similar_name(name, fields) == Some(new))) {
            Some(similar) => format!("; the nearest is {}, which `from` can name", excerpt(similar)),
            None => format!(", only {}", excerpt(&fields.join(", "))),
        };
        format!(
            "{holder} has no field `{}`{found}. {}. `optional` would make the column null for these rows",
            names.join("` or `"),
            advice_on_rename(column, &names, new_name)
        )
    }

    fn without_fields(&self) -> String {
        let names = Vec::from_iter(self.column.field_names());
        format!(
            "{} has no field `{}`, and may be a row of values; check `header` and `skip`. {}",
            self.holder,
            names.join("` or `"),
            advice_on_rename(&self.column, &names, None)
        )
    }
}

impl Cause for MissingField {
    fn with_values(&self) -> Option<String> {
        Some(self.with_fields())
    }
}

/// The fields of a header or a schema, and the columns that are looked up in them.
pub(super) struct FieldList<'a> {
    pub(super) fields: &'a FieldNames,
    pub(super) columns: &'a [&'a Column],
    /// How a message refers to the list of fields, such as "the header" or "the table".
    pub(super) holder: &'a str,
}

impl FieldList<'_> {
    /// The indexes of the fields that have one of the column's names, in the order of those names. The list is empty
    /// only for an optional column. This is for the header of a CSV file or a sheet, which may turn out to be data.
    pub(super) fn fields_of(&self, column: &Column) -> Result<Vec<usize>, ReadError> {
        let mut found = Vec::new();
        for name in column.field_names() {
            found.extend(find_field(name, self.fields, self.holder)?);
        }
        if found.is_empty() && !column.optional { Err(self.missing(column, self.may_be_values())) } else { Ok(found) }
    }

    /// The error for a column that has no field in a schema.
    pub(super) fn missing_from_schema(&self, column: &Column) -> ReadError {
        self.missing(column, false)
    }

    /// A header in which fewer than half of the columns find their fields may be a row of data.
    fn may_be_values(&self) -> bool {
        let is_found = |column: &&&Column| column.field_names().any(|name| !self.fields.matching(name).is_empty());
        self.columns.iter().filter(is_found).count() * 2 < self.columns.len()
    }

    fn missing(&self, column: &Column, may_be_values: bool) -> ReadError {
        let cause = MissingField {
            holder: self.holder.to_owned(),
            column: column.clone(),
            fields: self.fields.to_vec(),
            new_name: likely_new_name(column, self.columns, self.fields).map(str::to_owned),
            may_be_values,
        };
        ReadError::new(None, cause).of_kind(ReadErrorKind::MissingField)
    }
}

/// The index of the field with this name. Case is ignored, but among several matches an exact one wins.
pub(super) fn find_field(name: &str, fields: &FieldNames, holder: &str) -> Result<Option<usize>, ReadError> {
    let mut matches = fields.matching(name).to_vec();
    if matches.len() > 1 && matches.iter().any(|&field| fields[field].trim() == name) {
        matches.retain(|&field| fields[field].trim() == name);
    }
    match matches.as_slice() {
        [] | [_] => Ok(matches.pop()),
        [first, ..] => {
            let cause = DuplicateField { holder: holder.to_owned(), name: name.to_owned(), position: first + 1 };
            Err(ReadError::new(None, cause))
        }
    }
}

/// The columns of a CSV file or a sheet whose names are not in its header. `bindings` has each column's fields.
pub(super) fn absent_from_header(columns: &[Column], bindings: &[Vec<usize>], has_header: bool) -> Vec<AbsentField> {
    let unbound = columns
        .iter()
        .zip(bindings)
        .filter(|(column, fields)| fields.is_empty() && is_found_by_name(column, has_header));
    let absent = |column: &Column| AbsentField {
        place: String::new(),
        column: column.clone(),
        names: column.field_names().map(str::to_owned).collect(),
        is_xml: false,
    };
    unbound.map(|(column, _)| absent(column)).collect()
}

/// The columns of a CSV file or a sheet that are found by name, and not by position.
pub(super) fn named_columns(columns: &[Column], has_header: bool) -> Vec<&Column> {
    columns.iter().filter(|column| is_found_by_name(column, has_header)).collect()
}

pub(super) fn is_found_by_name(column: &Column, has_header: bool) -> bool {
    match &column.from {
        Some(Origin::Name(_)) => true,
        Some(Origin::Position(_) | Origin::Characters { .. }) => false,
        None => has_header,
    }
}

/// The position of the field for the column at `index`, if that column is not found by name. It counts from 1.
pub(super) fn wanted_position(index: usize, column: &Column) -> usize {
    if let Some(Origin::Position(position)) = column.from { position } else { index + 1 }
}

/// How a message refers to the field at `index`, whose text in the first row is `text`.
pub(super) fn shown_name(index: usize, text: &str, has_header: bool) -> String {
    if has_header { text.trim().to_owned() } else { format!("field {}", index + 1) }
}
