//! Makes DataFusion's plan from a relation, with only the columns that are read.

use std::sync::Arc;

use datafusion_common::{Column, DFSchema, NullEquality, RecursionUnnestOption, Result, ScalarValue, UnnestOptions};
use datafusion_expr::utils::{can_hash, conjunction};
use datafusion_expr::{
    self as logical, BinaryExpr, Expr, ExprSchemable, Extension, JoinConstraint, JoinType, LogicalPlan,
    LogicalPlanBuilder, Operator, TableScanBuilder, binary_expr, lit,
};

use super::barrier::Barrier;
use super::columns::{Columns, Id, Ids, ids_in};
use super::guard::{Risk, case, guarded, guarded_value, risk, stages};
use super::relation::{Aggregate, JoinKind, Relation, SortKey, UnnestedList, distinct_keys};
use crate::schema::{aggregation, projection};

/// A sort that keeps only its first rows cannot spill them to disk.
const MAX_TOP_ROWS: usize = 100_000;

pub(super) struct PlanEmitter<'a> {
    pub(super) columns: &'a mut Columns,
    /// If false, a join tries every pair of rows.
    pub(super) joins_by_key: bool,
}

impl PlanEmitter<'_> {
    /// A plan with these columns, under the names in `schema`.
    pub(super) fn named(&mut self, relation: Relation, ids: &[Id], schema: &DFSchema) -> Result<LogicalPlan> {
        let named = |(id, name): (&Id, Column)| id.expr().alias_qualified(name.relation, name.name);
        project(self.emit(relation, &ids.iter().copied().collect())?, ids.iter().zip(schema.columns()).map(named))
    }

    /// A plan with the columns `needed`, and with `values` beside them.
    fn with_values(&mut self, relation: Relation, needed: &Ids, values: Vec<(Id, Expr)>) -> Result<LogicalPlan> {
        let plan = self.emit(relation, &with_read(needed, values.iter().map(|(_, value)| value)))?;
        if values.is_empty() && plan.schema().fields().len() == needed.len() {
            return Ok(plan);
        }
        let values = values.into_iter().map(|(id, value)| Ok(guarded_value(value)?.alias(id.name())));
        project(plan, needed.iter().map(|id| Ok(id.expr())).chain(values).collect::<Result<Vec<_>>>()?)
    }

    fn exactly(&mut self, relation: Relation, needed: &Ids) -> Result<LogicalPlan> {
        self.with_values(relation, needed, Vec::new())
    }

    /// A plan with at least the columns `needed`.
    fn emit(&mut self, relation: Relation, needed: &Ids) -> Result<LogicalPlan> {
        match relation {
            Relation::Unit => LogicalPlanBuilder::empty(true).build(),
            Relation::Scan { scan, columns } => {
                let stored = scan.projection.clone().unwrap_or_else(|| (0..columns.len()).collect());
                let (indices, ids): (Vec<usize>, Vec<Id>) =
                    stored.into_iter().zip(columns).filter(|(_, id)| needed.contains(id)).unzip();
                let scan = TableScanBuilder::from(*scan).with_projection(Some(indices)).build()?;
                with_ids(LogicalPlan::TableScan(scan), &ids)
            }
            Relation::Compute { input, values } => match split_needed(needed, values) {
                (passed, values) if values.is_empty() => self.emit(*input, &passed),
                (passed, values) => self.with_values(*input, &passed, values),
            },
            Relation::Filter { input, conditions } => {
                let input = self.exactly(*input, &with_read(needed, &conditions))?;
                let filter = |input, stage| logical::Filter::try_new(stage, Arc::new(input)).map(LogicalPlan::Filter);
                stages(conditions)?.into_iter().try_fold(input, filter)
            }
            Relation::Join { kind, left, right, conditions } => self.join(*left, kind, *right, conditions, needed),
            Relation::Aggregate(aggregate) => self.aggregate(aggregate, needed),
            Relation::Window { input, partition, order, functions } => {
                self.window(*input, &partition, order, functions, needed)
            }
            Relation::Limit { input, order, skip, fetch } => self.limit(*input, &order, skip, fetch, needed),
            Relation::Union { inputs, columns } => {
                let inputs = inputs.into_iter().map(|(input, own)| {
                    let pairs = columns.iter().zip(own).filter(|(united, _)| needed.contains(united));
                    let values = pairs.map(|(united, own)| (*united, own.expr())).collect();
                    self.with_values(input, &Ids::new(), values).map(Arc::new)
                });
                logical::Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?).map(LogicalPlan::Union)
            }
            Relation::Unnest { input, mut lists, options } => {
                lists.retain(|list| !list.is_positions || needed.contains(&list.element));
                self.unnest(*input, &lists, options, needed)
            }
            Relation::Step { input, node, expressions } => {
                let input = self.exactly(*input, &with_read(needed, &expressions))?;
                let node = node.node.with_exprs_and_inputs(expressions, vec![input])?;
                Ok(LogicalPlan::Extension(Extension { node }))
            }
            Relation::Opaque { node, inputs, columns } => {
                let inputs = inputs.into_iter().zip(node.inputs());
                let inputs = inputs.map(|((input, ids), original)| self.named(input, &ids, original.schema()));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                with_ids(if inputs.is_empty() { *node } else { node.with_new_exprs(Vec::new(), inputs)? }, &columns)
            }
        }
    }

    fn join(
        &mut self,
        left: Relation,
        kind: JoinKind,
        mut right: Relation,
        mut conditions: Vec<Expr>,
        needed: &Ids,
    ) -> Result<LogicalPlan> {
        let join_type = match kind {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
            JoinKind::Mark(_) => JoinType::LeftMark,
            // A join holds its left side in memory.
            JoinKind::Scalar => return self.join(right, JoinKind::Inner, left, conditions, needed),
        };
        if conditions.is_empty() && matches!(kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_)) {
            right = Relation::Limit { input: Box::new(right), order: Vec::new(), skip: 0, fetch: Some(1) };
        }
        let sides = [left.columns(), right.columns()];
        // A join has one setting for whether null matches null, so its keys are all of one kind.
        let (mut keys, mut null_equality) = (Vec::new(), NullEquality::NullEqualsNothing);
        if self.joins_by_key {
            keys = self.take_keys(&mut conditions, Operator::Eq, &sides);
            if keys.is_empty() {
                keys = self.take_keys(&mut conditions, Operator::IsNotDistinctFrom, &sides);
                null_equality = NullEquality::NullEqualsNull;
            }
        }
        let read = with_read(needed, &conditions);
        let (left_keys, right_keys) = keys.into_iter().unzip();
        let left_keys = self.guard_keys(left_keys, &conditions, &sides[0])?;
        let right_keys = self.guard_keys(right_keys, &conditions, &sides[1])?;
        let (left, left_keys) = self.join_input(left, &read & &sides[0], left_keys)?;
        let (right, right_keys) = self.join_input(right, &read & &sides[1], right_keys)?;
        let on: Vec<(Expr, Expr)> = left_keys.into_iter().zip(right_keys).collect();
        let mut filter = conjunction(conditions).map(guarded).transpose()?;
        // A sort-merge join fails if its filter reads no column (apache/datafusion#26010). So the filter also compares
        // the keys, which is true for every match.
        if let Some((key, other)) = on.first() {
            let matches = binary_expr(key.clone(), Operator::IsNotDistinctFrom, other.clone());
            filter = filter.map(|own| if own.any_column_refs() { own } else { matches.and(own) });
        }
        let join =
            logical::Join::try_new(left, right, on, filter, join_type, JoinConstraint::On, null_equality, false)?;
        let JoinKind::Mark(mark) = kind else { return Ok(LogicalPlan::Join(join)) };
        let marked = join.schema.columns().pop().map(|last| Expr::Column(last).alias(mark.name()));
        project(LogicalPlan::Join(join), (needed & &sides[0]).into_iter().map(Id::expr).chain(marked))
    }

    /// Removes the conditions that compare a value of each side with `wanted`, and returns those values, left first.
    fn take_keys(&self, conditions: &mut Vec<Expr>, wanted: Operator, sides: &[Ids; 2]) -> Vec<(Expr, Expr)> {
        let mut keys = Vec::new();
        conditions.retain(|condition| {
            let key = join_key(condition, wanted, &sides[0], &sides[1]).filter(|(left, right)| {
                let types = left.get_type(self.columns).ok().zip(right.get_type(self.columns).ok());
                types.is_some_and(|(left, right)| {
                    left == right && can_hash(&left) && !left.is_nested() && !left.is_null()
                })
            });
            keys.extend(key.map(|(left, right)| (left.clone(), right.clone())));
            key.is_none()
        });
        keys
    }

    /// A key that can fail is computed only for the rows that meet the join's other conditions on its side.
    fn guard_keys(&self, keys: Vec<Expr>, conditions: &[Expr], side: &Ids) -> Result<Vec<Expr>> {
        let own = conditions.iter().filter(|part| ids_in(part).is_subset(side) && !part.is_volatile());
        let Some(guard) = conjunction(own.cloned()) else { return Ok(keys) };
        let guard_key = |key: Expr| {
            let null = lit(ScalarValue::try_new_null(&key.get_type(self.columns)?)?);
            Ok(if risk(&key) == Risk::None { key } else { case(vec![(guard.clone(), key)], null) })
        };
        keys.into_iter().map(guard_key).collect()
    }

    /// One side of a join, with a column of its own for each key.
    fn join_input(
        &mut self,
        side: Relation,
        mut needed: Ids,
        keys: Vec<Expr>,
    ) -> Result<(Arc<LogicalPlan>, Vec<Expr>)> {
        let (mut values, mut ids) = (Vec::new(), Vec::new());
        for key in keys {
            // If one column is used as two keys, DataFusion counts it once when it partitions the rows. The test is
            // `tests/python/differential`.
            match Id::of(&key).filter(|id| !ids.contains(id)) {
                Some(id) => {
                    needed.insert(id);
                    ids.push(id);
                }
                None => {
                    let id = self.columns.add_for(&key)?;
                    values.push((id, key));
                    ids.push(id);
                }
            }
        }
        Ok((Barrier::over(self.with_values(side, &needed, values)?), ids.into_iter().map(Id::expr).collect()))
    }

    fn aggregate(&mut self, aggregate: Aggregate, needed: &Ids) -> Result<LogicalPlan> {
        let is_global = aggregate.is_global();
        let Aggregate { input, keys, sets, functions } = aggregate;
        let (_, functions) = split_needed(needed, functions);
        if is_global && functions.is_empty() {
            return self.emit(Relation::Unit, needed);
        }
        let read = with_read(&Ids::new(), functions.iter().map(|(_, function)| function));
        let input = self.with_values(*input, &read, keys.iter().map(|(key, own)| (*key, own.expr())).collect())?;
        let groups = match &sets {
            Some((sets, _)) => vec![sets.clone()],
            None => keys.iter().map(|(key, _)| key.expr()).collect(),
        };
        let calls = functions.iter().map(|(id, function)| function.clone().alias(id.name())).collect();
        let plan = aggregation(Barrier::over(input), groups, calls)?;
        let Some((_, set)) = sets else { return Ok(plan) };
        let results = keys.iter().map(|(id, _)| id).chain(functions.iter().map(|(id, _)| id)).map(|id| id.expr());
        let number = Expr::Column(Column::new_unqualified(logical::Aggregate::INTERNAL_GROUPING_ID));
        project(plan, results.chain([number.alias(set.name())]))
    }

    fn window(
        &mut self,
        input: Relation,
        partition: &[Id],
        order: Vec<SortKey>,
        functions: Vec<(Id, Expr)>,
        needed: &Ids,
    ) -> Result<LogicalPlan> {
        let (passed, mut functions) = split_needed(needed, functions);
        if functions.is_empty() {
            return self.emit(input, &passed);
        }
        let partition = distinct_keys(partition.iter().copied().map(SortKey::ascending));
        let order = distinct_keys(partition.iter().copied().chain(order));
        let partition: Vec<Expr> = partition.iter().map(|key| key.id.expr()).collect();
        for (_, function) in &mut functions {
            if let Expr::WindowFunction(call) = function {
                call.params.partition_by.clone_from(&partition);
            }
        }
        let mut read = with_read(&passed, functions.iter().map(|(_, function)| function));
        read.extend(order.iter().map(|key| key.id));
        let input = Barrier::sorted(self.exactly(input, &read)?, partition, order.iter().map(SortKey::expr).collect());
        let calls = functions.into_iter().map(|(id, function)| function.alias(id.name())).collect();
        logical::Window::try_new(calls, input).map(LogicalPlan::Window)
    }

    fn limit(
        &mut self,
        input: Relation,
        order: &[SortKey],
        skip: usize,
        fetch: Option<usize>,
        needed: &Ids,
    ) -> Result<LogicalPlan> {
        let read = needed.iter().copied().chain(order.iter().map(|key| key.id)).collect();
        let mut plan = Barrier::over(self.exactly(input, &read)?);
        if !order.is_empty() && fetch != Some(0) {
            let top = fetch.map(|fetch| fetch.saturating_add(skip)).filter(|rows| *rows <= MAX_TOP_ROWS);
            let expr = order.iter().map(SortKey::expr).collect();
            plan = Arc::new(LogicalPlan::Sort(logical::Sort { expr, input: plan, fetch: top }));
        }
        let plan = LogicalPlanBuilder::from(plan);
        if skip == 0 && fetch.is_none() { plan.build() } else { plan.limit(skip, fetch)?.build() }
    }

    fn unnest(
        &mut self,
        input: Relation,
        lists: &[UnnestedList],
        mut options: UnnestOptions,
        needed: &Ids,
    ) -> Result<LogicalPlan> {
        let (passed, _) = split_needed(needed, lists.iter().map(|list| (list.element, ())).collect());
        let copies = lists.iter().map(|list| (list.element, list.list.expr())).collect();
        let recursion = |list: &UnnestedList| RecursionUnnestOption {
            input_column: list.element.column(),
            output_column: list.element.column(),
            depth: list.depth,
        };
        options.recursions = lists.iter().map(recursion).collect();
        let input = Barrier::over(self.with_values(input, &passed, copies)?);
        let unnested = lists.iter().map(|list| list.element.column()).collect();
        logical::Unnest::try_new(input, unnested, options).map(LogicalPlan::Unnest)
    }
}

/// The operands of a comparison by `wanted`, if one reads only the left side and one only the right. Left is first.
pub(crate) fn join_key<'a>(
    condition: &'a Expr,
    wanted: Operator,
    left_side: &Ids,
    right_side: &Ids,
) -> Option<(&'a Expr, &'a Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let is_of = |operand: &Expr, side: &Ids| operand.any_column_refs() && ids_in(operand).is_subset(side);
    let mut pairs = [(&**left, &**right), (right, left)].into_iter().filter(|_| *op == wanted);
    pairs.find(|(one, other)| is_of(one, left_side) && is_of(other, right_side))
}

/// Splits `needed` for a relation that adds the columns `added`: those that its input must provide, and the needed
/// added ones.
fn split_needed<T>(needed: &Ids, mut added: Vec<(Id, T)>) -> (Ids, Vec<(Id, T)>) {
    let mut passed = needed.clone();
    added.retain(|(id, _)| passed.remove(id));
    (passed, added)
}

fn with_read<'a>(needed: &Ids, expressions: impl IntoIterator<Item = &'a Expr>) -> Ids {
    needed.iter().copied().chain(expressions.into_iter().flat_map(ids_in)).collect()
}

fn with_ids(plan: LogicalPlan, ids: &[Id]) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    project(plan, columns.into_iter().zip(ids).map(|(column, id)| Expr::Column(column).alias(id.name())))
}

fn project(plan: LogicalPlan, columns: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    projection(columns.into_iter().collect(), Arc::new(plan))
}
