//! Finds each declared column in an Arrow schema.

use arrow::datatypes::{DataType, Fields};
use elt_plan::{Column, Origin, PathStep};

use super::target::ColumnTarget;
use crate::base::{Cause, counted};
use crate::connect::format::error::ReadError;
use crate::connect::format::header::{FieldList, find_field};
use crate::connect::format::names::{FieldNames, is_same_name};
use crate::connect::format::renamed::AbsentField;

#[derive(Debug, thiserror::Error)]
pub(super) enum BindingError {
    #[error(
        "`{column}` is field {position}, and {holder} has {}; fix its `from`, or declare it `optional`",
        counted(*.fields, "field")
    )]
    TooFewFields { column: String, position: usize, holder: String, fields: usize },
    #[error("the path of `{column}` needs a struct in `{field}`, and finds none; fix its `from`")]
    NotAStruct { column: String, field: String },
    #[error("the path of `{column}` needs a list in `{field}`, and finds none; fix its `from`")]
    NotAList { column: String, field: String },
}

impl Cause for BindingError {}

/// Where a column's values are: the index of a field, and a path inside that field.
pub(in crate::connect::format) struct BoundField {
    pub(in crate::connect::format) field: usize,
    pub(in crate::connect::format) path: Vec<PathStep>,
}

/// Returns a field for each of the column's names that the schema has. The list is empty only if the column may be
/// absent.
pub(in crate::connect::format) fn bind_to_schema(
    target: &ColumnTarget,
    siblings: &[ColumnTarget],
    (fields, names): (&Fields, &FieldNames),
    holder: &str,
) -> Result<Vec<BoundField>, ReadError> {
    let mut found = Vec::new();
    for target in target.by_each_name() {
        found.extend(locate(target, names, holder)?);
    }
    // If some paths exist, the others are old names, and are dropped. If none exists, keep them, so that the conversion
    // reports what the first one lacks.
    let leads_somewhere = |bound: &BoundField| type_at(fields[bound.field].data_type(), &bound.path).is_some();
    if found.iter().any(leads_somewhere) {
        found.retain(leads_somewhere);
    }
    if found.is_empty() && !target.column.optional {
        let columns: Vec<&Column> = siblings.iter().map(|sibling| &sibling.column).collect();
        return Err(match target.column.from {
            Some(Origin::Position(position)) => {
                let (column, holder) = (target.column.name.clone(), holder.to_owned());
                ReadError::new(None, BindingError::TooFewFields { column, position, holder, fields: names.len() })
            }
            _ => FieldList { fields: names, columns: &columns, holder }.missing_from_schema(&target.column),
        });
    }
    Ok(found)
}

/// The declared columns, and fields of declared structs, that a schema lacks. `place` is the path to `fields`.
pub(in crate::connect::format) fn absent_from_schema(
    targets: &[ColumnTarget],
    fields: &Fields,
    place: &str,
) -> Vec<AbsentField> {
    let (mut absent, names) = (Vec::new(), FieldNames::of_schema(fields));
    // A missing required column is an error, so only optional columns and the fields of structs can be absent.
    for target in targets.iter().filter(|target| target.column.optional || !target.members().is_empty()) {
        // A failure to bind is reported when the rows are read.
        let bound = bind_to_schema(target, targets, (fields, &names), "").unwrap_or_default();
        let mut found = bound.iter().find_map(|bound| type_at(fields[bound.field].data_type(), &bound.path));
        while let Some(DataType::List(element)) = found {
            found = Some(element.data_type());
        }
        match found {
            None => absent.extend(target.as_absent(place)),
            Some(DataType::Struct(inner)) => {
                absent.extend(absent_from_schema(target.members(), inner, &target.inner_place(place)));
            }
            Some(_) => {}
        }
    }
    absent
}

fn type_at<'t>(data_type: &'t DataType, path: &[PathStep]) -> Option<&'t DataType> {
    match (data_type, path) {
        (_, []) | (DataType::Null, _) => Some(data_type),
        (DataType::Struct(fields), [PathStep::Name(name), rest @ ..]) => fields
            .iter()
            .filter(|field| is_same_name(field.name(), name))
            .find_map(|field| type_at(field.data_type(), rest)),
        (DataType::List(element), [PathStep::Position(_), rest @ ..]) => type_at(element.data_type(), rest),
        _ => None,
    }
}

/// Looks for the column by its first name or its position, and ignores its other names.
fn locate(target: &ColumnTarget, names: &FieldNames, holder: &str) -> Result<Option<BoundField>, ReadError> {
    let has = |name: &str| !names.matching(name).is_empty();
    // `from 'a.b'` means a field called `a.b` if there is one, and otherwise the path from `a` to `b`.
    let (field, path) = match (&target.column.from, target.path.as_slice()) {
        (Some(Origin::Name(from)), [PathStep::Name(start), rest @ ..]) if !has(from) => {
            (find_field(start, names, holder)?, rest)
        }
        (Some(Origin::Name(from)), _) => (find_field(from, names, holder)?, &[][..]),
        (Some(Origin::Position(position)), _) => ((*position <= names.len()).then(|| position - 1), &[][..]),
        (None | Some(Origin::Characters { .. }), _) => (find_field(&target.column.name, names, holder)?, &[][..]),
    };
    Ok(field.map(|field| BoundField { field, path: path.to_vec() }))
}

/// The index of the struct field called `step`. `None` if there is none and the column may be absent.
pub(super) fn step_into(
    target: &ColumnTarget,
    step: &str,
    fields: &Fields,
    holder: &str,
) -> Result<Option<usize>, ReadError> {
    let names = FieldNames::of_schema(fields);
    match find_field(step, &names, holder)? {
        None if !target.column.optional => {
            // The advice needs whole paths, so write each field as the column's `from` would.
            let first = target.column.field_names().next().unwrap_or_default();
            let (before, after) = first.rsplit_once(step).unwrap_or_default();
            let paths: Vec<String> = names.iter().map(|name| format!("{before}{name}{after}")).collect();
            let paths = FieldNames::new(&paths);
            Err(FieldList { fields: &paths, columns: &[], holder }.missing_from_schema(&target.column))
        }
        found => Ok(found),
    }
}
