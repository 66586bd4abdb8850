//! Finds the source's field that a declared column reads.

use arrow::array::RecordBatch;
use elt_plan::{Column, Origin, nearest};

use crate::base::{Cause, Result};
use crate::connect::format::{advice_on_rename, fold_case, likely_new_name};

#[derive(Debug, thiserror::Error)]
enum MissingFieldError {
    #[error("the source has no column {position}")]
    Position { position: usize },
    #[error("the source has no column `{name}`; {hint}\n{advice}")]
    Name { name: String, hint: String, advice: String },
}

impl Cause for MissingFieldError {}

/// Returns the index in `names` of the field that `column` reads. An exact match wins over one that differs in case.
pub(crate) fn find_field<'a>(column: &Column, names: impl Iterator<Item = &'a String>) -> Option<usize> {
    let names = Vec::from_iter(names);
    if let Some(Origin::Position(position)) = column.from {
        return (1..=names.len()).contains(&position).then(|| position - 1);
    }
    column.field_names().find_map(|wanted| {
        let folded = || names.iter().position(|name| fold_case(name) == fold_case(wanted));
        names.iter().position(|name| *name == wanted).or_else(folded)
    })
}

/// As `find_field`, where a missing field is an error.
pub(crate) fn field_index<'a>(column: &Column, names: impl Iterator<Item = &'a String> + Clone) -> Result<usize> {
    find_field(column, names.clone()).ok_or_else(|| missing(column, &Vec::from_iter(names.cloned())).into())
}

pub(crate) fn names_of(rows: &RecordBatch) -> impl Iterator<Item = &String> + Clone {
    rows.schema_ref().fields().iter().map(|field| field.name())
}

fn missing(column: &Column, names: &[String]) -> MissingFieldError {
    let name = match &column.from {
        Some(Origin::Position(position)) => return MissingFieldError::Position { position: *position },
        Some(Origin::Name(name)) => name,
        None | Some(Origin::Characters { .. }) => &column.name,
    };
    let hint = match nearest(name, names.iter().map(String::as_str)) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("it has `{}`", names.join("`, `")),
    };
    let advice = advice_on_rename(column, &Vec::from_iter(column.field_names()), likely_new_name(column, &[], names));
    MissingFieldError::Name { name: name.clone(), hint, advice }
}
