//! Plans the select lists of a query over wide tables. DataFusion compares each result with all the others, which takes
//! seconds for thousands of columns.
//!
//! `defer` replaces each run of simple results in the SQL tree with one placeholder. Once DataFusion has planned that
//! select, `restore` plans the results and puts them in the placeholder's position. If anything fails, the caller plans
//! the query again as it was written, so no message depends on this module.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::FieldRef;
use datafusion_common::{DFSchema, Result, internal_err};
use datafusion_expr::expr::WildcardOptions;
use datafusion_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion_expr::logical_plan::builder::validate_unique_names;
use datafusion_expr::sqlparser::ast::{
    self, GroupByExpr, Ident, OrderBy, OrderByKind, Query, ReplaceSelectElement, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier, Value, ValueWithSpan, Visit,
    WildcardAdditionalOptions, visit_expressions,
};
use datafusion_expr::utils::{expand_qualified_wildcard, expand_wildcard};
use datafusion_expr::{Distinct, Expr, Limit, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias, Union};
use datafusion_sql::planner::object_name_to_table_reference;

use super::calls::is_aggregate;
use super::grouped_results::GroupedResults;
use super::search::has_node;
use super::survey::dotted;
use crate::schema::{Indexed, projection};

/// A table or a select list counts as wide from this many columns.
pub(super) const MIN_WIDE_COLUMNS: usize = 100;
/// A placeholder's name is this and the number of its run. A user's column cannot have such a name.
const PLACEHOLDER: &str = "elt results ";

type PlanExpression<'a> = &'a mut dyn FnMut(ast::Expr, &DFSchema) -> Result<Expr>;

#[derive(Default)]
pub(super) struct DeferredResults(Vec<Run>);

/// Results that follow each other in a select list.
#[derive(Default)]
struct Run {
    items: Vec<SelectItem>,
    /// Whether its own select has an `order by`. The run is then the whole list.
    is_sorted: bool,
    /// Whether each of its results has an aggregate.
    is_grouped: bool,
    is_restored: AtomicBool,
}

impl DeferredResults {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The query must not be part of an expression. A select stays as it is if its other clauses need all its results.
    pub(super) fn defer(&mut self, query: &mut Query) {
        match (&query.order_by, &mut *query.body) {
            _ if !query.pipe_operators.is_empty() => {}
            (None, SetExpr::Select(select)) if has_many_aggregates(select) => self.defer_aggregates(select),
            (None, body) => self.defer_in(body),
            (Some(order), SetExpr::Select(select)) if sorts_by_input(select, order) => self.defer_select(select, true),
            _ => {}
        }
    }

    fn defer_in(&mut self, body: &mut SetExpr) {
        use SetQuantifier::{All, Distinct, None};
        match body {
            SetExpr::Select(select) => self.defer_select(select, false),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier: All | Distinct | None, left, right } => {
                self.defer_in(left);
                self.defer_in(right);
            }
            _ => {}
        }
    }

    fn defer_select(&mut self, select: &mut Select, is_sorted: bool) {
        let is_simple = !select.from.is_empty()
            && !matches!(select.distinct, Some(ast::Distinct::On(_)))
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            && select.having.is_none()
            && !has_part(&select.projection, changes_rows)
            && !has_part(&select.qualify, changes_rows);
        if !is_simple {
            return;
        }
        let has_qualify = select.qualify.is_some();
        let placeholder = |_, item: &SelectItem| can_defer(item, has_qualify).then(|| ast::Expr::value(Value::Null));
        self.defer_runs(select, (is_sorted, false), placeholder);
    }

    /// Each placeholder computes the first result of its run, so that DataFusion sees an aggregate there.
    fn defer_aggregates(&mut self, select: &mut Select) {
        let keys = if let GroupByExpr::Expressions(keys, _) = &select.group_by { keys.as_slice() } else { &[] };
        let named = HashSet::<String>::from_iter(keys.iter().chain(&select.having).flat_map(names_in));
        // Any number in a key may be the position of a result.
        let mut last_position = 0;
        let _ = visit_expressions(&select.group_by, |part| {
            if let ast::Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = part {
                last_position = digits.parse().unwrap_or(0).max(last_position);
            }
            ControlFlow::<()>::Continue(())
        });
        self.defer_runs(select, (false, true), |index, item| match item {
            SelectItem::ExprWithAlias { expr, alias } if index >= last_position && !named.contains(&alias.value) => {
                has_part(expr, is_aggregate).then(|| expr.clone())
            }
            _ => None,
        });
    }

    /// `placeholder` takes a result and its index. If the result is to be deferred, it returns the value of a placeholder.
    fn defer_runs(
        &mut self,
        select: &mut Select,
        (is_sorted, is_grouped): (bool, bool),
        placeholder: impl Fn(usize, &SelectItem) -> Option<ast::Expr>,
    ) {
        let mut is_in_run = false;
        for (index, item) in std::mem::take(&mut select.projection).into_iter().enumerate() {
            let Some(expr) = placeholder(index, &item) else {
                select.projection.push(item);
                is_in_run = false;
                continue;
            };
            if !std::mem::replace(&mut is_in_run, true) {
                let alias = Ident::new(format!("{PLACEHOLDER}{}", self.0.len()));
                select.projection.push(SelectItem::ExprWithAlias { expr, alias });
                self.0.push(Run { is_sorted, is_grouped, ..Run::default() });
            }
            if let Some(run) = self.0.last_mut() {
                run.items.push(item);
            }
        }
    }

    /// For the plan of a query, or of a table in `from`.
    pub(super) fn restore(&self, plan: LogicalPlan, plan_expression: PlanExpression) -> Result<LogicalPlan> {
        if self.is_empty() || !has_placeholder(&plan) {
            return Ok(plan);
        }
        let mut restore = |input| self.restore(Arc::unwrap_or_clone(input), plan_expression).map(Arc::new);
        match plan {
            LogicalPlan::SubqueryAlias(SubqueryAlias { input, alias, .. }) => {
                SubqueryAlias::try_new(restore(input)?, alias).map(LogicalPlan::SubqueryAlias)
            }
            LogicalPlan::Limit(limit) => Ok(LogicalPlan::Limit(Limit { input: restore(limit.input)?, ..limit })),
            LogicalPlan::Distinct(Distinct::All(input)) => Ok(LogicalPlan::Distinct(Distinct::All(restore(input)?))),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.into_iter().map(restore).collect::<Result<_>>()?;
                Union::try_new_with_loose_types(inputs).map(LogicalPlan::Union)
            }
            LogicalPlan::Projection(select) if self.is_around_sort(&select) => {
                self.restore_sorted(&select.input, plan_expression)
            }
            LogicalPlan::Projection(select) => self.restore_select(select, plan_expression),
            _ => internal_err!("a placeholder has left its select"),
        }
    }

    /// Fails unless all results have been planned, and no placeholder is left in the plan of the whole query.
    pub(super) fn check_restored(&self, plan: &LogicalPlan) -> Result<()> {
        let are_planned = self.0.iter().all(|run| run.is_restored.load(Ordering::Relaxed));
        match self.is_empty() || are_planned && !has_node(plan, has_placeholder) {
            true => Ok(()),
            false => internal_err!("a select list has not been restored"),
        }
    }

    fn run_of(&self, placeholder: &str) -> Option<&Run> {
        self.0.get(placeholder.strip_prefix(PLACEHOLDER)?.parse::<usize>().ok()?)
    }

    fn is_around_sort(&self, select: &Projection) -> bool {
        matches!(&select.expr[..], [Expr::Column(only)] if self.run_of(&only.name).is_some_and(|run| run.is_sorted))
    }

    /// DataFusion has added the keys to the select under the sort. It now does so again, for those that are no results.
    fn restore_sorted(&self, sorted: &LogicalPlan, plan_expression: PlanExpression) -> Result<LogicalPlan> {
        let LogicalPlan::Sort(sort) = sorted else { return internal_err!("a sort is missing") };
        let LogicalPlan::Projection(select) = &*sort.input else { return internal_err!("a select is missing") };
        let placeholder = select.expr.iter().take(1).cloned().collect();
        let restored =
            self.restore_select(Projection::try_new(placeholder, Arc::clone(&select.input))?, plan_expression)?;
        LogicalPlanBuilder::from(restored).sort(sort.expr.clone())?.build()
    }

    fn restore_select(&self, select: Projection, plan_expression: PlanExpression) -> Result<LogicalPlan> {
        let is_grouped = |field: &FieldRef| self.run_of(field.name()).is_some_and(|run| run.is_grouped);
        let has_groups = select.schema.fields().iter().any(is_grouped);
        let mut grouped = has_groups.then(|| GroupedResults::new(&select.input)).transpose()?;
        let input = grouped.as_ref().map_or_else(|| Arc::clone(&select.input), GroupedResults::tables);
        // A `*` does not take the columns that windows have added.
        let mut tables = &*input;
        while let (LogicalPlan::Window(_) | LogicalPlan::Filter(_), [input]) = (tables, &tables.inputs()[..]) {
            tables = input;
        }
        let (shared, mut values) = (tables.using_columns()?, Vec::new());
        let mut plan_value = |written: &ast::Expr| {
            let schema = Indexed(tables.schema()).narrowed(names_in(written).iter().map(String::as_str))?;
            let value = plan_expression(written.clone(), &schema)?;
            // A `with` query is restored where it is read, and other columns may be in scope there.
            if value.contains_outer() {
                return internal_err!("a deferred result reads an outer query");
            }
            let value = normalize_col_with_schemas_and_ambiguity_check(value, &[&[&schema]], &shared)?;
            if let Some(grouped) = &mut grouped { grouped.add(value) } else { Ok(value) }
        };
        for (value, field) in select.expr.into_iter().zip(select.schema.fields()) {
            let Some(run) = self.run_of(field.name()) else {
                values.push(value);
                continue;
            };
            if !matches!(&value, Expr::Alias(alias) if run.is_grouped || alias.expr.as_literal().is_some()) {
                return internal_err!("a placeholder has left its select");
            }
            for item in &run.items {
                match item {
                    SelectItem::UnnamedExpr(written) => values.push(plan_value(written)?),
                    SelectItem::ExprWithAlias { expr, alias } => values.push(named(plan_value(expr)?, &alias.value)),
                    wildcard => values.extend(expand(wildcard, tables, &mut plan_value)?),
                }
            }
            run.is_restored.store(true, Ordering::Relaxed);
        }
        if values.is_empty() {
            return internal_err!("a select has no results");
        }
        validate_unique_names("Projections", &values)?;
        let input = grouped.map(|grouped| grouped.into_plan(&values)).transpose()?.map_or(select.input, Arc::new);
        projection(values, input)
    }
}

fn has_placeholder(plan: &LogicalPlan) -> bool {
    plan.schema().fields().iter().any(|field| field.name().starts_with(PLACEHOLDER))
}

/// Whether the keys mean the same without the select's results, all of which can be deferred.
fn sorts_by_input(select: &Select, order: &OrderBy) -> bool {
    let OrderByKind::Expressions(keys) = &order.kind else { return false };
    let names = Vec::from_iter(keys.iter().flat_map(|key| names_in(&key.expr)));
    let is_unrelated = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => !names.contains(&alias.value),
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => options.opt_replace.is_none(),
        _ => true,
    };
    matches!(&select.from[..], [only] if only.joins.is_empty())
        && select.distinct.is_none()
        && keys.iter().all(|key| !names_in(&key.expr).is_empty())
        && !has_part(keys, changes_rows)
        && !has_part(keys, needs_select)
        && select.projection.iter().all(|item| is_unrelated(item) && can_defer(item, select.qualify.is_some()))
}

/// Whether it is a plain grouping with a long list of results.
fn has_many_aggregates(select: &Select) -> bool {
    use ast::Expr::{Cube, GroupingSets, Rollup, Tuple};
    let is_set = |part: &ast::Expr| matches!(part, Rollup(_) | Cube(_) | GroupingSets(_) | Tuple(_));
    let needs_more = |part: &ast::Expr| needs_select(part) || changes_rows(part) && !is_aggregate(part);
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    let is_value = |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
    select.projection.len() >= MIN_WIDE_COLUMNS
        && has_part(&select.projection, is_aggregate)
        && select.projection.iter().all(is_value)
        && !has_part(&select.projection, needs_more)
        && !has_part(&select.group_by, is_set)
        && modifiers.is_empty()
        && select.qualify.is_none()
        && !matches!(select.distinct, Some(ast::Distinct::On(_)))
}

fn has_part(tree: &impl Visit, is_wanted: fn(&ast::Expr) -> bool) -> bool {
    let visit = |part: &ast::Expr| if is_wanted(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    visit_expressions(tree, visit).is_break()
}

fn changes_rows(part: &ast::Expr) -> bool {
    is_aggregate(part) || matches!(part, ast::Expr::Function(call) if dotted(&call.name).eq_ignore_ascii_case("unnest"))
}

/// A window or a subquery.
fn needs_select(part: &ast::Expr) -> bool {
    match part {
        ast::Expr::Function(call) => call.over.is_some() || matches!(call.args, ast::FunctionArguments::Subquery(_)),
        other => matches!(other, ast::Expr::Subquery(_) | ast::Expr::Exists { .. } | ast::Expr::InSubquery { .. }),
    }
}

fn can_defer(item: &SelectItem, has_qualify: bool) -> bool {
    match item {
        SelectItem::UnnamedExpr(value) => !has_part(value, needs_select),
        // A `qualify` may refer to a result by its name.
        SelectItem::ExprWithAlias { expr, .. } => !has_qualify && !has_part(expr, needs_select),
        SelectItem::Wildcard(options)
        | SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(_), options) => {
            matches!(options, WildcardAdditionalOptions { opt_ilike: None, opt_rename: None, opt_alias: None, .. })
                && (options.opt_replace.is_none() || !has_qualify && !has_part(&options.opt_replace, needs_select))
        }
        _ => false,
    }
}

/// Each word that may be the name of a column.
fn names_in(value: &ast::Expr) -> Vec<String> {
    let mut names = Vec::new();
    let _ = visit_expressions(value, |part| {
        match part {
            ast::Expr::Identifier(name) => names.push(name.value.clone()),
            ast::Expr::CompoundIdentifier(parts) => names.extend(parts.iter().map(|part| part.value.clone())),
            // Without brackets, a word such as `user` may turn out to be a column.
            ast::Expr::Function(call) => names.push(dotted(&call.name)),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

/// A column that has this name already keeps its table.
fn named(value: Expr, name: &str) -> Expr {
    if value.try_as_col().is_some_and(|column| column.name == name) { value } else { value.alias(name) }
}

fn expand(
    wildcard: &SelectItem,
    tables: &LogicalPlan,
    plan_value: &mut dyn FnMut(&ast::Expr) -> Result<Expr>,
) -> Result<Vec<Expr>> {
    let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = wildcard else {
        return internal_err!("this result cannot be deferred");
    };
    let (exclude, except) = (options.opt_exclude.clone(), options.opt_except.clone());
    let planned = WildcardOptions { exclude, except, ..WildcardOptions::default() };
    let columns = match wildcard {
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            let table = object_name_to_table_reference(name.clone(), false)?;
            expand_qualified_wildcard(&table, tables.schema(), Some(&planned))
        }
        _ => expand_wildcard(tables.schema(), tables, Some(&planned)),
    };
    let mut replacements = HashMap::new();
    for ReplaceSelectElement { expr, column_name, .. } in
        options.opt_replace.iter().flat_map(|own| &own.items).map(Box::as_ref)
    {
        replacements.entry(&column_name.value).or_insert(plan_value(expr)?.alias(&column_name.value));
    }
    let replaced =
        |column: Expr| column.try_as_col().and_then(|own| replacements.get(&own.name)).cloned().unwrap_or(column);
    Ok(columns?.into_iter().map(replaced).collect())
}
