//! Runs one operator over numbered rows, and links each row of its result to the rows that it depends on.
//!
//! | Operator | A row of its result depends on |
//! |---|---|
//! | One that works row by row | The same row, whose number it keeps |
//! | A join | Its row of each side. With `exists` or `in`, all the rows that match |
//! | A grouping | The rows of its group |
//! | A window | The rows of its partition |
//! | A limit | The same row, and the rows that `offset` skips |
//! | A keyed step | The rows that the runtime names |

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Result, internal_err};
use datafusion_expr::Expr;
use datafusion_functions_aggregate::array_agg::array_agg;

use super::engine::{Fate, Link, TraceEngine};
use super::operator::{Operator, Steps};
use crate::optimiser::{Aggregate, Id, Ids, JoinKind, Relation, ids_in};
use crate::refresh::{KeyedStep, Queries};

type Pair<Rows> = (Numbered<Rows>, Numbered<Rows>);

pub(super) struct Tracer<'a, Engine> {
    pub(super) queries: Queries<'a, Engine>,
    pub(super) steps: Steps<'a>,
    pub(super) slice: Option<i64>,
}

/// A relation in which each row has a number.
#[derive(Clone)]
pub(super) struct Numbered<Rows> {
    pub(super) relation: Relation,
    pub(super) number: Id,
    /// Its rows and their columns, if they have been computed. The relation then only reads them.
    pub(super) held: Option<(Rows, Vec<Id>)>,
}

impl<Rows> Numbered<Rows> {
    pub(super) fn map(self, change: impl FnOnce(Relation) -> Result<Relation>) -> Result<Self> {
        Ok(Numbered { relation: change(self.relation)?, number: self.number, held: None })
    }
}

impl<Engine: TraceEngine> Tracer<'_, Engine> {
    /// `ids` are the columns of `rows` before the number.
    pub(super) fn held(&mut self, rows: Engine::Rows, mut ids: Vec<Id>) -> Result<Numbered<Engine::Rows>> {
        let number = self.queries.columns.add(&DataType::UInt32);
        ids.push(number);
        Ok(Numbered { relation: Queries::<Engine>::scan(&rows, &ids)?, number, held: Some((rows, ids)) })
    }

    /// Computes a relation, gives its rows new numbers, and links them to the numbers in the columns `sources`.
    pub(super) fn compute(&mut self, rows: Relation, needed: &Ids, sources: &[Id]) -> Result<Numbered<Engine::Rows>> {
        let ids = Vec::from_iter(needed.iter().chain(sources).copied());
        let query = self.queries.query(rows, &ids)?;
        let rows = self.queries.engine.number(&query)?;
        for source in needed.len()..ids.len() {
            self.queries.engine.link(&rows, [ids.len(), source], Link::Source)?;
        }
        self.held(rows, ids)
    }

    /// The same rows, computed once so that they can be read many times.
    pub(super) fn hold(&mut self, rows: Numbered<Engine::Rows>, needed: &Ids) -> Result<Numbered<Engine::Rows>> {
        if rows.held.is_some() { Ok(rows) } else { self.compute(rows.relation, needed, &[rows.number]) }
    }

    /// One row for each group of rows that agree on `keys`. Without keys there is a row even if `rows` has none.
    pub(super) fn groups(&mut self, rows: Numbered<Engine::Rows>, keys: &Ids) -> Result<Numbered<Engine::Rows>> {
        let members = self.list_of(rows.number)?;
        let groups = rows.relation.aggregate(keys.iter().map(|id| (*id, *id)).collect(), vec![members.clone()]);
        self.compute(groups, keys, &[members.0])
    }

    /// Links each of `rows` to those of `others` for which the conditions hold. Returns the groups of `others` through
    /// which the links go. Those keep the number of links small where many rows match many.
    pub(super) fn link_matches(
        &mut self,
        rows: &Numbered<Engine::Rows>,
        others: Numbered<Engine::Rows>,
        conditions: Vec<Expr>,
        link: Link,
    ) -> Result<Numbered<Engine::Rows>> {
        let read = &conditions.iter().flat_map(ids_in).collect::<Ids>() & &others.relation.columns();
        let groups = self.groups(others, &read)?;
        let pairs = groups.relation.clone().join(JoinKind::Inner, rows.relation.clone(), conditions);
        let pairs = self.queries.collect(pairs, &[rows.number, groups.number])?;
        self.queries.engine.link(&pairs, [0, 1], link)?;
        Ok(groups)
    }

    /// `inputs` has `None` only for a branch of a union that is left out. With `records_losses`, all inputs must be
    /// held, and the rows that the operator drops get their fates.
    pub(super) fn apply(
        &mut self,
        operator: &Operator,
        inputs: Vec<Option<Numbered<Engine::Rows>>>,
        needed: &Ids,
        records_losses: bool,
    ) -> Result<Numbered<Engine::Rows>> {
        if let Relation::Union { inputs: branches, columns } = &operator.own.0 {
            let number = self.queries.columns.add(&DataType::UInt32);
            let branch = |(input, (_, ids)): (Option<Numbered<_>>, &(_, Vec<Id>))| {
                input.map(|input| (input.relation, [&ids[..], &[input.number]].concat()))
            };
            let inputs = Vec::from_iter(inputs.into_iter().zip(branches).filter_map(branch));
            let columns = [&columns[..], &[number]].concat();
            // DataFusion's union takes at least two inputs.
            let relation = match &inputs[..] {
                [(only, ids)] => {
                    only.clone().compute(columns.into_iter().zip(ids.iter().map(|id| id.expr())).collect())
                }
                _ => Relation::Union { inputs, columns },
            };
            return Ok(Numbered { relation, number, held: None });
        }
        let mut inputs = Vec::from_iter(inputs.into_iter().flatten());
        let result = match (&operator.own.0, &inputs[..]) {
            (_, [_]) if operator.has_no_effect => return Ok(inputs.remove(0)),
            (Relation::Compute { .. } | Relation::Filter { .. } | Relation::Unnest { .. }, [input]) => {
                let result = input.clone().map(|relation| operator.own.over([relation]))?;
                if records_losses { self.hold(result, needed)? } else { result }
            }
            (Relation::Join { kind, conditions, .. }, [left, right]) => {
                let (result, partners) = self.join(operator, (*kind, conditions), [left, right], needed)?;
                inputs[1] = partners;
                result
            }
            (Relation::Aggregate(aggregate), [input]) => {
                let (members, mut aggregate) = (self.list_of(input.number)?, aggregate.clone());
                aggregate.functions.push(members.clone());
                let aggregate = Aggregate { input: Box::new(input.relation.clone()), ..aggregate };
                self.compute(Relation::Aggregate(aggregate), needed, &[members.0])?
            }
            (Relation::Window { partition, .. }, [input]) => self.window(operator, partition, input, needed)?,
            (Relation::Limit { order, skip, .. }, [input]) => {
                let input = self.hold(input.clone(), &operator.needs[0])?;
                let result = self.compute(operator.own.over([input.relation.clone()])?, needed, &[input.number])?;
                if *skip > 0 && !records_losses {
                    let (order, fetch) = (order.clone(), Some(*skip));
                    let skipped =
                        input.map(|own| Ok(Relation::Limit { input: Box::new(own), order, skip: 0, fetch }))?;
                    self.link_matches(&result, skipped, Vec::new(), Link::Context)?;
                }
                result
            }
            (Relation::Opaque { .. }, [input]) => self.fold(operator, input)?,
            _ => return internal_err!("an operator cannot be traced"),
        };
        let fate = match &operator.own.0 {
            Relation::Join { kind: JoinKind::Anti | JoinKind::Scalar, .. } => Fate::Filtered,
            Relation::Join { .. } => Fate::Unmatched,
            Relation::Opaque { .. } => Fate::Replaced,
            _ => operator.fate,
        };
        for (rows, _) in inputs.iter().filter_map(|input| input.held.as_ref()).filter(|_| records_losses) {
            self.queries.engine.lose(rows, fate, operator.step)?;
        }
        Ok(result)
    }

    /// Also returns the rows that stand for the right side in the links.
    fn join(
        &mut self,
        operator: &Operator,
        (kind, conditions): (JoinKind, &[Expr]),
        [left, right]: [&Numbered<Engine::Rows>; 2],
        needed: &Ids,
    ) -> Result<Pair<Engine::Rows>> {
        let joined =
            |right: &Numbered<Engine::Rows>| operator.own.over([left.relation.clone(), right.relation.clone()]);
        match kind {
            JoinKind::Anti => Ok((self.compute(joined(right)?, needed, &[left.number])?, right.clone())),
            JoinKind::Semi | JoinKind::Mark(_) => {
                let right = self.hold(right.clone(), &operator.needs[1])?;
                let result = self.compute(joined(&right)?, &(needed | &operator.needs[0]), &[left.number])?;
                let groups = self.link_matches(&result, right, conditions.to_vec(), Link::Source)?;
                Ok((result, groups))
            }
            _ => Ok((self.compute(joined(right)?, needed, &[left.number, right.number])?, right.clone())),
        }
    }

    fn window(
        &mut self,
        operator: &Operator,
        partition: &[Id],
        input: &Numbered<Engine::Rows>,
        needed: &Ids,
    ) -> Result<Numbered<Engine::Rows>> {
        let partition: Ids = partition.iter().copied().collect();
        let rows = operator.own.over([input.relation.clone()])?;
        let result = self.compute(rows, &(needed | &partition), &[input.number])?;
        // The window of a `lookup … at` only finds a key's first version, and the row depends on the one that matches.
        if !self.steps.consults_table(operator.step) {
            let lists = vec![self.list_of(result.number)?, self.list_of(input.number)?];
            let ids = Vec::from_iter(lists.iter().map(|(id, _)| *id));
            let partitions = result.relation.clone().aggregate(partition.iter().map(|id| (*id, *id)).collect(), lists);
            let query = self.queries.query(partitions, &ids)?;
            let partitions = self.queries.engine.number(&query)?;
            self.queries.engine.link(&partitions, [2, 1], Link::Context)?;
            self.queries.engine.link(&partitions, [0, 2], Link::Context)?;
        }
        Ok(result)
    }

    fn fold(&mut self, operator: &Operator, input: &Numbered<Engine::Rows>) -> Result<Numbered<Engine::Rows>> {
        let (Relation::Opaque { node, inputs, columns }, Some(step)) =
            (&operator.own.0, KeyedStep::of(&operator.own.0, &self.queries.columns))
        else {
            return internal_err!("a node cannot be traced");
        };
        let rows = self.queries.collect(input.relation.clone(), &[&inputs[0].1[..], &[input.number]].concat())?;
        let schemas = [node.inputs()[0].schema(), node.schema()].map(|schema| Arc::clone(schema.inner()));
        let rows = self.queries.engine.fold(&step.keyed, schemas, &rows, operator.step)?;
        let (mut ids, number) = (columns.clone(), columns.len() + 2);
        for link in [Link::Source, Link::Context] {
            self.queries.engine.link(&rows, [number, ids.len()], link)?;
            ids.push(self.list_of(input.number)?.0);
        }
        self.held(rows, ids)
    }

    /// An aggregate function that lists the numbers of a group's rows.
    fn list_of(&mut self, number: Id) -> Result<(Id, Expr)> {
        let list = array_agg(number.expr());
        Ok((self.queries.columns.add_for(&list)?, list))
    }
}
