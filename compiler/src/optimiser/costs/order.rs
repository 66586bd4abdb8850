//! Orders inner joins greedily, with the smallest result first, and tells every join how large its sides are.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_expr::{Expr, Extension};
use elt_plan::Pipeline;

use super::estimate::{Estimate, Pairing};
use super::source::rows_of;
use crate::optimiser::barrier::Barrier;
use crate::optimiser::columns::{Ids, ids_in};
use crate::optimiser::guard::is_harmless;
use crate::optimiser::relation::{JoinKind, Relation};

/// Each step compares every pair of inputs.
const MAX_ORDERED_INPUTS: usize = 20;
/// A join that covers no key may multiply rows, so its estimate counts this many times.
const UNKEYED_PENALTY: f64 = 4.0;

pub(crate) fn order_joins(relation: Relation, pipeline: &Pipeline) -> Result<Relation> {
    Ok(ordered(relation, pipeline)?.0)
}

/// An input of a join, or several that are joined already.
struct Part {
    relation: Relation,
    columns: Ids,
    estimate: Estimate,
}

fn ordered(relation: Relation, pipeline: &Pipeline) -> Result<(Relation, Option<Estimate>)> {
    let mut leaves = Vec::new();
    find_leaves(&relation, &mut leaves);
    if (3..=MAX_ORDERED_INPUTS).contains(&leaves.len())
        && leaves.iter().all(|leaf| is_estimated(leaf) && !can_fail(leaf))
    {
        let (mut inputs, mut conditions, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        flatten(relation, &mut inputs, &mut conditions);
        for input in inputs {
            let (relation, estimate) = ordered(input, pipeline)?;
            parts.push(Part { columns: relation.columns(), relation, estimate: estimate.unwrap_or_default() });
        }
        return Ok(join_all(parts, conditions));
    }
    let mut estimates = Vec::new();
    let mut relation = relation.map_inputs(|input| {
        let (input, estimate) = ordered(input, pipeline)?;
        estimates.push(estimate);
        Ok(input)
    })?;
    let Some(estimates) = estimates.into_iter().collect::<Option<Vec<_>>>() else { return Ok((relation, None)) };
    if let (Relation::Join { left, right, .. }, [left_size, right_size]) = (&mut relation, &estimates[..]) {
        **left = with_estimate(std::mem::take(left), left_size);
        **right = with_estimate(std::mem::take(right), right_size);
    }
    let estimate = Estimate::of(&relation, estimates, pipeline);
    Ok((relation, estimate))
}

fn is_estimated(relation: &Relation) -> bool {
    match relation {
        Relation::Scan { scan, .. } => rows_of(scan).is_some(),
        Relation::Opaque { .. } => false,
        other => other.inputs().into_iter().all(is_estimated),
    }
}

/// A join with an empty build side does not run its other side, so the order decides whether such an input runs at all.
fn can_fail(relation: &Relation) -> bool {
    !relation.expressions().into_iter().all(is_harmless) || relation.inputs().into_iter().any(can_fail)
}

/// In another order, a condition is tested on other pairs of rows. So a join with one that can fail stays as it is.
fn is_reorderable(relation: &Relation) -> bool {
    matches!(relation, Relation::Join { kind: JoinKind::Inner, conditions, .. } if conditions.iter().all(is_harmless))
}

fn find_leaves<'a>(relation: &'a Relation, leaves: &mut Vec<&'a Relation>) {
    match is_reorderable(relation) {
        true => relation.inputs().into_iter().for_each(|input| find_leaves(input, leaves)),
        false => leaves.push(relation),
    }
}

fn flatten(relation: Relation, inputs: &mut Vec<Relation>, all: &mut Vec<Expr>) {
    match (is_reorderable(&relation), relation) {
        (true, Relation::Join { left, right, conditions, .. }) => {
            flatten(*left, inputs, all);
            flatten(*right, inputs, all);
            all.extend(conditions);
        }
        (_, other) => inputs.push(other),
    }
}

fn join_all(mut parts: Vec<Part>, mut conditions: Vec<Expr>) -> (Relation, Option<Estimate>) {
    while parts.len() > 1 {
        let (first, second) = next_pair(&parts, &conditions);
        let (right, left) = (parts.remove(second), parts.remove(first));
        let pairing = Pairing::of(&conditions, &left.columns, &right.columns);
        let (columns, estimate) = (&left.columns | &right.columns, pairing.inner_join(&left.estimate, &right.estimate));
        let on = conditions.extract_if(.., |part| parts.is_empty() || ids_in(part).is_subset(&columns)).collect();
        let [left, right] = [left, right].map(|side| with_estimate(side.relation, &side.estimate));
        parts.insert(first, Part { relation: left.join(JoinKind::Inner, right, on), columns, estimate });
    }
    parts.pop().map(|whole| (whole.relation, Some(whole.estimate))).unwrap_or_default()
}

/// The indices of the two parts to join next, the lower one first. Only a join on a key has an estimate that can be
/// trusted. Any other is made only in the order that was written.
fn next_pair(parts: &[Part], conditions: &[Expr]) -> (usize, usize) {
    let mut best: Option<(f64, (usize, usize))> = None;
    for (first, left) in parts.iter().enumerate() {
        for (second, right) in parts.iter().enumerate().skip(first + 1) {
            let pairing = Pairing::of(conditions, &left.columns, &right.columns);
            let weight = match pairing.key_values(&left.estimate, &right.estimate) {
                Some(_) => 1.0,
                None if (first, second) == (0, 1) => UNKEYED_PENALTY,
                None => continue,
            };
            let cost = weight * pairing.inner_join(&left.estimate, &right.estimate).rows;
            if best.is_none_or(|(least, _)| cost < least) {
                best = Some((cost, (first, second)));
            }
        }
    }
    best.map_or((0, 1), |(_, pair)| pair)
}

fn with_estimate(side: Relation, estimate: &Estimate) -> Relation {
    let node = Extension { node: Arc::new(Barrier::estimated(estimate.rows as usize)) };
    Relation::Step { input: Box::new(side), node, expressions: Vec::new() }
}
