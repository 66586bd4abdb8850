//! `test` blocks.

mod cell;

use std::collections::{BTreeSet, HashSet};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion_common::ScalarValue;
use elt_grammar::internal::{Fixture, Name, NodeName, Span, Spanned};
use elt_plan::{Column, Node, Test, arrow_schema};

use crate::check::files::line_of;
use crate::checker::{CheckedNodes, Checker};
use crate::diagnostic::{Code, Problem};

type TestCell = Spanned<Option<String>>;

pub(super) fn check_test(
    checker: &mut Checker,
    title: &Name,
    subject: &NodeName,
    fixtures: &[Fixture],
    checked: &CheckedNodes,
    known: &[String],
) -> Option<Test> {
    let before = checker.errors;
    let rule = named_node(checker, subject, checked, known)?;
    if rule.rule().is_none() {
        let problem = Problem::new(Code::WrongTier, subject.span, format!("`{}` is not a rule", rule.name));
        return checker.refuse(problem.help("a test is for a rule, and gives rows to what that reads"));
    }
    let given: Vec<String> = fixtures.iter().filter_map(|fixture| fixture.node.as_ref()).map(NodeName::full).collect();
    let (read, upstream) = (upstream(rule, checked, &given), upstream(rule, checked, &[]));
    let (mut givens, mut expected) = (Vec::new(), Vec::new());
    for fixture in fixtures {
        let Some(name) = &fixture.node else {
            if !expected.is_empty() {
                checker.report(
                    Problem::new(Code::Duplicate, fixture.keyword, "a test has one `expect`")
                        .help("put it in a test of its own"),
                );
            }
            expected.push(check_rows(checker, fixture, rule, false));
            continue;
        };
        let Some(node) = named_node(checker, name, checked, known) else { continue };
        let problem = match (read.contains(&*node.name), upstream.contains(&*node.name)) {
            _ if !expected.is_empty() => {
                Problem::new(Code::Misplaced, fixture.keyword, "`given` cannot follow `expect`").help("move it up")
            }
            (true, _) => {
                givens.extend(check_rows(checker, fixture, node, true).map(|rows| (node.name.clone(), rows)));
                continue;
            }
            (false, true) => Problem::new(
                Code::Misplaced,
                name.span,
                format!("`{}` reaches `{}` only through tables that are given too", node.name, rule.name),
            )
            .help("its rows would make no difference: remove one or the other"),
            (false, false) => {
                Problem::new(Code::Misplaced, name.span, format!("`{}` is not upstream of `{}`", node.name, rule.name))
                    .help("give rows to a stream, an external or a table that it reads, however indirectly")
            }
        };
        checker.report(problem);
    }
    if expected.is_empty() {
        checker.report(
            Problem::new(Code::Missing, title.span, "this test has no `expect`").help("add `expect { | column | … }`"),
        );
    }
    let (file, line) = line_of(checker, title.span);
    let (title, file, subject) = (title.value.clone(), file.to_owned(), rule.name.clone());
    Some(Test { title, file, line, subject, givens, expected: expected.pop()?? }).filter(|_| checker.errors == before)
}

/// Reports an unknown name, but not a node that has errors of its own. `known` is sorted.
fn named_node<'c>(
    checker: &mut Checker,
    name: &NodeName,
    checked: &'c CheckedNodes,
    known: &[String],
) -> Option<&'c Node> {
    let full = name.full();
    if known.binary_search(&full).is_err() && !checker.broken.contains(&full) {
        checker.report(Problem::unknown_table(&full, name.span, known));
    }
    checked.whole_node(&full)
}

/// Reads a table of rows. A `given` gets all the node's columns, and an `expect` only those that it names.
fn check_rows(checker: &mut Checker, fixture: &Fixture, node: &Node, is_given: bool) -> Option<RecordBatch> {
    let before = checker.errors;
    let (header, rows) = fixture.rows.split_first().map_or((&[][..], &[][..]), |(header, rows)| (&header.value, rows));
    let header: Vec<Name> =
        header.iter().map(|cell| Name { value: cell.value.clone().unwrap_or_default(), span: cell.span }).collect();
    let names = checker.names_among(&header, &node.columns);
    for row in rows.iter().filter(|row| row.value.len() != header.len()) {
        let (cells, plural) = (row.value.len(), if row.value.len() == 1 { "" } else { "s" });
        let message = format!("this row has {cells} cell{plural}, and the first has {}", header.len());
        checker.report(
            Problem::new(Code::InvalidValue, row.span, message).help("text that holds `|` goes in single quotes"),
        );
    }
    if checker.errors > before {
        return None;
    }
    let columns: Vec<Column> = match is_given || names.is_empty() {
        true => node.columns.clone(),
        false => names.iter().filter_map(|name| node.column(name).cloned()).collect(),
    };
    let mut arrays = Vec::new();
    for column in &columns {
        let values: Vec<_> = match names.iter().position(|name| *name == column.name) {
            Some(index) => rows.iter().filter_map(|row| check_cell(checker, &row.value[index], column)).collect(),
            None => cell::default(&column.data_type, column.nullable).into_iter().cycle().take(rows.len()).collect(),
        };
        arrays.push(cell::array(values, &column.data_type));
    }
    let arrays = arrays.into_iter().collect::<Result<Vec<ArrayRef>, _>>().ok().filter(|_| checker.errors == before)?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let batch = RecordBatch::try_new_with_options(arrow_schema(&columns, &[]), arrays, &options)
        .map_err(|error| checker.report(Problem::new(Code::InvalidValue, fixture.keyword, error.to_string())))
        .ok()?;
    // Downstream rules rely on a table's keys, so given rows must respect them. A key is not checked if the test leaves
    // out one of its columns.
    let mut keys = node.proved_keys().filter(|key| is_given && key.iter().all(|part| names.contains(part)));
    if let Some((key, row)) = keys.find_map(|key| Some((key, first_repeat(&batch, key)?))) {
        let message = match key {
            [] => format!("`{}` has one row at most", node.name),
            _ => format!("an earlier row has this key ({}), which is unique in `{}`", key.join(", "), node.name),
        };
        let help = "a `given` for a table is all its rows; for a later state, add another `given`";
        return checker.refuse(Problem::new(Code::Duplicate, rows[row].span, message).help(help));
    }
    Some(batch)
}

fn check_cell(checker: &mut Checker, cell: &TestCell, column: &Column) -> Option<ScalarValue> {
    let value = cell::read(cell.value.as_deref(), column);
    let span = Span { end: cell.span.end.max(cell.span.start + 1), ..cell.span };
    value
        .map_err(|cause| {
            checker.report(Problem::new(Code::InvalidValue, span, format!("in `{}`, {cause}", column.name)))
        })
        .ok()
}

/// The nodes that a rule reads, directly or indirectly. The search stops at the `given` ones.
fn upstream<'c>(rule: &'c Node, checked: &'c CheckedNodes, given: &[String]) -> BTreeSet<&'c str> {
    let (mut found, mut pending) = (BTreeSet::new(), rule.dependencies());
    while let Some(name) = pending.pop() {
        if found.insert(name.as_str()) && !given.contains(name) {
            pending.extend(checked.whole_node(name).into_iter().flat_map(Node::inputs));
        }
    }
    found
}

fn first_repeat(rows: &RecordBatch, key: &[String]) -> Option<usize> {
    let mut seen = HashSet::new();
    (0..rows.num_rows()).find(|&row| {
        let value = |part: &String| ScalarValue::try_from_array(rows.column_by_name(part)?, row).ok();
        !seen.insert(key.iter().map(value).collect::<Vec<_>>())
    })
}
