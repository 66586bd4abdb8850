//! Plans a rule for a trace in either direction.

use std::collections::HashMap;

use arrow::datatypes::{Field, Schema};
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, DataFusionError, Result};
use datafusion_expr::{Expr, LogicalPlan};
use elt_plan::{Pipeline, Rule};

use super::engine::{Keys, ROW_NUMBER, TraceEngine};
use super::links::{Numbered, Tracer};
use super::operator::{Part, Steps};
use crate::executable::{Executable, Goal, optimised};
use crate::logical_plan::lower_steps;
use crate::optimiser::{self, Id, Ids, JoinKind, Optimised, Relation, ids_in, is_movable};
use crate::refresh::{Queries, Restriction, join_keys, union_of};
use crate::sql::{Scope, analyse};

/// One rule, or one of its slices.
pub struct RuleTrace<'a> {
    pub rule: &'a Rule,
    pub slice: Option<i64>,
    pub pipeline: &'a Pipeline,
    pub scope: Scope<'a>,
    /// The columns of the result to compute. Those that it does not have are left out.
    pub columns: &'a [String],
}

/// Rows whose last column is `ROW_NUMBER`.
pub enum Derived<Rows> {
    /// Rows of the rule's result.
    Rows(Rows),
    /// The result cannot be computed. This one row stands for all of it, and is linked to all that may go into it.
    Unknown(Rows),
}

type Results = Vec<(String, Id)>;

impl RuleTrace<'_> {
    /// The rows of the result that have these keys, and maybe others.
    pub fn backward<Engine: TraceEngine>(
        &self,
        keys: Keys<Engine::Rows>,
        engine: &mut Engine,
    ) -> Result<Option<Derived<Engine::Rows>>> {
        let (mut tracer, part, results) = self.plan(engine, false)?;
        let id = |name: &String| results.iter().find(|(own, _)| own == name).map(|(_, id)| id.expr());
        let values = keys.columns.iter().filter_map(|(index, name)| Some((*index, id(name)?))).collect();
        let mut restriction = Restriction { keys: keys.rows, values };
        if tracer.steps.unknown_in(&part.relation).is_some() {
            restriction = restriction.within(&Ids::new(), &HashMap::new())?;
        }
        derive(&mut tracer, part, &results, &|tracer, part, needed| tracer.trace(part, needed, &restriction).map(Some))
    }

    /// The rows of the result that are made from the rows which the engine follows.
    pub fn forward<Engine: TraceEngine>(&self, engine: &mut Engine) -> Result<Option<Derived<Engine::Rows>>> {
        let (mut tracer, part, results) = self.plan(engine, true)?;
        derive(&mut tracer, part, &results, &|tracer, part, needed| tracer.follow(part, needed))
    }

    /// With `as_written`, conditions stay where the query has them, if every join then has a key. Moving one below a
    /// join would turn the other side's filtered rows into unmatched ones.
    fn plan<'e, Engine: TraceEngine>(
        &'e self,
        engine: &'e mut Engine,
        as_written: bool,
    ) -> Result<(Tracer<'e, Engine>, Part, Results)> {
        let mut of_nodes = Vec::new();
        let plan = lower_steps(self.rule, &self.scope, self.slice, |step, plan| of_nodes.resize(own_nodes(plan), step));
        let plan = analyse(plan.map_err(|error| DataFusionError::Plan(error.to_string()))?)?;
        let written = as_written.then(|| with_join_conditions(optimised(&plan, self.pipeline, Goal::Reference)?));
        let Optimised { relation, results, columns } = match written.transpose()?.flatten() {
            Some(written) => written,
            None => optimised(&plan, self.pipeline, Goal::Store)?,
        };
        let results = plan.schema().fields().iter().map(|field| field.name().clone()).zip(results);
        let results = results.filter(|(name, _)| self.columns.contains(name)).collect();
        let (queries, steps) = (Queries { engine, columns }, Steps { rule: self.rule, of_nodes });
        Ok((Tracer { queries, steps, slice: self.slice }, Part { relation, step: 0 }, results))
    }
}

/// Computes the rows of a relation that holds no unknown node.
type Compute<'f, Engine, Rows> = &'f dyn Fn(&mut Tracer<'_, Engine>, Part, &Ids) -> Result<Option<Numbered<Rows>>>;

fn derive<Engine: TraceEngine>(
    tracer: &mut Tracer<Engine>,
    part: Part,
    results: &Results,
    compute: Compute<Engine, Engine::Rows>,
) -> Result<Option<Derived<Engine::Rows>>> {
    let needed: Ids = results.iter().map(|(_, id)| *id).collect();
    let Some(step) = tracer.steps.unknown_in(&part.relation) else {
        let Some(rows) = compute(tracer, part, &needed)? else { return Ok(None) };
        return named(tracer, rows, results).map(|rows| Some(Derived::Rows(rows)));
    };
    let (mut pending, mut known) = (vec![(part, needed)], Vec::new());
    while let Some((part, needed)) = pending.pop() {
        if tracer.steps.unknown_in(&part.relation).is_none() {
            known.extend(compute(tracer, part, &needed)?);
            continue;
        }
        let operator = tracer.steps.operator(part, &needed)?;
        pending.extend(operator.inputs.into_iter().zip(operator.needs));
    }
    let Some(first) = known.first().map(|rows| rows.number) else { return Ok(None) };
    let number = tracer.queries.columns.add_like(first);
    let parts = known.into_iter().map(|rows| rows.relation.compute(vec![(number, rows.number.expr())]));
    let all = Numbered { relation: union_of(parts, &[number]).unwrap_or_default(), number, held: None };
    let one = tracer.groups(all, &Ids::new())?;
    tracer.queries.engine.note_superset(step);
    named(tracer, one, &Vec::new()).map(|rows| Some(Derived::Unknown(rows)))
}

fn named<Engine: TraceEngine>(
    tracer: &mut Tracer<Engine>,
    rows: Numbered<Engine::Rows>,
    results: &Results,
) -> Result<Engine::Rows> {
    let Queries { engine, columns } = &mut tracer.queries;
    let all = results.iter().map(|(name, id)| (name.as_str(), *id)).chain([(ROW_NUMBER, rows.number)]);
    let (fields, ids): (Vec<Field>, Vec<Id>) =
        all.map(|(name, id)| (Field::new(name, columns.type_of(id).clone(), true), id)).unzip();
    let plan = optimiser::finish(rows.relation, (&ids, &DFSchema::try_from(Schema::new(fields))?), columns, true)?;
    engine.collect(&Executable::new(plan))
}

fn own_nodes(plan: &LogicalPlan) -> usize {
    let mut count = 0;
    let _ = plan.apply(|node| {
        count += usize::from(matches!(node, LogicalPlan::Extension(_)));
        Ok(TreeNodeRecursion::Continue)
    });
    count
}

/// Before optimisation, an inner join's `on` is a filter above it. This moves the comparisons of the two sides into the
/// join. `None` if a join is left without a key.
fn with_join_conditions(query: Optimised) -> Result<Option<Optimised>> {
    fn moved(relation: Relation) -> Result<Relation> {
        let (mut input, mut conditions) = match relation.map_inputs(moved)? {
            Relation::Filter { input, conditions } => (*input, conditions),
            other => return Ok(other),
        };
        if let Relation::Join { kind: JoinKind::Inner, left, right, conditions: on } = &mut input
            && on.is_empty()
        {
            let sides = [left.columns(), right.columns()];
            let reads_both = |part: &Expr| sides.iter().all(|side| !ids_in(part).is_disjoint(side));
            on.extend(conditions.extract_if(.., |part| reads_both(part) && is_movable(part)));
        }
        Ok(input.filter(conditions))
    }
    let Optimised { relation, results, columns } = query;
    let (relation, mut has_keys) = (moved(relation)?, true);
    relation.walk(&mut |part| {
        if let Relation::Join { kind: JoinKind::Inner, left, right, conditions } = part {
            has_keys &= !join_keys(conditions, [&left.columns(), &right.columns()], &columns).is_empty();
        }
    });
    Ok(has_keys.then_some(Optimised { relation, results, columns }))
}
