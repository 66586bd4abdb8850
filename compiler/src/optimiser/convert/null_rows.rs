//! Finds the rows for which `(a, b) in (select …)` is null: no field differs from a member's, but one of the two is
//! null.

use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_expr::utils::disjunction;
use datafusion_expr::{Expr, lit};

use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::floats::{comparable, with_comparable_operands};
use crate::optimiser::relation::Relation;

/// Each further field that may be null doubles the number of joins by key.
const MAX_NULLABLE_KEYS: usize = 4;

pub(super) struct FieldPair {
    pub(super) field: Expr,
    pub(super) member: Id,
    /// Whether either may be null.
    pub(super) is_nullable: bool,
}

impl FieldPair {
    pub(super) fn is_equal(&self, member: Id, columns: &Columns) -> Result<Expr> {
        with_comparable_operands(self.field.clone().eq(member.expr()), columns)
    }
}

/// A relation, and the conditions by which an outer row matches one of its rows.
type Search = (Relation, Vec<Expr>);

/// An outer row that equals no member compares as null if any of these searches finds a row for it.
pub(super) fn null_searches(members: &Relation, pairs: &[FieldPair], columns: &mut Columns) -> Result<Vec<Search>> {
    let (nullable, required): (Vec<&FieldPair>, Vec<&FieldPair>) = pairs.iter().partition(|pair| pair.is_nullable);
    if nullable.len() > MAX_NULLABLE_KEYS {
        return pairwise(members, pairs, columns);
    }
    let search = |choice: usize| {
        let chosen = |is_set: bool| {
            nullable
                .iter()
                .enumerate()
                .filter(move |(bit, _)| (choice >> bit & 1 == 1) == is_set)
                .map(|(_, pair)| *pair)
        };
        let compared = Vec::from_iter(required.iter().copied().chain(chosen(false)));
        by_key(members.copy()?, &compared, &Vec::from_iter(chosen(true)), columns)
    };
    (1..1 << nullable.len()).map(search).collect()
}

/// Finds the members that equal the row in the fields `compared`, while each of the fields `unknown` has a null on one
/// side. For those, it only matters whether a member's value is null. So each key has few distinct members.
fn by_key(members: Relation, compared: &[&FieldPair], unknown: &[&FieldPair], columns: &mut Columns) -> Result<Search> {
    let (mut values, mut keys, mut on) = (Vec::new(), Vec::new(), Vec::new());
    let mut key_for = |value: Expr, columns: &mut Columns| -> Result<Id> {
        let source = columns.add_for(&value)?;
        let key = columns.add_like(source);
        values.push((source, value));
        keys.push((key, source));
        Ok(key)
    };
    for pair in compared {
        let key = key_for(comparable(pair.member.expr(), columns)?, columns)?;
        on.push(pair.is_equal(key, columns)?);
    }
    for pair in unknown {
        on.push(pair.field.clone().is_null().or(key_for(pair.member.expr().is_null(), columns)?.expr()));
    }
    Ok((members.compute(values).aggregate(keys, Vec::new()), on))
}

/// These joins may compare each pair of rows, so one side of each has only the rows with a null. For the outer rows, a
/// key that only those rows match has that effect.
fn pairwise(members: &Relation, pairs: &[FieldPair], columns: &mut Columns) -> Result<Vec<Search>> {
    let not_different = |pair: &FieldPair| {
        pair.is_equal(pair.member, columns)
            .map(|is_equal| if pair.is_nullable { is_equal.is_not_false() } else { is_equal })
    };
    let mut on = pairs.iter().map(not_different).collect::<Result<Vec<_>>>()?;
    let has_null = |value: fn(&FieldPair) -> Expr| {
        disjunction(pairs.iter().filter(|pair| pair.is_nullable).map(|pair| value(pair).is_null()))
            .unwrap_or(lit(false))
    };
    let with_null = (members.copy()?.filter(vec![has_null(|pair| pair.member.expr())]), on.clone());
    let always = columns.add(&DataType::Boolean);
    on.push(has_null(|pair| pair.field.clone()).eq(always.expr()));
    Ok(vec![with_null, (members.copy()?.compute(vec![(always, lit(true))]), on)])
}
