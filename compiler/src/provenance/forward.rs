//! Follows some rows of the inputs up through a relation, and records where each is lost.
//!
//! An operator that works row by row needs only those rows. Any other also needs the rows that share their keys, which
//! it gets from `Tracer::trace`. No loss is recorded in there, since that leaves out the partners of other keys.

use datafusion_common::Result;

use super::engine::TraceEngine;
use super::links::{Numbered, Tracer};
use super::operator::{Operator, Part};
use crate::optimiser::{Id, Ids, Relation};
use crate::refresh::QueryRows;
use crate::refresh::{JoinKey, KeyedStep, Queries, Restriction, can_be_key};

type Inputs<Rows> = Vec<Option<Numbered<Rows>>>;

impl<Engine: TraceEngine> Tracer<'_, Engine> {
    /// The rows that are made from a followed row, if there are any. They are held.
    pub(super) fn follow(&mut self, part: Part, needed: &Ids) -> Result<Option<Numbered<Engine::Rows>>> {
        let scans = self.scans_in(&part.relation);
        let followed = scans.iter().find_map(|(input, _)| self.queries.engine.followed(input));
        let Some(followed) = followed.filter(|_| !self.is_domain(&part.relation)) else { return Ok(None) };
        let rows = match &part.relation {
            Relation::Scan { scan, columns } => {
                let id = |name: &str| Some(columns[scan.projected_schema.index_of_column_by_name(None, name)?]);
                let values = followed.columns.iter().filter_map(|(index, name)| Some((*index, id(name)?.expr())));
                let restriction = Restriction { values: values.collect(), keys: followed.rows };
                self.scan(part.relation, &restriction)?
            }
            relation if self.is_computed_whole(relation) => {
                self.whole(part, needed, &Restriction::new(followed.rows, []))?
            }
            _ => {
                let operator = self.steps.operator(part, needed)?;
                let inputs = operator.inputs.iter().zip(&operator.needs);
                let inputs = inputs.map(|(input, needed)| self.follow(input.clone(), needed));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                if inputs.iter().all(Option::is_none) {
                    return Ok(None);
                }
                let inputs = match operator.own.0 {
                    Relation::Join { .. } => self.with_partners(&operator, inputs)?,
                    _ => self.with_peers(&operator, inputs, needed)?,
                };
                self.apply(&operator, inputs, needed, true)?
            }
        };
        let Numbered { number, held: Some((rows, ids)), .. } = self.hold(rows, needed)? else { return Ok(None) };
        let rows = self.queries.engine.only_followed(&rows)?;
        if rows.count() == 0 {
            return Ok(None);
        }
        Ok(Some(Numbered { relation: Queries::<Engine>::scan(&rows, &ids)?, number, held: Some((rows, ids)) }))
    }

    /// Adds the rows of the same groups, partitions or keys, where those affect the result.
    fn with_peers(
        &mut self,
        operator: &Operator,
        inputs: Inputs<Engine::Rows>,
        needed: &Ids,
    ) -> Result<Inputs<Engine::Rows>> {
        let keys: Vec<Id> = match &operator.own.0 {
            _ if operator.has_no_effect => return Ok(inputs),
            Relation::Aggregate(own) if own.functions.iter().any(|(id, _)| needed.contains(id)) => {
                own.keys.iter().map(|(_, id)| *id).filter(|_| own.sets.is_none()).collect()
            }
            Relation::Window { partition, .. } => partition.clone(),
            Relation::Limit { .. } => Vec::new(),
            other => match KeyedStep::of(other, &self.queries.columns) {
                Some(step) => step.keys.iter().map(|(_, id)| *id).collect(),
                None => return Ok(inputs),
            },
        };
        let Some(Some(Numbered { held: Some((rows, ids)), .. })) = inputs.first() else { return Ok(inputs) };
        let keys = keys.iter().filter(|key| can_be_key(&key.expr(), &self.queries.columns));
        let values = keys.filter_map(|key| Some((ids.iter().position(|id| id == key)?, key.expr())));
        let restriction = Restriction { keys: rows.clone(), values: values.collect() };
        Ok(vec![Some(self.input_with(operator, 0, &restriction)?)])
    }

    /// Adds the rows of each side of a join that may match a followed row of the other.
    fn with_partners(&mut self, operator: &Operator, mut sides: Inputs<Engine::Rows>) -> Result<Inputs<Engine::Rows>> {
        let has_both = sides.iter().all(Option::is_some);
        // If both sides are read again, a followed row whose key is null must be found again too.
        let keys = self.keys_of_join(operator).into_iter();
        let keys = Vec::from_iter(keys.map(|key| JoinKey { null_matches: key.null_matches || has_both, ..key }));
        let found = sides.iter().zip(0..).filter_map(|(side, index)| Some((side.as_ref()?.relation.clone(), index)));
        let values = match keys.is_empty() {
            true => self.queries.collect(Relation::Unit, &[])?,
            false => self.queries.keys_in(found.collect(), &keys)?,
        };
        for (index, side) in sides.iter_mut().enumerate().filter(|(_, side)| has_both || side.is_none()) {
            let restriction = Restriction::new(values.clone(), keys.iter().map(|key| key.values[index].clone()));
            *side = Some(self.input_with(operator, index, &restriction)?);
        }
        Ok(sides)
    }

    fn input_with(
        &mut self,
        operator: &Operator,
        index: usize,
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Numbered<Engine::Rows>> {
        let rows = self.trace(operator.inputs[index].clone(), &operator.needs[index], restriction)?;
        self.hold(rows, &operator.needs[index])
    }
}
