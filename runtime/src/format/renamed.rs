//! Advice for a column whose field the source may have renamed.

use elt_compiler::internal::{Column, Origin};

use super::fields::{is_same, near};

/// A longer text is more likely a value than a name.
const MAX_NAME_LENGTH: usize = 128;

/// A field that no column takes: the one with a similar name, or the only one, or the one in the column's place.
pub(crate) fn likely_new_name<'f>(column: &Column, columns: &[&Column], fields: &'f [String]) -> Option<&'f str> {
    let takes = |column: &Column, index: usize| {
        let field = &fields[index];
        let starts_path = |name: &str| name.split(['.', '[', '/']).next().is_some_and(|start| is_same(start, field));
        column.from == Some(Origin::Position(index + 1))
            || column.field_names().any(|name| is_same(name, field) || starts_path(name))
    };
    let is_free = |&index: &usize| {
        let name = fields[index].trim();
        (1..=MAX_NAME_LENGTH).contains(&name.len())
            && !name.contains(char::is_control)
            && !columns.iter().any(|column| takes(column, index))
    };
    let free: Vec<usize> = (0..fields.len()).filter(is_free).collect();
    let free_names: Vec<String> = free.iter().map(|&index| fields[index].clone()).collect();
    let by_name = column.field_names().find_map(|name| near(name, &free_names));
    let by_name = by_name.and_then(|name| free.iter().copied().find(|&index| fields[index].trim() == name));
    let by_place = || {
        // It is as far from the last earlier column that is there as it is in the declaration.
        let own = columns.iter().position(|other| other.name == column.name)?;
        let field_of = |earlier: usize| (0..fields.len()).find(|&index| takes(columns[earlier], index));
        let place = (0..own).rev().find_map(|earlier| Some(field_of(earlier)? + own - earlier)).unwrap_or(own);
        free.contains(&place).then_some(place)
    };
    let only = free.first().copied().filter(|_| free.len() == 1);
    by_name.or(only).or_else(by_place).map(|index| fields[index].trim())
}

/// A sentence with the declaration that reads the column by its old names and by a new one.
pub(crate) fn advice(column: &Column, old_names: &[&str], new_name: Option<&str>) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let names: Vec<String> = old_names.iter().copied().chain([new_name.unwrap_or("NEW NAME")]).map(quoted).collect();
    let from = format!("from {}", names.join(" or "));
    let is_word = column.name.starts_with(|first: char| !first.is_ascii_digit())
        && column.name.chars().all(|character| character.is_alphanumeric() || character == '_');
    // The spelling of a nested type lacks how its parts are read.
    if column.data_type.is_nested() || !is_word {
        return format!("If the field was renamed, give the column `{from}`");
    }
    // The text may be pasted over the old declaration, so it keeps the format and the labels.
    let format = column.format.as_deref().map(|format| format!(" format {}", quoted(format))).unwrap_or_default();
    let labels: String = column.labels.iter().map(|label| format!(" @{label}")).collect();
    format!("If the field was renamed, write `{}: {} {from}{format}{labels}`", column.name, column.spelled_type())
}
