//! The columns of a stream or an external, and how each is read.

use std::collections::HashSet;

use elt_grammar::internal::{self as syntax, Name, Span, ValueKind};
use elt_plan::{Column, CsvFormat, FileFormat, Format, Member, Origin, STREAM_COLUMNS, Type, json_path, xml_path};

use super::labels::check_labels;
use crate::checker::{Checker, declared_twice, struct_fields};
use crate::diagnostic::{Code, Problem};
use crate::lower::{MAX_COLUMNS, too_many_columns};

/// `format` is `None` if it has errors.
pub(super) fn check_declared_columns(
    checker: &mut Checker,
    written: &[syntax::Column],
    format: Option<&Format>,
) -> Vec<Column> {
    if let Some(excess) = written.get(MAX_COLUMNS) {
        checker.report(too_many_columns(excess.name.span));
    }
    let (format, mut names) = (format.map(Format::unpacked), HashSet::new());
    for declared @ Name { value: name, span } in written.iter().map(|column| &column.name) {
        if STREAM_COLUMNS.iter().any(|(hidden, _)| hidden == name) {
            let problem = Problem::new(Code::InvalidName, *span, format!("every stream has a column `{name}` already"));
            checker.report(problem.help(format!("choose another name, and add `from '{name}'`")));
        } else if !names.insert(name) {
            checker.report(declared_twice("column", declared));
        }
    }
    let column = |written: &syntax::Column| {
        let data_type = match format {
            Some(Format::Csv(_)) => checker.scalar_type(&written.data_type, "a field of a CSV file"),
            Some(Format::Fixed(_)) => checker.scalar_type(&written.data_type, "a field of a fixed-width file"),
            Some(Format::Xlsx(_)) => checker.scalar_type(&written.data_type, "a cell of a workbook"),
            _ => checker.bare_type(&written.data_type),
        };
        let column = check_read_column(checker, written, data_type?, format, false);
        Some(Column { doc: written.doc.clone(), labels: check_labels(checker, written), ..column })
    };
    written.iter().filter_map(column).collect()
}

/// How a column, or a field of a struct in one, is read.
fn check_read_column(
    checker: &mut Checker,
    written: &syntax::Column,
    data_type: Type,
    format: Option<&Format>,
    is_field: bool,
) -> Column {
    let nullable = written.data_type.nullable;
    if let (Some(span), false) = (written.optional, nullable) {
        let problem = Problem::new(Code::InvalidType, span, "an `optional` column is null where its field is absent");
        checker.report(problem.help(format!("write `{data_type}? optional`")));
    }
    if let (Some(Format::Xml(_)), Type::List(element)) = (format, &data_type)
        && let Type::List(_) = element.data_type
    {
        let problem = Problem::new(Code::InvalidType, written.data_type.span, "XML has no list of lists");
        checker.report(problem.help("name the inner elements: `list<struct { name: list<T> }>`"));
    }
    if let (Some(Format::Fixed(_)), None) = (format, &written.from) {
        let problem = Problem::new(Code::Missing, written.name.span, "a column of a fixed-width file needs `from`");
        checker.report(problem.help("give its first and last characters, as in `from 5..12`"));
    }
    let members = if let Type::Struct(members) = data_type.innermost() { members.as_slice() } else { &[] };
    let field =
        |(field, member): (_, &Member)| check_read_column(checker, field, member.data_type.clone(), format, true);
    let mut fields: Vec<Column> = struct_fields(&written.data_type).iter().zip(members).map(field).collect();
    if fields.iter().all(|field| *field == Column::new(&field.name, field.data_type.clone(), field.nullable)) {
        fields.clear();
    }
    Column {
        optional: written.optional.is_some(),
        from: written.from.as_ref().and_then(|from| check_origin(checker, from, format, is_field)),
        other_names: check_other_names(checker, written, format, is_field),
        format: written.format.as_ref().and_then(|format| checker.time_format(format, data_type.innermost())),
        fields,
        ..Column::new(&written.name.value, data_type, nullable)
    }
}

fn check_origin(
    checker: &mut Checker,
    from: &syntax::Value,
    format: Option<&Format>,
    is_field: bool,
) -> Option<Origin> {
    match (format, &from.value) {
        (Some(Format::Fixed(_)), _) | (None, ValueKind::Range(..)) => return check_characters(checker, from),
        (_, ValueKind::Range(..)) => {
            let problem = Problem::new(Code::Misplaced, from.span, "only `format fixed` reads a range of characters");
            return checker.refuse(problem.help("name the field, or give its position, as in `from 3`"));
        }
        _ => {}
    }
    let ValueKind::String(name) = &from.value else {
        return match format {
            Some(Format::Xml(_)) => checker.expected(from, "a path such as `from 'item[3]'`"),
            Some(Format::Delta) => checker.expected(from, "a name, since a Delta table's columns may change places"),
            _ => Some(Origin::Position(usize::try_from(checker.count(Some(from), 1)?).unwrap_or(usize::MAX))),
        };
    };
    if let Some(Format::Csv(CsvFormat { header: false, .. }) | Format::Xlsx(FileFormat { header: Some(false), .. })) =
        format
    {
        return checker.expected(from, "a position such as `from 3`, since there is no header");
    }
    check_field_name(checker, name, from.span, format, is_field).map(Origin::Name)
}

/// A single number is one character.
fn check_characters(checker: &mut Checker, from: &syntax::Value) -> Option<Origin> {
    let (first, last) = match &from.value {
        ValueKind::Range(first, last) => (first, last),
        ValueKind::Number(only) => (only, only),
        _ => return checker.expected(from, "a range of characters such as `from 5..12`"),
    };
    match (first.parse(), last.parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Some(Origin::Characters { first, last }),
        _ => checker.expected(from, "the first and then the last character, counted from 1, as in `from 5..12`"),
    }
}

fn check_other_names(
    checker: &mut Checker,
    written: &syntax::Column,
    format: Option<&Format>,
    is_field: bool,
) -> Vec<String> {
    let Some(ValueKind::String(first)) = written.from.as_ref().map(|from| &from.value) else { return Vec::new() };
    let mut names = Vec::new();
    for Name { value: name, span } in &written.other_names {
        if name == first || names.contains(name) {
            checker.report(Problem::new(Code::Duplicate, *span, format!("`{name}` is named twice")).help("keep one"));
        } else {
            names.extend(check_field_name(checker, name, *span, format, is_field));
        }
    }
    names
}

/// In JSON and XML, the name must be a valid path.
fn check_field_name(
    checker: &mut Checker,
    name: &str,
    span: Span,
    format: Option<&Format>,
    is_field: bool,
) -> Option<String> {
    let checked = match format {
        Some(Format::Json(_) | Format::Jsonl(_)) => json_path(name).map(drop),
        Some(Format::Xml(_)) if is_field && name.starts_with("..") => {
            let message = "`from` cannot leave a struct's element; make that attribute a column";
            return checker.refuse(Problem::new(Code::InvalidValue, span, message));
        }
        Some(Format::Xml(_)) => xml_path(name).map(drop),
        _ => Ok(()),
    };
    match checked {
        Ok(()) => Some(name.to_owned()),
        Err(cause) => checker.refuse(Problem::new(Code::InvalidValue, span, format!("`from` {cause}"))),
    }
}
