//! What the other modules need to know about each kind of relation.

use std::sync::Arc;

use datafusion_common::{Result, TableReference};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Operator, TableScanBuilder, TableSource};
use elt_plan::Keyed;

use crate::lower::KeyedNode;
use crate::optimiser::{Aggregate, Columns, Id, Ids, Relation, can_sort, ids_in, join_key};

/// For each input of a relation, the columns that it must provide if the relation must provide `needed`.
pub(crate) fn needs(relation: &Relation, needed: &Ids) -> Vec<Ids> {
    let with_read = |ids: &Ids, read: &[Expr]| ids.iter().copied().chain(read.iter().flat_map(ids_in)).collect::<Ids>();
    let through = |added: &[(Id, Expr)]| {
        let passed = needed.iter().copied().filter(|id| added.iter().all(|(own, _)| own != id));
        passed.chain(only_needed(added, needed).flat_map(|(_, value)| ids_in(value))).collect::<Ids>()
    };
    match relation {
        Relation::Unit | Relation::Scan { .. } => Vec::new(),
        Relation::Compute { values, .. } => vec![through(values)],
        Relation::Filter { conditions: read, .. } | Relation::Step { expressions: read, .. } => {
            vec![with_read(needed, read)]
        }
        Relation::Join { left, right, conditions, .. } => {
            let read = with_read(needed, conditions);
            vec![&read & &left.columns(), &read & &right.columns()]
        }
        Relation::Aggregate(Aggregate { keys, functions, .. }) => {
            let read = only_needed(functions, needed).flat_map(|(_, function)| ids_in(function));
            vec![keys.iter().map(|(_, own)| *own).chain(read).collect()]
        }
        Relation::Window { partition, order, functions, .. } => {
            let mut read = through(functions);
            if only_needed(functions, needed).next().is_some() {
                read.extend(partition.iter().copied().chain(order.iter().map(|key| key.id)));
            }
            vec![read]
        }
        Relation::Limit { order, .. } => vec![needed.iter().copied().chain(order.iter().map(|key| key.id)).collect()],
        Relation::Union { inputs, columns } => {
            let own = |ids: &[Id]| {
                columns.iter().zip(ids).filter(|(united, _)| needed.contains(united)).map(|(_, own)| *own).collect()
            };
            inputs.iter().map(|(_, ids)| own(ids)).collect()
        }
        Relation::Unnest { lists, .. } => {
            let passed = needed.iter().copied().filter(|id| lists.iter().all(|list| list.element != *id));
            let unnested = lists.iter().filter(|list| !list.is_positions || needed.contains(&list.element));
            vec![passed.chain(unnested.map(|list| list.list)).collect()]
        }
        Relation::Opaque { inputs, .. } => inputs.iter().map(|(_, ids)| ids.iter().copied().collect()).collect(),
    }
}

pub(super) fn only_needed<'a>(values: &'a [(Id, Expr)], needed: &'a Ids) -> impl Iterator<Item = &'a (Id, Expr)> {
    values.iter().filter(|(id, _)| needed.contains(id))
}

/// Whether it leaves the needed columns of its input's rows as they are, and at most puts them in another order.
pub(crate) fn has_no_effect(relation: &Relation, needed: &Ids) -> bool {
    match relation {
        Relation::Limit { skip: 0, fetch: None, .. } => true,
        Relation::Window { functions, .. } => only_needed(functions, needed).next().is_none(),
        _ => false,
    }
}

/// A relation without its inputs, which can be put on top of others.
#[derive(Clone)]
pub(crate) struct Detached(pub(crate) Relation);

impl Detached {
    pub(crate) fn from(relation: Relation) -> Result<(Detached, Vec<Relation>)> {
        let mut inputs = Vec::new();
        let detached = relation.map_inputs(|input| {
            inputs.push(input);
            Ok(Relation::Unit)
        })?;
        Ok((Detached(detached), inputs))
    }

    pub(crate) fn over(&self, inputs: impl IntoIterator<Item = Relation>) -> Result<Relation> {
        let mut inputs = inputs.into_iter();
        self.0.clone().map_inputs(|_| Ok(inputs.next().unwrap_or_default()))
    }
}

/// The rows of all the parts, each of which has the columns `ids`.
pub(crate) fn union_of(parts: impl IntoIterator<Item = Relation>, ids: &[Id]) -> Option<Relation> {
    let mut inputs = Vec::from_iter(parts.into_iter().map(|part| (part, ids.to_vec())));
    if inputs.len() > 1 { Some(Relation::Union { inputs, columns: ids.to_vec() }) } else { Some(inputs.pop()?.0) }
}

pub(super) fn scan_of(name: &str, source: Arc<dyn TableSource>, ids: &[Id]) -> Result<Relation> {
    let scan = TableScanBuilder::new(TableReference::bare(name), source).build()?;
    Ok(Relation::Scan { scan: Box::new(scan), columns: ids.to_vec() })
}

/// A comparison of one value from each side of a join.
#[derive(Clone)]
pub(crate) struct JoinKey {
    /// The left one first.
    pub(crate) values: [Expr; 2],
    pub(crate) null_matches: bool,
}

pub(crate) fn join_keys(conditions: &[Expr], [left, right]: [&Ids; 2], columns: &Columns) -> Vec<JoinKey> {
    let key = |condition, operator| {
        let (one, other) = join_key(condition, operator, left, right)?;
        let is_usable = one.get_type(columns).ok()? == other.get_type(columns).ok()? && can_be_key(one, columns);
        is_usable.then(|| JoinKey { values: [one.clone(), other.clone()], null_matches: operator != Operator::Eq })
    };
    let keys = conditions.iter().map(|part| key(part, Operator::Eq).or_else(|| key(part, Operator::IsNotDistinctFrom)));
    keys.flatten().collect()
}

/// Whether rows can be found by this value.
pub(crate) fn can_be_key(value: &Expr, columns: &Columns) -> bool {
    value.get_type(columns).is_ok_and(|own| can_sort(&own) && !own.is_null())
}

/// A `dedupe`, `merge` or `history`.
pub(crate) struct KeyedStep {
    pub(crate) keyed: Keyed,
    /// Each key's column in the result, and its column in the input.
    pub(crate) keys: Vec<(Id, Id)>,
}

impl KeyedStep {
    /// Floats are left out of `keys`, since the step treats `0.0` and `-0.0` as one key.
    pub(crate) fn of(relation: &Relation, columns: &Columns) -> Option<KeyedStep> {
        let Relation::Opaque { node, inputs, columns: results } = relation else { return None };
        let LogicalPlan::Extension(extension) = &**node else { return None };
        let (keyed, (_, own)) = (extension.node.as_any().downcast_ref::<KeyedNode>()?.keyed.clone(), inputs.first()?);
        let indices = keyed.by.iter().filter_map(|name| node.schema().index_of_column_by_name(None, name));
        let keys = indices.map(|index| (results[index], own[index]));
        let keys = keys.filter(|(id, _)| can_be_key(&id.expr(), columns) && !columns.type_of(*id).is_floating());
        Some(KeyedStep { keys: keys.collect(), keyed })
    }
}
