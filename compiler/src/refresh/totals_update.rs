//! Brings the stored totals of one grouping up to date, and finds the groups that this changes.

use datafusion_common::{Result, ScalarValue};
use datafusion_expr::utils::disjunction;
use datafusion_expr::{Expr, cast, lit};
use datafusion_functions_aggregate::sum::sum;

use super::engine::{Change, QueryRows, RefreshEngine, Replaces, StoredTotals};
use super::operators::{scan_of, union_of};
use super::restrict::{Queries, Restriction};
use super::totals::TotalsNode;
use crate::optimiser::{Id, Relation, case};

/// Every relation here has the columns `ids`: the keys, the number of rows, and then the other totals.
pub(super) struct TotalsUpdate<'a, 'e, Engine> {
    pub(super) queries: &'a mut Queries<'e, Engine>,
    pub(super) node: &'a TotalsNode,
    pub(super) ids: &'a [Id],
}

impl<'a, Engine: RefreshEngine> TotalsUpdate<'a, '_, Engine> {
    /// `computed` has the totals of the whole current input, and `change` those of its added and of its removed rows.
    /// Returns all current groups, and the new and the old row of each group that has changed.
    pub(super) fn apply(
        &mut self,
        stored: StoredTotals,
        computed: Relation,
        change: Change<Relation>,
    ) -> Result<(Relation, Change<Relation>)> {
        let (is_stored, mut large, mut small) = (matches!(stored, StoredTotals::Stored { .. }), None, None);
        if let StoredTotals::Stored { large: large_files, small: small_files } = stored {
            large = large_files.map(|files| scan_of(&self.node.name, files, self.ids)).transpose()?;
            small = small_files.map(|files| scan_of("small totals", files, self.ids)).transpose()?;
        }
        let Some(difference) = self.difference(change)? else {
            let current = if large.is_some() || small.is_some() { self.groups([large, small])? } else { computed };
            return Ok((current, Change::default()));
        };
        let changes = self.scan(&difference)?;
        // These are the rows that will be stored beside the large files.
        let rest = if is_stored { self.summed([small, Some(changes.clone())])? } else { computed };
        let rest = self.without_zeros(rest)?;
        let all = [large, Some(self.scan(&rest)?)];

        let restriction = Restriction::new(difference, self.keys().iter().map(|id| id.expr()));
        let touched = union_of(all.iter().flatten().cloned(), self.ids).unwrap_or_default();
        let touched = self.queries.restrict(touched, &self.ids.iter().copied().collect(), &restriction)?;
        let touched = self.queries.collect(touched, self.ids)?;
        let touched = self.scan(&touched)?;
        self.store(&all, &rest, &touched)?;
        let added = Some(self.groups([Some(touched.clone()), None])?);
        let removed = Some(self.groups([Some(touched), Some(self.negated(changes))])?);
        Ok((self.groups(all)?, Change { added, removed }))
    }

    /// What must be added to the totals of each group. `None` if that is nothing.
    fn difference(&mut self, change: Change<Relation>) -> Result<Option<Engine::Rows>> {
        if change.is_empty() {
            return Ok(None);
        }
        let summed = self.summed([change.added, change.removed.map(|rows| self.negated(rows))])?;
        Ok(Some(self.without_zeros(summed)?).filter(|rows| rows.count() > 0))
    }

    /// The large files stay as they are, unless a group has vanished. Its key must not outlive its rows.
    fn store(&mut self, all: &[Option<Relation>; 2], rest: &Engine::Rows, touched: &Relation) -> Result<()> {
        if all[0].is_some() {
            let vanished = self.summed([Some(touched.clone()), None])?.filter(vec![self.row_count().eq(lit(0_i64))]);
            if self.queries.collect(vanished, &[])?.count() > 0 {
                let summed = self.summed(all.clone())?;
                let rows = self.without_zeros(summed)?;
                return self.queries.engine.store_totals(&self.node.name, &rows, Replaces::AllFiles);
            }
        }
        self.queries.engine.store_totals(&self.node.name, rest, Replaces::SmallFiles)
    }

    fn keys(&self) -> &'a [Id] {
        &self.ids[..self.node.keys]
    }

    fn totals(&self) -> &'a [Id] {
        &self.ids[self.node.keys..]
    }

    fn row_count(&self) -> Expr {
        self.ids[self.node.keys].expr()
    }

    fn scan(&self, rows: &Engine::Rows) -> Result<Relation> {
        Queries::<Engine>::scan(rows, self.ids)
    }

    fn zero(&self, id: Id) -> Result<Expr> {
        ScalarValue::new_zero(self.queries.columns.type_of(id)).map(lit)
    }

    fn negated(&self, rows: Relation) -> Relation {
        rows.compute(self.totals().iter().map(|id| (*id, Expr::Negative(Box::new(id.expr())))).collect())
    }

    /// Adds up the rows of each group. A total of no rows is 0.
    fn summed(&mut self, parts: [Option<Relation>; 2]) -> Result<Relation> {
        let (mut sums, mut results) = (Vec::new(), Vec::new());
        for &id in self.totals() {
            let wider = self.queries.columns.add_for(&sum(id.expr()))?;
            let narrowed = cast(wider.expr(), self.queries.columns.type_of(id).clone());
            sums.push((wider, sum(id.expr())));
            results.push((id, case(vec![(wider.expr().is_null(), self.zero(id)?)], narrowed)));
        }
        let rows = union_of(parts.into_iter().flatten(), self.ids).unwrap_or_default();
        Ok(rows.aggregate(self.keys().iter().map(|id| (*id, *id)).collect(), sums).compute(results))
    }

    /// As `summed`, without the groups that have no rows left. Without keys, there is always one group.
    fn groups(&mut self, parts: [Option<Relation>; 2]) -> Result<Relation> {
        let has_rows = (!self.keys().is_empty()).then(|| self.row_count().gt(lit(0_i64)));
        Ok(self.summed(parts)?.filter(Vec::from_iter(has_rows)))
    }

    fn without_zeros(&mut self, rows: Relation) -> Result<Engine::Rows> {
        let differs = self.totals().iter().map(|&id| Ok(id.expr().not_eq(self.zero(id)?)));
        let any_differs = disjunction(differs.collect::<Result<Vec<_>>>()?);
        self.queries.collect(rows.filter(Vec::from_iter(any_differs)), self.ids)
    }
}
