//! `test` blocks.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::datatypes::{Field, Schema};
use arrow::json::ReaderBuilder;
use datafusion_common::ScalarValue;
use elt_grammar::internal::{Fixture, Name, NodeName, Span, Spanned};

use super::{Checked, Checker};
use crate::diagnostic::{Code, Problem};
use crate::lower::unknown_table;
use crate::plan::model::Node;
use crate::plan::test::Test;
use crate::text::{Spelling, TextReader, read_value};
use crate::types::{Column, Type, arrow_schema};

type Cell = Spanned<Option<String>>;

impl Checker<'_> {
    pub(super) fn test(
        &mut self,
        title: &Name,
        subject: &NodeName,
        fixtures: &[Fixture],
        checked: &Checked,
        known: &[String],
    ) -> Option<Test> {
        let before = self.errors;
        let rule = self.named_node(subject, checked, known)?;
        if rule.rule().is_none() {
            let problem = Problem::new(Code::WrongTier, subject.span, format!("`{}` is not a rule", rule.name));
            return self.refuse(problem.help("a test is for a rule, and gives rows to what that reads"));
        }
        let given: Vec<String> =
            fixtures.iter().filter_map(|fixture| fixture.node.as_ref()).map(NodeName::full).collect();
        let (read, upstream) = (upstream(rule, checked, &given), upstream(rule, checked, &[]));
        let (mut givens, mut expected) = (Vec::new(), Vec::new());
        for fixture in fixtures {
            let Some(name) = &fixture.node else {
                if !expected.is_empty() {
                    self.report(
                        Problem::new(Code::Duplicate, fixture.keyword, "a test has one `expect`")
                            .help("put it in a test of its own"),
                    );
                }
                expected.push(self.rows(fixture, rule, false));
                continue;
            };
            let Some(node) = self.named_node(name, checked, known) else { continue };
            let problem = match (read.contains(&*node.name), upstream.contains(&*node.name)) {
                _ if !expected.is_empty() => {
                    Problem::new(Code::Misplaced, fixture.keyword, "`given` cannot follow `expect`").help("move it up")
                }
                (true, _) => {
                    givens.extend(self.rows(fixture, node, true).map(|rows| (node.name.clone(), rows)));
                    continue;
                }
                (false, true) => Problem::new(
                    Code::Misplaced,
                    name.span,
                    format!("`{}` reaches `{}` only through tables that are given too", node.name, rule.name),
                )
                .help("its rows would make no difference: remove one or the other"),
                (false, false) => Problem::new(
                    Code::Misplaced,
                    name.span,
                    format!("`{}` is not upstream of `{}`", node.name, rule.name),
                )
                .help("give rows to a stream, an external or a table that it reads, however indirectly"),
            };
            self.report(problem);
        }
        if expected.is_empty() {
            self.report(
                Problem::new(Code::Missing, title.span, "this test has no `expect`")
                    .help("add `expect { | column | … }`"),
            );
        }
        let (file, line) = self.line_of(title.span);
        let (title, file, subject) = (title.value.clone(), file.to_owned(), rule.name.clone());
        Some(Test { title, file, line, subject, givens, expected: expected.pop()?? }).filter(|_| self.errors == before)
    }

    /// Says nothing of a node that has errors of its own.
    fn named_node<'c>(&mut self, name: &NodeName, checked: &'c Checked, known: &[String]) -> Option<&'c Node> {
        let full = name.full();
        if !known.contains(&full) && !self.broken.contains(&full) {
            self.report(unknown_table(&full, name.span, &known.iter().map(String::as_str).collect::<Vec<_>>()));
        }
        checked.node(&full)
    }

    /// With all the node's columns if it `is_given`, and otherwise with the named ones.
    fn rows(&mut self, fixture: &Fixture, node: &Node, is_given: bool) -> Option<RecordBatch> {
        let before = self.errors;
        let (header, rows) =
            fixture.rows.split_first().map_or((&[][..], &[][..]), |(header, rows)| (&header.value, rows));
        let header: Vec<Name> =
            header.iter().map(|cell| Name { value: cell.value.clone().unwrap_or_default(), span: cell.span }).collect();
        let names =
            self.column_names(&header, &node.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>());
        for row in rows.iter().filter(|row| row.value.len() != header.len()) {
            let message = format!("this row has {} cells, and the first has {}", row.value.len(), header.len());
            self.report(
                Problem::new(Code::InvalidValue, row.span, message).help("text that holds `|` goes in single quotes"),
            );
        }
        if self.errors > before {
            return None;
        }
        let columns: Vec<Column> = match is_given || names.is_empty() {
            true => node.columns.clone(),
            false => names.iter().filter_map(|name| node.column(name).cloned()).collect(),
        };
        let mut arrays = Vec::new();
        for column in &columns {
            let values: Vec<_> = match names.iter().position(|name| *name == column.name) {
                Some(index) => rows.iter().filter_map(|row| self.cell(&row.value[index], column)).collect(),
                None => default(column).into_iter().cycle().take(rows.len()).collect(),
            };
            arrays.push(if values.is_empty() {
                Ok(new_empty_array(&column.data_type.to_arrow()))
            } else {
                ScalarValue::iter_to_array(values)
            });
        }
        let arrays = arrays.into_iter().collect::<Result<Vec<ArrayRef>, _>>().ok().filter(|_| self.errors == before)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(arrow_schema(&columns, &[]), arrays, &options)
            .map_err(|error| self.report(Problem::new(Code::InvalidValue, fixture.keyword, error.to_string())))
            .ok()
    }

    fn cell(&mut self, cell: &Cell, column: &Column) -> Option<ScalarValue> {
        let value = match &cell.value {
            None if column.nullable => {
                ScalarValue::try_new_null(&column.data_type.to_arrow()).map_err(|error| error.to_string())
            }
            None => Err("an empty cell is null, which this column cannot be; an empty string is `''`".to_owned()),
            Some(text) if column.data_type.is_nested() => from_json(text, &column.data_type),
            // A stream's dates may also be typed as its source has them.
            Some(text) => read_value(text, &column.data_type)
                .or_else(|cause| read(text, column, Spelling::default()).ok_or(cause)),
        };
        let place = Span { end: cell.span.end.max(cell.span.start + 1), ..cell.span };
        value
            .map_err(|cause| {
                self.report(Problem::new(Code::InvalidValue, place, format!("in `{}`, {cause}", column.name)))
            })
            .ok()
    }
}

/// The nodes that a rule reads, however indirectly, without looking behind the `given` ones.
fn upstream<'c>(rule: &'c Node, checked: &'c Checked, given: &[String]) -> BTreeSet<&'c str> {
    let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(rule.inputs()));
    while let Some(name) = pending.pop() {
        if found.insert(name.as_str()) && !given.contains(name) {
            pending.extend(checked.node(name).into_iter().flat_map(Node::inputs));
        }
    }
    found
}

fn read(text: &str, column: &Column, spelling: Spelling) -> Option<ScalarValue> {
    let (array, misfits) = TextReader::new(column, &spelling).read([Some(text)].into_iter());
    ScalarValue::try_from_array(&array, 0).ok().filter(|value| misfits.is_empty() && !value.is_null())
}

/// For a column that a `given` leaves out.
fn default(column: &Column) -> Option<ScalarValue> {
    match &column.data_type {
        any if column.nullable => ScalarValue::try_new_null(&any.to_arrow()).ok(),
        list @ Type::List(_) => from_json("[]", list).ok(),
        fields @ Type::Struct(_) => from_json("{}", fields).ok(),
        _ => read("", column, Spelling { type_defaults: true, ..Spelling::default() }),
    }
}

fn from_json(text: &str, data_type: &Type) -> Result<ScalarValue, String> {
    let field = Field::new("value", data_type.to_arrow(), false);
    let record =
        serde_json::from_str::<&serde_json::value::RawValue>(text).map(|json| format!("{{\"value\": {json}}}"));
    let rows = record.ok().and_then(|record| {
        let reader = ReaderBuilder::new(Arc::new(Schema::new(vec![field]))).with_strict_mode(true);
        reader.build(record.as_bytes()).ok()?.next()?.ok()
    });
    let value = rows.and_then(|rows| ScalarValue::try_from_array(rows.column(0), 0).ok());
    value.ok_or_else(|| format!("this is not {data_type} as JSON, such as `[1, 2]` or `{{\"name\": \"text\"}}`"))
}
