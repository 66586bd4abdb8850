//! What holds among the rows that meet a condition.

use std::collections::HashSet;

use datafusion_common::tree_node::TreeNode;
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::utils::{split_binary, split_conjunction};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Join, Operator};

use super::dependencies::Variable;
use super::grain::{Relation, Role, Value, Walker, variables};
use super::{subquery, unaliased};

/// Each comparison is set against each other one.
const MOST_BOUNDS: usize = 100;

impl Walker<'_> {
    /// `matched` has the columns of both sides. Gives the variables that the conditions name.
    pub(super) fn learn_join(&mut self, join: &Join, matched: &mut Relation) -> Vec<Variable> {
        let (left, right) = (join.left.schema(), join.right.schema());
        let mut others = Relation { columns: matched.columns.split_off(left.fields().len()), ..Relation::default() };
        let mut pairs = Vec::new();
        for (ours, theirs) in &join.on {
            let is_exact = is_exact(ours, left) && ours.get_type(left).ok() == theirs.get_type(right).ok();
            pairs.push((self.value(ours, left, matched), self.value(theirs, right, &mut others), is_exact));
        }
        let mut used: Vec<Variable> = Vec::new();
        for (ours, theirs) in &join.on {
            used.extend(variables(&columns_in(ours, left, matched)));
            used.extend(variables(&columns_in(theirs, right, &others)));
        }
        matched.columns.append(&mut others.columns);
        matched.dependencies.append(&mut others.dependencies);
        for (ours, theirs, is_exact) in pairs {
            equate(&ours, &theirs, is_exact, matched);
            [ours, theirs].iter().for_each(|side| is_there(side, matched));
        }
        if let Some(condition) = &join.filter {
            self.learn(condition, &join.schema, matched);
            match has_subquery(condition) {
                true => used = variables(&matched.columns),
                false => used.extend(variables(&columns_in(condition, &join.schema, matched))),
            }
        }
        used
    }

    pub(super) fn learn(&mut self, condition: &Expr, schema: &DFSchema, relation: &mut Relation) {
        split_conjunction(condition).into_iter().for_each(|part| self.learn_part(part, schema, relation));
        learn_ranges(condition, schema, relation);
    }

    fn learn_part(&mut self, condition: &Expr, schema: &DFSchema, relation: &mut Relation) {
        use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
        match condition {
            Expr::IsTrue(inner) => self.learn(inner, schema, relation),
            Expr::BinaryExpr(BinaryExpr { left, op: Eq, right }) if right.as_literal() == Some(&true.into()) => {
                self.learn(left, schema, relation);
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Eq | IsNotDistinctFrom | NotEq | Lt | LtEq | Gt | GtEq),
                right,
            }) => {
                let sides = self.values([&**left, right], schema, relation);
                match (op, &sides[0].role, right.as_literal()) {
                    (Eq | IsNotDistinctFrom, ..) => equate(&sides[0], &sides[1], is_exact(left, schema), relation),
                    (LtEq, Role::Rank, Some(ScalarValue::Int64(Some(1))))
                    | (Lt, Role::Rank, Some(ScalarValue::Int64(Some(2)))) => is_constant(&sides[0], relation),
                    _ => {}
                }
                sides.iter().filter(|_| *op != IsNotDistinctFrom).for_each(|side| is_there(side, relation));
            }
            Expr::BinaryExpr(BinaryExpr { op: Or, .. }) if !has_subquery(condition) => {
                let mut choices = split_binary(condition, Or).into_iter().map(split_conjunction);
                let mut shared = choices.next().unwrap_or_default();
                choices.for_each(|choice| shared.retain(|part| choice.contains(part)));
                shared.into_iter().for_each(|part| self.learn_part(part, schema, relation));
            }
            Expr::InList(test) if !test.negated && test.list.len() == 1 => {
                self.learn_part(&Expr::clone(&test.expr).eq(test.list[0].clone()), schema, relation);
            }
            Expr::IsNull(operand) => {
                let value = self.value(operand, schema, relation);
                is_constant(&value, relation);
                if let Role::WhenNull(dependency) = value.role {
                    relation.dependencies.push(dependency);
                }
            }
            Expr::IsNotNull(operand) => is_there(&self.value(operand, schema, relation), relation),
            Expr::Not(operand) => is_constant(&self.value(operand, schema, relation), relation),
            _ => {
                let value = self.value(condition, schema, relation);
                is_constant(&value, relation);
                is_there(&value, relation);
                if let Role::WhenTrue(dependency) = value.role {
                    relation.dependencies.push(dependency);
                }
            }
        }
    }
}

fn has_subquery(condition: &Expr) -> bool {
    condition.exists(|inner| Ok(subquery(inner).is_some())).unwrap_or(true)
}

/// As floats, different values can be equal.
fn is_exact(expression: &Expr, schema: &DFSchema) -> bool {
    expression.get_type(schema).is_ok_and(|data_type| !data_type.is_floating())
}

fn equate(one: &Value, other: &Value, is_sure: bool, relation: &mut Relation) {
    relation.depend(vec![one.variable], vec![other.variable], is_sure);
    relation.depend(vec![other.variable], vec![one.variable], is_sure);
}

fn is_constant(value: &Value, relation: &mut Relation) {
    relation.depend(Vec::new(), vec![value.variable], true);
}

fn is_there(value: &Value, relation: &mut Relation) {
    if !value.matches.is_empty() {
        relation.depend(Vec::new(), value.matches.clone(), true);
    }
    let same = relation.columns.iter_mut().filter(|column| column.variable == value.variable);
    same.for_each(|column| column.is_present = true);
}

fn columns_in(expression: &Expr, schema: &DFSchema, relation: &Relation) -> Vec<Value> {
    let indices = expression.column_refs().into_iter().filter_map(|column| schema.maybe_index_of_column(column));
    indices.filter_map(|index| relation.columns.get(index)).cloned().collect()
}

/// Whoever puts a point between two columns of one table, as with `valid_from` and `valid_to`, takes the
/// ranges not to overlap.
fn learn_ranges(condition: &Expr, schema: &DFSchema, relation: &mut Relation) {
    let mut bounds = Vec::new();
    collect_bounds(condition, &mut bounds);
    bounds.truncate(MOST_BOUNDS);
    for (start, point) in &bounds {
        for (_, end) in bounds.iter().filter(|(other, _)| other == point) {
            let [start, point, end] = [start, point, end].map(|side| columns_in(side, schema, relation));
            let rows = |values: &[Value]| -> HashSet<Variable> {
                values.iter().flat_map(|value| &value.owners).map(|owner| owner.row).collect()
            };
            if let ([first], [last]) = (start.as_slice(), end.as_slice())
                && first.variable != last.variable
                && !rows(&start).is_disjoint(&rows(&end))
                && rows(&point).is_disjoint(&rows(&start))
            {
                relation.depend(variables(&point), vec![first.variable, last.variable], false);
            }
        }
    }
}

/// Each comparison as its lesser and its greater side.
fn collect_bounds<'e>(condition: &'e Expr, bounds: &mut Vec<(&'e Expr, &'e Expr)>) {
    let bare = |side: &'e Expr| if let Expr::Cast(cast) = unaliased(side) { &*cast.expr } else { side };
    match condition {
        Expr::Between(test) if !test.negated => {
            bounds.extend([(bare(&test.low), bare(&test.expr)), (bare(&test.expr), bare(&test.high))]);
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Lt | Operator::LtEq => bounds.push((bare(left), bare(right))),
            Operator::Gt | Operator::GtEq => bounds.push((bare(right), bare(left))),
            Operator::And | Operator::Or => [left, right].into_iter().for_each(|side| collect_bounds(side, bounds)),
            _ => {}
        },
        _ => {}
    }
}
