//! Turns a subquery that reads the columns of an outer row into a relation that can be joined.
//!
//! Usually the conditions on outer columns can be lifted out, to become the join's conditions. Where they cannot, the
//! subquery is computed for each distinct combination of those columns, which is called the domain. That is the method
//! of Neumann and Kemper, "Unnesting Arbitrary Queries" (2015). DataFusion's own rules for this have many bugs, which
//! `tests/python/engine_reports/subqueries.sql` lists.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue, not_impl_err};
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};
use datafusion_functions_window::row_number::row_number_udwf;

use super::columns::{Columns, Id, Ids, ids_in, renaming, substitute};
use super::guard::case;
use super::relation::{Aggregate, GroupKeys, JoinKind, Relation, SortKey};

/// A relation that reads no outer column, and the conditions that pick its rows for an outer row.
type Detached = (Relation, Vec<Expr>);

/// Like `Detached`, with the columns by which those conditions select rows.
type DetachedByKey = (Relation, Vec<Id>, Vec<Expr>);

pub(super) struct Decorrelator<'a> {
    columns: &'a mut Columns,
    /// The outer query's rows, or a superset of them.
    source: &'a Relation,
    outer: Ids,
}

impl<'a> Decorrelator<'a> {
    pub(super) fn new(source: &'a Relation, columns: &'a mut Columns) -> Self {
        Decorrelator { columns, source, outer: source.columns() }
    }

    /// Joins each row of `left` with the rows that `right` has for it.
    pub(super) fn join(&mut self, left: Relation, kind: JoinKind, right: Relation, on: Vec<Expr>) -> Result<Relation> {
        if kind == JoinKind::Inner {
            return Ok(self.apply(left, right)?.filter(on));
        }
        let (right, conditions) = self.detach(right)?;
        Ok(left.join(kind, right, [conditions, on].concat()))
    }

    /// An inner join. The row-wise operators at the top of `right` are moved above the join.
    fn apply(&mut self, left: Relation, right: Relation) -> Result<Relation> {
        match right {
            Relation::Unit => Ok(left),
            _ if !self.is_correlated(&right) => {
                let kind = if right.has_one_row() { JoinKind::Scalar } else { JoinKind::Inner };
                Ok(left.join(kind, right, Vec::new()))
            }
            Relation::Compute { .. } | Relation::Filter { .. } | Relation::Unnest { .. } => {
                let mut left = Some(left);
                right.map_inputs(|input| self.apply(left.take().unwrap_or_default(), input))
            }
            Relation::Aggregate(Aggregate { input, functions, .. }) if right.has_one_row() => {
                let (input, keys, conditions) = match self.lift_as_keys((*input).clone())? {
                    Some(lifted) => lifted,
                    None => {
                        let read = Vec::from_iter(input.reads(&self.outer));
                        let (input, copies) = self.for_domain(*input, &read)?;
                        (input, copies.clone(), all_same(&read, &copies))
                    }
                };
                self.join_totals(left, input, &keys, conditions, functions)
            }
            _ => {
                let (right, conditions) = self.detach(right)?;
                Ok(left.join(JoinKind::Inner, right, conditions))
            }
        }
    }

    fn detach(&mut self, relation: Relation) -> Result<Detached> {
        if let Some(lifted) = self.lift(relation.clone())? {
            return Ok(lifted);
        }
        let read = Vec::from_iter(relation.reads(&self.outer));
        let (relation, copies) = self.for_domain(relation, &read)?;
        Ok((relation, all_same(&read, &copies)))
    }

    fn is_correlated(&self, relation: &Relation) -> bool {
        !relation.reads(&self.outer).is_empty()
    }

    fn reads_outer(&self, expression: &Expr) -> bool {
        !ids_in(expression).is_disjoint(&self.outer)
    }

    /// Lifts out the conditions on outer columns, if nothing else reads those columns and no operator blocks the move.
    fn lift(&mut self, relation: Relation) -> Result<Option<Detached>> {
        if !self.is_correlated(&relation) {
            return Ok(Some((relation, Vec::new())));
        }
        Ok(match relation {
            Relation::Filter { input, conditions } => self.lift(*input)?.map(|(input, lifted)| {
                let (outer, own): (Vec<_>, _) = conditions.into_iter().partition(|part| self.reads_outer(part));
                (input.filter(own), [lifted, outer].concat())
            }),
            Relation::Compute { input, values } if !values.iter().any(|(_, value)| self.reads_outer(value)) => {
                self.lift(*input)?.map(|(input, lifted)| (input.compute(values), lifted))
            }
            Relation::Unnest { input, lists, options } => self
                .lift(*input)?
                .map(|(input, lifted)| (Relation::Unnest { input: Box::new(input), lists, options }, lifted)),
            Relation::Join { kind: JoinKind::Inner, left, right, conditions } => {
                self.lift(*left)?.zip(self.lift(*right)?).map(|((left, from_left), (right, from_right))| {
                    let (outer, own): (Vec<_>, _) = conditions.into_iter().partition(|part| self.reads_outer(part));
                    (left.join(JoinKind::Inner, right, own), [from_left, from_right, outer].concat())
                })
            }
            Relation::Join { kind, left, right, conditions }
                if !matches!(kind, JoinKind::Right | JoinKind::Full)
                    && !self.is_correlated(&right)
                    && !conditions.iter().any(|part| self.reads_outer(part)) =>
            {
                self.lift(*left)?.map(|(left, lifted)| (left.join(kind, *right, conditions), lifted))
            }
            Relation::Aggregate(Aggregate { input, keys, sets: None, functions }) if !keys.is_empty() => {
                let Some((input, added, conditions)) = self.lift_as_keys(*input)? else { return Ok(None) };
                let (added, conditions) = self.group_keys(&added, conditions)?;
                Some((input.aggregate([keys, added].concat(), functions), conditions))
            }
            Relation::Window { input, partition, order, functions } => self
                .lift_as_keys(*input)?
                .map(|(input, keys, lifted)| (window(input, [keys, partition].concat(), order, functions), lifted)),
            Relation::Limit { input, order, skip, fetch } => self
                .lift_as_keys(*input)?
                .map(|(input, keys, lifted)| (limit_each(input, keys, order, (skip, fetch), self.columns), lifted)),
            _ => None,
        })
    }

    /// Like `lift`, if an outer row selects either all or none of the rows that agree on some columns. Also returns
    /// those columns.
    fn lift_as_keys(&mut self, relation: Relation) -> Result<Option<DetachedByKey>> {
        let Some((relation, lifted)) = self.lift(relation)? else { return Ok(None) };
        let own = relation.columns();
        let is_outer = |part: &Expr| ids_in(part).is_disjoint(&own);
        let (mut values, mut keys, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
        for condition in lifted {
            if is_outer(&condition) {
                conditions.push(condition);
                continue;
            }
            let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) =
                condition
            else {
                return Ok(None);
            };
            let (outer, inner) = if is_outer(&left) { (*left, *right) } else { (*right, *left) };
            if !is_outer(&outer) || self.reads_outer(&inner) {
                return Ok(None);
            }
            let key = self.columns.add_for(&inner)?;
            values.push((key, inner));
            keys.push(key);
            conditions.push(binary_expr(outer, op, key.expr()));
        }
        Ok(Some((relation.compute(values), keys, conditions)))
    }

    /// Makes an aggregate's keys of these columns, and rewrites conditions on them for its result.
    fn group_keys(&mut self, keys: &[Id], conditions: Vec<Expr>) -> Result<(GroupKeys, Vec<Expr>)> {
        let keys: GroupKeys = keys.iter().map(|&key| (self.columns.add_like(key), key)).collect();
        let renamed = renaming(keys.iter().map(|&(result, input)| (input, result)));
        Ok((keys, conditions.into_iter().map(|part| substitute(part, &renamed)).collect::<Result<_>>()?))
    }

    /// Adds aggregates to each row of `left`. A row without a group gets the aggregates of no rows, such as a count of
    /// 0.
    fn join_totals(
        &mut self,
        left: Relation,
        input: Relation,
        keys: &[Id],
        conditions: Vec<Expr>,
        mut functions: Vec<(Id, Expr)>,
    ) -> Result<Relation> {
        let (keys, conditions) = self.group_keys(keys, conditions)?;
        let mut filled = Vec::new();
        for (id, function) in &mut functions {
            let Expr::AggregateFunction(call) = function else { continue };
            let empty = call.func.default_value(self.columns.type_of(*id))?;
            if !empty.is_null() {
                let (result, total) = (*id, self.columns.add_like(*id));
                filled.push((result, case(vec![(total.expr().is_null(), lit(empty))], total.expr())));
                *id = total;
            }
        }
        Ok(left.join(JoinKind::Left, input.aggregate(keys, functions), conditions).compute(filled))
    }

    /// The distinct combinations of the outer columns `read`, under new ids.
    fn domain(&mut self, read: &[Id]) -> Result<(Relation, Vec<Id>)> {
        let copies: Vec<Id> = read.iter().map(|&id| self.columns.add_domain_key(id)).collect();
        let keys = copies.iter().copied().zip(read.iter().copied()).collect();
        Ok((self.source.copy()?.aggregate(keys, Vec::new()), copies))
    }

    /// The relation's rows for every row of the domain, and the columns that hold that row.
    fn for_domain(&mut self, relation: Relation, read: &[Id]) -> Result<(Relation, Vec<Id>)> {
        if !self.is_correlated(&relation) {
            let (domain, copies) = self.domain(read)?;
            return Ok((domain.join(JoinKind::Inner, relation, Vec::new()), copies));
        }
        match relation {
            Relation::Compute { .. } | Relation::Filter { .. } | Relation::Unnest { .. } => {
                let mut copies = Vec::new();
                let relation = relation.map_inputs(|input| {
                    let (input, own) = self.for_domain(input, read)?;
                    copies = own;
                    Ok(input)
                })?;
                Ok((reading_copies(relation, read, &copies)?, copies))
            }
            Relation::Join { kind, left, right, conditions } => {
                self.join_for_domain(*left, kind, *right, conditions, read)
            }
            Relation::Aggregate(Aggregate { input, keys, sets: None, functions }) => {
                let (input, copies) = self.for_domain(*input, read)?;
                if keys.is_empty() {
                    let (domain, all) = self.domain(read)?;
                    return Ok((self.join_totals(domain, input, &copies, all_same(&all, &copies), functions)?, all));
                }
                let (added, _) = self.group_keys(&copies, Vec::new())?;
                let copies = added.iter().map(|(result, _)| *result).collect();
                Ok((input.aggregate([keys, added].concat(), functions), copies))
            }
            Relation::Window { input, partition, order, functions } => {
                let (input, copies) = self.for_domain(*input, read)?;
                Ok((window(input, [copies.clone(), partition].concat(), order, functions), copies))
            }
            Relation::Limit { input, order, skip, fetch } => {
                let (input, copies) = self.for_domain(*input, read)?;
                Ok((limit_each(input, copies.clone(), order, (skip, fetch), self.columns), copies))
            }
            Relation::Union { inputs, columns } => {
                let copies: Vec<Id> = read.iter().map(|&id| self.columns.add_like(id)).collect();
                let inputs = inputs.into_iter().map(|(input, own)| {
                    self.for_domain(input, read).map(|(input, added)| (input, [own, added].concat()))
                });
                let inputs = inputs.collect::<Result<_>>()?;
                Ok((Relation::Union { inputs, columns: [columns, copies.clone()].concat() }, copies))
            }
            Relation::Aggregate(_) => not_impl_err!("grouping sets over rows that depend on an outer query"),
            Relation::Unit | Relation::Scan { .. } | Relation::Step { .. } | Relation::Opaque { .. } => {
                not_impl_err!("a recursive query that reads a column of an outer query")
            }
        }
    }

    fn join_for_domain(
        &mut self,
        left: Relation,
        mut kind: JoinKind,
        right: Relation,
        mut conditions: Vec<Expr>,
        read: &[Id],
    ) -> Result<(Relation, Vec<Id>)> {
        let (mut merged, keeps_right) = (Vec::new(), matches!(kind, JoinKind::Right | JoinKind::Full));
        let (left, right, left_copies, mut copies) = if !keeps_right && !self.is_correlated(&right) {
            let (left, copies) = self.for_domain(left, read)?;
            (left, right, copies.clone(), copies)
        } else if matches!(kind, JoinKind::Inner | JoinKind::Right) && !self.is_correlated(&left) {
            let (right, copies) = self.for_domain(right, read)?;
            (left, right, copies.clone(), copies)
        } else {
            let ((left, left_copies), (right, right_copies)) =
                (self.for_domain(left, read)?, self.for_domain(right, read)?);
            conditions.extend(all_same(&left_copies, &right_copies));
            if kind == JoinKind::Scalar {
                kind = JoinKind::Inner;
            }
            for (one, other) in left_copies.iter().zip(&right_copies).filter(|_| kind == JoinKind::Full) {
                let either = case(vec![(one.expr().is_null(), other.expr())], one.expr());
                merged.push((self.columns.add_like(*one), either));
            }
            let kept = if kind == JoinKind::Right { right_copies } else { left_copies.clone() };
            (left, right, left_copies, kept)
        };
        if !merged.is_empty() {
            copies = merged.iter().map(|(id, _)| *id).collect();
        }
        Ok((reading_copies(left.join(kind, right, conditions), read, &left_copies)?.compute(merged), copies))
    }
}

fn reading_copies(relation: Relation, read: &[Id], copies: &[Id]) -> Result<Relation> {
    let renamed: HashMap<Id, Expr> = renaming(read.iter().copied().zip(copies.iter().copied()));
    relation.map_expressions(|expression| substitute(expression, &renamed))
}

/// Null matches null here, since a subquery also has rows for an outer column that is null.
fn all_same(left: &[Id], right: &[Id]) -> Vec<Expr> {
    left.iter()
        .zip(right)
        .map(|(one, other)| binary_expr(one.expr(), Operator::IsNotDistinctFrom, other.expr()))
        .collect()
}

fn window(input: Relation, partition: Vec<Id>, order: Vec<SortKey>, functions: Vec<(Id, Expr)>) -> Relation {
    Relation::Window { input: Box::new(input), partition, order, functions }
}

/// Skips and fetches rows within each partition.
pub(super) fn limit_each(
    input: Relation,
    partition: Vec<Id>,
    order: Vec<SortKey>,
    (skip, fetch): (usize, Option<usize>),
    columns: &mut Columns,
) -> Relation {
    let number = columns.add(&DataType::UInt64);
    let count = |rows: usize| lit(ScalarValue::UInt64(Some(rows as u64)));
    let after_skipped = (skip > 0).then(|| number.expr().gt(count(skip)));
    let within_fetch = fetch.map(|fetch| number.expr().lt_eq(count(skip.saturating_add(fetch))));
    let function = Expr::from(WindowFunction::new(row_number_udwf(), Vec::new()));
    window(input, partition, order, vec![(number, function)])
        .filter(after_skipped.into_iter().chain(within_fetch).collect())
}
