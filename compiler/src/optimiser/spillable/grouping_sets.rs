//! Turns grouping sets into one plain grouping, over a copy of each row for each set.

use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::utils::{disjunction, powerset};
use datafusion_expr::{Expr, GroupingSet, lit};

use super::rows::{null_like, repeated, restricted};
use crate::optimiser::columns::{Columns, Id, Ids, ids_in};
use crate::optimiser::guard::case;
use crate::optimiser::relation::{Aggregate, Relation};

pub(super) fn as_plain_grouping(aggregate: Aggregate, columns: &mut Columns) -> Result<Aggregate> {
    let Aggregate { input, keys, sets: Some((sets, set_column)), functions } = aggregate else { return Ok(aggregate) };
    let sets = listed(&sets)?;
    let mut read: Ids = functions.iter().flat_map(|(_, function)| ids_in(function)).collect();
    read.extend(keys.iter().map(|(_, source)| source));
    let (rows, is_real) = with_placeholder(*input, read, columns)?;
    let (rows, copy) = repeated(rows, sets.len(), columns)?;
    let is_copy = |number: usize| copy.expr().eq(lit(number as i64));
    let is_any_set = |test: &dyn Fn(&Ids) -> bool| {
        disjunction((0..sets.len()).filter(|number| test(&sets[*number])).map(is_copy)).unwrap_or(lit(false))
    };

    let (mut values, mut plain_keys) = (Vec::new(), Vec::new());
    for &(result, source) in &keys {
        let value = columns.add_like(source);
        let is_used = is_any_set(&|set| set.contains(&result));
        values.push((value, case(vec![(is_used, source.expr())], null_like(source, columns)?)));
        plain_keys.push((result, value));
    }
    // As in DataFusion, a set's id has a bit for each key that it lacks. Above those is the count of equal sets before
    // it.
    let mut ids = Vec::new();
    for (number, set) in sets.iter().enumerate() {
        let earlier = sets[..number].iter().filter(|other| *other == set).count() as u64;
        let id = keys.iter().fold(earlier, |bits, (key, _)| (bits << 1) | u64::from(!set.contains(key)));
        ids.push((is_copy(number), lit(ScalarValue::from(id).cast_to(columns.type_of(set_column))?)));
    }
    let set_id = columns.add_like(set_column);
    values.push((set_id, case(ids, null_like(set_id, columns)?)));
    plain_keys.push((set_column, set_id));

    let rows = rows.filter(vec![is_real.expr().or(is_any_set(&Ids::is_empty))]).compute(values);
    let functions = functions.into_iter().map(|(id, function)| (id, restricted(function, is_real.expr()))).collect();
    Ok(Aggregate { input: Box::new(rows), keys: plain_keys, sets: None, functions })
}

/// The keys of each set.
fn listed(sets: &Expr) -> Result<Vec<Ids>> {
    let ids = |keys: &[Expr]| keys.iter().filter_map(Id::of).collect::<Ids>();
    Ok(match sets {
        Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.iter().map(|keys| ids(keys)).collect(),
        Expr::GroupingSet(GroupingSet::Rollup(keys)) => (0..=keys.len()).map(|count| ids(&keys[..count])).collect(),
        Expr::GroupingSet(GroupingSet::Cube(keys)) => {
            powerset(keys)?.into_iter().map(|keys| keys.into_iter().filter_map(Id::of).collect()).collect()
        }
        _ => return internal_err!("no grouping sets"),
    })
}

/// Adds a row of nulls, since a set without keys has a group even if there is no row. The returned column is false
/// only in that row.
fn with_placeholder(input: Relation, read: Ids, columns: &mut Columns) -> Result<(Relation, Id)> {
    let [is_real, is_placeholder_real] = [(); 2].map(|()| columns.add(&DataType::Boolean));
    let nulls = read.iter().map(|id| Ok((columns.add_like(*id), null_like(*id, columns)?)));
    let mut placeholder = nulls.collect::<Result<Vec<_>>>()?;
    placeholder.push((is_placeholder_real, lit(false)));
    let own = Vec::from_iter(read.into_iter().chain([is_real]));
    let placeholder_ids = placeholder.iter().map(|(id, _)| *id).collect();
    let inputs = vec![
        (input.compute(vec![(is_real, lit(true))]), own.clone()),
        (Relation::Unit.compute(placeholder), placeholder_ids),
    ];
    Ok((Relation::Union { inputs, columns: own }, is_real))
}
