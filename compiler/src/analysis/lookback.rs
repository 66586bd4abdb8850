//! How far in time a sliced rule's windows read beyond a row, which the slice's `overlap` must cover.

use std::collections::HashMap;

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{Expr, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};

use crate::text::MICROSECONDS_PER_DAY;

#[derive(Default)]
pub(crate) struct Lookback {
    /// In microseconds. A window over the result of another adds to its length.
    pub(crate) longest: i64,
    /// Whether an aggregate runs over all earlier rows.
    pub(crate) is_unbounded: bool,
    /// Whether a window reads later times.
    pub(crate) looks_ahead: bool,
    /// The length behind each column that a window has gone into.
    columns: HashMap<String, i64>,
}

impl Lookback {
    /// Takes a window whose partitions may span slices. `name` is that of its result.
    pub(super) fn add_window(&mut self, name: &str, expression: &Expr, call: &WindowFunction) {
        let frame = &call.params.window_frame;
        let is_aggregate = matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_));
        let mut own = 0;
        match &frame.start_bound {
            WindowFrameBound::Preceding(size) if size.is_null() => {
                // A partition may be short, as a session is, so only a total over all rows is sure to be too long.
                self.is_unbounded |=
                    is_aggregate && call.params.partition_by.is_empty() && !call.params.order_by.is_empty();
            }
            WindowFrameBound::Preceding(size) if frame.units == WindowFrameUnits::Range => own = microseconds(size),
            _ => {}
        }
        if let (WindowFrameBound::Following(size), WindowFrameUnits::Range) = (&frame.end_bound, frame.units) {
            let ahead = microseconds(size);
            // In descending order, the rows that follow are the earlier ones.
            if call.params.order_by.first().is_some_and(|key| !key.asc) {
                self.looks_ahead |= own > 0;
                own = ahead;
            } else {
                self.looks_ahead |= ahead > 0;
            }
        } else if call.params.order_by.first().is_some_and(|key| !key.asc) {
            self.looks_ahead |= std::mem::take(&mut own) > 0;
        }
        let length = own.saturating_add(self.behind(expression));
        self.longest = self.longest.max(length);
        self.columns.insert(name.to_owned(), length);
    }

    /// Takes the columns that a projection or a grouping computes.
    pub(super) fn add_columns<'a>(&mut self, columns: impl Iterator<Item = (&'a str, &'a Expr)>) {
        if self.longest > 0 {
            let lengths: Vec<_> = columns.map(|(name, value)| (name.to_owned(), self.behind(value))).collect();
            self.columns.extend(lengths);
        }
    }

    fn behind(&self, expression: &Expr) -> i64 {
        expression.column_refs().iter().filter_map(|column| self.columns.get(&column.name)).copied().max().unwrap_or(0)
    }
}

/// The length of a frame's bound, or 0 if it is no interval. A month is taken at its longest.
fn microseconds(size: &ScalarValue) -> i64 {
    let is_number = size.data_type().is_numeric() || size.to_string().parse::<f64>().is_ok();
    match size.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)) {
        Ok(ScalarValue::IntervalMonthDayNano(Some(size))) if !is_number => {
            let (years, months) = (i64::from(size.months / 12), i64::from(size.months % 12));
            let days = years * 366 + months * 31 + i64::from(size.days);
            days.saturating_mul(MICROSECONDS_PER_DAY).saturating_add(size.nanoseconds / 1000)
        }
        _ => 0,
    }
}
