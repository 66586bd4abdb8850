//! Estimates how many rows a relation has. A wrong estimate can make a query slower, but cannot change its result.

use datafusion_expr::{Expr, Operator, TableScan};
use elt_plan::Pipeline;

use super::selectivity::selectivity;
use super::source::rows_of;
use crate::optimiser::columns::{Id, Ids, ids_in};
use crate::optimiser::emit::join_key;
use crate::optimiser::relation::{Aggregate, JoinKind, Relation};

/// The assumed number of rows in a group, and of items in a list.
const GROUP_ROWS: f64 = 4.0;
/// The assumed share of the rows that a semi join or an anti join keeps.
const MATCHING_SHARE: f64 = 0.5;
/// DataFusion adds and multiplies estimates as integers.
const MAX_ROWS: f64 = u32::MAX as f64;

#[derive(Clone, Default)]
pub(super) struct Estimate {
    pub(super) rows: f64,
    /// The keys of the tables and groupings that the rows come from, each with the number of values that it has there.
    /// A join on such a key pairs two rows with a chance of one in that number, whatever has been filtered since.
    keys: Vec<(Ids, f64)>,
}

/// What the conditions of a join say about its two sides.
pub(super) struct Pairing {
    /// The columns of each side that are compared for equality with the other side.
    compared: [Ids; 2],
    has_equality: bool,
    /// The selectivity of the other conditions.
    share: f64,
}

impl Pairing {
    /// Only the conditions that read both sides and nothing else count.
    pub(super) fn of(conditions: &[Expr], left: &Ids, right: &Ids) -> Pairing {
        let mut pairing = Pairing { compared: Default::default(), has_equality: false, share: 1.0 };
        for condition in conditions {
            let key = |op| join_key(condition, op, left, right);
            if let Some((one, other)) = key(Operator::Eq).or_else(|| key(Operator::IsNotDistinctFrom)) {
                pairing.compared[0].extend(column_of(one));
                pairing.compared[1].extend(column_of(other));
                pairing.has_equality = true;
                continue;
            }
            let read = ids_in(condition);
            if !read.is_disjoint(left) && !read.is_disjoint(right) && read.is_subset(&(left | right)) {
                pairing.share *= selectivity(condition);
            }
        }
        pairing
    }

    /// The number of values of the largest key that the equalities cover, if they cover one.
    pub(super) fn key_values(&self, left: &Estimate, right: &Estimate) -> Option<f64> {
        let sides = [left, right].into_iter().zip(&self.compared);
        let covered = sides.flat_map(|(side, compared)| side.keys.iter().filter(|(key, _)| key.is_subset(compared)));
        covered.map(|(_, values)| *values).reduce(f64::max)
    }

    pub(super) fn inner_join(&self, left: &Estimate, right: &Estimate) -> Estimate {
        let pairs = match self.key_values(left, right) {
            Some(values) => left.rows * right.rows / values,
            None if self.has_equality => left.rows.max(right.rows),
            None => left.rows * right.rows,
        };
        Estimate { rows: 0.0, keys: [&left.keys[..], &right.keys[..]].concat() }.with_rows(pairs * self.share)
    }
}

/// Any other function of a key, such as its first letter, may be the same for many rows.
fn column_of(value: &Expr) -> Option<Id> {
    match value {
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => Id::of(&cast.expr),
        other => Id::of(other),
    }
}

impl Estimate {
    fn of_rows(rows: f64) -> Estimate {
        Estimate { rows: 0.0, keys: Vec::new() }.with_rows(rows)
    }

    /// From the estimates of the relation's inputs. `None` if the size of a table is unknown.
    pub(super) fn of(relation: &Relation, inputs: Vec<Estimate>, pipeline: &Pipeline) -> Option<Estimate> {
        let total = inputs.iter().map(|input| input.rows).sum::<f64>();
        let mut inputs = inputs.into_iter();
        Some(match relation {
            Relation::Unit => Estimate::of_rows(1.0),
            Relation::Scan { scan, columns } => Estimate::of_scan(scan, columns, pipeline)?,
            Relation::Compute { values, .. } => inputs.next()?.with_copies(values),
            Relation::Filter { conditions, .. } => {
                inputs.next()?.with_rows(total * conditions.iter().map(selectivity).product::<f64>())
            }
            Relation::Join { kind, left, right, conditions } => {
                let pairing = Pairing::of(conditions, &left.columns(), &right.columns());
                Estimate::of_join(*kind, &pairing, inputs.next()?, &inputs.next()?)
            }
            Relation::Aggregate(aggregate) => inputs.next()?.grouped(aggregate),
            Relation::Limit { fetch, .. } => {
                inputs.next()?.with_rows(fetch.map_or(total, |fetch| total.min(fetch as f64)))
            }
            Relation::Union { .. } => Estimate::of_rows(total),
            Relation::Unnest { .. } => inputs.next()?.with_rows(total * GROUP_ROWS),
            Relation::Window { .. } | Relation::Step { .. } => inputs.next()?,
            Relation::Opaque { .. } => return None,
        })
    }

    fn of_scan(scan: &TableScan, columns: &[Id], pipeline: &Pipeline) -> Option<Estimate> {
        let mut estimate = Estimate::of_rows(rows_of(scan)? as f64);
        let id = |name: &String| columns.get(scan.projected_schema.as_arrow().index_of(name).ok()?).copied();
        let keys = pipeline.node(&scan.table_name.to_vec().join(".")).into_iter().flat_map(|node| node.proved_keys());
        let keys = keys.filter_map(|key| key.iter().map(id).collect::<Option<Ids>>());
        estimate.keys = keys.filter(|key| !key.is_empty()).map(|key| (key, estimate.rows)).collect();
        Some(estimate)
    }

    fn of_join(kind: JoinKind, pairing: &Pairing, left: Estimate, right: &Estimate) -> Estimate {
        let (inner, left_rows) = (pairing.inner_join(&left, right), left.rows);
        let matched = inner.rows;
        match kind {
            JoinKind::Inner | JoinKind::Scalar => inner,
            JoinKind::Left => inner.with_rows(matched.max(left_rows)),
            JoinKind::Right => inner.with_rows(matched.max(right.rows)),
            JoinKind::Full => inner.with_rows(matched.max(left_rows).max(right.rows)),
            JoinKind::Semi => left.with_rows(matched.min(left_rows * MATCHING_SHARE)),
            JoinKind::Anti => left.with_rows(left_rows * MATCHING_SHARE),
            JoinKind::Mark(_) => left,
        }
    }

    fn with_rows(self, rows: f64) -> Estimate {
        Estimate { rows: rows.clamp(1.0, MAX_ROWS), ..self }
    }

    /// A key also holds under new ids for its columns.
    fn with_copies(mut self, values: &[(Id, Expr)]) -> Estimate {
        let copy = |id: &Id| values.iter().find(|(_, value)| Id::of(value) == Some(*id)).map(|(copy, _)| *copy);
        let copied = |(key, count): &(Ids, f64)| Some((key.iter().map(copy).collect::<Option<Ids>>()?, *count));
        self.keys.extend(Vec::from_iter(self.keys.iter().filter_map(copied)));
        self
    }

    fn grouped(self, aggregate: &Aggregate) -> Estimate {
        if aggregate.keys.is_empty() {
            return Estimate::of_rows(1.0);
        }
        let (results, sources): (Ids, Ids) = aggregate.keys.iter().copied().unzip();
        let known = self.keys.iter().filter(|(key, _)| key.is_subset(&sources)).map(|(_, values)| *values);
        let known = known.reduce(f64::max);
        let mut estimate = Estimate::of_rows(known.map_or(self.rows / GROUP_ROWS, |values| values.min(self.rows)));
        estimate.keys.push((results, known.unwrap_or(estimate.rows)));
        estimate
    }
}
