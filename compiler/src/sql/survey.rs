//! What an SQL tree shows before any table is known: its size, and the tables that it names.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion_expr::sqlparser::ast::{Expr, ObjectName, Query, Select, Spanned, TableFactor, Visit, Visitor};
use elt_grammar::internal as syntax;

use super::text::{SqlText, too_large};
use crate::diagnostic::Problem;

const MAX_EXPRESSION_DEPTH: usize = 500;
/// DataFusion's time to plan a `case` or a `coalesce` doubles with each enclosing one, unless that is its direct parent
/// and of the same kind. See `tests/suite/limits.rs`.
const MAX_CONDITIONAL_DEPTH: usize = 12;
const MAX_JOINED_TABLES: usize = 200;

/// The tables that a query names, except its own `with` queries.
pub(crate) fn tables(sql: &SqlText) -> Result<Vec<syntax::Name>, Problem> {
    #[derive(Default)]
    struct TableFinder {
        local: HashSet<String>,
        named: Vec<ObjectName>,
    }
    impl Visitor for TableFinder {
        type Break = ();

        fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
            let with = query.with.iter().flat_map(|with| &with.cte_tables);
            self.local.extend(with.map(|table| table.alias.name.value.clone()));
            ControlFlow::Continue(())
        }

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table { name, args: None, .. } = factor {
                self.named.push(name.clone());
            }
            ControlFlow::Continue(())
        }
    }
    let query = sql.query()?;
    check_size(&query, sql)?;
    let mut tables = TableFinder::default();
    let _ = Visit::visit(&query, &mut tables);
    let named =
        tables.named.iter().map(|name| syntax::Name { value: dotted(name), span: sql.bytes(name.span(), false) });
    Ok(named.filter(|name| !tables.local.contains(&name.value)).collect())
}

pub(super) fn dotted(name: &ObjectName) -> String {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect::<Vec<_>>().join(".")
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Conditional {
    Case,
    Coalesce,
}

fn conditional(expression: &Expr) -> Option<Conditional> {
    match expression {
        Expr::Case { .. } => Some(Conditional::Case),
        Expr::Function(call) => match dotted(&call.name).to_lowercase().as_str() {
            "if" => Some(Conditional::Case),
            "coalesce" | "nvl" | "ifnull" => Some(Conditional::Coalesce),
            _ => None,
        },
        Expr::Nested(inner) => conditional(inner),
        _ => None,
    }
}

pub(super) fn check_size(tree: &impl Visit, sql: &SqlText) -> Result<(), Problem> {
    struct Size {
        /// For each enclosing expression: its kind of conditional, and the depth of conditionals down to it.
        path: Vec<(Option<Conditional>, usize)>,
    }
    impl Visitor for Size {
        type Break = &'static str;

        fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<&'static str> {
            match select.from.iter().map(|from| from.joins.len() + 1).sum::<usize>() {
                ..=MAX_JOINED_TABLES => ControlFlow::Continue(()),
                _ => ControlFlow::Break("a select here joins more than 200 tables"),
            }
        }

        fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<&'static str> {
            let (own, (parent, above)) = (conditional(expression), self.path.last().copied().unwrap_or_default());
            let choices = above + usize::from(own.is_some() && own != parent);
            self.path.push((own, choices));
            match (self.path.len(), choices) {
                (..=MAX_EXPRESSION_DEPTH, ..=MAX_CONDITIONAL_DEPTH) => ControlFlow::Continue(()),
                (..=MAX_EXPRESSION_DEPTH, _) => {
                    ControlFlow::Break("`case` and `coalesce` are nested in other expressions more than 12 deep here")
                }
                _ => ControlFlow::Break("an expression here chains more than 500 operators"),
            }
        }

        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<&'static str> {
            self.path.pop();
            ControlFlow::Continue(())
        }
    }
    // Each level of an expression takes a token, each table two, and each conditional a bracket or the word `case`.
    let conditionals =
        || (0..sql.tokens.len()).filter(|&index| sql.depth(index) == 1).count() + sql.words(&["case"]).count();
    if sql.tokens.len() < MAX_JOINED_TABLES && conditionals() <= MAX_CONDITIONAL_DEPTH {
        return Ok(());
    }
    tree.visit(&mut Size { path: Vec::new() })
        .break_value()
        .map_or(Ok(()), |excess| Err(too_large(sql.start(), excess)))
}
