//! What the checks remember of the nodes that the walk has passed, and of the rules upstream.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, TableScan, Unnest, Window, WindowFrame};

use super::expressions::{bare, filter_condition};
use crate::analysis::{InputFacts, RepeatCause, RowFacts, ValueFacts, Variable, operands, table_name};
use crate::kernels::{Arithmetic, Kernel};
use crate::schema::Indexed;

/// Values that belong to one thing, such as an order, and stand in several rows, such as its lines.
#[derive(Clone)]
pub(super) struct Repeat {
    /// The variables that are the same in all those rows.
    pub(super) shared: Vec<Variable>,
    /// Those of them that it is wrong to add up.
    pub(super) measures: Vec<Variable>,
    /// Those of them that identify the thing.
    pub(super) ids: Vec<Variable>,
    /// Those of them that are part of a key of the thing. Unlike `ids`, these may come from the other side of a join.
    pub(super) keys: Vec<Variable>,
    /// The variable that tells the rows apart.
    pub(super) row: Variable,
    pub(super) cause: RepeatCause,
    /// Whether a column might tell the rows apart without a key that says so.
    pub(super) may_be_separated: bool,
}

/// An unnested list.
pub(super) struct List {
    pub(super) position: Variable,
    pub(super) row: Variable,
    pub(super) items: Vec<Variable>,
}

pub(super) struct Scan {
    pub(super) table: String,
    pub(super) row: Variable,
    /// The name of each column, by its variable.
    pub(super) columns: Vec<(Variable, arrow::datatypes::FieldRef)>,
}

#[derive(Default)]
pub(crate) struct Tracker {
    pub(super) scans: Vec<Scan>,
    pub(super) repeats: Vec<Repeat>,
    pub(super) lists: Vec<List>,
    /// Quotients such as `total / lines`. They spread a value over its rows, so they may be added up.
    pub(super) shares: HashSet<Variable>,
    /// The sums, counts and averages of a grouping.
    pub(super) totals: HashSet<Variable>,
    /// Columns that a filter compares with one value.
    pub(super) filtered: Vec<Variable>,
    /// Timestamps that were truncated, or cast from a date.
    pub(super) truncated: HashSet<Variable>,
    /// Scanned columns that are never null, although their type allows it.
    present: HashSet<Variable>,
}

impl Tracker {
    /// Whether a value is never null, given what the rules upstream have filtered out.
    pub(super) fn is_present(&self, value: &ValueFacts) -> bool {
        value.is_present || value.matches.is_empty() && self.present.contains(&value.variable)
    }

    /// The scan that a variable is a column of, and that column's name.
    pub(super) fn scanned(&self, variable: Variable) -> Option<(&Scan, &str)> {
        self.scans.iter().find_map(|scan| {
            let index = scan.columns.binary_search_by_key(&variable, |(own, _)| *own).ok()?;
            Some((scan, scan.columns[index].1.name().as_str()))
        })
    }

    /// `rows` is the result of `plan`.
    pub(super) fn note(&mut self, plan: &LogicalPlan, rows: &RowFacts, inputs: &dyn InputFacts) {
        match plan {
            LogicalPlan::TableScan(scan) => self.note_scan(scan, rows, inputs),
            LogicalPlan::Projection(node) => self.note_values(&node.expr, &node.input, rows),
            LogicalPlan::Aggregate(node) => {
                self.note_values(&node.group_expr, &node.input, rows);
                let is_total = |call: &Expr| matches!(bare(call), Expr::AggregateFunction(call) if matches!(call.func.name(), "sum" | "count" | "avg"));
                let results = node.aggr_expr.iter().rev().zip(rows.columns.iter().rev());
                self.totals.extend(results.filter(|(call, _)| is_total(call)).map(|(_, value)| value.variable));
            }
            LogicalPlan::Window(window) => self.note_window(window, rows),
            LogicalPlan::Unnest(unnest) => self.note_list(unnest, rows),
            _ => {}
        }
        let conditions =
            filter_condition(plan).or(if let LogicalPlan::Join(join) = plan { join.filter.as_ref() } else { None });
        for part in conditions.into_iter().flat_map(split_conjunction).filter(|part| picks_one_value(part)) {
            self.filtered.extend(variables_in([part], plan, rows));
        }
    }

    fn note_scan(&mut self, scan: &TableScan, rows: &RowFacts, inputs: &dyn InputFacts) {
        let fields = scan.projected_schema.fields().iter().cloned();
        let scan = Scan {
            table: table_name(scan),
            row: rows.row,
            columns: rows.variables().into_iter().zip(fields).collect(),
        };
        let stored = inputs.input(&scan.table).map(|(_, facts)| &facts.for_warnings);
        if let Some(stored) =
            stored.filter(|own| !own.repeats.is_empty() || !own.truncated.is_empty() || !own.present.is_empty())
        {
            let by_name: HashMap<&String, Variable> =
                scan.columns.iter().map(|(own, field)| (field.name(), *own)).collect();
            let named =
                |names: &[String]| names.iter().filter_map(|name| by_name.get(name).copied()).collect::<Vec<_>>();
            self.truncated.extend(named(&stored.truncated));
            self.present.extend(named(&stored.present));
            self.repeats.extend(stored.repeats.iter().map(|repeat| Repeat {
                shared: named(&repeat.shared),
                measures: named(&repeat.measures),
                ids: named(&repeat.ids),
                keys: named(&repeat.keys),
                row: rows.row,
                cause: RepeatCause { stored_in: Some(scan.table.clone()), ..repeat.cause.clone() },
                may_be_separated: repeat.may_be_separated,
            }));
        }
        self.scans.push(scan);
    }

    fn note_values(&mut self, expressions: &[Expr], input: &LogicalPlan, rows: &RowFacts) {
        for (expression, value) in expressions.iter().zip(&rows.columns) {
            if matches!(bare(expression), Expr::Column(_) | Expr::Literal(..)) {
                continue;
            }
            if divides_by_column(expression) {
                self.shares.insert(value.variable);
            }
            if truncates(expression, input.schema()) {
                self.truncated.insert(value.variable);
            }
        }
    }

    fn note_window(&mut self, window: &Window, rows: &RowFacts) {
        let results = rows.columns.iter().skip(window.input.schema().fields().len());
        for (expression, result) in window.window_expr.iter().zip(results) {
            let Expr::WindowFunction(call) = bare(expression) else { continue };
            let over = &call.params;
            let is_whole = over.order_by.is_empty() && over.window_frame == WindowFrame::new(None);
            if is_whole && matches!(call.fun.name(), "sum" | "count") {
                let partition = variables_in(&over.partition_by, &window.input, rows);
                self.repeats.push(Repeat {
                    keys: partition.clone(),
                    shared: partition,
                    measures: vec![result.variable],
                    ids: Vec::new(),
                    row: rows.row,
                    cause: RepeatCause::new("row of its window's partition".to_owned()),
                    may_be_separated: !rows.parts.iter().all(|part| part.has_key),
                });
            }
        }
    }

    fn note_list(&mut self, unnest: &Unnest, rows: &RowFacts) {
        // A series spreads a row over days or units on purpose.
        let is_series = |(index, _): &(usize, _)| {
            let LogicalPlan::Projection(projection) = &*unnest.input else { return false };
            let Some(Expr::ScalarFunction(call)) = projection.expr.get(*index).map(bare) else { return false };
            matches!(call.name(), "generate_series" | "range")
                || matches!(Kernel::of(&call.func), Some(Kernel::Series { .. }))
        };
        if let Some(position) = rows.parts.last().filter(|_| !unnest.list_type_columns.iter().all(is_series)) {
            let items = rows.columns.iter().filter(|value| value.owners.iter().any(|owner| owner.row == rows.row));
            let items = items.map(|value| value.variable).collect();
            self.lists.push(List { position: position.row, row: rows.row, items });
        }
    }
}

fn variables_in<'e>(
    expressions: impl IntoIterator<Item = &'e Expr>,
    plan: &LogicalPlan,
    rows: &RowFacts,
) -> Vec<Variable> {
    let columns = expressions.into_iter().flat_map(Expr::column_refs);
    columns.filter_map(|column| Some(rows.columns.get(Indexed(plan.schema()).index_of(column)?)?.variable)).collect()
}

fn picks_one_value(condition: &Expr) -> bool {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            !left.any_column_refs() || !right.any_column_refs()
        }
        // As in `place <= 1`, where `place` is a stored row number.
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::Lt | Operator::LtEq), right, .. }) => {
            let limit = if *op == Operator::Lt { "2" } else { "1" };
            bare(right).as_literal().is_some_and(|own| own.to_string() == limit)
        }
        Expr::InList(test) => !test.negated && test.list.len() == 1,
        Expr::Like(like) => !like.negated,
        other => matches!(other, Expr::Column(_) | Expr::Not(_) | Expr::IsTrue(_) | Expr::IsNull(_)),
    }
}

pub(super) fn divides_by_column(expression: &Expr) -> bool {
    let divides = |part: &Expr| {
        let is_division = match (part, Kernel::called_by(part)) {
            (Expr::BinaryExpr(binary), _) => binary.op == Operator::Divide,
            (_, Some(Kernel::Arithmetic(operations))) => operations.contains(&Arithmetic::Divide),
            (_, kernel) => matches!(kernel, Some(Kernel::Quotient(_))),
        };
        Ok(is_division && operands(part).iter().skip(1).any(|divisor| divisor.any_column_refs()))
    };
    expression.exists(divides).unwrap_or(true)
}

/// Whether a timestamp is computed from a truncated one, or from a date.
pub(super) fn truncates(expression: &Expr, schema: &datafusion_common::DFSchema) -> bool {
    let is_truncated = |part: &Expr| {
        Ok(match (part, Kernel::called_by(part)) {
            (_, Some(Kernel::Truncate(_) | Kernel::Series { .. })) => true,
            (_, Some(Kernel::Convert(convert))) if convert.to.to_arrow() == DataType::Date32 => true,
            (Expr::ScalarFunction(call), None) => matches!(call.name(), "date_trunc" | "date_bin"),
            (Expr::Column(_) | Expr::Literal(..), _) => {
                part.get_type(&Indexed(schema)).is_ok_and(|own| own == DataType::Date32)
            }
            _ => false,
        })
    };
    expression.exists(is_truncated).unwrap_or(true)
}
