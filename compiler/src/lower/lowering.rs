//! A rule's DataFusion plan while its steps are added, with the operations that the steps are built from.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::{Column, ScalarValue, TableReference, UnnestOptions};
use datafusion_expr::{Expr, ExprSchemable, Extension, LogicalPlan, LogicalPlanBuilder, cast, ident, lit};
use elt_grammar::internal::Span;
use elt_plan::{BATCH, EACH, ORIGIN_COLUMNS, ROW, STREAM_COLUMNS, WHOLE, describe_type, is_internal};

use super::error::{LowerResult, refuse};
use super::row_check::{OnFailure, RowCheckNode};
use crate::diagnostic::{Code, Problem};
use crate::kernels::Kernel;
use crate::schema::{Indexed, projection};
use crate::sql::{self, Scope, SqlPurpose, Usage};

/// More than the 16,384 of a workbook's sheet.
pub(crate) const MAX_COLUMNS: usize = 20_000;

pub(crate) fn too_many_columns(span: Span) -> Problem {
    let problem = Problem::new(Code::TooLarge, span, "this has more than 20,000 columns");
    problem.help("leave out those that nothing reads, or divide them among several tables")
}

pub(crate) struct Lowering<'a> {
    pub(crate) scope: Scope<'a>,
    pub(crate) plan: LogicalPlan,
    /// Columns that a step may name, but which are not part of the result.
    pub(crate) hidden: Vec<String>,
    /// Whether an earlier step had an error, so that some column is a null in place of its real values.
    pub(crate) has_placeholders: bool,
    pub(crate) usage: Usage,
}

impl<'a> Lowering<'a> {
    pub(crate) fn new(scope: Scope<'a>) -> Self {
        Lowering {
            scope,
            plan: LogicalPlan::default(),
            hidden: Vec::new(),
            has_placeholders: false,
            usage: Usage::default(),
        }
    }

    /// The result's columns, in order.
    pub(crate) fn visible_columns(&self) -> impl Iterator<Item = &str> {
        self.nameable_columns().filter(|name| !self.hidden.iter().any(|hidden| hidden == name))
    }

    /// The columns that a step may name: the visible ones, and hidden ones such as `_file`.
    pub(crate) fn nameable_columns(&self) -> impl Iterator<Item = &str> {
        self.all_columns().filter(|name| !is_internal(name))
    }

    /// Also the internal columns, which say where a row came from.
    pub(crate) fn all_columns(&self) -> impl Iterator<Item = &str> {
        self.plan.schema().fields().iter().map(|field| field.name().as_str())
    }

    pub(crate) fn field(&self, name: &str) -> Option<&FieldRef> {
        Indexed(self.plan.schema()).field_named(name).ok()
    }

    pub(crate) fn is_nullable(&self, name: &str) -> bool {
        self.field(name).is_none_or(|field| field.is_nullable())
    }

    pub(crate) fn expression(&mut self, text: &str) -> LowerResult<Expr> {
        let purpose = SqlPurpose::Step { has_placeholders: self.has_placeholders };
        let planned = sql::plan_expression(text, self.plan.schema(), &self.scope, purpose, &mut self.usage);
        self.has_placeholders |= planned.is_err();
        Ok(planned?)
    }

    pub(crate) fn condition(&mut self, text: &str) -> LowerResult<Expr> {
        let condition = self.expression(text)?;
        match self.type_of(&condition)? {
            DataType::Boolean => Ok(condition),
            DataType::Null => Ok(cast(condition, DataType::Boolean)),
            other => {
                let message = format!("a condition must be a bool, and this is {}", describe_type(&other));
                let span = Span { start: 0, end: text.trim_end().len() };
                Err(Problem::new(Code::TypeMismatch, span, message).help("compare it with something").into())
            }
        }
    }

    pub(crate) fn type_of(&self, expression: &Expr) -> LowerResult<DataType> {
        Ok(expression.get_type(&Indexed(self.plan.schema()))?)
    }

    /// Continues from a new plan, whose columns lose their table qualifiers.
    pub(crate) fn start_from(&mut self, plan: LogicalPlan) -> LowerResult {
        let mut columns: Vec<Expr> =
            plan.schema().columns().into_iter().map(|column| Expr::Column(column.clone()).alias(column.name)).collect();
        for (name, data_type) in
            ORIGIN_COLUMNS.iter().filter(|(name, _)| !plan.schema().has_column_with_unqualified_name(name))
        {
            let value = match *name {
                BATCH => lit(WHOLE),
                ROW => lit(0_i64),
                _ => lit(ScalarValue::try_new_null(&data_type.to_arrow())?),
            };
            columns.push(value.alias(*name));
        }
        (self.plan, self.hidden) = (plan, Vec::new());
        self.project(columns)
    }

    /// Replaces a column, or adds it at the end.
    pub(crate) fn set_column(&mut self, column: &str, value: Expr) -> LowerResult {
        let is_new = !self.visible_columns().any(|name| name == column);
        let value = value.unalias().alias(column);
        let kept = self.all_columns().filter(|name| !(is_new && *name == column));
        let columns = kept
            .map(|name| if name == column { value.clone() } else { ident(name) })
            .chain(is_new.then(|| value.clone()))
            .collect();
        self.hidden.retain(|hidden| hidden != column);
        self.project(columns)
    }

    /// Replaces a column with a kernel's result for it. A row whose value the kernel cannot convert is rejected.
    pub(crate) fn convert_column(&mut self, column: &str, kernel: Kernel) -> LowerResult {
        let reason = Kernel::WhyInvalid(Box::new(kernel.clone())).call(vec![ident(column)]);
        self.keep(reason.clone().is_null(), OnFailure::Reject { column: Some(column.to_owned()) }, reason)?;
        self.set_column(column, kernel.call(vec![ident(column)]))
    }

    /// Drops the rows for which the condition is not true.
    pub(crate) fn filter(&mut self, condition: Expr) -> LowerResult {
        self.keep(condition, OnFailure::Filter, Expr::default())
    }

    /// Tests each row. `verdict` says what happens to one that fails, and `reason` is recorded with it.
    pub(crate) fn keep(&mut self, condition: Expr, verdict: OnFailure, reason: Expr) -> LowerResult {
        let record: Vec<String> =
            self.visible_columns().filter(|_| verdict != OnFailure::Filter).map(str::to_owned).collect();
        let details = [reason]
            .into_iter()
            .chain(ORIGIN_COLUMNS.iter().map(|(name, _)| ident(*name)))
            .chain(record.iter().map(ident));
        let details = details.filter(|_| verdict != OnFailure::Filter).collect();
        let keep = RowCheckNode::new(std::mem::take(&mut self.plan), condition, verdict, details, record)?;
        self.plan = LogicalPlan::Extension(Extension { node: Arc::new(keep) });
        Ok(())
    }

    /// Refuses new column names that are already taken. The step removes the columns in `leaving`, so those are free.
    pub(crate) fn check_unused<'n>(&self, names: impl IntoIterator<Item = &'n str>, leaving: &[String]) -> LowerResult {
        let leaving: HashSet<&str> = leaving.iter().map(String::as_str).collect();
        let mut taken: HashSet<&str> = self.all_columns().filter(|name| !leaving.contains(name)).collect();
        for name in names {
            if !taken.insert(name) {
                let problem =
                    Problem::new(Code::Duplicate, Span::default(), format!("two columns would be named `{name}`"));
                return Err(problem.help("choose another name, or rename the other column first").into());
            }
        }
        Ok(())
    }

    pub(crate) fn remove_column(&mut self, column: &str) -> LowerResult {
        self.project(self.all_columns().filter(|name| *name != column).map(ident).collect())
    }

    /// A scan of a table, and the names of its hidden columns.
    pub(crate) fn scan(&self, name: &str) -> LowerResult<(LogicalPlan, Vec<String>)> {
        let Some(table) = self.scope.catalog.table(name) else {
            return refuse(Code::UnknownTable, format!("unknown table `{name}`"));
        };
        let hidden =
            table.hidden.iter().map(|(name, _)| (*name).to_owned()).filter(|name| !is_internal(name)).collect();
        Ok((LogicalPlanBuilder::scan(TableReference::bare(name), table.source, None)?.build()?, hidden))
    }

    pub(crate) fn unnest(&mut self, columns: &[&str]) -> LowerResult {
        let columns = columns.iter().map(|name| Column::from_name(*name)).collect();
        self.plan = LogicalPlanBuilder::from(std::mem::take(&mut self.plan))
            .unnest_columns_with_options(columns, UnnestOptions::new())?
            .build()?;
        Ok(())
    }

    pub(crate) fn map_columns(&mut self, column: impl Fn(&str) -> Expr) -> LowerResult {
        self.project(self.all_columns().map(column).collect())
    }

    pub(crate) fn project(&mut self, columns: Vec<Expr>) -> LowerResult {
        // A rule's rows also have a few hidden columns.
        let is_hidden =
            |name: String| is_internal(&name) || name == EACH || STREAM_COLUMNS.iter().any(|(own, _)| *own == name);
        let is_counted = |value: &&Expr| !is_hidden(value.qualified_name().1);
        if columns.len() > MAX_COLUMNS && columns.iter().filter(is_counted).count() > MAX_COLUMNS {
            return Err(too_many_columns(Span::default()).into());
        }
        let columns = sql::shorten_texts(columns, &self.plan)?;
        self.plan = projection(columns, Arc::new(self.plan.clone()))?;
        Ok(())
    }
}
