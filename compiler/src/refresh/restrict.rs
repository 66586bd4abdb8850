//! Finds the current rows of a relation that have certain keys, and reads as few others as it can.
//!
//! The keys move down the plan as far as a filter could. At a join they go to one side, and the join keys of the rows
//! that are found there go to the other. At a scan, they let the runtime skip files and row groups.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::Expr;

use super::engine::{QueryEngine, QueryRows, RefreshEngine};
use super::operators::{Detached, JoinKey, KeyedStep, join_keys, needs, scan_of, union_of};
use crate::analysis::table_name;
use crate::executable::Executable;
use crate::optimiser::{
    self, Aggregate, Columns, Id, Ids, JoinKind, Relation, ids_in, is_movable, renaming, size, substitute,
};

/// A key moves below the values that it is computed from only while it stays this small.
const MAX_KEY_SIZE: usize = 100;

/// Builds queries, and has the engine run them.
pub(crate) struct Queries<'a, Engine> {
    pub(crate) engine: &'a mut Engine,
    pub(crate) columns: Columns,
}

/// Asks for the rows in which some values equal those of a row in `keys`.
#[derive(Clone)]
pub(crate) struct Restriction<Rows> {
    pub(crate) keys: Rows,
    /// Each value, after its column in `keys`.
    pub(crate) values: Vec<(usize, Expr)>,
}

impl<Rows: Clone> Restriction<Rows> {
    pub(crate) fn new(keys: Rows, values: impl IntoIterator<Item = Expr>) -> Self {
        Restriction { keys, values: values.into_iter().enumerate().collect() }
    }

    /// The values that read only these columns, with `renamed` put in. Fewer values ask for more rows.
    pub(crate) fn within(&self, ids: &Ids, renamed: &HashMap<Id, Expr>) -> Result<Self> {
        let mut values = Vec::new();
        for (column, value) in self.values.iter().filter(|(_, value)| ids_in(value).is_subset(ids)) {
            let value = substitute(value.clone(), renamed)?;
            values.extend((value.any_column_refs() && size(&value) <= MAX_KEY_SIZE).then_some((*column, value)));
        }
        Ok(Restriction { keys: self.keys.clone(), values })
    }

    /// The values that cannot fail for the rows that a filter or a join would drop.
    pub(crate) fn movable(&self) -> Self {
        let values = self.values.iter().filter(|(_, value)| is_movable(value)).cloned().collect();
        Restriction { keys: self.keys.clone(), values }
    }

    /// What to ask of each input of a relation that is not a join. `needs` are the columns that those must provide.
    pub(crate) fn below(
        &self,
        relation: &Relation,
        needed: &Ids,
        needs: &[Ids],
        columns: &Columns,
    ) -> Result<Vec<Self>> {
        let unchanged = HashMap::new();
        let by_keys = |keys: &[(Id, Id)]| {
            self.movable().within(&keys.iter().map(|(id, _)| *id).collect(), &renaming(keys.iter().copied()))
        };
        Ok(match relation {
            Relation::Compute { values, .. } => vec![self.within(needed, &values.iter().cloned().collect())?],
            Relation::Filter { .. } => vec![self.movable()],
            Relation::Unnest { .. } => vec![self.movable().within(&needs[0], &unchanged)?],
            Relation::Window { partition, .. } => {
                vec![self.within(&partition.iter().copied().collect(), &unchanged)?]
            }
            Relation::Aggregate(Aggregate { keys, sets: None, .. }) => vec![by_keys(keys)?],
            Relation::Union { inputs, columns } => {
                let renamed = |own: &[Id]| renaming(columns.iter().copied().zip(own.iter().copied()));
                inputs.iter().map(|(_, own)| self.within(needed, &renamed(own))).collect::<Result<_>>()?
            }
            _ => match KeyedStep::of(relation, columns) {
                Some(step) => vec![by_keys(&step.keys)?],
                None => vec![self.within(&Ids::new(), &unchanged)?; needs.len()],
            },
        })
    }
}

impl<Engine: QueryEngine> Queries<'_, Engine> {
    /// A query with the columns `ids`, under names that depend only on their positions.
    pub(crate) fn query(&mut self, relation: Relation, ids: &[Id]) -> Result<Executable> {
        let field =
            |(index, id): (usize, &Id)| Field::new(format!("c{index}"), self.columns.type_of(*id).clone(), true);
        let schema = DFSchema::try_from(Schema::new(Vec::from_iter(ids.iter().enumerate().map(field))))?;
        optimiser::finish(relation, (ids, &schema), &mut self.columns, true).map(Executable::new)
    }

    pub(crate) fn collect(&mut self, relation: Relation, ids: &[Id]) -> Result<Engine::Rows> {
        let query = self.query(relation, ids)?;
        self.engine.collect(&query)
    }

    pub(crate) fn scan(rows: &Engine::Rows, ids: &[Id]) -> Result<Relation> {
        scan_of("rows", rows.source(), ids)
    }

    /// The values of `keys` in the rows of all the parts. A row is left out if a null in it can match nothing.
    pub(crate) fn keys_in(&mut self, parts: Vec<(Relation, usize)>, keys: &[JoinKey]) -> Result<Engine::Rows> {
        let ids = keys.iter().map(|key| self.columns.add_for(&key.values[0])).collect::<Result<Vec<_>>>()?;
        let present = keys.iter().zip(&ids).filter(|(key, _)| !key.null_matches);
        let present = Vec::from_iter(present.map(|(_, id)| id.expr().is_not_null()));
        let of_part = |(part, side): (Relation, usize)| {
            part.compute(ids.iter().zip(keys).map(|(id, key)| (*id, key.values[side].clone())).collect())
        };
        self.collect(union_of(parts.into_iter().map(of_part), &ids).unwrap_or_default().filter(present), &ids)
    }

    /// A scan without the files and row groups that cannot have the keys.
    pub(crate) fn narrowed(&mut self, relation: Relation, restriction: &Restriction<Engine::Rows>) -> Result<Relation> {
        let Relation::Scan { mut scan, columns } = relation else { return Ok(relation) };
        let name = |value: &Expr| {
            let index = columns.iter().position(|id| Some(*id) == Id::of(value))?;
            Some(scan.projected_schema.field(index).name().clone())
        };
        let named = restriction.values.iter().filter_map(|(column, value)| Some((*column, name(value)?)));
        let narrowed = self.engine.narrow(&table_name(&scan), &restriction.keys, &Vec::from_iter(named))?;
        scan.source = narrowed.unwrap_or_else(|| Arc::clone(&scan.source));
        Ok(Relation::Scan { scan, columns })
    }

    pub(crate) fn filtered(&mut self, relation: Relation, restriction: &Restriction<Engine::Rows>) -> Result<Relation> {
        let (columns, values): (Vec<usize>, Vec<Expr>) = restriction.values.iter().cloned().unzip();
        if values.is_empty() {
            return Ok(relation);
        }
        Ok(relation.filter(vec![self.engine.among(&restriction.keys, &columns)?.call(values)]))
    }

    /// The kind of join that has all the wanted rows, and what to ask of each of its sides.
    pub(crate) fn for_sides(
        kind: JoinKind,
        needs: &[Ids],
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<(JoinKind, [Restriction<Engine::Rows>; 2])> {
        let unchanged = HashMap::new();
        let mut own = [restriction.within(&needs[0], &unchanged)?, restriction.within(&needs[1], &unchanged)?];
        let kind = without_unwanted_padding(kind, own.each_ref().map(Self::excludes_nulls));
        // The rows that an outer join has padded with nulls cannot be found by reading the padded side.
        own[0].values.retain(|_| !matches!(kind, JoinKind::Right | JoinKind::Full));
        own[1].values.retain(|_| matches!(kind, JoinKind::Inner | JoinKind::Right | JoinKind::Scalar));
        Ok((kind, own))
    }

    /// Whether it asks for no row in which all columns are null.
    fn excludes_nulls(restriction: &Restriction<Engine::Rows>) -> bool {
        let is_copy = |value: &Expr| Id::of(if let Expr::Cast(cast) = value { &cast.expr } else { value }).is_some();
        restriction.values.iter().any(|(column, value)| is_copy(value) && !restriction.keys.has_null(*column))
    }
}

impl<Engine: RefreshEngine> Queries<'_, Engine> {
    /// Reads all the rows that the restriction asks for, and others as `restrict` does.
    pub(super) fn reread(
        &mut self,
        relation: Relation,
        ids: &[Id],
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Engine::Rows> {
        let restricted = self.restrict(relation, &ids.iter().copied().collect(), restriction)?;
        let query = self.query(restricted, ids)?;
        self.engine.reread(&query)
    }

    /// A relation with all the rows that the restriction asks for. It may also have rows with other keys, and those may
    /// be wrong, such as the total of only a part of a group.
    pub(super) fn restrict(
        &mut self,
        relation: Relation,
        needed: &Ids,
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Relation> {
        let mut needed = needed.clone();
        needed.extend(restriction.values.iter().flat_map(|(_, value)| ids_in(value)));
        if let Relation::Scan { .. } = relation {
            let narrowed = self.narrowed(relation, restriction)?;
            return self.filtered(narrowed, restriction);
        }
        let needs = needs(&relation, &needed);
        if let Relation::Join { kind, left, right, conditions } = relation {
            let joined = self.restrict_join([*left, *right], kind, conditions, &needs, &restriction.movable())?;
            return self.filtered(joined, restriction);
        }
        let below = restriction.below(&relation, &needed, &needs, &self.columns)?;
        let is_whole = !below.is_empty() && below.iter().all(|own| own.values.len() == restriction.values.len());
        let (detached, inputs) = Detached::from(relation)?;
        let inputs = inputs.into_iter().zip(needs.iter().zip(&below));
        let inputs = inputs.map(|(input, (needed, below))| self.restrict(input, needed, below));
        let relation = detached.over(inputs.collect::<Result<Vec<_>>>()?)?;
        if is_whole { Ok(relation) } else { self.filtered(relation, restriction) }
    }

    fn restrict_join(
        &mut self,
        mut sides: [Relation; 2],
        kind: JoinKind,
        conditions: Vec<Expr>,
        needs: &[Ids],
        restriction: &Restriction<Engine::Rows>,
    ) -> Result<Relation> {
        let (kind, mut own) = Self::for_sides(kind, needs, restriction)?;
        let keys = join_keys(&conditions, [&needs[0], &needs[1]], &self.columns);
        let first = usize::from(own[1].values.len() > own[0].values.len());
        let second = 1 - first;
        if own[first].values.is_empty() || keys.is_empty() {
            sides[first] = self.restrict(std::mem::take(&mut sides[first]), &needs[first], &own[first])?;
        } else {
            let ids = Vec::from_iter(needs[first].iter().copied());
            let rows = self.reread(std::mem::take(&mut sides[first]), &ids, &own[first])?;
            sides[first] = Self::scan(&rows, &ids)?;
            let found = self.keys_in(vec![(sides[first].clone(), first)], &keys)?;
            own[second] = Restriction::new(found, keys.iter().map(|key| key.values[second].clone()));
        }
        sides[second] = self.restrict(std::mem::take(&mut sides[second]), &needs[second], &own[second])?;
        let [left, right] = sides;
        Ok(left.join(kind, right, conditions))
    }
}

/// The kind of join that has all the wanted rows, if no row is wanted in which the left or the right side is padded.
fn without_unwanted_padding(kind: JoinKind, needs_side: [bool; 2]) -> JoinKind {
    match (kind, needs_side) {
        (JoinKind::Left, [_, true]) | (JoinKind::Right, [true, _]) | (JoinKind::Full, [true, true]) => JoinKind::Inner,
        (JoinKind::Full, [true, false]) => JoinKind::Left,
        (JoinKind::Full, [false, true]) => JoinKind::Right,
        _ => kind,
    }
}
