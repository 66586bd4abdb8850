//! The table that a rule's steps leave.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use elt_grammar::internal::{Selector, Span};

use super::Checker;
use super::typing::{Takes, Typing};
use crate::diagnostic::{Code, Problem};
use crate::types::{Column, Type, describe};

impl Checker<'_> {
    pub(super) fn partition_columns(&mut self, typing: &Typing, selectors: &[Selector]) -> Option<Vec<String>> {
        let fits = |found: &DataType| {
            found.is_integer() || found.is_string() || matches!(found, DataType::Date32 | DataType::Boolean)
        };
        let columns = self.some_columns(typing, selectors, Takes(fits, "strings, integers, dates or bools"))?;
        let is_shown = |column: &String| typing.lowering.shown().any(|name| name == column);
        if let (Selector::Name(first) | Selector::Pattern(first), true) =
            (selectors.first()?, !columns.iter().all(is_shown) || columns.len() == typing.lowering.shown().count())
        {
            return self.refuse(Problem::new(
                Code::InvalidValue,
                first.span,
                "a table is partitioned by some of its own columns, and not by all",
            ));
        }
        Some(columns)
    }

    /// The columns of the rule's table, each of which Delta must be able to store.
    pub(super) fn result_columns(&mut self, typing: &Typing, rule: Span) -> Option<Vec<Column>> {
        let before = self.errors;
        let mut columns = Vec::new();
        let mut folded = HashMap::new();
        for name in typing.lowering.shown() {
            let field = typing.lowering.field(name)?;
            let problem = |code, message: String| Problem::new(code, typing.place_of(name).unwrap_or(rule), message);
            if let Some(other) = folded.insert(name.to_lowercase(), name) {
                let message = format!("`{other}` and `{name}` differ only in case, which a Delta table does not allow");
                self.report(problem(Code::Duplicate, message).help("rename one"));
            }
            let declared = typing.declared.get(name);
            let Some(data_type) =
                declared.map(|column| column.data_type.clone()).or_else(|| Type::from_arrow(field.data_type()))
            else {
                let found = describe(field.data_type());
                let problem =
                    problem(Code::InvalidType, format!("`{name}` has the type {found}, which a table cannot store"));
                self.report(problem.help("give it another with `cast(… as TYPE)`, or take a part of it"));
                continue;
            };
            if name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']) {
                let message = format!("some engines cannot read a Delta column named `{name}`");
                self.report(
                    problem(Code::AwkwardColumnName, message).help("give it a plain name with `rename` or `as`"),
                );
            }
            let doc = declared.and_then(|column| column.doc.clone());
            columns.push(Column { doc, ..Column::new(name, data_type, field.is_nullable()) });
        }
        if typing.lowering.shown().next().is_none() {
            self.report(Problem::new(Code::Missing, rule, "this rule leaves no columns").help("keep at least one"));
        }
        (self.errors == before).then_some(columns)
    }
}
