//! A pass over the SQL tree before DataFusion sees it: names results, refuses what DataFusion would
//! get wrong, and marks each expression so that `ExpressionChecker` meets it with its span.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion_expr::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, ExcludeSelectItem, Expr, FunctionArguments, Ident, JoinConstraint,
    JoinOperator, ObjectName, OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    SetOperator, SetQuantifier, Spanned, TableFactor, Value, Visit, VisitMut, Visitor, VisitorMut,
};
use datafusion_expr::sqlparser::tokenizer;
use elt_grammar::internal::{self as syntax, Span};

use super::Scope;
use super::dialect::{dialect, language_type};
use super::text::{SqlText, too_large};
use crate::diagnostic::{Code, Problem};
use crate::types::Type;

const DEEPEST_EXPRESSION: usize = 500;

/// Where a marked expression stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Site {
    pub(super) span: tokenizer::Span,
    /// As for `SqlText::bytes`.
    pub(super) enclosed: bool,
}

/// What the joins of a query share, which makes a name that both sides have unambiguous.
#[derive(Debug, Default)]
pub(super) struct SharedColumns {
    pub(super) names: HashSet<String>,
    pub(super) natural: bool,
    /// Whether such a join keeps rows that have no left side.
    pub(super) keeps_right: bool,
}

#[derive(Default)]
pub(super) struct Prepared {
    pub(super) sites: Vec<Site>,
    pub(super) shared: SharedColumns,
    pub(super) problems: Vec<Problem>,
}

pub(super) fn prepare(
    tree: &mut (impl Visit + VisitMut),
    sql: &SqlText,
    scope: &Scope,
    row_wise: bool,
) -> Result<Prepared, Problem> {
    check_depth(tree, sql)?;
    let mut pass = Pass { sql, scope, row_wise, prepared: Prepared::default() };
    match VisitMut::visit(tree, &mut pass) {
        ControlFlow::Continue(()) => Ok(pass.prepared),
        ControlFlow::Break(problem) => Err(problem),
    }
}

/// The tables that a query names, less its own `with` queries.
pub(crate) fn tables(sql: &SqlText) -> Result<Vec<syntax::Name>, Problem> {
    #[derive(Default)]
    struct Tables {
        local: HashSet<String>,
        named: Vec<ObjectName>,
    }
    impl Visitor for Tables {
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
    check_depth(&query, sql)?;
    let mut tables = Tables::default();
    let _ = Visit::visit(&query, &mut tables);
    let named =
        tables.named.iter().map(|name| syntax::Name { value: dotted(name), span: sql.bytes(name.span(), false) });
    Ok(named.filter(|name| !tables.local.contains(&name.value)).collect())
}

pub(super) fn dotted(name: &ObjectName) -> String {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect::<Vec<_>>().join(".")
}

fn check_depth(tree: &impl Visit, sql: &SqlText) -> Result<(), Problem> {
    struct Depth(usize);
    impl Visitor for Depth {
        type Break = ();

        fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 += 1;
            if self.0 > DEEPEST_EXPRESSION { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }

        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }
    }
    match tree.visit(&mut Depth(0)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(too_large(sql.start(), "an expression here chains more than 500 operators")),
    }
}

struct Pass<'a> {
    sql: &'a SqlText<'a>,
    scope: &'a Scope<'a>,
    row_wise: bool,
    prepared: Prepared,
}

impl VisitorMut for Pass<'_> {
    type Break = Problem;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Problem> {
        if self.row_wise {
            return ControlFlow::Break(not_row_wise(self.sql.keyword(&["select"]), "a subquery"));
        }
        self.check_set_operators(&query.body)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Problem> {
        // A bare name in `order by` is the result's column, which DataFusion finds by itself.
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            keys.iter_mut().for_each(|key| unmark_if(&mut key.expr, |key| matches!(key, Expr::Identifier(_))));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Problem> {
        if select.into.is_some() {
            return ControlFlow::Break(Problem::unsupported(self.sql.keyword(&["into"]), "`select … into`"));
        }
        name_results(select);
        self.hide_from_wildcards(select);
        self.note_shared_columns(select);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Problem> {
        let (words, what): (&[&str], _) = match factor {
            TableFactor::Pivot { .. } => (&["pivot"], "SQL's `pivot`"),
            TableFactor::Unpivot { .. } => (&["unpivot"], "SQL's `unpivot`"),
            // DataFusion would pass over these without a word.
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                (&["tablesample", "sample"], "sampling")
            }
            TableFactor::Table { version: Some(_), .. } => (&["for"], "reading an earlier version of a table"),
            _ => return ControlFlow::Continue(()),
        };
        ControlFlow::Break(Problem::unsupported(self.sql.keyword(words), what))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Problem> {
        let site = Site { span: expression.span(), enclosed: is_enclosed(expression) };
        if let Some(problem) = self.unknown_name(expression, site) {
            self.prepared.problems.push(problem);
            *expression = Expr::Value(Value::Null.with_span(site.span));
        }
        restore_shape(expression);
        if needs_mark(expression) {
            let null = || Expr::value(Value::Null);
            let op = BinaryOperator::Custom(self.prepared.sites.len().to_string());
            *expression =
                Expr::BinaryOp { left: Box::new(std::mem::replace(expression, null())), op, right: Box::new(null()) };
            self.prepared.sites.push(site);
        }
        ControlFlow::Continue(())
    }
}

impl Pass<'_> {
    /// DataFusion plans these as if they had no `all` on the right, which gives wrong counts.
    fn check_set_operators(&self, body: &SetExpr) -> ControlFlow<Problem> {
        let SetExpr::SetOperation { op, set_quantifier, left, right } = body else { return ControlFlow::Continue(()) };
        if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
            let after_left = self.sql.bytes(left.span(), false).end;
            let keyword = self.sql.words(&["except", "intersect"]).find(|word| word.start >= after_left);
            let what = format!("`{} all`", op.to_string().to_lowercase());
            let help = "leave out `all`, or number equal rows with `row_number()` on both sides first";
            return ControlFlow::Break(Problem::unsupported(keyword.unwrap_or(self.sql.start()), what).help(help));
        }
        self.check_set_operators(left)?;
        self.check_set_operators(right)
    }

    fn unknown_name(&self, expression: &Expr, site: Site) -> Option<Problem> {
        match expression {
            // Without brackets, a word such as `user` may turn out to be a column.
            Expr::Function(function) if function.args != FunctionArguments::None => {
                let name = dotted(&function.name).to_lowercase();
                let span = || self.sql.bytes(function.name.span(), false);
                let unknown =
                    || Problem::unknown(Code::UnknownFunction, span(), "function", &name, &dialect().function_names());
                (!dialect().has_function(&name)).then(unknown)
            }
            Expr::Cast { data_type, .. } => {
                let span = || self.sql.bytes(site.span, site.enclosed);
                match (data_type, language_type(data_type)) {
                    (_, Some(Err(cause))) => Some(Problem::new(Code::InvalidType, span(), cause)),
                    (ast::DataType::Custom(name, _), _) => {
                        let span = self.sql.bytes(name.span(), false);
                        Some(Problem::unknown(Code::InvalidType, span, "type", &dotted(name), Type::NAMES))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// A stream's hidden columns are in scope once the SQL names them, but never part of `*`.
    fn hide_from_wildcards(&self, select: &mut Select) {
        let factors =
            select.from.iter().flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
        let mut hidden = Vec::new();
        for factor in factors {
            let TableFactor::Table { name, alias, .. } = factor else { continue };
            let Some(table) = self.scope.catalog.table(&dotted(name)) else { continue };
            let qualifier = alias.as_ref().map(|alias| &alias.name).or_else(|| name.0.last()?.as_ident());
            let named = table.hidden.iter().filter(|(column, _)| self.sql.mentions(column));
            hidden.extend(named.filter_map(|(column, _)| Some((qualifier?.value.clone(), *column))));
        }
        for item in &mut select.projection {
            let (qualifier, options) = match item {
                SelectItem::Wildcard(options) => (None, options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    (name.0.last().and_then(|part| part.as_ident()), options)
                }
                _ => continue,
            };
            let mut excluded = match options.opt_exclude.take() {
                Some(ExcludeSelectItem::Single(name)) => vec![name],
                Some(ExcludeSelectItem::Multiple(names)) => names,
                None => Vec::new(),
            };
            for (_, column) in hidden.iter().filter(|(table, _)| qualifier.is_none_or(|wanted| wanted.value == *table))
            {
                let name = ObjectName::from(vec![Ident::new(*column)]);
                if !excluded.contains(&name) {
                    excluded.push(name);
                }
            }
            options.opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
        }
    }

    fn note_shared_columns(&mut self, select: &Select) {
        use JoinOperator::*;
        let shared = &mut self.prepared.shared;
        for join in select.from.iter().flat_map(|from| &from.joins) {
            let (constraint, keeps_right) = match &join.join_operator {
                Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint) => (constraint, false),
                Right(constraint) | RightOuter(constraint) | FullOuter(constraint) => (constraint, true),
                _ => continue,
            };
            match constraint {
                JoinConstraint::Using(names) => shared.names.extend(names.iter().map(dotted)),
                JoinConstraint::Natural => shared.natural = true,
                JoinConstraint::On(_) | JoinConstraint::None => continue,
            }
            shared.keeps_right |= keeps_right;
        }
    }
}

pub(super) fn not_row_wise(span: Span, what: &str) -> Problem {
    Problem::new(Code::Misplaced, span, format!("a step sees one row at a time, so it cannot hold {what}"))
        .help("put it in the `sql { … }` of an `l2` rule")
}

/// Names each unnamed result by its text. DataFusion's own names would show our rewrites.
fn name_results(select: &mut Select) {
    let mut taken = HashSet::new();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expression) = item else { continue };
        let mut inner = &*expression;
        while let Expr::Nested(nested) = inner {
            inner = nested;
        }
        if matches!(inner, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
            continue;
        }
        let text = expression.to_string();
        let numbered = (2..).map(|number| format!("{text}_{number}"));
        let name = std::iter::once(text.clone()).chain(numbered).find(|name| taken.insert(name.clone()));
        *item =
            SelectItem::ExprWithAlias { expr: expression.clone(), alias: Ident::with_quote('"', name.unwrap_or(text)) };
    }
}

fn is_enclosed(expression: &Expr) -> bool {
    match expression {
        Expr::Cast { kind, .. } => *kind != CastKind::DoubleColon,
        Expr::Extract { .. } | Expr::Trim { .. } | Expr::Substring { .. } | Expr::Position { .. } => true,
        Expr::Ceil { .. } | Expr::Floor { .. } | Expr::Subquery(_) | Expr::Exists { .. } => true,
        _ => false,
    }
}

/// DataFusion knows some expressions by their shape, so those stay as they are.
fn needs_mark(expression: &Expr) -> bool {
    match expression {
        Expr::Value(value) => match &value.value {
            Value::Placeholder(_) => true,
            Value::Number(number, _) => number.contains(['e', 'E']) || number.len() > 18,
            _ => false,
        },
        Expr::UnaryOp { expr, .. } => !matches!(**expr, Expr::Value(_)),
        Expr::Nested(_) | Expr::Interval(_) | Expr::Tuple(_) | Expr::Named { .. } | Expr::Wildcard(_) => false,
        Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) | Expr::QualifiedWildcard(..) => false,
        _ => true,
    }
}

/// Takes the marks off those children whose shape DataFusion looks at.
fn restore_shape(expression: &mut Expr) {
    let is_name = |inner: &Expr| matches!(inner, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    match expression {
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
            unmark_if(right, |inner| matches!(inner, Expr::Subquery(_)))
        }
        Expr::Tuple(items) => items.iter_mut().take(1).for_each(|first| unmark_if(first, is_name)),
        Expr::UnaryOp { expr, .. } => {
            unmark_if(
                expr,
                |inner| matches!(inner, Expr::Value(value) if value.to_string() == i64::MIN.unsigned_abs().to_string()),
            );
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            unmark_if(root, is_name);
            for access in access_chain {
                if let AccessExpr::Dot(field) = access {
                    unmark_if(field, is_name);
                }
            }
        }
        _ => {}
    }
}

fn unmark_if(expression: &mut Expr, wanted: impl Fn(&Expr) -> bool) {
    if let Expr::BinaryOp { left, op: BinaryOperator::Custom(_), .. } = expression
        && wanted(left)
    {
        *expression = (**left).clone();
    }
}
