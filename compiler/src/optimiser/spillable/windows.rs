//! Computes a window function that looks to the end of its partition, without holding the partition. The rows are
//! sorted twice, forwards and then backwards, and each pass looks only at the rows that it has already seen.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, cast, lit};
use datafusion_functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion_functions_window::rank::rank_udwf;

use super::rows::{float, partition_size, row_number, signed};
use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::guard::case;
use crate::optimiser::relation::{Relation, SortKey};

/// These ignore their frame, and need no more than a few rows.
const STREAMING: &[&str] = &["dense_rank", "lag", "lead", "rank", "row_number"];
/// A running form of these would be slower by far.
const COSTLY_RESULTS: &[&str] = &["approx_distinct", "array_agg", "string_agg"];

type Functions = Vec<(Id, Expr)>;

struct Passes {
    forwards: Functions,
    backwards: Functions,
    results: Functions,
    /// The row numbers of the two passes.
    up: Id,
    down: Id,
}

pub(super) fn in_two_passes(
    input: Relation,
    partition: Vec<Id>,
    order: Vec<SortKey>,
    functions: Functions,
    columns: &mut Columns,
) -> Relation {
    let (up, down) = (row_number(columns), row_number(columns));
    let mut passes = Passes { up: up.0, down: down.0, forwards: vec![up], backwards: vec![down], results: Vec::new() };
    let written_order = functions.iter().find_map(|(_, function)| match function {
        Expr::WindowFunction(call) => Some(call.params.order_by.clone()),
        _ => None,
    });
    for (id, function) in functions {
        match function {
            Expr::WindowFunction(call) => passes.add(id, *call, columns),
            other => passes.forwards.push((id, other)),
        }
    }
    let written_order = written_order.unwrap_or_default();
    set_order(&mut passes.forwards, &written_order);
    set_order(&mut passes.backwards, &Vec::from_iter(written_order.iter().map(SortExpr::reverse)));
    let reversed = order.iter().copied().chain([SortKey::ascending(passes.up)]);
    let reversed =
        reversed.map(|key| SortKey { ascending: !key.ascending, nulls_first: !key.nulls_first, ..key }).collect();
    // `emit` leaves out the second pass and the row numbers if nothing reads them.
    let input = Box::new(input);
    let input = Box::new(Relation::Window { input, partition: partition.clone(), order, functions: passes.forwards });
    Relation::Window { input, partition, order: reversed, functions: passes.backwards }.compute(passes.results)
}

/// DataFusion asserts that the functions of one node all state the same order.
fn set_order(functions: &mut Functions, order: &[SortExpr]) {
    for (_, function) in functions {
        if let Expr::WindowFunction(call) = function {
            call.params.order_by = order.to_vec();
        }
    }
}

impl Passes {
    fn add(&mut self, id: Id, mut call: WindowFunction, columns: &mut Columns) {
        let (name, frame) = (call.fun.name().to_owned(), call.params.window_frame.clone());
        let size = partition_size(self.up, self.down);
        match name.as_str() {
            "ntile" if let [count] = &call.params.args[..] => {
                let tile = tile(signed(self.up) - lit(1_i64), size, cast(count.clone(), DataType::Int64));
                self.results.push((id, cast(tile, columns.type_of(id).clone())));
            }
            "percent_rank" => {
                let rank = columns.add(&DataType::UInt64);
                call.fun = rank_udwf().into();
                self.forwards.push((rank, call.into()));
                let share = float(signed(rank) - lit(1_i64)) / float(size.clone() - lit(1_i64));
                self.results.push((id, case(vec![(size.gt(lit(1_i64)), share)], lit(0.0))));
            }
            "cume_dist" => {
                let rank = columns.add(&DataType::UInt64);
                call.fun = rank_udwf().into();
                self.backwards.push((rank, call.into()));
                self.results.push((id, float(size.clone() - signed(rank) + lit(1_i64)) / float(size)));
            }
            name if !frame.end_bound.is_unbounded() || STREAMING.contains(&name) || COSTLY_RESULTS.contains(&name) => {
                self.forwards.push((id, call.into()));
            }
            // The running result of the last row is that of the whole partition.
            _ if frame.start_bound.is_unbounded() => {
                let running = columns.add_like(id);
                let mut last = WindowFunction::new(first_value_udwf(), vec![running.expr()]);
                (call.params.window_frame, last.params.window_frame) = (running_frame(), running_frame());
                self.forwards.push((running, call.into()));
                self.backwards.push((id, last.into()));
            }
            "any_value" | "nth_value" => self.forwards.push((id, call.into())),
            name => {
                match name {
                    "first_value" => call.fun = last_value_udwf().into(),
                    "last_value" => call.fun = first_value_udwf().into(),
                    _ => {}
                }
                call.params.window_frame = frame.reverse();
                self.backwards.push((id, call.into()));
            }
        }
    }
}

fn running_frame() -> WindowFrame {
    let start = WindowFrameBound::Preceding(ScalarValue::UInt64(None));
    WindowFrame::new_bounds(WindowFrameUnits::Rows, start, WindowFrameBound::CurrentRow)
}

/// The tile of the row that has `before` rows before it. If the rows do not divide evenly, the first tiles have one
/// more.
fn tile(before: Expr, size: Expr, count: Expr) -> Expr {
    let (small_size, large_count) = (size.clone() / count.clone(), size % count);
    let large_size = small_size.clone() + lit(1_i64);
    let in_large = large_count.clone() * large_size.clone();
    let among_small = large_count + (before.clone() - in_large.clone()) / small_size;
    case(vec![(before.clone().lt(in_large), before / large_size)], among_small) + lit(1_i64)
}
