//! Makes joins of the subqueries in conditions and values.

use arrow::datatypes::DataType;
use datafusion_common::{Diagnostic, Result, ScalarValue, internal_err, not_impl_datafusion_err};
use datafusion_expr::expr::SetQuantifier;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, Subquery, binary_expr, lit};
use datafusion_functions_aggregate::count::count;
use datafusion_functions_aggregate::first_last::first_value_udaf;

use super::{Converter, Rows, has_subquery};
use crate::optimiser::columns::{Id, ids_in, renaming, substitute};
use crate::optimiser::decorrelate::Decorrelator;
use crate::optimiser::floats::with_comparable_operands;
use crate::optimiser::guard::{Risk, case, risk};
use crate::optimiser::only_row::only_row;
use crate::optimiser::relation::{JoinKind, Relation};

/// `exists`, `in`, `any` or `all`, as the question whether some row of the subquery matches.
struct MatchTest<'a> {
    subquery: &'a Subquery,
    /// The value that is compared with each row's. For `exists`, every row matches.
    comparison: Option<(&'a Expr, Operator)>,
    negated: bool,
}

impl<'a> MatchTest<'a> {
    fn of(expression: &'a Expr) -> Option<MatchTest<'a>> {
        let (subquery, comparison, negated) = match expression {
            Expr::Not(inner) => {
                return MatchTest::of(inner).map(|search| MatchTest { negated: !search.negated, ..search });
            }
            Expr::Exists(test) => (&test.subquery, None, test.negated),
            Expr::InSubquery(test) => (&test.subquery, Some((&*test.expr, Operator::Eq)), test.negated),
            Expr::SetComparison(test) => match test.quantifier {
                SetQuantifier::Any => (&test.subquery, Some((&*test.expr, test.op)), false),
                SetQuantifier::All => (&test.subquery, Some((&*test.expr, test.op.negate()?)), true),
            },
            _ => return None,
        };
        Some(MatchTest { subquery, comparison, negated })
    }
}

impl Converter<'_> {
    pub(super) fn filter(&mut self, mut rows: Rows, condition: &Expr) -> Result<Rows> {
        let (nested, plain): (Vec<&Expr>, Vec<&Expr>) =
            split_conjunction(condition).into_iter().partition(|part| has_subquery(part));
        let plain = plain.into_iter().map(|part| self.expression(part, &mut rows)).collect::<Result<Vec<_>>>()?;
        // A subquery may be what protects a condition that can fail. One that may be a join's key stays first.
        let is_tested_last = |part: &Expr| {
            let is_key = matches!(part, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
                if left.any_column_refs() && right.any_column_refs());
            !nested.is_empty() && !is_key && risk(part) == Risk::Value
        };
        let (last, first): (Vec<Expr>, Vec<Expr>) = plain.into_iter().partition(is_tested_last);
        rows.change(|relation| relation.filter(first));
        for part in nested {
            let rest = match MatchTest::of(part) {
                Some(search) if search.negated => self.search(&search, JoinKind::Anti, &mut rows)?.map(|own| !own),
                Some(search) => self.search(&search, JoinKind::Semi, &mut rows)?,
                None => Some(self.expression(part, &mut rows)?),
            };
            rows.change(|relation| relation.filter(rest.into_iter().collect()));
        }
        rows.change(|relation| relation.filter(last));
        Ok(Rows { before_subqueries: None, ..rows })
    }

    pub(super) fn subquery_value(&mut self, expression: &Expr, rows: &mut Rows) -> Result<Expr> {
        if let Expr::ScalarSubquery(subquery) = expression {
            return self.scalar(subquery, rows);
        }
        let search = MatchTest::of(expression).ok_or_else(|| not_impl_datafusion_err!("`all` with this operator"))?;
        let mark = self.columns.add(&DataType::Boolean);
        let found = match self.search(&search, JoinKind::Mark(mark), rows)? {
            Some(is_unknown) => {
                case(vec![(mark.expr(), lit(true)), (is_unknown, lit(ScalarValue::Boolean(None)))], lit(false))
            }
            None => mark.expr(),
        };
        Ok(if search.negated { !found } else { found })
    }

    /// Joins the subquery to `rows`. For a row without a match, the answer is null if one of its comparisons was null.
    /// The result is the condition for that, where it can happen and `kind` keeps such rows.
    fn search(&mut self, search: &MatchTest, kind: JoinKind, rows: &mut Rows) -> Result<Option<Expr>> {
        let (members, member) = self.subquery(search.subquery, rows)?;
        let (Some((operand, op)), Some(member)) = (search.comparison, member) else {
            return self.attach(rows, kind, members, Vec::new(), search.subquery).map(|()| None);
        };
        // DataFusion does not know that `rollup` may have set an outer column to null.
        let may_read_outer = !self.outer.is_empty() || !members.reads(&rows.relation.columns()).is_empty();
        let has_nulls = may_read_outer
            || operand.nullable(&rows.scope.schema)?
            || search.subquery.subquery.schema().field(0).is_nullable();
        let operand = self.expression(operand, rows)?;
        let matches = vec![with_comparable_operands(binary_expr(operand.clone(), op, member.expr()), self.columns)?];
        if kind == JoinKind::Semi || !has_nulls {
            return self.attach(rows, kind, members, matches, search.subquery).map(|()| None);
        }
        self.attach(rows, kind, members.copy()?, matches, search.subquery)?;
        let (all, present) = (self.columns.add(&DataType::Int64), self.columns.add(&DataType::Int64));
        let counts = members.aggregate(Vec::new(), vec![(all, count(lit(1_i64))), (present, count(member.expr()))]);
        self.attach(rows, JoinKind::Inner, counts, Vec::new(), search.subquery)?;
        Ok(Some(all.expr().gt(present.expr()).or(all.expr().gt(lit(0_i64)).and(operand.is_null()))))
    }

    fn scalar(&mut self, subquery: &Subquery, rows: &mut Rows) -> Result<Expr> {
        let (relation, Some(value)) = self.subquery(subquery, rows)? else { return internal_err!("no column") };
        let (relation, value) = without_last_risk(relation, value);
        if relation.has_one_row() {
            return self.attach(rows, JoinKind::Inner, relation, Vec::new(), subquery).map(|()| value);
        }
        let all = self.columns.add(&DataType::Int64);
        let firsts: Vec<(Id, Id)> =
            (&ids_in(&value) & &relation.columns()).into_iter().map(|id| (id, self.columns.add_like(id))).collect();
        let functions = firsts.iter().map(|(id, first)| (*first, first_value_udaf().call(vec![id.expr()])));
        let functions = functions.chain([(all, count(lit(1_i64)))]).collect();
        self.attach(rows, JoinKind::Inner, relation.aggregate(Vec::new(), functions), Vec::new(), subquery)?;
        let mut value = substitute(value, &renaming(firsts))?;
        if Id::of(&value).is_none() {
            let null = lit(ScalarValue::try_new_null(&value.get_type(self.columns)?)?);
            value = case(vec![(all.expr().eq(lit(1_i64)), value)], null);
        }
        Ok(only_row(value, all.expr()))
    }

    /// The subquery, which may read the columns of `rows`, and its first column.
    fn subquery(&mut self, subquery: &Subquery, rows: &Rows) -> Result<(Relation, Option<Id>)> {
        self.outer.push(rows.scope.clone());
        let inner = self.convert(&subquery.subquery);
        self.outer.pop();
        inner.map(|inner| (inner.relation, inner.scope.ids.first().copied())).map_err(|error| placed(error, subquery))
    }

    fn attach(
        &mut self,
        rows: &mut Rows,
        kind: JoinKind,
        right: Relation,
        on: Vec<Expr>,
        subquery: &Subquery,
    ) -> Result<()> {
        let source = rows.before_subqueries.get_or_insert_with(|| rows.relation.clone());
        let joined = Decorrelator::new(source, self.columns).join(std::mem::take(&mut rows.relation), kind, right, on);
        rows.relation = joined.map_err(|error| placed(error, subquery))?;
        Ok(())
    }
}

/// If the subquery's last act is to compute a value that can fail, leaves that to the outer query. There a `case` can
/// protect it, and it is computed only from the rows that are picked.
fn without_last_risk(relation: Relation, value: Id) -> (Relation, Expr) {
    match relation {
        Relation::Compute { input, mut values } if matches!(values.as_slice(), [(id, own)] if *id == value && risk(own) == Risk::Value) => {
            (*input, values.remove(0).1)
        }
        other => (other, value.expr()),
    }
}

/// Says where the subquery is, unless one inside it is to blame.
fn placed(error: datafusion_common::DataFusionError, subquery: &Subquery) -> datafusion_common::DataFusionError {
    if error.diagnostic().is_some() {
        return error;
    }
    error.with_diagnostic(Diagnostic::new_error("", subquery.spans.first()))
}
