//! Computes `median`, the percentiles and `mode` by sorting each group's values, and then taking only those at the
//! wanted positions. Numbering the values in both directions gives their count without holding them.

use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{Expr, cast, lit};
use datafusion_functions_aggregate::first_last::first_value_udaf;
use datafusion_functions_aggregate::min_max::max_udaf;

use super::rows::{float, partition_size, restricted, row_number, signed};
use crate::kernels::{ExactAggregate, interpolation};
use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::relation::{Aggregate, Relation, SortKey};
use crate::optimiser::sortable::{can_sort, needs_stand_in};

pub(super) fn ranked_argument(function: &Expr, columns: &Columns) -> Option<Id> {
    let Expr::AggregateFunction(call) = function else { return None };
    let id = call.params.args.first().and_then(Id::of).filter(|_| !call.params.distinct)?;
    let data_type = columns.type_of(id);
    let applies = match call.func.name() {
        "median" | "mode" | "percentile_disc" => can_sort(data_type) && !needs_stand_in(data_type),
        "percentile_cont" => data_type.is_floating(),
        _ => false,
    };
    (applies && !data_type.is_null()).then_some(id)
}

/// Returns the new grouping, and the results that must be computed from it.
pub(super) fn rank_first(aggregate: Aggregate, columns: &mut Columns) -> Result<(Aggregate, Vec<(Id, Expr)>)> {
    let Aggregate { input, keys, sets, functions: calls } = aggregate;
    let mut ranker = Ranker { rows: *input, keys: keys.iter().map(|(_, source)| *source).collect(), ranks: Vec::new() };
    let (mut functions, mut results) = (Vec::new(), Vec::new());
    for (id, function) in calls {
        let (Some(value), Expr::AggregateFunction(call)) = (ranked_argument(&function, columns), &function) else {
            functions.push((id, function));
            continue;
        };
        let options = || call.params.args.iter().filter_map(Expr::as_literal);
        let descending = options().any(|option| *option == ScalarValue::from(true));
        let fraction =
            options().find(|option| option.data_type().is_floating()).map_or(lit(0.5), |own| lit(own.clone()));
        let is_present = value.expr().is_not_null();
        let is_included = call.params.filter.iter().fold(is_present, |all, own| all.and(own.clone().is_true()));
        if call.func.name() == "mode" {
            let count = ranker.count_repeats(value, &is_included, columns);
            let mut first = restricted(first_value_udaf().call(vec![value.expr()]), is_included);
            if let Expr::AggregateFunction(call) = &mut first {
                call.params.order_by = vec![count.expr().sort(false, false), value.expr().sort(!descending, false)];
            }
            functions.push((id, first));
            continue;
        }
        let (up, down) = ranker.ranks(value, &is_included, columns);
        let size = float(partition_size(up, down));
        match call.func.name() {
            "median" => {
                let is_middle = (signed(up) - signed(down)).between(lit(-1_i64), lit(1_i64));
                functions.push((id, restricted(function, is_middle)));
            }
            "percentile_disc" => {
                let rank = signed(if descending { down } else { up });
                let reaches = |rank: Expr| (float(rank) / size.clone()).gt_eq(fraction.clone());
                let is_first = rank.clone().eq(lit(1_i64)).or(!reaches(rank.clone() - lit(1_i64)));
                functions.push((id, restricted(function, reaches(rank).and(is_first))));
            }
            _ => {
                let position = fraction * (size - lit(1.0));
                let whole = cast(position.clone(), DataType::Int64);
                let weight = position - float(whole.clone());
                let parts =
                    [(float(value.expr()), 1_i64), (float(value.expr()), 2), (weight, 1)].map(|(part, offset)| {
                        let is_wanted = is_included.clone().and(signed(up).eq(whole.clone() + lit(offset)));
                        let only = columns.add(&DataType::Float64);
                        functions
                            .push((only, restricted(ExactAggregate::wrap(&max_udaf()).call(vec![part]), is_wanted)));
                        only.expr()
                    });
                results.push((id, cast(interpolation().call(parts.into()), columns.type_of(id).clone())));
            }
        }
    }
    Ok((Aggregate { input: Box::new(ranker.rows), keys, sets, functions }, results))
}

/// Adds windows over a grouping's input. The rows that an aggregate leaves out are numbered apart from the others.
struct Ranker {
    rows: Relation,
    keys: Vec<Id>,
    /// Several percentiles of one value share their two sorts.
    ranks: Vec<(Expr, (Id, Id))>,
}

impl Ranker {
    /// The columns with a value's position in ascending and in descending order. `is_included` reads the value.
    fn ranks(&mut self, value: Id, is_included: &Expr, columns: &mut Columns) -> (Id, Id) {
        if let Some((_, ranks)) = self.ranks.iter().find(|(known, _)| known == is_included) {
            return *ranks;
        }
        let partition = self.partition(is_included, columns);
        let up = self.number(partition.clone(), vec![SortKey::ascending(value)], columns);
        let down = self.number(partition, vec![SortKey { ascending: false, ..SortKey::ascending(up) }], columns);
        self.ranks.push((is_included.clone(), (up, down)));
        (up, down)
    }

    /// A column that counts up through the rows with the same value.
    fn count_repeats(&mut self, value: Id, is_included: &Expr, columns: &mut Columns) -> Id {
        let partition = [self.partition(is_included, columns), vec![value]].concat();
        self.number(partition, Vec::new(), columns)
    }

    fn partition(&mut self, is_included: &Expr, columns: &mut Columns) -> Vec<Id> {
        let included = columns.add(&DataType::Boolean);
        self.rows = std::mem::take(&mut self.rows).compute(vec![(included, is_included.clone())]);
        [&self.keys[..], &[included]].concat()
    }

    fn number(&mut self, partition: Vec<Id>, order: Vec<SortKey>, columns: &mut Columns) -> Id {
        let (input, (number, function)) = (Box::new(std::mem::take(&mut self.rows)), row_number(columns));
        self.rows = Relation::Window { input, partition, order, functions: vec![(number, function)] };
        number
    }
}
