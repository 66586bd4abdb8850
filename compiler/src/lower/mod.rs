//! Lowers a rule's steps to a DataFusion plan. The checker and the runtime both come here, so they
//! cannot disagree.

mod keep;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{DataFusionError, TableReference};
use datafusion_expr::{Expr, ExprSchemable, Extension, LogicalPlan, LogicalPlanBuilder, cast, ident};
use elt_grammar::internal::Span;
pub use keep::Keep;

use crate::diagnostic::{Code, Problem};
use crate::kernels::{Kernel, Side};
use crate::plan::model::{Rule, Step};
use crate::sql::{self, Purpose, Scope, SqlText, Usage, plain_message};
use crate::types::describe;

/// The plan whose result is the rule's table.
pub fn lower_rule(rule: &Rule, scope: &Scope) -> Result<LogicalPlan, String> {
    let mut lowering = Lowering::new(scope.clone());
    rule.steps.iter().try_for_each(|step| lowering.apply(step)).map_err(in_one_message)?;
    let shown: Vec<Expr> = lowering.shown().map(ident).collect();
    LogicalPlanBuilder::from(lowering.plan)
        .project(shown)
        .and_then(LogicalPlanBuilder::build)
        .map_err(|error| plain_message(&error))
}

/// The plan of a query whose result is shown and not stored.
pub fn lower_query(query: &str, scope: &Scope) -> Result<LogicalPlan, String> {
    sql::plan_query(query, scope, Purpose::AdHoc, &mut Usage::default()).map_err(in_one_message)
}

/// The tables that a query reads, each of which must be among `known`.
pub fn query_inputs(query: &str, known: &[&str]) -> Result<Vec<String>, String> {
    let tables = SqlText::new(query).and_then(|sql| sql::tables(&sql)).map_err(Problem::into_message)?;
    match tables.iter().find(|table| !known.contains(&table.value.as_str())) {
        Some(table) => Err(unknown_table(&table.value, table.span, known).into_message()),
        None => Ok(tables.into_iter().map(|table| table.value).collect()),
    }
}

pub(crate) fn unknown_table(name: &str, span: Span, known: &[&str]) -> Problem {
    let problem = Problem::unknown(Code::UnknownTable, span, "table", name, known);
    let last = name.rsplit('.').next();
    match known.iter().find(|full| full.rsplit('.').next() == last) {
        Some(full) if !problem.help.as_ref().is_some_and(|help| help.starts_with("did")) => {
            problem.help(format!("did you mean `{full}`?"))
        }
        _ => problem,
    }
}

fn in_one_message(problems: Vec<Problem>) -> String {
    problems.into_iter().map(Problem::into_message).collect::<Vec<_>>().join("\n")
}

/// A rule's plan after some of its steps. Spans in its problems are within the step's SQL.
pub(crate) struct Lowering<'a> {
    scope: Scope<'a>,
    plan: LogicalPlan,
    /// Columns that a step may name, but which are not part of the result.
    hidden: Vec<String>,
    after_fault: bool,
    pub(crate) usage: Usage,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(scope: Scope<'a>) -> Self {
        Lowering {
            scope,
            plan: LogicalPlan::default(),
            hidden: Vec::new(),
            after_fault: false,
            usage: Usage::default(),
        }
    }

    /// The result's columns, in order.
    pub(crate) fn shown(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| !self.hidden.iter().any(|hidden| hidden == name))
    }

    /// The columns that a step may name.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.plan.schema().fields().iter().map(|field| field.name().as_str())
    }

    pub(crate) fn field(&self, name: &str) -> Option<&arrow::datatypes::FieldRef> {
        self.plan.schema().field_with_unqualified_name(name).ok()
    }

    pub(crate) fn apply(&mut self, step: &Step) -> Result<(), Vec<Problem>> {
        match step {
            Step::From { input } => {
                let table =
                    self.scope.catalog.table(input).ok_or_else(|| vec![unknown_table(input, Span::default(), &[])])?;
                self.hidden = table.hidden.iter().map(|(name, _)| (*name).to_owned()).collect();
                let scan = LogicalPlanBuilder::scan(TableReference::bare(input.as_str()), table.source, None);
                self.start(scan.and_then(LogicalPlanBuilder::build).map_err(internal)?)
            }
            Step::Sql { query } => {
                let plan = sql::plan_query(query, &self.scope, Purpose::Rule, &mut self.usage)?;
                let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name()).collect();
                if let Some((_, name)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
                    let span = SqlText::new(query).map(|sql| sql.result_span(name)).unwrap_or_default();
                    let problem =
                        Problem::new(Code::Duplicate, span, format!("the result has two columns named `{name}`"));
                    return Err(vec![problem.help("rename one with `as`, or leave it out with `* exclude (…)`")]);
                }
                self.start(plan)
            }
            Step::Trim { columns } => self.map_columns(|name| match columns.iter().any(|column| column == name) {
                true => Kernel::Trim(Side::Both).call(vec![ident(name)]).alias(name),
                false => ident(name),
            }),
            Step::Rename { columns } => {
                self.reveal(columns.values().filter(|new| !columns.contains_key(*new)));
                self.hidden.retain(|hidden| !columns.contains_key(hidden));
                self.map_columns(|name| columns.get(name).map_or_else(|| ident(name), |new| ident(name).alias(new)))
            }
            Step::Select { columns } => {
                self.hidden.retain(|hidden| !columns.contains(hidden));
                self.project(columns.iter().chain(&self.hidden).map(ident).collect())
            }
            Step::Derive { column, expression } => {
                let (value, problems) = match self.expression(expression) {
                    Ok(value) => (value, None),
                    Err(problems) => (Expr::default(), Some(problems)),
                };
                let is_new = !self.shown().any(|name| name == column);
                let value = value.unalias().alias(column);
                let kept = self.names().filter(|name| !(is_new && name == column));
                let kept = kept.map(|name| if name == column { value.clone() } else { ident(name) });
                let columns = kept.chain(is_new.then(|| value.clone())).collect();
                self.hidden.retain(|hidden| hidden != column);
                self.project(columns)?;
                problems.map_or(Ok(()), Err)
            }
            Step::Filter { condition: text } => {
                let condition = match self.expression(text)? {
                    condition if self.type_of(&condition)? == DataType::Boolean => condition,
                    condition if self.type_of(&condition)?.is_null() => cast(condition, DataType::Boolean),
                    other => {
                        let message =
                            format!("a filter needs a bool, and this is {}", describe(&self.type_of(&other)?));
                        let span = Span { start: 0, end: text.trim_end().len() };
                        return Err(vec![
                            Problem::new(Code::TypeMismatch, span, message).help("compare it with something"),
                        ]);
                    }
                };
                let keep = Keep::new(std::mem::take(&mut self.plan), condition).map_err(internal)?;
                self.plan = LogicalPlan::Extension(Extension { node: Arc::new(keep) });
                Ok(())
            }
        }
    }

    fn expression(&mut self, text: &str) -> Result<Expr, Vec<Problem>> {
        let purpose = Purpose::Step { after_fault: self.after_fault };
        let planned = sql::plan_expression(text, self.plan.schema(), &self.scope, purpose, &mut self.usage);
        self.after_fault |= planned.is_err();
        planned
    }

    fn type_of(&self, expression: &Expr) -> Result<DataType, Vec<Problem>> {
        expression.get_type(self.plan.schema()).map_err(internal)
    }

    /// Steps know columns by name alone.
    fn start(&mut self, plan: LogicalPlan) -> Result<(), Vec<Problem>> {
        let columns = plan.schema().columns().into_iter().map(|column| Expr::Column(column.clone()).alias(column.name));
        let columns = columns.collect();
        self.plan = plan;
        self.project(columns)
    }

    /// Gives up hidden columns whose names are about to be taken.
    fn reveal<'n>(&mut self, names: impl Iterator<Item = &'n String> + Clone) {
        let taken =
            |name: &str| self.hidden.iter().any(|hidden| hidden == name) && names.clone().any(|new| new == name);
        if self.names().any(taken) {
            let kept = self.names().filter(|name| !taken(name)).map(ident).collect();
            let _ = self.project(kept);
            self.hidden.retain(|hidden| !names.clone().any(|new| new == hidden));
        }
    }

    fn map_columns(&mut self, column: impl Fn(&str) -> Expr) -> Result<(), Vec<Problem>> {
        self.project(self.names().map(column).collect())
    }

    fn project(&mut self, columns: Vec<Expr>) -> Result<(), Vec<Problem>> {
        let projection = datafusion_expr::Projection::try_new(columns, Arc::new(self.plan.clone()));
        self.plan = LogicalPlan::Projection(projection.map_err(internal)?);
        Ok(())
    }
}

fn internal(error: DataFusionError) -> Vec<Problem> {
    vec![Problem::new(Code::InvalidSql, Span::default(), plain_message(&error))]
}
