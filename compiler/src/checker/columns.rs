//! Checks lists of column names.

use std::collections::HashSet;

use elt_grammar::internal::Name;
use elt_plan::Column;

use super::state::Checker;
use crate::diagnostic::{Code, Problem};

impl Checker<'_> {
    /// Like `column_names`, for the columns of a node or a result.
    pub(crate) fn names_among<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n Name>,
        columns: &[Column],
    ) -> Vec<String> {
        self.column_names(names, &columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>())
    }

    /// Checks that each name is among `columns` and appears once. Returns the valid ones.
    pub(crate) fn column_names<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n Name>,
        columns: &[&str],
    ) -> Vec<String> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let known: HashSet<&str> = columns.iter().copied().collect();
        for Name { value: name, span } in names {
            if !known.contains(name.as_str()) {
                self.report(Problem::unknown(Code::UnknownColumn, *span, "column", name, columns));
            } else if !seen.insert(name) {
                self.report(Problem::new(Code::Duplicate, *span, format!("`{name}` is named twice")).help("keep one"));
            } else {
                found.push(name.clone());
            }
        }
        found
    }
}

pub(crate) fn declared_twice(what: &str, Name { value: name, span }: &Name) -> Problem {
    Problem::new(Code::Duplicate, *span, format!("the {what} `{name}` is declared twice")).help("keep one")
}
