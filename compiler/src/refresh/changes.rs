//! Finds the rows that each operator of a plan gains and loses, from its inputs up.
//!
//! An operator that works row by row is applied to the added and to the removed rows. Any other also needs the
//! *unchanged* rows that share a key with those. With them it is computed twice: on the unchanged and the added rows,
//! and on the unchanged and the removed rows. What both results have in common cancels out. So only the current version
//! of an input is ever read, and rows of other keys that are read along with them cancel out too.

use datafusion_common::{Result, internal_err, not_impl_err};
use datafusion_expr::lit;
use elt_plan::REMOVED_ROW;

use super::engine::{Change, QueryRows, RefreshEngine, StoredTotals};
use super::operators::{Detached, JoinKey, KeyedStep, can_be_key, has_no_effect, join_keys, needs, union_of};
use super::restrict::{Queries, Restriction};
use super::totals::TotalsNode;
use super::totals_update::TotalsUpdate;
use crate::analysis::table_name;
use crate::lower::{KeyedNode, OnFailure, RowCheckNode};
use crate::optimiser::{Id, Ids, JoinKind, Relation};

/// A relation, and how its rows differ from those that it had at the last run.
pub(super) struct Changed {
    /// All its rows. Unlike the rule's own plan, this stores no rejects and no totals when it is run.
    current: Relation,
    pub(super) change: Change<Relation>,
    /// Whether the added and the removed rows may have many in common.
    has_common_rows: bool,
}

/// An input of an operator, with its changed rows at hand.
struct Input<Rows> {
    current: Relation,
    ids: Vec<Id>,
    /// No row is among both the added and the removed ones.
    change: Change<Relation>,
    added: Option<Rows>,
}

impl<Rows> Input<Rows> {
    /// The new and the old rows among those that share a key with `unchanged`.
    fn versions(&self, unchanged: Option<&Relation>) -> Change<Relation> {
        let with = |changed: &Option<Relation>| union_of(unchanged.into_iter().chain(changed).cloned(), &self.ids);
        Change { added: with(&self.change.added), removed: with(&self.change.removed) }
    }

    fn changed_rows(&self, side: usize) -> Vec<(Relation, usize)> {
        self.change.both().map(|rows| (rows.clone(), side)).collect()
    }
}

impl<Engine: RefreshEngine> Queries<'_, Engine> {
    pub(super) fn changed(&mut self, relation: Relation, needed: &Ids) -> Result<Changed> {
        if let Relation::Scan { scan, columns } = &relation {
            let name = table_name(scan);
            let change = self.engine.changes(&name)?.try_map(|source| {
                let mut scan = scan.clone();
                scan.source = source;
                Ok(Relation::Scan { scan, columns: columns.clone() })
            })?;
            // A row that came and went between two runs must not be computed, since that might fail.
            let has_common_rows = change.added.is_some() && change.removed.is_some();
            return self.without_common_rows(Changed { current: relation, change, has_common_rows }, needed);
        }
        let needs = needs(&relation, needed);
        let (detached, mut inputs) = Detached::from(relation)?;
        if has_no_effect(&detached.0, needed) {
            return self.changed(inputs.remove(0), needed);
        }
        if let Relation::Step { node, expressions, .. } = &detached.0
            && let Some(totals) = node.node.as_any().downcast_ref::<TotalsNode>()
        {
            let ids = Vec::from_iter(expressions.iter().filter_map(Id::of));
            return self.grouping_with_totals(totals, &ids, inputs.remove(0));
        }
        let inputs = inputs.into_iter().zip(&needs).map(|(input, needed)| self.changed(input, needed));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        match &detached.0 {
            Relation::Step { .. } => self.check(&detached, inputs.remove(0), &needs[0]),
            _ if inputs.iter().all(|input| input.change.is_empty()) => {
                let current = detached.over(inputs.into_iter().map(|input| input.current))?;
                Ok(Changed { current, change: Change::default(), has_common_rows: false })
            }
            Relation::Compute { .. } | Relation::Filter { .. } | Relation::Unnest { .. } => {
                let Changed { current, change, has_common_rows } = inputs.remove(0);
                let change = change.try_map(|rows| detached.over([rows]))?;
                Ok(Changed { current: detached.over([current])?, change, has_common_rows })
            }
            Relation::Union { inputs: branches, columns } => {
                let mut united = |side: fn(&mut Change<Relation>) -> Option<Relation>| {
                    let parts = inputs.iter_mut().zip(branches);
                    let parts = parts.filter_map(|(input, (_, own))| Some((side(&mut input.change)?, own.clone())));
                    let mut inputs = Vec::from_iter(parts);
                    if let [(only, own)] = &mut inputs[..] {
                        let values = columns.iter().zip(own).map(|(united, own)| (*united, own.expr())).collect();
                        return Some(std::mem::take(only).compute(values));
                    }
                    (!inputs.is_empty()).then(|| Relation::Union { inputs, columns: columns.clone() })
                };
                let change =
                    Change { added: united(|own| own.added.take()), removed: united(|own| own.removed.take()) };
                let current = detached.over(inputs.into_iter().map(|input| input.current))?;
                Ok(Changed { current, change, has_common_rows: true })
            }
            Relation::Join { kind, conditions, .. } => {
                let keys = join_keys(conditions, [&needs[0], &needs[1]], &self.columns);
                let sides = [self.input(inputs.remove(0), &needs[0])?, self.input(inputs.remove(0), &needs[1])?];
                let change = self.join(&detached, *kind, &sides, &keys, &Vec::from_iter(needed.iter().copied()))?;
                Ok(Changed { current: detached.over(sides.map(|side| side.current))?, change, has_common_rows: true })
            }
            Relation::Aggregate(aggregate) if aggregate.sets.is_none() => {
                let keys = Vec::from_iter(aggregate.keys.iter().map(|(_, own)| *own));
                let input = self.input(inputs.remove(0), &needs[0])?;
                self.groups(&detached, input, &keys)
            }
            Relation::Window { partition, .. } => {
                let input = self.input(inputs.remove(0), &needs[0])?;
                self.groups(&detached, input, partition)
            }
            other => {
                let Some(step) = KeyedStep::of(other, &self.columns) else {
                    return not_impl_err!("a refresh of this query");
                };
                let keys = Vec::from_iter(step.keys.iter().map(|(_, own)| *own));
                let input = self.input(inputs.remove(0), &needs[0])?;
                if step.keyed.delete_missing && !step.keyed.allow_empty {
                    self.refuse_if_emptied(&input)?;
                }
                match step.keyed.keeps_history() {
                    true => self.history(&detached, input, &keys),
                    false => self.groups(&detached, input, &keys),
                }
            }
        }
    }

    /// Runs the queries of a change, and drops the rows that were both added and removed.
    fn net(&mut self, change: Change<Relation>, ids: &[Id]) -> Result<Change<Engine::Rows>> {
        let mut change = change.try_map(|rows| self.collect(rows, ids))?;
        if let (Some(added), Some(removed)) = (&change.added, &change.removed) {
            let [added, removed] = self.engine.unmatched([added.clone(), removed.clone()])?;
            change = Change { added: Some(added), removed: Some(removed) };
        }
        Ok(Self::without_empty(change))
    }

    fn without_empty(change: Change<Engine::Rows>) -> Change<Engine::Rows> {
        let has_rows = |rows: &Engine::Rows| rows.count() > 0;
        Change { added: change.added.filter(has_rows), removed: change.removed.filter(has_rows) }
    }

    fn without_common_rows(&mut self, changed: Changed, needed: &Ids) -> Result<Changed> {
        if !changed.has_common_rows {
            return Ok(changed);
        }
        let Input { current, change, .. } = self.input(changed, needed)?;
        Ok(Changed { current, change, has_common_rows: false })
    }

    fn input(&mut self, changed: Changed, needed: &Ids) -> Result<Input<Engine::Rows>> {
        let ids = Vec::from_iter(needed.iter().copied());
        let net = self.net(changed.change, &ids)?;
        let (added, change) = (net.added.clone(), net.try_map(|rows| Self::scan(&rows, &ids))?);
        Ok(Input { current: changed.current, ids, change, added })
    }

    /// The unchanged rows of an input that have the same keys as a row in one of `parts`, and perhaps others. The
    /// input, and each part, comes with its side of the keys.
    fn unchanged(
        &mut self,
        (input, side): (&Input<Engine::Rows>, usize),
        parts: Vec<(Relation, usize)>,
        keys: &[JoinKey],
    ) -> Result<Option<Relation>> {
        if parts.is_empty() {
            return Ok(None);
        }
        let restriction = Restriction::new(self.keys_in(parts, keys)?, keys.iter().map(|key| key.values[side].clone()));
        let mut rows = self.reread(input.current.clone(), &input.ids, &restriction)?;
        if let Some(added) = &input.added {
            [rows, _] = self.engine.unmatched([rows, added.clone()])?;
        }
        Self::scan(&rows, &input.ids).map(Some)
    }

    /// A step that tests each row.
    fn check(&mut self, step: &Detached, input: Changed, needed: &Ids) -> Result<Changed> {
        let Relation::Step { node, expressions, .. } = &step.0 else { return internal_err!("no step") };
        let Some(check) = node.node.as_any().downcast_ref::<RowCheckNode>() else { return internal_err!("no check") };
        let (input, ids) = (self.without_common_rows(input, needed)?, Vec::from_iter(needed.iter().copied()));
        let queries = input.change.try_map(|rows| self.query(step.over([rows])?, &ids))?;
        let change = Self::without_empty(self.engine.check(queries)?).try_map(|rows| Self::scan(&rows, &ids))?;
        let drops_rows = matches!(check.verdict, OnFailure::Filter | OnFailure::Reject { .. });
        let current = input.current.filter(Vec::from_iter(expressions.last().filter(|_| drops_rows).cloned()));
        Ok(Changed { current, change, has_common_rows: false })
    }

    /// The unchanged rows of the groups that have a changed row.
    fn rest_of_groups(&mut self, input: &Input<Engine::Rows>, keys: &[Id]) -> Result<Option<Relation>> {
        let keys = keys.iter().map(|id| id.expr()).filter(|key| can_be_key(key, &self.columns));
        let keys = Vec::from_iter(keys.map(|key| JoinKey { values: [key.clone(), key], null_matches: true }));
        self.unchanged((input, 0), input.changed_rows(0), &keys)
    }

    /// An operator that computes each group of rows on its own.
    fn groups(&mut self, operator: &Detached, input: Input<Engine::Rows>, keys: &[Id]) -> Result<Changed> {
        let unchanged = self.rest_of_groups(&input, keys)?;
        let change = input.versions(unchanged.as_ref()).try_map(|rows| operator.over([rows]))?;
        Ok(Changed { current: operator.over([input.current])?, change, has_common_rows: true })
    }

    /// With `delete_missing`, an empty input is an error. A run over the whole input reports it.
    fn refuse_if_emptied(&mut self, input: &Input<Engine::Rows>) -> Result<()> {
        if input.change.added.is_some() || input.change.removed.is_none() {
            return Ok(());
        }
        let one_row =
            Relation::Limit { input: Box::new(input.current.clone()), order: Vec::new(), skip: 0, fetch: Some(1) };
        if self.collect(one_row, &[])?.count() == 0 { not_impl_err!("a refresh to an empty input") } else { Ok(()) }
    }

    /// A `history` is not a function of its input, since it remembers earlier runs. So it gets the current rows of the
    /// keys that have changed, and the removed rows with a mark. It returns the rows to write, and the runtime learns
    /// from the step itself which stored rows those replace.
    fn history(&mut self, step: &Detached, input: Input<Engine::Rows>, keys: &[Id]) -> Result<Changed> {
        let Relation::Opaque { inputs, columns, .. } = &step.0 else { return internal_err!("no keyed step") };
        let position = inputs[0].1[inputs[0].1.len() + 1 - KeyedNode::MARKS];
        // Nothing cancels out here, so the rows of other keys must be left out exactly.
        let copies = Vec::from_iter(keys.iter().map(|&key| (self.columns.add_like(key), key)));
        let is_changed = copies.iter().map(|(copy, key)| key.expr().eq(copy.expr())).collect();
        let changed = union_of(input.change.both().cloned(), &input.ids).map(|rows| rows.aggregate(copies, Vec::new()));
        let unchanged = self.rest_of_groups(&input, keys)?.zip(changed);
        let unchanged = unchanged.map(|(rows, changed)| rows.join(JoinKind::Semi, changed, is_changed));
        let marked = input.change.removed.map(|rows| rows.compute(vec![(position, lit(REMOVED_ROW))]));
        let rows = union_of([unchanged, input.change.added, marked].into_iter().flatten(), &input.ids);
        // The step must run exactly once, whatever is done with its rows later.
        let change = Change { added: rows, removed: None }.try_map(|rows| step.over([rows]))?;
        let change = self.net(change, columns)?.try_map(|rows| Self::scan(&rows, columns))?;
        Ok(Changed { current: step.over([input.current])?, change, has_common_rows: false })
    }

    fn join(
        &mut self,
        join: &Detached,
        kind: JoinKind,
        sides: &[Input<Engine::Rows>; 2],
        keys: &[JoinKey],
        ids: &[Id],
    ) -> Result<Change<Relation>> {
        let [left, right] = sides;
        // Each pair is joined twice: the new rows of its two sides, and the old rows.
        let pairs = match kind {
            JoinKind::Inner | JoinKind::Scalar => {
                let for_left = self.unchanged((right, 1), left.changed_rows(0), keys)?;
                let for_right = self.unchanged((left, 0), right.changed_rows(1), keys)?;
                vec![
                    [left.change.clone(), right.versions(for_left.as_ref())],
                    [Change { added: for_right.clone(), removed: for_right }, right.change.clone()],
                ]
            }
            JoinKind::Full => {
                let changed = [left.changed_rows(0), right.changed_rows(1)].concat();
                let of_left = self.unchanged((left, 0), changed.clone(), keys)?;
                let of_right = self.unchanged((right, 1), changed, keys)?;
                vec![[left.versions(of_left.as_ref()), right.versions(of_right.as_ref())]]
            }
            // Each row of one side is in the result or not, and what decides that is all of its matches.
            JoinKind::Left | JoinKind::Right | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => {
                let (kept, matched) = if kind == JoinKind::Right { (1, 0) } else { (0, 1) };
                let affected = self.unchanged((&sides[kept], kept), sides[matched].changed_rows(matched), keys)?;
                let mut rows = sides[kept].changed_rows(kept);
                rows.extend(affected.clone().map(|affected| (affected, kept)));
                let matches = self.unchanged((&sides[matched], matched), rows, keys)?;
                let mut pair = [sides[kept].versions(affected.as_ref()), sides[matched].versions(matches.as_ref())];
                pair.rotate_left(kept);
                vec![pair]
            }
        };
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for [left, right] in pairs {
            added.extend(left.added.zip(right.added).map(|(left, right)| join.over([left, right])).transpose()?);
            removed.extend(left.removed.zip(right.removed).map(|(left, right)| join.over([left, right])).transpose()?);
        }
        Ok(Change { added: union_of(added, ids), removed: union_of(removed, ids) })
    }

    /// A grouping whose results are its totals. `ids` are the columns that `node` stores.
    fn grouping_with_totals(&mut self, node: &TotalsNode, ids: &[Id], grouping: Relation) -> Result<Changed> {
        let all = ids.iter().copied().collect();
        let empty = self.query(grouping.clone().filter(vec![lit(false)]), ids)?;
        let stored = self.engine.totals(&node.name, &empty)?;
        if let StoredTotals::NotWorthStoring = stored {
            return self.changed(grouping, &all);
        }
        let needs = needs(&grouping, &all);
        let (grouping, mut inputs) = Detached::from(grouping)?;
        let input = self.changed(inputs.remove(0), &needs[0])?;
        let (computed, change) = (grouping.over([input.current])?, input.change.try_map(|rows| grouping.over([rows]))?);
        let (current, change) = TotalsUpdate { queries: self, node, ids }.apply(stored, computed, change)?;
        Ok(Changed { current, has_common_rows: !change.is_empty(), change })
    }
}
