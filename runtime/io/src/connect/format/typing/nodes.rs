//! Converts the nodes of a `Tree` to the declared types.

use arrow::array::NullBufferBuilder;
use arrow::buffer::OffsetBuffer;
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use elt_plan::{InvalidValues, PathStep, TextReader, Type, excerpt};

use super::column::{TypedColumn, build_lists, build_structs, does_not_fit, null_column, read_texts};
use super::select::{PathError, PathMatch, select_values};
use super::sheet::{has_lost_digits, rounded_for};
use super::target::{ColumnTarget, ScalarReaders, TargetShape, ValueOrigin};
use crate::connect::format::error::ReadError;
use crate::connect::format::reject::RecordError;
use crate::connect::format::tree::{NodeId, ParsedKind, Tree};

/// Why a path does not lead to one usable value. It becomes the reason for a reject, so it may quote the file.
#[derive(Debug, thiserror::Error)]
enum NodeError<'t> {
    #[error("{explanation}")]
    Invalid { explanation: &'t str },
    #[error("{code} is an error; fix the cell, or add it to `nulls`")]
    CellError { code: &'t str },
    #[error("<{name}> appears {count} times; declare a list, or choose one, as in `{name}[1]`")]
    Repeated { name: &'t str, count: usize },
    #[error(transparent)]
    Path(PathError),
}

/// Checks whether the record as a whole is unusable, so that no column can be read from it.
pub(super) fn record_error(tree: &Tree, record: NodeId, columns: &[ColumnTarget]) -> Option<RecordError> {
    let needs_object = || columns.iter().all(|column| matches!(column.path.first(), Some(PathStep::Name(_))));
    match tree.kind(record) {
        ParsedKind::Object | ParsedKind::Element => None,
        // An invalid record has only the explanation of a syntax error. The invalid nodes that quote values are fields.
        ParsedKind::Invalid => Some(RecordError::Syntax { explanation: tree.text(record).to_owned() }),
        ParsedKind::Array if columns.first()?.origin == ValueOrigin::Json && needs_object() => {
            Some(RecordError::IsAnArray)
        }
        _ if columns.first()?.origin == ValueOrigin::Json && needs_object() => Some(RecordError::NotAnObject),
        _ => None,
    }
}

/// Whether reading the text as a number would drop leading zeros, as it would for the code `007`.
pub fn has_leading_zero(text: &str) -> bool {
    matches!(text.trim_start().trim_start_matches(['+', '-']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

pub(super) fn fit_nodes(target: &ColumnTarget, tree: &Tree, values: &[PathMatch]) -> Result<TypedColumn, ReadError> {
    let mut invalid = InvalidValues::new();
    let mut fitted = match &target.shape {
        TargetShape::Scalar(readers) => scalar_nodes(target, tree, values, readers, &mut invalid),
        TargetShape::List(element) => list_nodes(target, tree, values, element, &mut invalid),
        TargetShape::Struct(members) => struct_nodes(target, tree, values, members, &mut invalid),
    }?;
    invalid.append(&mut fitted.invalid);
    Ok(TypedColumn { invalid, ..fitted })
}

/// The node that a path led to, or `None` if the value is absent or null.
#[inline]
fn single_node<'t>(tree: &'t Tree, value: &PathMatch) -> Result<Option<NodeId>, NodeError<'t>> {
    match value {
        PathMatch::Absent => Ok(None),
        PathMatch::One(node) => match tree.kind(*node) {
            ParsedKind::Null => Ok(None),
            ParsedKind::Invalid => Err(NodeError::Invalid { explanation: tree.text(*node) }),
            ParsedKind::CellError => Err(NodeError::CellError { code: tree.text(*node) }),
            _ => Ok(Some(*node)),
        },
        PathMatch::Many(nodes) => Err(NodeError::Repeated { name: tree.name(nodes[0]), count: nodes.len() }),
        PathMatch::Invalid(error) => Err(NodeError::Path(*error)),
    }
}

fn scalar_nodes(
    target: &ColumnTarget,
    tree: &Tree,
    values: &[PathMatch],
    readers: &ScalarReaders,
    invalid: &mut InvalidValues,
) -> Result<TypedColumn, ReadError> {
    let data_type = &target.column.data_type;
    let is_text = matches!(data_type, Type::String(_) | Type::Binary);
    let is_number = is_number(data_type);
    let is_sheet = target.origin == ValueOrigin::Sheet;
    // Usually all the values are of one kind, which needs none of the checks below.
    for kind in [ParsedKind::Number, ParsedKind::String, ParsedKind::Bool] {
        if let Some(reader) = reader_without_checks(target, readers, kind)
            && let Some(texts) = texts_of_kind(tree, values, kind)
        {
            return Ok(read_texts(reader, texts));
        }
    }
    let needs_all_digits = is_sheet && !matches!(data_type, Type::Float32 | Type::Float64);
    let round = |value: &PathMatch| match *value {
        PathMatch::One(node) if tree.kind(node) == ParsedKind::Number => rounded_for(tree.text(node), data_type),
        _ => None,
    };
    let rounded: Vec<Option<String>> = if is_sheet { values.iter().map(round).collect() } else { Vec::new() };
    // The texts for each reader, in the order of `ScalarReaders`. Usually one reader gets them all.
    let mut texts: [Vec<Option<&str>>; 3] = Default::default();
    for (row, value) in values.iter().enumerate() {
        let node = single_node(tree, value).unwrap_or_else(|error| {
            invalid.push((row, error.to_string()));
            None
        });
        let Some(node) = node else { continue };
        let text = rounded.get(row).and_then(Option::as_deref).unwrap_or_else(|| tree.text(node));
        let refuse = |cause| Err(does_not_fit(target, &excerpt(text), cause));
        let reader = match tree.kind(node) {
            // A number with eight digits may be a date, such as 20240131.
            ParsedKind::Number if data_type.is_time() && !readers.has_format && text.len() != 8 => {
                let cause = match target.origin {
                    ValueOrigin::Sheet => {
                        "it is a plain number; show its cell as a date, or give the column a `format`"
                    }
                    _ => "it is a number; give the column a `format`, such as 'epoch_s' or 'epoch_ms'",
                };
                refuse(cause)
            }
            ParsedKind::Number if needs_all_digits && has_lost_digits(tree.text(node)) => refuse(
                "a sheet keeps only 15 digits of a number; store it as text, or declare it `float64` if it is approximate",
            ),
            ParsedKind::Number | ParsedKind::Bool => Ok(1),
            ParsedKind::Time if is_text || data_type.is_time() || *data_type == Type::Time => Ok(2),
            ParsedKind::Time => refuse("it is a date or time"),
            ParsedKind::String if is_number && has_leading_zero(text) => {
                refuse("it is a string, and its leading zeros would be lost; declare it `string`")
            }
            ParsedKind::Array if !is_text => refuse("it is an array; declare a list"),
            ParsedKind::Object if !is_text => refuse("it is an object; declare a struct"),
            ParsedKind::Element if !target.path.is_empty() && tree.elements(node).next().is_some() => {
                Err(has_elements_reason(tree, node))
            }
            ParsedKind::Element | ParsedKind::Text if !is_text && text.trim_start().is_empty() => continue,
            _ => Ok(0),
        };
        match reader {
            Ok(reader) => {
                texts[reader].resize(values.len(), None);
                texts[reader][row] = Some(text);
            }
            Err(reason) => invalid.push((row, reason)),
        }
    }
    let mut merged: Option<TypedColumn> = None;
    for (reader, texts) in [&readers.text, &readers.number, &readers.time].into_iter().zip(texts) {
        if !texts.is_empty() {
            let mut fitted = read_texts(reader, texts.into_iter());
            if let Some(mut earlier) = merged {
                fitted.array = zip(&is_not_null(&fitted.array)?, &fitted.array, &earlier.array)?;
                fitted.invalid.append(&mut earlier.invalid);
            }
            merged = Some(fitted);
        }
    }
    Ok(merged.unwrap_or_else(|| null_column(target, values.len())))
}

fn is_number(data_type: &Type) -> bool {
    !data_type.is_time() && !matches!(data_type, Type::String(_) | Type::Binary | Type::Bool | Type::Time)
}

/// The reader for values of this kind, if their text alone decides whether they fit.
pub(super) fn reader_without_checks<'r>(
    target: &ColumnTarget,
    readers: &'r ScalarReaders,
    kind: ParsedKind,
) -> Option<&'r TextReader> {
    let data_type = &target.column.data_type;
    match kind {
        _ if target.origin == ValueOrigin::Sheet => None,
        ParsedKind::Number if readers.has_format || !data_type.is_time() => Some(&readers.number),
        ParsedKind::Bool => Some(&readers.number),
        ParsedKind::String if !is_number(data_type) => Some(&readers.text),
        _ => None,
    }
}

/// `None` unless each value has this kind, or is null or absent.
fn texts_of_kind<'t>(
    tree: &'t Tree,
    values: &[PathMatch],
    kind: ParsedKind,
) -> Option<impl ExactSizeIterator<Item = Option<&'t str>>> {
    let fits = |value: &PathMatch| match *value {
        PathMatch::One(node) => [kind, ParsedKind::Null].contains(&tree.kind(node)),
        PathMatch::Absent => true,
        PathMatch::Many(_) | PathMatch::Invalid(_) => false,
    };
    let text = move |value: &PathMatch| match *value {
        PathMatch::One(node) if tree.kind(node) == kind => Some(tree.text(node)),
        _ => None,
    };
    values.iter().all(fits).then(|| values.iter().map(text))
}

fn list_nodes(
    target: &ColumnTarget,
    tree: &Tree,
    values: &[PathMatch],
    element: &ColumnTarget,
    invalid: &mut InvalidValues,
) -> Result<TypedColumn, ReadError> {
    let (mut elements, mut lengths, mut nulls) = (Vec::new(), Vec::new(), NullBufferBuilder::new(values.len()));
    for (row, value) in values.iter().enumerate() {
        let before = elements.len();
        let mut is_there = true;
        match value {
            PathMatch::Many(nodes) => elements.extend(nodes.iter().copied().map(PathMatch::One)),
            _ => match single_node(tree, value) {
                Ok(Some(node)) if target.origin == ValueOrigin::Xml => elements.push(PathMatch::One(node)),
                Ok(Some(node)) if tree.kind(node) == ParsedKind::Array => {
                    elements.extend(tree.children(node).map(PathMatch::One));
                }
                other => {
                    is_there = false;
                    invalid.extend(wrong_kind_reason(tree, other, "an array").map(|reason| (row, reason)));
                }
            },
        }
        lengths.push(elements.len() - before);
        nulls.append(is_there);
    }
    build_lists(element, OffsetBuffer::from_lengths(lengths), nulls.finish(), fit_nodes(element, tree, &elements)?)
}

fn struct_nodes(
    target: &ColumnTarget,
    tree: &Tree,
    values: &[PathMatch],
    members: &[ColumnTarget],
    invalid: &mut InvalidValues,
) -> Result<TypedColumn, ReadError> {
    let by_position = members.iter().any(|member| !matches!(member.path.first(), Some(PathStep::Name(_))));
    let mut nulls = NullBufferBuilder::new(values.len());
    let holder = |(row, value)| {
        let holder = match single_node(tree, value) {
            Ok(Some(node)) if by_position || matches!(tree.kind(node), ParsedKind::Object | ParsedKind::Element) => {
                Some(node)
            }
            other => {
                invalid.extend(wrong_kind_reason(tree, other, "an object").map(|reason| (row, reason)));
                None
            }
        };
        nulls.append(holder.is_some());
        holder.map_or(PathMatch::Absent, PathMatch::One)
    };
    let holders: Vec<PathMatch> = values.iter().enumerate().map(holder).collect();
    let found = select_values(tree, &holders, members);
    // If the path ends at a list's wrapper and not at its elements, the result would be a struct of nulls. Reject that.
    for (row, holder) in holders.iter().enumerate().take_while(|_| target.origin == ValueOrigin::Xml) {
        if let PathMatch::One(node) = *holder
            && found.iter().all(|values| matches!(values[row], PathMatch::Absent))
            && let Some(inner) = tree.elements(node).next()
            && select_values(tree, &[PathMatch::One(inner)], members)
                .iter()
                .any(|values| !matches!(values[0], PathMatch::Absent))
        {
            invalid.push((row, has_elements_reason(tree, node)));
        }
    }
    let fields = members.iter().zip(&found).map(|(member, values)| fit_nodes(member, tree, values));
    build_structs(members, nulls.finish(), fields.collect::<Result<_, _>>()?)
}

/// The reason for a value that is not the expected array or object. `None` if it is just null.
fn wrong_kind_reason(tree: &Tree, value: Result<Option<NodeId>, NodeError>, wanted: &str) -> Option<String> {
    let reason = |node| format!("{} is not {wanted}; declare it `string` to take any value", excerpt(tree.text(node)));
    value.map_or_else(|error| Some(error.to_string()), |node| node.map(reason))
}

fn has_elements_reason(tree: &Tree, node: NodeId) -> String {
    let (name, inner) = (tree.name(node), tree.elements(node).next().map_or("", |inner| tree.name(inner)));
    format!("<{name}> holds <{inner}>; reach into it, as in `from '{name}/{inner}'`")
}
