//! The hooks through which DataFusion's SQL planner calls us back for each expression and table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_common::{
    DFSchema, Result, ScalarValue, Spans, TableReference, plan_datafusion_err, plan_err, resources_err,
};
use datafusion_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion_expr::logical_plan::builder::LogicalTableSource;
use datafusion_expr::planner::{
    ContextProvider, ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning, TypePlanner,
};
use datafusion_expr::sqlparser::ast::{BinaryOperator, TableFactor};
use datafusion_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource, WindowUDF, lit,
};
use elt_plan::{MICROSECONDS_PER_DAY, Param, SLICE_BOUNDS};

use super::columns::{prefer_inner, resolve};
use super::dialect::{LanguageTypes, dialect};
use super::errors::SqlError;
use super::expression::{operand_types, refuse_in_row_step, rewrite_expression};
use super::marks::MarkedExpression;
use super::relation::{RelationLocation, finalise_types};
use super::scope::{Scope, TableResolver};
use super::select_lists::DeferredResults;
use super::text::SqlText;
use super::{lists, results};
use crate::diagnostic::{Code, Problem};
use crate::kernels::Kernel;
use crate::scalar::read_value;

/// A `with` query is planned again wherever it is read, so a short text can make a huge plan.
const MAX_PLAN_NODES: usize = 10_000;

/// Where an error was found.
pub(super) enum ErrorLocation {
    Expression(MarkedExpression),
    Relation(RelationLocation),
}

/// What the hooks have found so far.
#[derive(Default)]
pub(super) struct HookResults {
    pub(super) errors: Vec<(ErrorLocation, SqlError)>,
    pub(super) params: BTreeSet<String>,
    pub(super) uses_now: bool,
}

pub(super) struct PlannerHooks {
    pub(super) sites: Vec<MarkedExpression>,
    pub(super) deferred: DeferredResults,
    pub(super) params: Arc<BTreeMap<String, Param>>,
    pub(super) now: Option<i64>,
    pub(super) row_wise: bool,
    pub(super) stored: bool,
    /// Whether an earlier error has left nulls in place of expressions.
    pub(super) has_placeholders: bool,
    pub(super) results_so_far: Mutex<HookResults>,
    /// Set while a relation is passed back to DataFusion, which would otherwise offer it to us again.
    pub(super) handing_back: AtomicBool,
}

impl std::fmt::Debug for PlannerHooks {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Hooks")
    }
}

impl PlannerHooks {
    pub(super) fn results_so_far(&self) -> MutexGuard<'_, HookResults> {
        self.results_so_far.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn finalise_types(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut size = 0;
        plan.apply_with_subqueries(|_| {
            size += 1;
            if size > MAX_PLAN_NODES {
                resources_err!("with each `with` query in the places that read it, this has more than 10,000 parts")
            } else {
                Ok(TreeNodeRecursion::Continue)
            }
        })?;
        finalise_types(plan, &mut |place, sql_error| {
            self.results_so_far().errors.push((ErrorLocation::Relation(place), sql_error))
        })
    }

    fn check(&self, mut expression: Expr, site: &MarkedExpression, schema: &DFSchema) -> Result<Expr, SqlError> {
        if self.row_wise {
            refuse_in_row_step(&expression)?;
        }
        match &mut expression {
            Expr::Placeholder(placeholder) => return self.param(placeholder.id.trim_start_matches('$')),
            Expr::ScalarFunction(call) => match call.name() {
                "now" if call.args.is_empty() => {
                    return Ok(self.clock(|now| ScalarValue::TimestampMicrosecond(now, Some("UTC".into()))));
                }
                "current_date" if call.args.is_empty() => {
                    return Ok(self
                        .clock(|now| ScalarValue::Date32(now.map(|now| now.div_euclid(MICROSECONDS_PER_DAY) as i32))));
                }
                name @ ("random" | "uuid") if self.stored => {
                    return Err(SqlError::new(
                        Code::NotRepeatable,
                        format!("`{name}()` would give another table on each rebuild"),
                    )
                    .help("compute it from the row instead, for example with `md5`"));
                }
                _ => {}
            },
            Expr::ScalarSubquery(subquery)
            | Expr::Exists(Exists { subquery, .. })
            | Expr::InSubquery(InSubquery { subquery, .. })
            | Expr::SetComparison(SetComparison { subquery, .. }) => {
                subquery.subquery = Arc::new(self.finalise_types((*subquery.subquery).clone())?);
                subquery.spans =
                    Spans(datafusion_common::Span::try_from_sqlparser_span(site.span).into_iter().collect());
            }
            _ => {}
        }
        rewrite_expression(expression, schema, self.row_wise)
    }

    fn param(&self, name: &str) -> Result<Expr, SqlError> {
        let Some(param) = self.params.get(name) else {
            let known: Vec<_> = self.params.keys().collect();
            let problem = Problem::unknown(Code::UnknownName, Default::default(), "param", name, &known);
            return Err(SqlError(if SLICE_BOUNDS.contains(&name) {
                problem.help("only a rule with `slice by` has it")
            } else {
                problem
            }));
        };
        self.results_so_far().params.insert(name.to_owned());
        let value = match (&param.value, self.now) {
            (Some(value), _) => {
                read_value(value, &param.data_type).map_err(|cause| SqlError::new(Code::InvalidValue, cause))?
            }
            (None, None) => ScalarValue::try_new_null(&param.data_type.to_arrow())?,
            (None, Some(_)) => {
                return Err(SqlError::new(Code::Missing, format!("the param `{name}` has no value"))
                    .help(format!("pass `--param {name}=VALUE`")));
            }
        };
        // This metadata lets the analysis distinguish a slice's bounds from other params.
        let mark = (self.now.is_none() && SLICE_BOUNDS.contains(&name))
            .then(|| BTreeMap::from([(name.to_owned(), String::new())]).into());
        Ok(Kernel::RunTimeValue.call(vec![Expr::Literal(value, mark)]))
    }

    fn clock(&self, value: impl Fn(Option<i64>) -> ScalarValue) -> Expr {
        self.results_so_far().uses_now = true;
        Kernel::RunTimeValue.call(vec![lit(value(self.now))])
    }
}

impl ExprPlanner for PlannerHooks {
    /// `prepare` has made each expression the left operand of a custom operator, whose name is an index into `sites`.
    fn plan_binary_op(&self, marked: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let site = match &marked.op {
            BinaryOperator::Custom(mark) if results::is_mark(mark) => {
                return Ok(PlannerResult::Planned(results::apply_mark(mark, marked.left, schema)));
            }
            BinaryOperator::Custom(operator) if let Some(quantified) = lists::quantified(operator) => {
                let call = Kernel::Quantified(quantified).call(vec![marked.left, marked.right]);
                return Ok(PlannerResult::Planned(call));
            }
            BinaryOperator::Custom(number) => number.parse().ok().and_then(|number: usize| self.sites.get(number)),
            _ => None,
        };
        let Some(site) = site else { return Ok(PlannerResult::Original(marked)) };
        let planned = if site.is_bare_name { prefer_inner(marked.left, schema) } else { marked.left };
        let (expression, sql_error) = match planned.unalias() {
            Expr::Column(column) => resolve(column, schema, &site.shared, site.in_aggregate),
            expression => {
                let has_placeholders = self.has_placeholders || !self.results_so_far().errors.is_empty();
                let follows_from_it = has_placeholders && operand_types(&expression, schema).contains(&DataType::Null);
                match self.check(expression, site, schema) {
                    Ok(checked) => (checked, None),
                    Err(sql_error) => (Expr::default(), Some(sql_error).filter(|_| !follows_from_it)),
                }
            }
        };
        self.results_so_far()
            .errors
            .extend(sql_error.map(|sql_error| (ErrorLocation::Expression(site.clone()), sql_error)));
        Ok(PlannerResult::Planned(expression))
    }
}

impl RelationPlanner for PlannerHooks {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.handing_back.swap(false, Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        // As in DuckDB, the column of `unnest(list) as item` is called `item`.
        if let TableFactor::UNNEST { alias, .. } = &mut relation
            && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
        {
            let alias = alias.take();
            self.handing_back.store(true, Ordering::Relaxed);
            let mut items = self.finalise_types(context.plan(relation)?)?;
            if let [column] = items.schema().columns().as_slice() {
                let name = alias.as_ref().map_or("unnest", |alias| &alias.name.value);
                items = LogicalPlanBuilder::from(items).project([Expr::Column(column.clone()).alias(name)])?.build()?;
            }
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(items, alias))));
        }
        let planned = match relation {
            TableFactor::Table { name, alias, args: Some(call), .. } => {
                PlannedRelation::new(series(&name.to_string().to_lowercase(), call.args, context)?, alias)
            }
            relation => {
                self.handing_back.store(true, Ordering::Relaxed);
                let plan = context.plan(relation)?;
                let plan = self.deferred.restore(plan, &mut |value, schema| context.sql_to_expr(value, schema))?;
                PlannedRelation::new(self.finalise_types(plan)?, None)
            }
        };
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}

/// `from generate_series(…)`. DataFusion's table function is part of its engine, so this unnests the list.
fn series(
    name: &str,
    arguments: Vec<datafusion_expr::sqlparser::ast::FunctionArg>,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    use datafusion_expr::sqlparser::ast::{FunctionArg, FunctionArgExpr};
    let function = dialect().scalars.get(name).filter(|_| matches!(name, "generate_series" | "range"));
    let function = function
        .ok_or_else(|| plan_datafusion_err!("`{name}` is not a table function; `generate_series` and `range` are"))?;
    let arguments = arguments.into_iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => context.sql_to_expr(argument, &DFSchema::empty()),
        _ => plan_err!("`{name}` takes a start, an end and a step"),
    });
    let list = rewrite_expression(function.call(arguments.collect::<Result<_>>()?), &DFSchema::empty(), false);
    let list = list.map_err(|sql_error| plan_datafusion_err!("{}", sql_error.0.message))?.alias("value");
    LogicalPlanBuilder::empty(true).project([list])?.unnest_column("value")?.alias(name)?.build()
}

/// What DataFusion's SQL planner may look up.
pub(super) struct SqlContext<'a> {
    catalog: &'a dyn TableResolver,
    sql: &'a SqlText<'a>,
    expression_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: [Arc<dyn RelationPlanner>; 1],
}

impl<'a> SqlContext<'a> {
    pub(super) fn new(scope: &Scope<'a>, sql: &'a SqlText, hooks: &Arc<PlannerHooks>) -> Self {
        let mut expression_planners = dialect().planners.clone();
        expression_planners.insert(0, hooks.clone());
        SqlContext { catalog: scope.catalog, sql, expression_planners, relation_planners: [hooks.clone()] }
    }
}

impl ContextProvider for SqlContext<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self
            .catalog
            .table(&name.to_vec().join("."))
            .ok_or_else(|| plan_datafusion_err!("unknown table `{name}`"))?;
        let schema = table.source.schema();
        let declared = schema.fields().len() - table.hidden.len();
        let shown = (0..schema.fields().len())
            .filter(|&index| index < declared || self.sql.mentions(schema.field(index).name()));
        let shown: Vec<usize> = shown.collect();
        if shown.len() == schema.fields().len() {
            return Ok(table.source);
        }
        let plan = LogicalPlanBuilder::scan(name, table.source, Some(shown))?.build()?;
        Ok(Arc::new(VisibleColumns(plan)))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(self.catalog.work_table(name, &schema).unwrap_or_else(|| Arc::new(LogicalTableSource::new(schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expression_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(LanguageTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        dialect().scalars.get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        dialect().aggregates.get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        dialect().windows.get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &dialect().options
    }

    fn udf_names(&self) -> Vec<String> {
        dialect().scalars.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        dialect().aggregates.keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        dialect().windows.keys().cloned().collect()
    }
}

/// A table without the hidden columns that the SQL does not name. DataFusion puts its plan in place of it.
struct VisibleColumns(LogicalPlan);

impl TableSource for VisibleColumns {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema().inner())
    }

    fn get_logical_plan(&self) -> Option<std::borrow::Cow<'_, LogicalPlan>> {
        Some(std::borrow::Cow::Borrowed(&self.0))
    }
}
