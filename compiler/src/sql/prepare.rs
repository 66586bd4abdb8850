//! A pass over the SQL tree before DataFusion sees it. It names results, applies the checks and rewrites of the other
//! modules, and marks each expression so that `PlannerHooks` gets it with its span.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion_expr::sqlparser::ast::{
    self, CastKind, Expr, FunctionArguments, OrderByKind, Query, Select, Spanned, TableAlias, TableFactor, Value,
    Visit, VisitMut, VisitorMut,
};
use datafusion_expr::sqlparser::tokenizer;
use elt_plan::Type;

use super::calls::is_aggregate;
use super::dialect::{dialect, language_type};
use super::errors::not_row_wise;
use super::joins::{SharedColumns, share_columns};
use super::marks::{MarkedExpression, is_enclosed, mark, needs_mark, restore_shape, unmark_if};
use super::scope::{Scope, SqlPurpose};
use super::select_lists::{DeferredResults, MIN_WIDE_COLUMNS};
use super::survey::{check_size, dotted};
use super::syntax::restore_operator;
use super::text::SqlText;
use super::wildcards::hide_from_wildcards;
use super::windows::NamedWindows;
use super::{aggregate_forms, calls, clauses, lists, recursion, results, rows, unsupported};
use crate::diagnostic::{Code, Problem};

#[derive(Default)]
pub(super) struct Prepared {
    pub(super) sites: Vec<MarkedExpression>,
    pub(super) problems: Vec<Problem>,
    pub(super) deferred: DeferredResults,
}

pub(super) fn prepare(
    tree: &mut (impl Visit + VisitMut),
    sql: &SqlText,
    scope: &Scope,
    purpose: SqlPurpose,
    may_defer: bool,
) -> Result<Prepared, Problem> {
    check_size(tree, sql)?;
    for (token, span) in sql.tokens.iter().zip(&sql.spans) {
        if let tokenizer::Token::Word(word) = &token.token {
            results::check_name(&word.value, || *span)?;
        }
    }
    let mut pass = PreparePass {
        sql,
        scope,
        purpose,
        may_defer,
        reads_wide_table: false,
        open_expressions: 0,
        open_aggregates: 0,
        shared: Vec::new(),
        windows: Vec::new(),
        prepared: Prepared::default(),
    };
    match VisitMut::visit(tree, &mut pass) {
        ControlFlow::Continue(()) => Ok(pass.prepared),
        ControlFlow::Break(problem) => Err(problem),
    }
}

struct PreparePass<'a> {
    sql: &'a SqlText<'a>,
    scope: &'a Scope<'a>,
    purpose: SqlPurpose,
    may_defer: bool,
    /// Whether any select so far reads or makes a wide table.
    reads_wide_table: bool,
    open_expressions: usize,
    open_aggregates: usize,
    /// For each enclosing query, the columns that the joins of its current select share.
    shared: Vec<Arc<SharedColumns>>,
    /// For each enclosing query, the windows that its current select names.
    windows: Vec<NamedWindows>,
    prepared: Prepared,
}

impl VisitorMut for PreparePass<'_> {
    type Break = Problem;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Problem> {
        if matches!(self.purpose, SqlPurpose::Step { .. }) {
            return ControlFlow::Break(not_row_wise(self.sql.keyword(&["select"]), "a subquery"));
        }
        self.may_defer &= !query.with.as_ref().is_some_and(|with| with.recursive);
        self.shared.push(Arc::default());
        self.windows.push(NamedWindows::default());
        query.with.iter().flat_map(|with| &with.cte_tables).try_for_each(|table| self.check_alias(&table.alias))?;
        let mut recursive = query.with.iter().filter(|with| with.recursive).flat_map(|with| &with.cte_tables);
        proceed(recursive.try_for_each(|table| recursion::check(table, self.sql, self.purpose != SqlPurpose::AdHoc)))?;
        proceed(clauses::fetch_as_limit(query, self.sql))?;
        clauses::expand_order_by_all(query);
        results::select_shadowed_keys(query);
        proceed(unsupported::check_query(query, self.sql))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Problem> {
        self.shared.pop();
        self.windows.pop();
        // A bare name in `order by` is the result's column, which DataFusion finds by itself.
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            for key in keys.iter_mut().map(|key| &mut key.expr) {
                unmark_if(key, |key| matches!(key, Expr::Identifier(_)));
                if matches!(key, Expr::Identifier(_)) && !self.shared.is_empty() {
                    mark(key, results::INNER_FIRST.to_owned());
                }
            }
        }
        if self.may_defer && self.reads_wide_table && self.open_expressions == 0 {
            self.prepared.deferred.defer(query);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Problem> {
        proceed(unsupported::check_select(select, self.sql))?;
        results::name_results(select);
        proceed(results::check_result_names(select, self.sql))?;
        proceed(results::resolve_distinct_positions(select, self.sql))?;
        self.windows.pop();
        self.windows.push(proceed(NamedWindows::take_from(select, self.sql))?);
        let width = hide_from_wildcards(select, self.scope, self.sql);
        self.reads_wide_table |= width.max(select.projection.len()) >= MIN_WIDE_COLUMNS;
        let shared = proceed(share_columns(select, self.sql))?;
        self.shared.pop();
        self.shared.push(Arc::new(shared));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Problem> {
        results::mark_group_keys(select);
        if self.shared.len() > 1 {
            results::mark_columns(select);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Problem> {
        use TableFactor::{Derived, Table, UNNEST};
        lists::lateral_as_unnest(factor);
        lists::ordinality_as_list(factor);
        if let Table { alias: Some(alias), .. }
        | Derived { alias: Some(alias), .. }
        | UNNEST { alias: Some(alias), .. } = factor
        {
            self.check_alias(alias)?;
        }
        proceed(unsupported::check_table(factor, self.sql))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Problem> {
        self.open_expressions += 1;
        proceed(rows::compare_by_field(expression, self.sql))?;
        proceed(rows::wrap_subquery(expression, self.sql))?;
        clauses::interval_as_product(expression);
        self.open_aggregates += usize::from(is_aggregate(expression));
        if let Expr::Function(call) = expression {
            calls::claim_null_treatment(call);
            proceed(calls::check_clauses(call, self.sql))?;
            proceed(aggregate_forms::rewrite(call, self.sql))?;
            calls::complete_age(call);
            calls::pack_as_named_struct(call);
            if let (Some(over), Some(windows)) = (&mut call.over, self.windows.last()) {
                proceed(windows.expand(over, self.sql))?;
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Problem> {
        self.open_expressions -= 1;
        self.open_aggregates -= usize::from(is_aggregate(expression));
        let site = MarkedExpression {
            shared: self.shared.last().cloned().unwrap_or_default(),
            span: expression.span(),
            enclosed: is_enclosed(expression),
            in_aggregate: self.open_aggregates > 0,
            is_bare_name: matches!(expression, Expr::Identifier(_)),
        };
        if let Some(problem) = self.unknown_name(expression, &site) {
            self.prepared.problems.push(problem);
            *expression = Expr::Value(Value::Null.with_span(site.span));
        }
        restore_operator(expression);
        restore_shape(expression);
        lists::literal_as_call(expression);
        lists::quantifier_as_operator(expression);
        widen_exponent(expression);
        if needs_mark(expression) {
            mark(expression, self.prepared.sites.len().to_string());
            self.prepared.sites.push(site);
        }
        ControlFlow::Continue(())
    }
}

fn proceed<T>(result: Result<T, Problem>) -> ControlFlow<Problem, T> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl PreparePass<'_> {
    /// An alias may be written as a string, which the check of reserved names in `prepare` does not see.
    fn check_alias(&self, alias: &TableAlias) -> ControlFlow<Problem> {
        let mut names = alias.columns.iter().map(|column| &column.name);
        proceed(names.try_for_each(|name| results::check_name(&name.value, || self.sql.bytes(name.span, false))))
    }

    fn unknown_name(&self, expression: &Expr, site: &MarkedExpression) -> Option<Problem> {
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
}

/// No decimal holds a number such as `1e200`.
fn widen_exponent(expression: &mut Expr) {
    if let Expr::Value(literal) = expression
        && let Value::Number(number, _) = &literal.value
        && number
            .split_once(['e', 'E'])
            .and_then(|(_, exponent)| exponent.parse::<i32>().ok())
            .is_some_and(|exponent| exponent.unsigned_abs() > 30)
    {
        let expr = Box::new(Expr::Value(Value::SingleQuotedString(number.clone()).with_span(literal.span)));
        *expression = Expr::Cast {
            kind: CastKind::DoubleColon,
            expr,
            data_type: ast::DataType::Float64,
            array: false,
            format: None,
        };
    }
}
