//! The declared columns, prepared for reading: each with its path in a record, and the readers for its values.

use elt_plan::{Advice, Column, Member, Origin, PathStep, TextReader, Type, ValueNotation, json_path, xml_path};

use crate::connect::format::names::json_step;
use crate::connect::format::renamed::AbsentField;

/// The kind of file that values come from. It decides what `from` means, and what happens if a field is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::connect::format) enum ValueOrigin {
    Table,
    /// Also the fields of a fixed-width file, which are read as cells with text.
    Sheet,
    Json,
    Xml,
}

impl ValueOrigin {
    /// The text between two steps of a path.
    pub(super) fn separator(self) -> &'static str {
        if self == ValueOrigin::Xml { "/" } else { "." }
    }

    /// A field's name as a step of a path. JSON needs quotes around a name such as `a.b`.
    pub(super) fn path_step(self, name: &str) -> String {
        if self == ValueOrigin::Json { json_step(name).into_owned() } else { name.to_owned() }
    }
}

/// A declared column, a field of a declared struct, or the element of a declared list.
#[derive(Debug)]
pub(in crate::connect::format) struct ColumnTarget {
    pub(in crate::connect::format) column: Column,
    pub(super) origin: ValueOrigin,
    pub(in crate::connect::format) path: Vec<PathStep>,
    pub(super) shape: TargetShape,
    /// A copy for each of the column's other names, as in `from 'a' or 'b'`.
    pub(super) others: Vec<ColumnTarget>,
}

#[derive(Debug)]
pub(super) enum TargetShape {
    Scalar(Box<ScalarReaders>),
    List(Box<ColumnTarget>),
    Struct(Vec<ColumnTarget>),
}

#[derive(Debug)]
pub(super) struct ScalarReaders {
    /// Reads text, with the format's options.
    pub(super) text: TextReader,
    /// Reads numbers that the file stores as numbers, to which `decimal` and `thousands` do not apply.
    pub(super) number: TextReader,
    /// Reads dates and times that the file stores as such, to which no `format` applies.
    pub(super) time: TextReader,
    /// Whether the column or the format's options have a pattern for dates or times.
    pub(super) has_format: bool,
}

impl ColumnTarget {
    pub(super) fn new(column: &Column, origin: ValueOrigin, notation: &ValueNotation) -> ColumnTarget {
        let part = |member: &Member| Column::new(&member.name, member.data_type.clone(), member.nullable);
        let target = |column: &Column| ColumnTarget::new(column, origin, notation);
        let shape = match &column.data_type {
            Type::List(element) => {
                let (format, fields) = (column.format.clone(), column.fields.clone());
                TargetShape::List(Box::new(target(&Column { format, fields, ..part(element) })))
            }
            Type::Struct(members) if column.fields.is_empty() => {
                TargetShape::Struct(members.iter().map(|member| target(&part(member))).collect())
            }
            Type::Struct(_) => TargetShape::Struct(column.fields.iter().map(target).collect()),
            _ => {
                let plain = ValueNotation { decimal: '.', thousands: None, ..notation.clone() };
                let is_table = origin == ValueOrigin::Table;
                // Parquet, ORC and Delta have no options for text, so a reject must not advise any.
                let advice = if is_table { Advice::ColumnFormat } else { Advice::FormatOptions };
                let reader =
                    |column: &Column, notation: &ValueNotation| TextReader::new(column, notation).with_advice(advice);
                let text = reader(column, notation);
                TargetShape::Scalar(Box::new(ScalarReaders {
                    has_format: column.format.is_some()
                        || notation.date_format.is_some()
                        || notation.timestamp_format.is_some(),
                    // A database returns some exact numbers as text with an exponent, so a table may have those.
                    text: if is_table { text } else { text.refusing_shortened() },
                    number: reader(column, &plain),
                    time: reader(&Column { format: None, ..column.clone() }, &ValueNotation::default()),
                }))
            }
        };
        let path = match &column.from {
            None | Some(Origin::Characters { .. }) => vec![PathStep::Name(column.name.clone())],
            Some(Origin::Position(position)) => vec![PathStep::Position(*position)],
            Some(Origin::Name(from)) => {
                let path = if origin == ValueOrigin::Xml { xml_path(from) } else { json_path(from) };
                path.unwrap_or_else(|_| vec![PathStep::Name(from.clone())])
            }
        };
        let by_name = |name: &String| {
            target(&Column { from: Some(Origin::Name(name.clone())), other_names: Vec::new(), ..column.clone() })
        };
        let others = column.other_names.iter().map(by_name).collect();
        ColumnTarget { column: column.clone(), origin, path, shape, others }
    }

    /// This target, followed by the copy for each of its other names.
    pub(in crate::connect::format) fn by_each_name(&self) -> impl Iterator<Item = &ColumnTarget> {
        std::iter::once(self).chain(&self.others)
    }

    pub(super) fn is_labelled(&self) -> bool {
        !self.column.labels.is_empty()
    }

    /// The fields of its struct, or of the structs in its list. Empty for a scalar.
    pub(super) fn members(&self) -> &[ColumnTarget] {
        match &self.shape {
            TargetShape::Scalar(_) => &[],
            TargetShape::List(element) => element.members(),
            TargetShape::Struct(members) => members,
        }
    }

    /// Extends `place`, the path to this target's parent, to the path to its members. Paths of undeclared fields start
    /// the same way.
    pub(super) fn inner_place(&self, place: &str) -> String {
        let step = |step: &PathStep| match step {
            PathStep::Name(name) => self.origin.path_step(name) + self.origin.separator(),
            PathStep::Position(_) => String::new(),
        };
        place.to_owned() + &self.path.iter().map(step).collect::<String>()
    }

    /// Describes it as absent. `None` if it is found by position, since it then has no name that could change.
    pub(super) fn as_absent(&self, place: &str) -> Option<AbsentField> {
        let names = match self.column.from {
            None => vec![self.origin.path_step(&self.column.name)],
            Some(Origin::Name(_)) => self.column.field_names().map(str::to_owned).collect(),
            Some(Origin::Position(_) | Origin::Characters { .. }) => return None,
        };
        Some(AbsentField {
            place: place.to_owned(),
            column: self.column.clone(),
            names,
            is_xml: self.origin == ValueOrigin::Xml,
        })
    }
}
