//! A plan node for the rows of a long `generate_series` or `range`. It makes them a batch at a time, where `unnest`
//! would need all of them in one list.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion_common::{DFSchemaRef, Result, ScalarValue};
use datafusion_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};
use elt_plan::MICROSECONDS_PER_DAY;

use crate::kernels::series_of_times;

type Values = Box<dyn Iterator<Item = Result<i64>> + Send>;

/// Dates and times are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct Series {
    start: i64,
    end: i64,
    step: Step,
    includes_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
enum Step {
    Number(i64),
    Time(IntervalMonthDayNano),
    Date(IntervalMonthDayNano),
}

impl Series {
    /// `None` for a null, for a step of zero, and for arguments of other types.
    pub(super) fn new(arguments: &[ScalarValue], includes_end: bool) -> Option<Series> {
        use ScalarValue::{Date32, Int64, IntervalMonthDayNano as Interval, TimestampMicrosecond as Time};
        let midnight = |day: i32| i64::from(day).checked_mul(MICROSECONDS_PER_DAY);
        let (start, end, step) = match *arguments {
            [Int64(end)] => (0, end?, Step::Number(1)),
            [Int64(start), Int64(end)] => (start?, end?, Step::Number(1)),
            [Int64(start), Int64(end), Int64(step)] if step != Some(0) => (start?, end?, Step::Number(step?)),
            [Time(start, _), Time(end, _), Interval(step)] => (start?, end?, Step::Time(step?)),
            [Date32(start), Date32(end), Interval(step)] => (midnight(start?)?, midnight(end?)?, Step::Date(step?)),
            _ => return None,
        };
        Some(Series { start, end, step, includes_end })
    }

    pub(super) fn is_longer_than(self, count: usize) -> bool {
        self.values().is_ok_and(|mut values| values.nth(count).is_some())
    }

    fn values(self) -> Result<Values> {
        let Series { start, end, step, includes_end } = self;
        Ok(match step {
            Step::Number(step) => {
                let is_within = move |value: &i64| end.cmp(value) == step.cmp(&0) || includes_end && *value == end;
                let all = std::iter::successors(Some(start), move |value| value.checked_add(step));
                Box::new(all.take_while(is_within).map(Ok))
            }
            Step::Time(step) => Box::new(series_of_times((start, end), step, false, includes_end)?),
            Step::Date(step) => Box::new(series_of_times((start, end), step, true, includes_end)?),
        })
    }
}

/// Its columns are the value, and the value's position from 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SeriesNode {
    pub(super) series: Series,
    pub(super) schema: DFSchemaRef,
}

impl SeriesNode {
    pub fn batches(&self, rows: usize) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let (mut values, schema, mut position) = (self.series.values()?, Arc::clone(self.schema.inner()), 0);
        let mut next = move || {
            let mut batch = Int64Array::from(values.by_ref().take(rows).collect::<Result<Vec<_>>>()?);
            let (first, data_type) = (position, schema.field(0).data_type());
            position += batch.len() as i64;
            if *data_type == DataType::Date32 {
                batch = batch.unary(|time| time / MICROSECONDS_PER_DAY);
            }
            let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(first..position));
            let batch = RecordBatch::try_new(Arc::clone(&schema), vec![cast(&batch, data_type)?, positions])?;
            Ok((batch.num_rows() > 0).then_some(batch))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

impl PartialOrd for SeriesNode {
    fn partial_cmp(&self, other: &SeriesNode) -> Option<Ordering> {
        self.series.partial_cmp(&other.series).filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for SeriesNode {
    fn name(&self) -> &str {
        "Series"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Series")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}
