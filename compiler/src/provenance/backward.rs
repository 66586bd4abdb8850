//! Computes the rows of a relation that have certain keys, with their links. The keys move down the plan as they do in
//! a refresh, so most rows of the inputs are never read.

use std::collections::HashMap;

use datafusion_common::{Result, internal_err};
use datafusion_expr::{Expr, TableScanBuilder};

use super::engine::{Link, TraceEngine};
use super::links::{Numbered, Tracer};
use super::operator::{Operator, Part};
use crate::analysis::table_name;
use crate::lower::is_in_slice;
use crate::optimiser::{Ids, Relation, ids_in, is_movable};
use crate::refresh::{JoinKey, KeyedStep, Queries, Restriction, join_keys};

impl<Engine: TraceEngine> Tracer<'_, Engine> {
    /// Has at least the rows that the restriction asks for. As with `Queries::restrict`, its other rows may be wrong.
    pub(super) fn trace(
        &mut self,
        part: Part,
        needed: &Ids,
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Numbered<Engine::Rows>> {
        let mut needed = needed.clone();
        needed.extend(restriction.values.iter().flat_map(|(_, value)| ids_in(value)));
        if let Relation::Scan { .. } = part.relation {
            return self.scan(part.relation, restriction);
        } else if self.is_computed_whole(&part.relation) {
            let rows = self.whole(part, &needed, restriction)?;
            return rows.map(|rows| self.queries.filtered(rows, restriction));
        }
        let mut operator = self.steps.operator(part, &needed)?;
        let (inputs, is_restricted) = match operator.own.0 {
            Relation::Join { .. } => (self.sides(&mut operator, &restriction.movable())?, false),
            _ => {
                let below = match operator.has_no_effect {
                    true => vec![restriction.clone()],
                    false => restriction.below(&operator.own.0, &needed, &operator.needs, &self.queries.columns)?,
                };
                let inputs = std::mem::take(&mut operator.inputs).into_iter().zip(operator.needs.iter().zip(&below));
                let inputs = inputs.map(|(input, (needed, below))| self.trace(input, needed, below).map(Some));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                (inputs, below.iter().all(|own| own.values.len() == restriction.values.len()))
            }
        };
        let rows = match self.is_domain(&operator.own.0) {
            // The outer row for which a subquery is computed is linked already, and other outer rows play no part.
            true => {
                self.compute(operator.own.over(inputs.into_iter().flatten().map(|own| own.relation))?, &needed, &[])?
            }
            false => self.apply(&operator, inputs, &needed, false)?,
        };
        match is_restricted || restriction.values.is_empty() {
            true => Ok(rows),
            false => rows.map(|rows| self.queries.filtered(rows, restriction)),
        }
    }

    pub(super) fn scan(
        &mut self,
        relation: Relation,
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Numbered<Engine::Rows>> {
        let relation = self.with_all_columns(relation)?;
        let Relation::Scan { scan, columns } = &relation else { return internal_err!("this is no scan") };
        let (input, ids) = (table_name(scan), columns.clone());
        let in_slice = self.steps.rule.slicing.as_ref().zip(self.slice).and_then(|(slicing, slice)| {
            let id = ids[scan.projected_schema.index_of_column_by_name(None, slicing.on.get(&input)?)?];
            Some(is_in_slice(slicing.calendar(), slice, slicing.overlap, &id.name(), self.queries.columns.type_of(id)))
        });
        let relation = self.queries.narrowed(relation, restriction)?.filter(Vec::from_iter(in_slice));
        let relation = self.queries.filtered(relation, restriction)?;
        let query = self.queries.query(relation, &ids)?;
        let rows = self.queries.engine.read(&input, &query)?;
        self.held(rows, ids)
    }

    /// SQL scans a stream without the hidden columns, which say where a row is from.
    fn with_all_columns(&mut self, relation: Relation) -> Result<Relation> {
        let Relation::Scan { scan, columns } = relation else { return Ok(relation) };
        let Some(projection) = scan.projection.clone() else { return Ok(Relation::Scan { scan, columns }) };
        let mut all = Vec::new();
        for (index, field) in scan.source.schema().fields().iter().enumerate() {
            let known = projection.iter().position(|own| *own == index).map(|position| columns[position]);
            all.push(known.unwrap_or_else(|| self.queries.columns.add(field.data_type())));
        }
        let scan = TableScanBuilder::from(*scan).with_projection(None).build()?;
        Ok(Relation::Scan { scan: Box::new(scan), columns: all })
    }

    /// Whether it is a constant or a recursive query.
    pub(super) fn is_computed_whole(&self, relation: &Relation) -> bool {
        matches!(relation, Relation::Unit | Relation::Opaque { .. })
            && KeyedStep::of(relation, &self.queries.columns).is_none()
    }

    /// Whether it lists the outer values for which a subquery is computed.
    pub(super) fn is_domain(&self, relation: &Relation) -> bool {
        let Relation::Aggregate(aggregate) = relation else { return false };
        aggregate.keys.iter().any(|(id, _)| self.queries.columns.is_domain(*id))
    }

    /// Computes a relation as it is, and links each of its rows to all rows of the inputs that it reads.
    pub(super) fn whole(
        &mut self,
        part: Part,
        needed: &Ids,
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Numbered<Engine::Rows>> {
        let (scans, everything) = (self.scans_in(&part.relation), restriction.within(&Ids::new(), &HashMap::new())?);
        let rows = self.compute(part.relation, needed, &[])?;
        for (_, scan) in scans {
            let read = self.scan(scan, &everything)?;
            self.link_matches(&rows, read, Vec::new(), Link::Source)?;
            self.queries.engine.note_superset(part.step);
        }
        Ok(rows)
    }

    /// The scans of the rule's inputs, each after the input's name.
    pub(super) fn scans_in(&self, relation: &Relation) -> Vec<(String, Relation)> {
        let mut scans = Vec::new();
        relation.walk(&mut |part| {
            if let Relation::Scan { scan, .. } = part {
                scans.push((table_name(scan), part.clone()));
            }
        });
        scans.retain(|(name, _)| self.steps.rule.inputs.contains(name));
        scans
    }

    /// The keys go to one side of a join, and the join keys of the rows that are found there go to the other.
    fn sides(
        &mut self,
        operator: &mut Operator,
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Vec<Option<Numbered<Engine::Rows>>>> {
        let keys = self.keys_of_join(operator);
        let Relation::Join { kind, .. } = &mut operator.own.0 else { return internal_err!("this is no join") };
        let (narrower, mut own) = Queries::<Engine>::for_sides(*kind, &operator.needs, restriction)?;
        *kind = narrower;
        let first = usize::from(own[1].values.len() > own[0].values.len());
        let (second, mut sides) = (1 - first, vec![None, None]);
        let mut found = self.trace(operator.inputs[first].clone(), &operator.needs[first], &own[first])?;
        if !own[first].values.is_empty() && !keys.is_empty() {
            found = self.hold(found, &operator.needs[first])?;
            let values = self.queries.keys_in(vec![(found.relation.clone(), first)], &keys)?;
            own[second] = Restriction::new(values, keys.iter().map(|key| key.values[second].clone()));
        }
        sides[first] = Some(found);
        sides[second] = Some(self.trace(operator.inputs[second].clone(), &operator.needs[second], &own[second])?);
        Ok(sides)
    }

    /// A key that can fail is left out, since only the join's other conditions may protect it.
    pub(super) fn keys_of_join(&self, operator: &Operator) -> Vec<JoinKey> {
        let conditions: Vec<Expr> = operator.own.0.expressions().into_iter().cloned().collect();
        let mut keys = join_keys(&conditions, [&operator.needs[0], &operator.needs[1]], &self.queries.columns);
        keys.retain(|key| key.values.iter().all(is_movable));
        keys
    }
}
